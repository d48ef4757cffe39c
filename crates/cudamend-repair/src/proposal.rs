//! From faults to the cures that `fix` will apply, and those as they are put to the user: each action, with what it
//! downloads and under which licence.

use cudamend_core::formats::store::ToolkitRequest;
use cudamend_core::install::Install;
use cudamend_core::{Component, distinct, listed};
use cudamend_diagnosis::action::{Action, HookCure, PackageChange};
use cudamend_diagnosis::rules::Fault;
use cudamend_inventory::read::packages::nvidia_wheel;
use cudamend_packages::known;
use cudamend_store::{CondaOffer, Offer, Store, estimated_bytes, nvidia_licence};
use schemars::JsonSchema;
use serde::Serialize;

use crate::install::{Search, Step};
use crate::port::Porting;
use crate::wheels;

/// The actions of one round, by kind.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Cures {
    pub packages: Vec<PackageChange>,
    pub fetches: Vec<ToolkitRequest>,
    pub hooks: Vec<HookCure>,
    /// The packages that it mends.
    pub mends: Vec<String>,
}

/// Whose proof shows a fault mended. A package that we do not know can fail to import for reasons of its own, so it
/// counts only where the fault is its own too.
fn proved_by(fault: &Fault) -> impl Iterator<Item = &String> {
    fault.affects.iter().filter(|name| known::named(name).is_some() || fault.finding.package.as_ref() == Some(name))
}

impl Cures {
    /// Mends the errors, not the warnings.
    pub fn new(faults: &[Fault], allow_version_change: bool) -> Self {
        let is_mended = |fault: &&Fault| {
            fault.finding.is_error() && !fault.cures.is_empty() && (allow_version_change || !fault.changes_version())
        };
        let faults = || faults.iter().filter(is_mended);
        let mut cures = Self { mends: distinct(faults().flat_map(proved_by).cloned()), ..Self::default() };
        for cure in distinct(faults().flat_map(|fault| &fault.cures)) {
            match cure.clone() {
                Action::Hook(hook) => {
                    // Another driver library is a change for all who load it.
                    let is_touched = hook.host_driver.is_some() && known::named(&hook.package).is_some();
                    cures.mends.extend(is_touched.then(|| hook.package.clone()));
                    cures.hooks.push(hook);
                }
                Action::Packages(change) => cures.packages.push(change),
                Action::Fetch(request) => cures.fetches.push(request),
            }
        }
        cures
    }

    /// The add-ons to replace by themselves. Those that come along with a swap must wait for it.
    pub fn add_ons(&self) -> Vec<&str> {
        let has_swap = self.packages.iter().any(|change| change.is_swap);
        distinct(self.packages.iter().filter(|_| !has_swap).flat_map(PackageChange::add_ons))
    }

    pub fn downloads(&self) -> bool {
        !self.packages.is_empty() || !self.fetches.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        !self.downloads() && self.hooks.is_empty()
    }
}

/// One line of a plan.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "Action", description = "")]
pub struct PlanItem {
    pub summary: String,
    pub download_bytes: u64,
    /// False where the size is an estimate, or with 0 bytes unknown: installers do not always say beforehand.
    pub size_is_exact: bool,
    pub licences: Vec<String>,
    /// For a build: roughly how long it will take.
    pub build_seconds: Option<u64>,
}

impl PlanItem {
    /// One that downloads nothing.
    pub fn local(summary: String) -> Self {
        Self { summary, download_bytes: 0, size_is_exact: true, licences: Vec::new(), build_seconds: None }
    }

    pub fn downloading(summary: String, bytes: Option<u64>) -> Self {
        Self { download_bytes: bytes.unwrap_or(0), size_is_exact: bytes.is_some(), ..Self::local(summary) }
    }

