//! Downloads, checks and keeps CUDA toolkits and wheels. The only crate that uses the network. Knows no finding.
//!
//! This crate is internal to cudamend: its API may change in any release.

mod conda_client;
mod conda_environment;
mod download;
mod error;
mod gcc;
mod installer;
mod layout;
mod local;
mod offer;
mod package_index;
mod source;
mod store;
mod unpack;
mod upkeep;
mod vendors;
mod wheelhouse;

pub use conda_environment::{CondaChange, CondaOffer, CondaRequest};
pub use download::Patience;
pub use error::{StoreError, with_advice};
pub use installer::{Installer, Original, Pin, Resolution, Sources, UNSAFE_SETTINGS, Wheels, find_uv, site_under};
pub use local::LocalFile;
pub use offer::Offer;
pub use package_index::{IndexSettings, ListedFile, ListedWheel, PackageIndex, RemoteWheel};
pub use store::{Store, may_write, users_toolkit_name};
pub use upkeep::folder_size;
pub use vendors::{Mirrors, estimated_bytes, nvidia_licence, wheel_names};
pub use wheelhouse::{KeptWheel, PublishedWheel, WheelName, astral_page, digest, file_digest, sha256_of};

/// Hears nothing.
pub struct Silent;

impl Progress for Silent {
    fn step(&self, _: &str) {}
    fn bytes(&self, _: u64, _: u64) {}
}

/// Hears how an installation is going.
pub trait Progress: Send + Sync {
    fn step(&self, text: &str);
    fn bytes(&self, done: u64, total: u64);
}
