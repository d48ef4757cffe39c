//! Telling what is at a path, so that nothing is replaced on a guess.

use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::time::SystemTime;

use cudamend_core::formats::journal::Fingerprint;
use cudamend_core::host::file::open_regular;

/// A cheap mark of a file's state, to notice a change between reading the file and renaming it. `None` for no file.
pub type Stamp = Option<(u64, Option<SystemTime>)>;

pub fn stamp(path: &Path) -> Stamp {
    path.symlink_metadata().ok().map(|metadata| (metadata.len(), metadata.modified().ok()))
}

pub fn exists(path: &Path) -> bool {
    stamp(path).is_some()
}

/// Python writes these by itself at any time, and makes them again when they are gone.
pub fn is_bytecode(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "pyc")
}

pub fn fingerprint(path: &Path) -> io::Result<Fingerprint> {
    let mut hasher = crc32fast::Hasher::new();
    let mut size = 0;
    if let Ok(target) = path.read_link() {
        hasher.update(target.as_os_str().as_encoded_bytes());
    } else {
        let mut file = BufReader::with_capacity(1 << 18, open_regular(path)?);
        while let chunk @ [_, ..] = file.fill_buf()? {
            let count = chunk.len();
            hasher.update(chunk);
            size += count as u64;
            file.consume(count);
        }
    }
    Ok(Fingerprint { size, crc32: hasher.finalize(), modified: None })
}

/// A fingerprint that does not read the file. `None` for a link.
pub fn dated_fingerprint(path: &Path) -> Option<Fingerprint> {
    let metadata = path.symlink_metadata().ok().filter(|metadata| metadata.is_file())?;
    let modified = metadata.modified().ok()?.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs();
    Some(Fingerprint { size: metadata.len(), crc32: 0, modified: Some(modified) })
}

/// Puts a new file's content on the disk, so that a power cut cannot leave its name without it.
pub fn sync_file(path: &Path) -> io::Result<()> {
    if path.is_symlink() {
        return Ok(());
    }
    match fs_err::File::options().read(true).write(cfg!(windows)).open(path) {
        // Windows syncs only what is open for writing, and a file may be read-only.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        opened => opened?.sync_all(),
    }
}

/// Maps a list on several threads if it is long. A torch has 20,000 files, and the disk syncs many as fast as one.
pub fn map_shared<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    const THREADS: usize = 16;
    const LEAST_SHARE: usize = 64;
    let mut shares = items.chunks(items.len().div_ceil(THREADS).max(LEAST_SHARE));
    let map = |share: &[T]| share.iter().map(&work).collect::<Vec<_>>();
    std::thread::scope(|scope| {
        let own = shares.next().unwrap_or_default();
        let others: Vec<_> = shares.map(|share| scope.spawn(move || map(share))).collect();
        let joined = others.into_iter().flat_map(|other| other.join().unwrap_or_else(|e| std::panic::resume_unwind(e)));
        map(own).into_iter().chain(joined).collect()
    })
}
