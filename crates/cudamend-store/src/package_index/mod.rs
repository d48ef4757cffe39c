//! The user's package index: which wheels a package has, and single files out of them.

mod settings;
mod wheel;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use reqwest::{StatusCode, header};
use serde::Deserialize;
use url::Url;

pub use self::settings::IndexSettings;
pub use self::wheel::RemoteWheel;
use crate::download::{Network, without_secrets};
use crate::error::root_cause;
use crate::{Patience, StoreError, WheelName};

const PAGE_TYPES: &str = "application/vnd.pypi.simple.v1+json, text/html;q=0.1";
/// The most that one request may bring. It is reached only where a server ignores ranges and the wheel is large.
const LARGEST_REPLY: usize = 64 << 20;

/// A wheel that an index lists. Its address may hold a password, so this has no `Debug`.
#[derive(Clone)]
pub struct ListedWheel {
    pub name: WheelName,
    pub requires_python: Option<String>,
    /// RFC 3339. Many mirrors give none.
    pub uploaded: Option<String>,
    size: Option<u64>,
    url: Url,
}

/// A wheel or a source archive that an index lists.
#[derive(Clone)]
pub struct ListedFile {
    pub requires_python: Option<String>,
    pub uploaded: Option<String>,
    pub is_yanked: bool,
    size: Option<u64>,
    url: Url,
}

impl ListedFile {
    pub fn name(&self) -> &str {
        self.url.path().rsplit('/').next().unwrap_or_default()
    }

    pub fn wheel(&self) -> Option<ListedWheel> {
        let Self { requires_python, uploaded, size, url, .. } = self.clone();
        Some(ListedWheel { name: WheelName::at(url.as_str())?, requires_python, uploaded, size, url })
    }

    /// `None` for a file that is no source archive.
    pub fn source_version(&self) -> Option<&str> {
        let stem = [".tar.gz", ".zip"].iter().find_map(|ending| self.name().strip_suffix(ending))?;
        Some(stem.rsplit_once('-')?.1)
    }

    /// The files of each final release. A local tag is no part of the version.
    pub fn by_version(files: Vec<Self>) -> BTreeMap<pep440_rs::Version, Vec<Self>> {
        let mut releases = BTreeMap::<_, Vec<_>>::new();
        for file in files {
            let text = file.wheel().map(|wheel| wheel.name.version).or(file.source_version().map(str::to_owned));
            let version = text.and_then(|text| text.parse::<pep440_rs::Version>().ok());
            if let Some(version) = version.filter(|it| !it.any_prerelease()) {
                releases.entry(version).or_default().push(file);
            }
        }
        releases
    }
}

#[derive(Clone)]
pub struct PackageIndex {
    settings: IndexSettings,
    network: Arc<Network>,
    downloaded: Arc<AtomicU64>,
}

struct Reply {
    /// After redirects.
    url: Url,
    /// Where the body starts in the file, and the size of the whole file.
    offset: u64,
    total: u64,
    body: Vec<u8>,
}

#[derive(Deserialize)]
struct Page {
    files: Vec<PageEntry>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct PageEntry {
    url: String,
    requires_python: Option<String>,
    upload_time: Option<String>,
    size: Option<u64>,
    /// `false`, `true` or a reason.
    yanked: serde_json::Value,
}

fn html_entries(page: &str) -> Vec<PageEntry> {
    let attribute = |tag: &str, name: &str| {
        let rest = tag.split_once(&format!("{name}="))?.1;
        let quote = rest.chars().next().filter(|quote| matches!(quote, '"' | '\''))?;
        let value = rest[1..].split(quote).next()?;
        Some(value.replace("&gt;", ">").replace("&lt;", "<").replace("&#43;", "+").replace("&amp;", "&"))
    };
    let entry = |tag: &str| {
        Some(PageEntry {
            url: attribute(tag, "href")?,
            requires_python: attribute(tag, "data-requires-python"),
            upload_time: attribute(tag, "data-upload-time"),
            size: None,
            yanked: tag.contains("data-yanked").into(),
        })
    };
    page.split("<a").skip(1).filter_map(entry).collect()
}

impl PackageIndex {
    pub fn new(settings: IndexSettings, offline: bool) -> io::Result<Self> {
        let network = Arc::new(Network::new(Patience::from_variables(), offline)?);
        Ok(Self { settings, network, downloaded: Arc::default() })
    }

    pub fn downloaded_bytes(&self) -> u64 {
        self.downloaded.load(Ordering::Relaxed)
    }

    /// A package's wheels that are not yanked.
    pub fn wheels(&self, package: &str) -> Result<Vec<ListedWheel>, StoreError> {
        let usable = |files: Vec<ListedFile>| {
            let wheels = files.into_iter().filter(|file| !file.is_yanked).filter_map(|file| file.wheel());
            wheels.filter(|wheel| wheel.name.package == package)
        };
        let mut wheels = Vec::new();
        for page in &self.settings.find_links {
            wheels.extend(usable(self.listed(page)?.unwrap_or_default()));
        }
        match self.files(package) {
            Err(StoreError::Offline) if !wheels.is_empty() => {}
            files => wheels.extend(usable(files?)),
        }
        Ok(wheels)
    }