    /// `purpose` ends the sentence.
    pub(crate) fn fetching(offer: &Offer, purpose: &str) -> Self {
        let parts = listed(offer.entry.components.iter().map(|component| component.title()));
        Self {
            summary: format!("fetches {parts} of CUDA {} from {}, {purpose}", offer.entry.cuda, offer.entry.source),
            download_bytes: offer.download_bytes,
            size_is_exact: offer.size_is_exact,
            licences: offer.licences.clone(),
            build_seconds: None,
        }
    }
}

/// A change that is ready for the user's yes. It holds all that applying it needs, so that what is done is what was shown.
#[derive(Default)]
pub struct Proposal {
    pub actions: Vec<PlanItem>,
    /// Why a download that the plan needs cannot be had.
    pub obstacle: Option<String>,
    pub(crate) cures: Cures,
    /// Whether it starts the repair of every error, so that the errors which it uncovers are cured too.
    pub(crate) mends_all: bool,
    pub(crate) porting: Option<Porting>,
    /// What `install` would do for the packages that are missing.
    pub(crate) steps: Vec<Step>,
    pub(crate) offers: Vec<Offer>,
    pub(crate) searches: Vec<Search>,
    pub(crate) conda: Option<CondaOffer>,
}

pub(crate) fn installing(change: &PackageChange) -> PlanItem {
    const FRAMEWORK_BYTES: u64 = 900_000_000;
    const OTHER_BYTES: u64 = 20_000_000;
    let components: Vec<_> = change.wheels().filter_map(|install| Some(nvidia_wheel(install.name())?.0)).collect();
    let has_libraries = |install: &Install| install.name() == "torch" || !install.requirement.extras.is_empty();
    let brings_cuda = change.is_swap && change.wheels().any(has_libraries);
    let download_bytes = match brings_cuda {
        true => {
            FRAMEWORK_BYTES
                + estimated_bytes([
                    Component::Cublas,
                    Component::Cudnn,
                    Component::Cufft,
                    Component::Cusolver,
                    Component::Cusparse,
                    Component::Nccl,
                ])
        }
        false if change.is_swap => FRAMEWORK_BYTES / 4,
        false => {
            estimated_bytes(components.clone()) + OTHER_BYTES * (change.wheels().count() - components.len()) as u64
        }
    };
    let licences = Vec::from_iter((brings_cuda || !components.is_empty()).then(nvidia_licence));
    let from = match change.wheels().find_map(Install::pytorch_index) {
        Some(_) => "PyTorch's index",
        None => "your index",
    };
    let summary = Action::Packages(change.clone()).describe();
    let summary = if change.is_swap { format!("from {from}: {summary}") } else { summary };
    PlanItem { download_bytes, size_is_exact: false, licences, ..PlanItem::local(summary) }
}

impl Proposal {
    pub(crate) fn of(actions: Vec<PlanItem>) -> Self {
        Self { actions, ..Self::default() }
    }

    pub(crate) fn new(cures: &Cures, store: &Store) -> Self {
        let changes = || cures.packages.iter().filter(|change| change.wheels().next().is_some());
        let mut proposal = Self { cures: cures.clone(), ..Self::of(changes().map(installing).collect()) };
        let refusal = changes().find_map(|change| store.can_fetch(&wheels::wanted(change)).err());
        proposal.obstacle = refusal.map(|error| error.to_string());
        for request in &cures.fetches {
            let action = match store.offer(request) {
                Ok(offer) => {
                    let action = PlanItem::fetching(&offer, "and connects it through the start-up hook");
                    proposal.offers.push(offer);
                    action
                }
                Err(error) => {
                    proposal.obstacle = Some(error.to_string());
                    let download_bytes = estimated_bytes(request.components.iter().copied());
                    PlanItem {
                        summary: Action::Fetch(request.clone()).describe(),
                        download_bytes,
                        size_is_exact: false,
                        licences: vec![nvidia_licence()],
                        build_seconds: None,
                    }
                }
            };
            proposal.actions.push(action);
        }
        let hooks = cures.hooks.iter().map(|hook| Action::Hook(hook.clone()).describe());
        proposal.actions.extend(hooks.map(PlanItem::local));
        proposal
    }
}
