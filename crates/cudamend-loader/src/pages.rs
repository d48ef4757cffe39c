//! Reading a few pages of a file that may have a gigabyte. The kernel is told not to read ahead, which would fetch
//! most of it from the disk.

use std::fs::File;
use std::io;
use std::path::Path;

const PAGE: u64 = 4096;

/// Opens a file that is known to be a regular one.
pub(crate) fn open(located: &Path) -> Option<File> {
    let file = File::open(located).ok()?;
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::Random);
    Some(file)
}

/// For many lookups in large tables. For a few reads, making and removing a map costs more than they do.
#[expect(unsafe_code, reason = "looking a symbol up must not mean reading the library")]
pub(crate) fn map(located: &Path) -> Option<memmap2::Mmap> {
    // SAFETY: the map is only read, and goes with the loader at the latest. Installers replace files, never rewrite them.
    let map = unsafe { memmap2::Mmap::map(&File::open(located).ok()?) }.ok()?;
    #[cfg(unix)]
    let _ = map.advise(memmap2::Advice::Random);
    Some(map)
}

/// Reads with one system call each, and seeks with none.
pub(crate) struct Scattered<'f> {
    file: &'f File,
    position: u64,
}

impl<'f> Scattered<'f> {
    pub fn new(file: &'f File) -> Self {
        Self { file, position: 0 }
    }
}

impl io::Read for Scattered<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        #[cfg(unix)]
        let count = std::os::unix::fs::FileExt::read_at(self.file, buffer, self.position)?;
        #[cfg(windows)]
        let count = std::os::windows::fs::FileExt::seek_read(self.file, buffer, self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl io::Seek for Scattered<'_> {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        let io::SeekFrom::Start(position) = to else { return Err(io::ErrorKind::Unsupported.into()) };
        self.position = position;
        Ok(position)
    }
}

/// As [`Scattered`], but it keeps the last page, for reads that lie close together.
pub(crate) struct Paged<'f> {
    source: Scattered<'f>,
    size: u64,
    position: u64,
    /// Where `page` starts in the file, and how much of it is filled.
    held: (u64, usize),
    page: [u8; PAGE as usize],
}

impl<'f> Paged<'f> {
    pub fn new(file: &'f File, size: u64) -> Self {
        Self { source: Scattered::new(file), size, position: 0, held: (0, 0), page: [0; PAGE as usize] }
    }
}

impl io::BufRead for Paged<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        let start = self.position - self.position % PAGE;
        if self.held.0 != start || self.held.1 == 0 {
            self.source.position = start;
            self.held = (start, io::Read::read(&mut self.source, &mut self.page)?);
        }
        Ok(self.page.get((self.position - start) as usize..self.held.1).unwrap_or_default())
    }

    fn consume(&mut self, count: usize) {
        self.position += count as u64;
    }
}

impl io::Read for Paged<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = if buffer.len() as u64 >= PAGE {
            self.source.position = self.position;
            self.source.read(buffer)?
        } else {
            io::BufRead::fill_buf(self)?.read(buffer)?
        };
        self.position += count as u64;
        Ok(count)
    }
}

impl io::Seek for Paged<'_> {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        self.position = match to {
            io::SeekFrom::Start(position) => position,
            io::SeekFrom::End(0) => self.size,
            _ => return Err(io::ErrorKind::Unsupported.into()),
        };
        Ok(self.position)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Seek, SeekFrom, Write};

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn paged_reads_give_the_bytes_of_the_file(reads in prop::collection::vec((0..15_000_usize, 0..9000_usize), 40)) {
            let content: Vec<_> = (0..13_000_u32).map(|at| (at % 251) as u8).collect();
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(&content).unwrap();
            let mut paged = Paged::new(&file, content.len() as u64);
            for (start, length) in reads {
                let mut bytes = Vec::new();
                paged.seek(SeekFrom::Start(start as u64)).unwrap();
                paged.by_ref().take(length as u64).read_to_end(&mut bytes).unwrap();
                prop_assert_eq!(bytes, Vec::from_iter(content.iter().copied().skip(start).take(length)));
            }
        }
    }
}
