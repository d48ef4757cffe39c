//! Builds one source and installs it, never in the user's own folder.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cudamend_core::requirement::parse_requirement;
use cudamend_installer::{IndexRole, InstallerError, ResolvedPackage};
use cudamend_repair::{Provenance, RepairError, SetInstallation, Wanted, copy_for_build, port_copy};

use super::Run;
use crate::source::{Place, Source, respellings};
use crate::{Plan, SetupError};

/// Whether an error is that of one build, so that another way of building may do.
pub(super) fn is_of_build(error: &SetupError) -> bool {
    matches!(error, SetupError::Installer(InstallerError::Failed { .. }) | SetupError::Repair(RepairError::Declined(_)))
}

/// A copy of a source whose requirements are spelt as today's tools take them.
fn respelt_copy(source: &Source, scratch: &Path) -> std::io::Result<PathBuf> {
    let copy = copy_for_build(&source.files.folder, scratch)?;
    for (file, text) in respellings(&copy) {
        // A source archive's files may be read-only.
        fs_err::remove_file(copy.join(&file))?;
        fs_err::write(copy.join(file), text)?;
    }
    Ok(copy)
}

impl Run<'_, '_> {
    /// uv builds in isolation, with tools of the project's date. cudamend builds against the environment, which a script
    /// that imports torch needs, and so does one that imports what it does not declare.
    pub(super) fn build(
        &self,
        site: &mut SetInstallation,
        plan: &Plan,
        source: &Source,
        set: &BTreeSet<String>,
    ) -> Result<Vec<String>, SetupError> {
        if source.files.needs_own_build() {
            return self.build_in_environment(site, plan, source);
        }
        match self.build_with_uv(site, plan, source, set) {
            Err(first) if is_of_build(&first) => {
                let second = self.build_in_environment(site, plan, source);
                second.map_err(|second| {
                    if is_of_build(&second) && !site.take_failed_builds().is_empty() { first } else { second }
                })
            }
            built => built,
        }
    }

    fn provenance(source: &Source) -> Provenance {
        match &source.place {
            Place::Index => Provenance::Index,
            Place::Address { address, .. } if source.is_checkout => {
                Provenance::Checkout(address.clone(), source.files.folder.clone())
            }
            Place::Address { address, .. } => Provenance::Address(address.clone()),
            Place::Folder { is_editable: true } => Provenance::Editable(source.files.folder.clone()),
            Place::Folder { is_editable: false } => Provenance::Folder(source.files.folder.clone()),
        }
    }

    fn build_with_uv(
        &self,
        site: &mut SetInstallation,
        plan: &Plan,
        source: &Source,
        set: &BTreeSet<String>,
    ) -> Result<Vec<String>, SetupError> {
        let (scratch, mut request) = (tempfile::tempdir()?, plan.request.clone());
        let is_folder = matches!(source.place, Place::Folder { .. }) || !respellings(&source.files.folder).is_empty();
        request.requirements = match is_folder {
            true => {
                let copy = respelt_copy(source, scratch.path())?;
                let ported = port_copy(self.setup.host, site.python(), &copy)?;
                // An editable package runs from its own folder, where nothing has changed.
                let is_kept = source.place != Place::Folder { is_editable: true };
                ported.iter().filter(|_| is_kept).for_each(|line| self.step(&format!("ported {line}")));
                Vec::from_iter(url::Url::from_directory_path(copy).ok().map(String::from))
            }
            false => Vec::from_iter(source.place.line()),
        };
        // A pin of the project's on a build tool must not lift the date from the builds' own.
        request
            .package_dates
            .retain(|name, _| !["setuptools", "wheel"].contains(&name.as_str()) || plan.request.as_of.is_none());
        let release = source
            .name
            .as_deref()
            .and_then(|name| plan.set.get(name))
            .filter(|_| source.place == Place::Index && !is_folder);
        let python = site.python().executable.clone();
        let staged = self.setup.resolver.uv.stage(&request, release.as_slice(), &python, &site.staging()?)?;
        Ok(site.adopt(&staged, (is_folder || source.is_checkout).then(|| Self::provenance(source)).as_ref(), set)?)
    }

    fn build_in_environment(
        &self,
        site: &mut SetInstallation,
        plan: &Plan,
        source: &Source,
    ) -> Result<Vec<String>, SetupError> {
        // By its name, an add-on may be had as a wheel from its maker. That is for a release of the usual index alone.
        let has_own_index = plan.request.no_index || plan.request.indexes.iter().any(|it| it.role != IndexRole::Links);
        let named = source.name.as_deref().filter(|name| {
            source.place == Place::Index
                && cudamend_repair::is_add_on(name)
                && !plan.set.get(name).is_some_and(ResolvedPackage::is_hashed)
                && !has_own_index
        });
        let named = named.and_then(|name| parse_requirement(&format!("{name}=={}", plan.set.get(name)?.version)));
        let named = named.filter(|requirement| site.can_search_for(requirement));
        let scratch = tempfile::tempdir()?;
        let folder = match &source.place {
            Place::Folder { .. } => source.files.folder.clone(),
            _ if named.is_some() => source.files.folder.clone(),
            // uv's cache holds other packages beside it, which are no part of this build.
            _ => respelt_copy(source, scratch.path())?,
        };
        let provenance = named.is_none().then(|| Self::provenance(source));
        self.dialogue.building.replace(Some((folder.display().to_string(), source.title(&self.setup.resolver.root))));
        let wanted = named.map_or_else(|| Wanted::folder(folder, source.name.clone()), Wanted::Named);
        let names = site.build(&wanted, provenance);
        self.dialogue.building.take();
        Ok(names?)
    }
}
