//! Reading single files out of a wheel on a server, by HTTP ranges.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

use reqwest::header;
use url::Url;
use zip::ZipArchive;

use super::{ListedFile, ListedWheel, PackageIndex};
use crate::StoreError;

/// The least that one request asks for. A request costs as much time as this many bytes, and neighbours come along.
const BLOCK: u64 = 128 << 10;
/// While a wheel is read in order, each request asks for twice as much as the last, up to this.
const LARGEST_BLOCK: u64 = 4 << 20;
/// The largest member that is unpacked.
const LARGEST_MEMBER: u64 = 64 << 20;

trait Bytes: Read + Seek + Send {}
impl<T: Read + Seek + Send> Bytes for T {}

pub struct RemoteWheel(ZipArchive<Box<dyn Bytes>>);

/// A file on a server, of which only the parts that are read get fetched.
struct RangedFile {
    index: PackageIndex,
    url: Url,
    size: u64,
    position: u64,
    /// By their offsets.
    parts: BTreeMap<u64, Vec<u8>>,
    /// What the last request asked for.
    last: Range<u64>,
}

impl RangedFile {
    fn open(index: &PackageIndex, url: &Url, size: Option<u64>) -> io::Result<Self> {
        let (index, url, parts) = (index.clone(), url.clone(), BTreeMap::new());
        let mut file = Self { index, url, size: 0, position: 0, parts, last: 0..0 };
        // Not every server takes a range that counts from the end.
        file.fetch(&size.map_or(format!("-{BLOCK}"), |size| format!("{}-", size.saturating_sub(BLOCK))))?;
        Ok(file)
    }

    fn fetch(&mut self, range: &str) -> io::Result<()> {
        let reply = self.index.get(&self.url, header::RANGE, &format!("bytes={range}")).map_err(io::Error::other)?;
        let reply = reply.ok_or_else(|| io::Error::other("the index lists it, and its server does not have it"))?;
        self.size = reply.total;
        self.parts.insert(reply.offset, reply.body);
        Ok(())
    }

    fn held(&self) -> Option<&[u8]> {
        let mut earlier = self.parts.range(..=self.position).rev();
        earlier.find_map(|(start, part)| part.get((self.position - start) as usize..).filter(|rest| !rest.is_empty()))
    }
}

impl Read for RangedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.position >= self.size {
            return Ok(0);
        }
        if self.held().is_none() {
            let next = self.parts.range(self.position + 1..).next().map_or(self.size, |(start, _)| *start);
            let is_in_order = (self.last.end..self.last.end + BLOCK).contains(&self.position);
            let block = if is_in_order { 2 * (self.last.end - self.last.start) } else { 0 }.clamp(BLOCK, LARGEST_BLOCK);
            let end = next.min(self.position + block);
            self.last = self.position..end;
            self.fetch(&format!("{}-{}", self.position, end - 1))?;
        }
        let count = self.held().ok_or_else(|| io::Error::other("the server sent another range"))?.read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for RangedFile {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(offset) => self.size.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

impl PackageIndex {
    /// Reads a wheel's list of files.
    pub fn open(&self, wheel: &ListedWheel) -> Result<RemoteWheel, StoreError> {
        self.open_at(&wheel.url, wheel.size, &wheel.name.file)
    }

    /// The same for a source archive in the zip format.
    pub fn open_zip(&self, file: &ListedFile) -> Result<RemoteWheel, StoreError> {
        self.open_at(&file.url, file.size, file.name())
    }

    fn open_at(&self, url: &Url, size: Option<u64>, name: &str) -> Result<RemoteWheel, StoreError> {
        let open = || -> io::Result<_> {
            let bytes: Box<dyn Bytes> = match url.to_file_path() {
                Ok(path) if url.scheme() == "file" => Box::new(io::BufReader::new(fs_err::File::open(path)?)),
                _ => Box::new(RangedFile::open(self, url, size)?),
            };
            Ok(RemoteWheel(ZipArchive::new(bytes)?))
        };
        open().map_err(|error| StoreError::Download { address: name.to_owned(), cause: error.to_string() })
    }
}

impl RemoteWheel {
    pub fn paths(&self) -> Vec<String> {
        self.0.file_names().flatten().map(|name| name.to_string()).collect()
    }

    pub fn read(&mut self, path: &str) -> io::Result<Vec<u8>> {
        let (member, mut bytes) = (self.0.by_name(path)?, Vec::new());
        if member.size() > LARGEST_MEMBER {
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("{path} is too large to be read")));
        }
        member.take(LARGEST_MEMBER).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}