    /// A package's files. Like uv, this stops at the first index that has the package, so that a stranger's package on
    /// a later index never stands in for a private one.
    pub fn files(&self, package: &str) -> Result<Vec<ListedFile>, StoreError> {
        for index in &self.settings.indexes {
            let mut page = index.clone();
            page.path_segments_mut().into_iter().for_each(|mut path| _ = path.pop_if_empty().push(package).push(""));
            if let Some(files) = self.listed(&page)? {
                return Ok(files);
            }
        }
        Ok(Vec::new())
    }

    /// A `.tar.gz` source archive. It has no directory, so it is fetched whole.
    pub fn archive(&self, file: &ListedFile) -> io::Result<tar::Archive<impl io::Read + use<>>> {
        let bytes = match file.url.to_file_path() {
            Ok(path) if file.url.scheme() == "file" => fs_err::read(path)?,
            _ => {
                let reply = self.get(&file.url, header::ACCEPT, "*/*").map_err(io::Error::other)?;
                reply.ok_or(io::ErrorKind::NotFound)?.body
            }
        };
        Ok(tar::Archive::new(flate2::read::GzDecoder::new(io::Cursor::new(bytes))))
    }

    /// `None` where there is no such page.
    fn listed(&self, page: &Url) -> Result<Option<Vec<ListedFile>>, StoreError> {
        let Some((base, entries)) = self.entries(page)? else { return Ok(None) };
        let file = |entry: PageEntry| {
            // A page on the network has no say over this machine's files.
            let mut url = base.join(&entry.url).ok().filter(|url| url.scheme() != "file" || page.scheme() == "file")?;
            url.set_fragment(None);
            if url.origin() == page.origin() && url.password().is_none() {
                let _ = url.set_username(page.username()).and_then(|()| url.set_password(page.password()));
            }
            let is_yanked = entry.yanked.is_string() || entry.yanked == true;
            let PageEntry { requires_python, upload_time: uploaded, size, .. } = entry;
            Some(ListedFile { requires_python, uploaded, is_yanked, size, url })
        };
        Ok(Some(entries.into_iter().filter_map(file).collect()))
    }

    fn entries(&self, page: &Url) -> Result<Option<(Url, Vec<PageEntry>)>, StoreError> {
        if page.scheme() == "file" {
            let path = page.to_file_path().unwrap_or_default();
            let Ok(files) = path.read_dir() else {
                return Ok(std::fs::read_to_string(&path).ok().map(|html| (page.clone(), html_entries(&html))));
            };
            if let Ok(html) = std::fs::read_to_string(path.join("index.html")) {
                return Ok(Url::from_directory_path(&path).ok().map(|folder| (folder, html_entries(&html))));
            }
            let addresses = files.flatten().filter_map(|file| Url::from_file_path(file.path()).ok());
            let entries = addresses.map(|url| PageEntry { url: url.into(), ..PageEntry::default() });
            return Ok(Some((page.clone(), entries.collect())));
        }
        let read = |reply: Reply| match serde_json::from_slice::<Page>(&reply.body) {
            Ok(page) => (reply.url, page.files),
            Err(_) => (reply.url, html_entries(&String::from_utf8_lossy(&reply.body))),
        };
        Ok(self.get(page, header::ACCEPT, PAGE_TYPES)?.map(read))
    }

    /// `None` where the server has no such thing.
    fn get(&self, url: &Url, name: header::HeaderName, value: &str) -> Result<Option<Reply>, StoreError> {
        if !self.network.may_reach(url) {
            return Err(StoreError::Offline);
        }
        let request = async || {
            let mut response = self.network.client.get(url.clone()).header(&name, value).send().await?;
            if response.status().is_server_error() || response.status() == StatusCode::TOO_MANY_REQUESTS {
                response.error_for_status_ref()?;
            }
            let mut body = Vec::new();
            let fits = response.content_length().is_none_or(|length| length <= LARGEST_REPLY as u64);
            while fits && let Some(chunk) = response.chunk().await?.filter(|_| body.len() <= LARGEST_REPLY) {
                body.extend_from_slice(&chunk);
            }
            self.downloaded.fetch_add(body.len() as u64, Ordering::Relaxed);
            Ok((response, Some(body).filter(|body| fits && body.len() <= LARGEST_REPLY)))
        };
        let quietly =
            async || request().await.map_err(|it: reqwest::Error| io::Error::other(root_cause(&it.without_url())));
        let address = without_secrets(url);
        let (response, body) = match self.network.persist(url, quietly) {
            Ok(answer) => answer,
            Err(cause) => return Err(StoreError::Download { address, cause }),
        };
        let body = match (response.status(), body) {
            (StatusCode::NOT_FOUND, _) => return Ok(None),
            (status, _) if !status.is_success() => {
                return Err(StoreError::Refused { address, cause: status.to_string() });
            }
            (_, Some(body)) => body,
            (_, None) => {
                let cause = "the server sends no part of a file, and this one is too large to read whole".to_owned();
                return Err(StoreError::Refused { address, cause });
            }
        };
        let stated_range = || {
            let text = response.headers().get(header::CONTENT_RANGE)?.to_str().ok()?.strip_prefix("bytes ")?;
            Some((text.split_once('-')?.0.parse().ok()?, text.split_once('/')?.1.parse().ok()?))
        };
        let (offset, total) = stated_range().unwrap_or((0, body.len() as u64));
        Ok(Some(Reply { url: response.url().clone(), offset, total, body }))
    }
}
