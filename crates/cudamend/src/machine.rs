//! The machine to choose packages for: this one, a snapshot's, or one that flags describe.

use std::path::Path;

use cudamend_core::host::LiveHost;
use cudamend_core::host::driver::Gpu;
use cudamend_core::{Arch, Host, Os, Platform, Purpose, Version, distinct};
use cudamend_diagnosis::project::Setting;
use cudamend_inventory::facts::Python;
use cudamend_inventory::read::python;
use cudamend_packages::{Subject, gather};
use cudamend_plan::{TargetMachine, python_named};

use crate::target::Hardware;

#[derive(Default, clap::Args)]
pub struct Description {
    /// For this operating system
    #[arg(long, value_enum, ignore_case = true)]
    os: Option<System>,
    /// For this processor
    #[arg(long, value_enum, ignore_case = true)]
    arch: Option<Processor>,
    /// With this Python, such as 3.12 [default: your Python if it is compatible, else the newest compatible one]
    #[arg(long, value_name = "VERSION", value_parser = python_named)]
    pub python_version: Option<Version>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum System {
    Linux,
    Windows,
    #[value(alias = "wsl2")]
    Wsl,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Processor {
    #[value(name = "x86_64", aliases = ["x86-64", "amd64", "x64"])]
    X86_64,
    #[value(aliases = ["arm64", "arm"])]
    Aarch64,
}

impl Description {
    /// This machine, with a Python of the user's choice.
    pub fn here(python_version: Option<Version>) -> Self {
        Self { python_version, ..Self::default() }
    }

    /// What the flags leave open is taken from the snapshot or this machine, unless they show that another is meant.
    pub fn setting(&self, hardware: &Hardware, snapshot: Option<&Path>, purpose: Purpose) -> anyhow::Result<Setting> {
        let Hardware { gpu: given, driver } = hardware;
        let facts = match snapshot {
            Some(file) => cudamend_snapshot::read(file)?,
            // With a native program as the subject, a broken environment cannot get in the way of planning a new one.
            None => {
                let (binary, gpus, driver) = (Some(std::env::current_exe()?.into()), given.clone(), driver.clone());
                gather(&LiveHost::current(), &Subject { binary, gpus, driver, ..Subject::default() })?
            }
        };
        let own_driver_os = facts.system.driver_os(facts.os());
        let (os, driver_os) = match self.os {
            None => (facts.os(), own_driver_os),
            Some(System::Linux) => (Os::Linux, Os::Linux),
            Some(System::Windows) => (Os::Windows, Os::Windows),
            Some(System::Wsl) => (Os::Linux, Os::Windows),
        };
        let arch = self.arch.map_or(facts.platform.arch, |processor| match processor {
            Processor::X86_64 => Arch::X86_64,
            Processor::Aarch64 => Arch::Aarch64,
        });
        let (platform, own) = (Platform { os, arch }, &facts.driver);
        let is_own = |gpu: &Gpu| own.installed.iter().any(|own| own.capability == gpu.capability);
        let is_same = (driver_os, arch) == (own_driver_os, facts.platform.arch) && given.iter().all(is_own);
        let mut choices = [given, &own.gpus, &own.installed].into_iter().take(if is_same { 3 } else { 1 });
        let gpus = choices.find(|gpus| !gpus.is_empty()).cloned().unwrap_or_default();
        let is_described = !given.is_empty() || self.os.is_some() || self.arch.is_some();
        let of_snapshot = facts.python.filter(|_| snapshot.is_some() && platform == facts.platform);
        let machine = TargetMachine {
            gpus: distinct(gpus.iter().filter_map(|gpu| gpu.capability)),
            driver: driver.clone().or(own.version.clone().filter(|_| is_same)),
            driver_os,
            python: self.python_version.clone(),
            pythons_at_hand: Vec::from_iter(of_snapshot.map(|python| python.version)),
            glibc: facts.system.glibc.filter(|_| platform == facts.platform),
            ..TargetMachine::new(platform)
        };
        let gpus = gpus.into_iter().map(|gpu| Gpu { uuid: None, ..gpu }).collect();
        let toolkits = if is_described { Vec::new() } else { facts.toolkits };
        Ok(Setting { machine, gpus, is_described, toolkits, purpose, resolving: Default::default() })
    }

    /// These flags again, for a command that we suggest.
    pub fn flags(&self) -> Vec<String> {
        fn name(value: &impl clap::ValueEnum) -> Option<String> {
            Some(value.to_possible_value()?.get_name().to_owned())
        }
        let given = [
            ("--os", self.os.as_ref().and_then(name)),
            ("--arch", self.arch.as_ref().and_then(name)),
            ("--python-version", self.python_version.as_ref().map(ToString::to_string)),
        ];
        given.into_iter().filter_map(|(flag, value)| Some([flag.to_owned(), value?])).flatten().collect()
    }
}

/// The Python that the other commands would judge.
pub fn usual_python() -> Option<Python> {
    Some(python::find(&LiveHost::current(), None).ok()??.python)
}

/// Newest first. Each of pyenv's shims has to be run, so this is slow.
pub fn pythons_on_path() -> Vec<Python> {
    let host = LiveHost::current();
    let programs = (6..=20).rev().filter_map(|minor| host.which(host.variables(), &format!("python3.{minor}")));
    programs.filter_map(|program| Some(python::read(&host, &program).ok()?.python)).collect()
}
