//! Wheels that no installer would find by itself: those that makers publish elsewhere, and those built here.

mod built;
mod published;

pub use built::{KeptWheel, digest, file_digest, sha256_of};
pub use published::{PublishedWheel, astral_page};

/// What a wheel's file name says.
#[derive(Clone, Debug, PartialEq)]
pub struct WheelName {
    pub file: String,
    /// Normalised.
    pub package: String,
    pub version: String,
    /// What follows the `+` of the version, such as `cu12torch2.5cxx11abiFALSE`.
    pub local: String,
    pub python: String,
    pub abi: String,
    pub platform: String,
}

impl WheelName {
    pub fn parse(file: &str) -> Option<Self> {
        let parts: Vec<_> = file.strip_suffix(".whl").filter(|stem| !stem.contains(['/', '\\']))?.split('-').collect();
        let (&[package, version, python, abi, platform] | &[package, version, _, python, abi, platform]) = &parts[..]
        else {
            return None;
        };
        let (version, local) = version.split_once('+').unwrap_or((version, ""));
        let [file, version, local, python, abi, platform] =
            [file, version, local, python, abi, platform].map(str::to_owned);
        Some(Self {
            file,
            package: cudamend_core::requirement::normalised(package),
            version,
            local,
            python,
            abi,
            platform,
        })
    }

    /// The wheel that an address or a path ends in.
    pub fn at(address: &str) -> Option<Self> {
        let path = if address.contains("://") { address.split(['#', '?']).next()? } else { address };
        Self::parse(&path.rsplit(['/', '\\']).next()?.replace("%2B", "+").replace("%2b", "+"))
    }
}
