//! The driver: absent, not loaded, hidden by a stub or another version, or unable to start.

use cudamend_core::formats::hook::Change;
use cudamend_core::host::driver::{PROBE_LIMIT, Start};
use cudamend_core::{Code, HostPath, Severity, listed};

use super::{Fault, devices, evidence};
use crate::action::{Action, HookCure};
use crate::advice::{self, ManualStep};
use cudamend_inventory::facts::{Consumer, DriverFile, Facts};

const STUB: i32 = 34;
const NO_DEVICE: i32 = 100;
const INVALID_DEVICE: i32 = 101;
const NOT_READY: i32 = 802;
const MISMATCH: i32 = 803;
const COMPAT_UNSUPPORTED: i32 = 804;
const NVML_MISMATCH: i32 = 18;

pub const ELSEWHERE: &str = "to judge for another machine, add --gpu NAME --driver VERSION";

pub fn judge(facts: &Facts) -> Option<Fault> {
    if facts.driver.version_assumed {
        return None;
    }
    let fault = wrong_library(facts).or_else(|| match &facts.driver.start {
        Some(Start::Status(0)) => None,
        Some(Start::Status(NO_DEVICE)) if !facts.driver.installed.is_empty() || is_hidden(facts) => None,
        Some(Start::Status(INVALID_DEVICE)) if devices::list_is_void(facts) => None,
        Some(Start::Status(NO_DEVICE)) | None => Some(missing(facts)),
        Some(start) => Some(not_ready(facts, start)),
    })?;
    // An image has no driver of its own, and with --gpu the machine meant is another one.
    let is_elsewhere = (facts.driver.gpus_assumed && facts.driver.version.is_none())
        || (facts.system.is_image && facts.driver.start.is_none());
    if is_elsewhere && fault.finding.code != Code::StubLibrary {
        let unknown = Fault::general(Code::DriverMissing, "the driver is unknown, so nothing was checked against it");
        return Some(unknown.at_most(Severity::Note).by_hand(["add --driver VERSION and --gpu NAME".to_owned()]));
    }
    let is_needed = facts.system.has_nvidia_card || facts.consumers.iter().any(|consumer| consumer.cpu_only.is_none());
    Some(if is_needed || facts.driver.library.is_some() { fault } else { fault.at_most(Severity::Warning) })
}

fn is_hidden(facts: &Facts) -> bool {
    facts.driver.module_version.is_some() && facts.variable("CUDA_VISIBLE_DEVICES").is_some()
}

/// The library that belongs to the running kernel module.
fn right_library(facts: &Facts) -> Option<&DriverFile> {
    let driver = &facts.driver;
    driver.copies.iter().find(|copy| match facts.system.is_wsl {
        true => copy.path.starts_with("/usr/lib/wsl"),
        false => !copy.is_stub && copy.version.is_some() && copy.version == driver.version,
    })
}

fn code_of(facts: &Facts, file: &DriverFile) -> Option<Code> {
    let driver = &facts.driver;
    let status = driver.start.as_ref().filter(|_| driver.library.as_ref().is_some_and(|asked| asked.path == file.path));
    let is_older = file.version.is_some() && file.version < driver.version;
    match status {
        Some(Start::Status(0)) => None,
        Some(Start::Status(STUB)) => Some(Code::StubLibrary),
        _ if file.is_stub => Some(Code::StubLibrary),
        Some(Start::Status(MISMATCH | COMPAT_UNSUPPORTED)) => Some(Code::DriverMismatch),
        Some(_) if driver.nvml_status == Some(NVML_MISMATCH) => Some(Code::DriverMismatch),
        _ if facts.system.is_wsl => {
            (file.version.is_some() && right_library(facts).is_some()).then_some(Code::DriverMismatch)
        }
        _ => is_older.then_some(Code::DriverMismatch),
    }
}

