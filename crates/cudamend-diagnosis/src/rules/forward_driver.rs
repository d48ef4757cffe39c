//! A driver that is too old, and that nobody may touch: on a data-centre GPU, a newer library runs on its kernel module.

use cudamend_core::cuda::{self, ForwardDriver};
use cudamend_core::{Code, Component, CudaVersion, Os, gpus};
use cudamend_inventory::facts::{Consumer, Facts};
use cudamend_plan::supply;

use super::{Fault, driver};
use crate::action::{Action, HookCure};

/// What the libraries that can be fetched were built against.
const LEAST_GLIBC: (u32, u32) = (2, 28);

/// Makes it the cure, unless the same version has another build. `suffices` says whether a CUDA level mends the fault.
pub fn offer(facts: &Facts, consumer: &Consumer, mut fault: Fault, suffices: impl Fn(CudaVersion) -> bool) -> Fault {
    let applies = match fault.finding.code {
        Code::DriverTooOld => !consumer.is_add_on && (consumer.nvvm.is_none() || fault.cures.is_empty()),
        code => code == Code::PtxTooNew,
    };
    if let Some(cures) = (applies && !fault.has_build_of_same_version).then(|| cures(facts, &suffices)).flatten() {
        fault.cures = cures;
    }
    fault
}

fn cures(facts: &Facts, suffices: &dyn Fn(CudaVersion) -> bool) -> Option<Vec<Action>> {
    let (driver, system) = (&facts.driver, &facts.system);
    let is_supported = system.driver_os(facts.os()) == Os::Linux && !system.is_jetson;
    let host = driver.version.as_ref().filter(|_| is_supported && !driver.gpus.is_empty())?;
    driver.gpus.iter().all(gpus::is_data_centre).then_some(())?;
    let serves = |library: &ForwardDriver| library.suits(host, &driver.capabilities()) && suffices(library.cuda);

    let copies = driver.forward_copies.iter().filter(|copy| serves(&copy.library));
    if let Some(copy) = copies.max_by_key(|copy| &copy.library.version) {
        // A process has one driver library, and whichever package comes first loads it.
        let users = facts.consumers.iter().filter(|consumer| consumer.cpu_only.is_none() && !consumer.is_add_on);
        let hook = |consumer| HookCure { host_driver: Some(host.major()), ..driver::loading(consumer, &copy.files) };
        return Some(users.map(hook).map(Action::Hook).collect());
    }
    system.glibc.as_ref().is_none_or(|glibc| glibc.series() >= LEAST_GLIBC).then_some(())?;
    let releases: Vec<_> = cuda::forward_drivers().iter().rev().filter(|it| serves(it)).map(|it| it.cuda).collect();
    Some(vec![Action::Fetch(supply::request(facts, &releases, [Component::ForwardDriver].into(), None)?)])
}
