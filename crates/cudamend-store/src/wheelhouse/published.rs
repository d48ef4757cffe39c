//! Wheels on a maker's own server: one file of a known name, or a page of links.

use std::path::{Path, PathBuf};

use cudamend_core::CudaVersion;
use url::Url;

use super::WheelName;
use crate::download::{Remote, without_secrets};
use crate::vendors::VENDORS;
use crate::{Installer, Progress, Store, StoreError, Wheels};

#[derive(Clone)]
pub struct PublishedWheel {
    pub name: WheelName,
    url: Url,
    sha256: Option<[u8; 32]>,
}

impl PublishedWheel {
    fn at(mut url: Url) -> Option<Self> {
        let sha256 = url.fragment().and_then(|hash| hex::FromHex::from_hex(hash.strip_prefix("sha256=")?).ok());
        url.set_fragment(None);
        Some(Self { name: WheelName::at(url.as_str())?, url, sha256 })
    }

    pub fn address(&self) -> String {
        without_secrets(&self.url)
    }
}

/// The page of Astral's GPU index that lists a package's wheels for one CUDA.
pub fn astral_page(package: &str, cuda: CudaVersion) -> String {
    format!("{}/{}/{package}/", VENDORS.astral, cuda.tag())
}

/// The files on an index's page, in JSON (PEP 691) or HTML. Astral's answers in JSON whatever is asked for.
fn links(page: &str) -> Vec<String> {
    if let Ok(page) = serde_json::from_str::<serde_json::Value>(page) {
        let link = |file: &serde_json::Value| {
            let hash = file["hashes"]["sha256"].as_str().map(|hash| format!("#sha256={hash}"));
            Some(format!("{}{}", file["url"].as_str()?.split('#').next()?, hash.unwrap_or_default()))
        };
        return page["files"].as_array().into_iter().flatten().filter_map(link).collect();
    }
    let quoted = page.split("href=").skip(1).filter_map(|rest| {
        let quote = rest.chars().next().filter(|quote| matches!(quote, '"' | '\''))?;
        rest[1..].split(quote).next()
    });
    quoted.map(|link| link.replace("&amp;", "&").replace("&#43;", "+")).collect()
}

impl Store {
    /// The wheel at an address, or those that the page there links to. With a mirror, all of them are the mirror's.
    pub fn published(&self, address: &str) -> Result<Vec<PublishedWheel>, StoreError> {
        let bad_address = |error: url::ParseError| StoreError::Lacking(format!("{address}: {error}"));
        let url = self.mirrors.of_maker(address.parse().map_err(bad_address)?)?;
        if let Some(wheel) = PublishedWheel::at(url.clone()) {
            return Ok(vec![wheel]);
        }
        let page = self.network()?.glance(&url)?;
        let linked = links(&page).into_iter().filter_map(|link| match link.parse::<Url>() {
            Ok(absolute) if absolute.origin() != url.origin() => self.mirrors.of_maker(absolute).ok(),
            _ => url.join(&link).ok(),
        });
        // A page on the network has no say over this machine's files.
        Ok(linked
            .filter(|link| link.scheme() != "file" || url.scheme() == "file")
            .filter_map(PublishedWheel::at)
            .collect())
    }

    /// Its size, and so whether it is there.
    pub fn size_of(&self, wheel: &PublishedWheel) -> Result<u64, StoreError> {
        self.network()?.size(&wheel.url)
    }

    /// Downloads a wheel into `folder`, going on from what an earlier run left in the store.
    pub fn fetch_wheel(
        &self,
        wheel: &PublishedWheel,
        size: u64,
        folder: &Path,
        progress: &dyn Progress,
    ) -> Result<PathBuf, StoreError> {
        let _lock = self.lock(progress)?;
        self.check_space(size)?;
        let remote = Remote { url: wheel.url.clone(), sha256: wheel.sha256, size };
        let fetched = self.network()?.fetch(&remote, &self.downloads_folder(), &|done| progress.bytes(done, size))?;
        let file = folder.join(&wheel.name.file);
        fs_err::rename(&fetched, &file)
            .or_else(|_| fs_err::copy(&fetched, &file).and_then(|_| fs_err::remove_file(fetched)))?;
        Ok(file)
    }

    /// How much the wheels of exact pins take to download, if the index says.
    pub fn size_of_pins(&self, installer: &Installer, wheels: &Wheels) -> Option<u64> {
        let files = installer.wheel_files(wheels)?;
        files.into_iter().map(|(address, size)| size.or_else(|| self.size_at(&address))).sum()
    }

    /// How much there is to download at an address, if its server says.
    pub fn size_at(&self, address: &str) -> Option<u64> {
        match Url::parse(address) {
            Ok(url) if url.scheme().starts_with("http") => self.network().ok()?.size(&url).ok(),
            _ => Some(0),
        }
    }

    /// Why an index cannot be asked for a package, if it cannot.
    pub fn reach_index(&self, index: &str, package: &str) -> Result<(), StoreError> {
        let page = Url::parse(&format!("{index}/{package}/"))
            .or_else(|_| Url::from_directory_path(Path::new(index).join(package)));
        self.network()?
            .glance(&page.map_err(|()| StoreError::Lacking("its address is not valid".to_owned()))?)
            .map(drop)
    }
}