/// Makes a consumer load `files`, of which the last is the driver's library.
pub fn loading(consumer: &Consumer, files: &[HostPath]) -> HookCure {
    let mut hook = HookCure::preloading(consumer, files.to_vec());
    // Numba asks for the unversioned name, which a loaded library does not answer to.
    let for_numba = files.last().filter(|_| consumer.nvvm.as_ref().is_some_and(|usage| !usage.ignores_driver_variable));
    hook.variables.extend(for_numba.map(|path| ("NUMBA_CUDA_DRIVER".to_owned(), Change::Set { path: path.clone() })));
    hook
}

fn preloading(facts: &Facts, consumers: &[&Consumer]) -> Vec<Action> {
    let Some(right) = right_library(facts) else { return Vec::new() };
    let cure = |consumer: &&Consumer| Action::Hook(loading(consumer, std::slice::from_ref(&right.path)));
    // An add-on imports torch before it loads anything.
    consumers.iter().filter(|consumer| !consumer.is_add_on).map(cure).collect()
}

fn wrong_library(facts: &Facts) -> Option<Fault> {
    let is_wrong = |consumer: &&Consumer| consumer.driver.as_ref().is_some_and(|file| code_of(facts, file).is_some());
    let affected: Vec<_> = facts.consumers.iter().filter(is_wrong).collect();
    let file = affected.first().map_or(facts.driver.library.as_ref(), |consumer| consumer.driver.as_ref())?;
    let code = code_of(facts, file)?;
    let shown = |version: &Option<_>| {
        version.as_ref().map_or("another version".to_owned(), |version: &cudamend_core::Version| version.to_string())
    };
    let right = right_library(facts).filter(|right| right.path != file.path);
    let summary = match code {
        Code::StubLibrary => {
            "CUDA will fail (error 34): the toolkit's link-time stub is loaded instead of the driver".to_owned()
        }
        _ if facts.system.is_wsl => {
            "CUDA will fail: a Linux driver installed in WSL hides the one that Windows supplies".to_owned()
        }
        _ => format!(
            "CUDA will fail: the driver's library is {}, and the running kernel module {}",
            shown(&file.version),
            shown(&facts.driver.version)
        ),
    };
    let fallback = match code {
        Code::StubLibrary => {
            format!("remove {} or its folder's line in /etc/ld.so.conf.d, then run `sudo ldconfig`", file.path)
        }
        _ if facts.system.is_wsl => "sudo apt-get purge 'libnvidia-compute-*' 'nvidia-driver-*'".to_owned(),
        _ if right.is_some() || facts.system.in_container => {
            format!("remove {}, then run `sudo ldconfig`", file.path.folder())
        }
        _ => "the driver was upgraded while its old module kept running: sudo reboot".to_owned(),
    };
    let step = file.step.as_ref();
    let can_be_displaced = !step.is_some_and(evidence::is_preloaded);
    let mut fault = Fault::general(code, summary)
        .showing_choice(facts, "loaded", file.path.to_string(), file.step.as_ref())
        .showing_each("hidden", right.map(|right| right.path.to_string()))
        .by_hand([step.and_then(|step| evidence::take_out(facts, step)).unwrap_or(ManualStep::as_root(fallback))])
        .cured_by(right.filter(|_| can_be_displaced).map(|_| preloading(facts, &affected)).unwrap_or_default());
    fault.affects = affected.iter().map(|consumer| consumer.name.clone()).collect();
    Some(fault)
}

