//! glibc's `/etc/ld.so.cache`, in the format that `ldconfig` has written since glibc 2.2.

use cudamend_core::Arch;

const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
/// Before glibc 2.32, a table in an older format comes first.
const OLD_MAGIC: &[u8] = b"ld.so-1.7.0";
const HEADER_SIZE: usize = 48;
const ENTRY_SIZE: usize = 24;

fn word(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

/// The name and path of each library for this processor whose name starts with `prefix`, in
/// the loader's order of preference.
///
/// Entries for particular processor levels are left out: each has an ordinary twin, and no CUDA library uses them.
pub fn entries<'f>(file: &'f [u8], arch: Arch, prefix: &str) -> impl Iterator<Item = (&'f [u8], &'f [u8])> {
    let start = if file.starts_with(OLD_MAGIC) {
        word(file, 12).map(|count| (16 + 12 * count).next_multiple_of(8))
    } else {
        Some(0)
    };
    let cache = start.and_then(|start| file.get(start..)).filter(|cache| cache.starts_with(MAGIC)).unwrap_or_default();
    let wanted_flags = match arch {
        Arch::X86_64 => 0x0303,
        Arch::Aarch64 => 0x0a03,
    };
    // No name or path is longer than PATH_MAX; looking further would make a bad file take quadratic time.
    let string = move |at: usize| {
        let rest = cache.get(at..)?;
        Some(&rest[..memchr::memchr(0, &rest[..rest.len().min(4096)])?])
    };
    let table = cache
        .get(HEADER_SIZE..)
        .unwrap_or_default()
        .chunks_exact(ENTRY_SIZE)
        .take(word(cache, MAGIC.len()).unwrap_or(0));
    table
        .filter(move |entry| word(entry, 0) == Some(wanted_flags) && entry[16..] == [0; 8])
        .filter(move |entry| {
            word(entry, 4).and_then(|at| cache.get(at..)).is_some_and(|name| name.starts_with(prefix.as_bytes()))
        })
        .filter_map(move |entry| Some((string(word(entry, 4)?)?, string(word(entry, 8)?)?)))
}
