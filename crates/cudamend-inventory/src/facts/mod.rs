//! Everything that the rules judge. Saved to a file, it is a snapshot, so a field added to any of these types needs a default.

mod compilers;
mod consumer;
mod environment;
mod machine;

use std::collections::BTreeMap;

use cudamend_core::formats::Format;
use cudamend_core::{Os, Platform};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::compilers::*;
pub use self::consumer::*;
pub use self::environment::*;
pub use self::machine::*;

/// How searches name the start-up hook.
pub const HOOK: &str = "cudamend's start-up hook";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Facts {
    pub platform: Platform,
    pub system: System,
    pub driver: Driver,
    pub python: Option<Python>,
    /// Other environments that have a GPU framework, where this one has none.
    pub nearby: Vec<Nearby>,
    /// The variables that matter to CUDA.
    pub variables: BTreeMap<String, String>,
    pub assignments: Vec<Assignment>,
    pub toolkits: Vec<Toolkit>,
    /// Every CUDA library found on the machine, loaded or not.
    pub copies: Vec<LibraryFile>,
    /// The installed packages that matter to CUDA.
    pub packages: Vec<InstalledPackage>,
    pub overlaps: Vec<Overlap>,
    pub stale_repairs: Vec<StaleRepair>,
    pub consumers: Vec<Consumer>,
    /// The modules of `--imports`. With them, `consumers` are those of one process that imports them in this order.
    #[serde(default)]
    pub imports: Vec<String>,
    /// Without them: the packages that would be served another's copy of a library, were that one imported first.
    #[serde(default)]
    pub second_imports: Vec<SecondImport>,
}

impl Format for Facts {
    const KIND: &'static str = "snapshot";
    const VERSION: u32 = 1;
    const SIZE_LIMIT: u64 = 16 << 20;
}

impl Facts {
    pub fn os(&self) -> Os {
        self.platform.os
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    pub fn package(&self, name: &str) -> Option<&InstalledPackage> {
        self.packages.iter().find(|package| package.name == name)
    }

    pub fn consumer(&self, name: &str) -> Option<&Consumer> {
        self.consumers.iter().find(|consumer| consumer.name == name)
    }
}