fn missing(facts: &Facts) -> Fault {
    let (system, driver) = (&facts.system, &facts.driver);
    let install = [advice::for_driver(facts, None)];
    let fault = |summary: &str| Fault::general(Code::DriverMissing, summary);

    if let Some(right) = right_library(facts).filter(|_| driver.library.is_none()) {
        let users: Vec<_> = facts.consumers.iter().filter(|consumer| consumer.cpu_only.is_none()).collect();
        return fault("CUDA will fail: the driver is installed, but the loader does not find its library")
            .showing("present", right.path.to_string())
            .cured_by(preloading(facts, &users))
            .by_hand([format!("add {} to LD_LIBRARY_PATH", right.path.folder())]);
    }
    let capabilities =
        facts.variable("NVIDIA_DRIVER_CAPABILITIES").filter(|list| !list.contains("compute") && !list.contains("all"));
    match () {
        () if system.is_colab => fault("this Colab runtime has no GPU").by_hand(install),
        () if system.is_wsl => {
            fault("WSL is not given a GPU: Windows has no NVIDIA driver that supports it").by_hand(install)
        }
        () if system.in_container && capabilities.is_some() && driver.library.is_none() => {
            Fault::general(Code::ContainerNoGpu, "the container was given the GPU's tools but not CUDA")
                .showing("setting", evidence::variable(facts, "NVIDIA_DRIVER_CAPABILITIES"))
                .by_hand(["start it with -e NVIDIA_DRIVER_CAPABILITIES=compute,utility".to_owned()])
        }
        () if system.in_container && (system.has_nvidia_card || driver.module_version.is_some()) => {
            Fault::general(Code::ContainerNoGpu, "the host has a GPU, but this container was not given it")
                .by_hand([advice::general(Code::ContainerNoGpu, facts.os()).summary, ELSEWHERE.to_owned()])
        }
        () if system.nouveau_loaded => {
            fault("the open-source nouveau driver holds the GPU, and CUDA cannot use it").by_hand(install)
        }
        () if driver.library.is_some() && system.has_nvidia_card && driver.module_version.is_none() => {
            let step = match system.secure_boot {
                true => {
                    "Secure Boot is on and refuses unsigned modules: sudo mokutil --import /var/lib/dkms/mok.pub (on Ubuntu, /var/lib/shim-signed/mok/MOK.der), then reboot and enrol the key"
                }
                false => "sudo dkms autoinstall && sudo modprobe nvidia (this kernel's headers must be installed)",
            };
            fault("the NVIDIA driver is installed, but its kernel module is not loaded")
                .by_hand([ManualStep::as_root(step)])
        }
        () if system.has_nvidia_card && driver.library.is_none() => {
            fault("this machine has an NVIDIA GPU but no driver for it").by_hand(install)
        }
        () => {
            let job = facts.variable("SLURM_CLUSTER_NAME").map(|_| "ask Slurm for a GPU: srun --gres=gpu:1".to_owned());
            let summary = if driver.library.is_some() {
                "the NVIDIA driver finds no GPU on this machine"
            } else {
                "no NVIDIA GPU or driver was found on this machine"
            };
            fault(summary)
                .by_hand(job)
                .by_hand([ELSEWHERE])
                .by_hand(install.map(|step| step.between("if it has one: ", "")))
        }
    }
}

fn not_ready(facts: &Facts, start: &Start) -> Fault {
    let reload =
        facts.os().pick("sudo rmmod nvidia_uvm && sudo modprobe nvidia_uvm, or reboot", "restart Windows").to_owned();
    let (what, step) = match start {
        Start::Status(NOT_READY) => {
            let version = listed(&facts.driver.version);
            (
                "answers error 802, system not ready".to_owned(),
                format!(
                    "install nvidia-fabricmanager {version}, then: sudo systemctl enable --now nvidia-fabricmanager"
                ),
            )
        }
        Start::Status(status) if facts.system.in_container => {
            (format!("answers error {status}"), format!("restart the container; if that fails, on the host: {reload}"))
        }
        Start::Status(status) => (format!("answers error {status}"), reload),
        Start::TimedOut => (
            format!("gave no answer in {} s", PROBE_LIMIT.as_secs()),
            "look for Xid errors in the kernel's log, and reboot".to_owned(),
        ),
        Start::Crashed => ("crashed".to_owned(), advice::for_driver(facts, None).text),
        Start::DidNotOpen(reason) => (format!("cannot be called: {reason}"), advice::for_driver(facts, None).text),
    };
    let library = facts.driver.library.iter().map(|library| library.path.to_string());
    Fault::general(Code::DriverNotReady, format!("the driver does not start: cuInit {what}"))
        .showing_each("library", library)
        .by_hand([ManualStep::as_root(step)])
}
