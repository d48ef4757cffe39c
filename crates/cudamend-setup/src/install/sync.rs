//! Brings an environment to a plan: the wheels first, in one step, and then what must be built.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::SystemTime;

use cudamend_core::requirement::{parse_requirement, range_of, satisfies};
use cudamend_core::{Host, listed};
use cudamend_diagnosis::project::Basis;
use cudamend_installer::{GitAddress, Limit, ResolvedPackage};
use cudamend_inventory::read::packages::{Distribution, Packages};
use cudamend_repair::SetInstallation;
use serde_json::Value;

use super::build::is_of_build;
use super::{Run, is_for_gpu};
use crate::resolve::{applying, describe_broken};
use crate::source::{Place, Source};
use crate::{Plan, Resolver, SetupError};

/// The endings of the files that a build reads, and that an editable package does not use in place.
pub(super) const BUILD_INPUTS: [&str; 11] = ["c", "cc", "cpp", "cu", "cuh", "h", "hpp", "pyx", "cfg", "toml", "rs"];

/// Whether an installed package is the planned release. The usual index gives a build no tag.
fn is_release(installed: &Distribution, planned: &ResolvedPackage) -> bool {
    installed.version.parse::<pep440_rs::Version>().is_ok_and(|version| {
        let is_gpu_build = !planned.version.is_local() && !installed.version.contains("+cpu");
        version == planned.version || (is_gpu_build && version.without_local() == planned.version)
    })
}

fn has_changed_since(folder: &Path, time: SystemTime, is_editable: bool) -> bool {
    let is_own = |entry: &walkdir::DirEntry| {
        entry.depth() == 0
            || !(entry.file_name().to_string_lossy().starts_with('.') || entry.path().join("pyvenv.cfg").exists())
    };
    let is_input = |entry: &walkdir::DirEntry| {
        let ending = entry.path().extension().and_then(|it| it.to_str()).unwrap_or_default();
        BUILD_INPUTS.contains(&ending)
            || entry.file_name() == "setup.py"
            || (!is_editable && entry.file_type().is_file())
    };
    let mut files = walkdir::WalkDir::new(folder).into_iter().filter_entry(is_own).flatten().filter(is_input);
    files.any(|file| file.metadata().ok().and_then(|it| it.modified().ok()).is_none_or(|changed| changed > time))
}

pub(super) fn origin_of(host: &dyn Host, package: &Distribution) -> Option<Value> {
    serde_json::from_str(&host.read_text(&package.metadata.join("direct_url.json"))?).ok()
}

/// The installed package that was built from a folder.
pub(super) fn built_from<'p>(host: &dyn Host, installed: &'p Packages, folder: &Path) -> Option<&'p Distribution> {
    let url = url::Url::from_file_path(folder).ok()?;
    installed.all.iter().find(|package| origin_of(host, package).is_some_and(|it| it["url"] == url.as_str()))
}

/// Whether a source need not be built again.
fn is_installed(host: &dyn Host, installed: &Packages, source: &Source, plan: &Plan) -> bool {
    let named = source.name.as_deref().and_then(|name| installed.get(name));
    match &source.place {
        Place::Index => named.is_some_and(|it| plan.set.get(&it.name).is_some_and(|planned| is_release(it, planned))),
        Place::Address { address, .. } => {
            let git = GitAddress::parse(address);
            let is_it = |origin: Value| match git.as_ref().and_then(GitAddress::commit) {
                Some(commit) => origin["vcs_info"]["commit_id"].as_str().is_some_and(|own| own.starts_with(commit)),
                None => git.is_none() && origin["url"] == address.as_str(),
            };
            installed.all.iter().filter_map(|package| origin_of(host, package)).any(is_it)
        }
        Place::Folder { is_editable } => built_from(host, installed, &source.files.folder).is_some_and(|package| {
            let is_editable =
                *is_editable && origin_of(host, package).is_some_and(|it| it["dir_info"]["editable"] == true);
            let time = package.metadata.join("RECORD").metadata().and_then(|it| it.modified());
            time.is_ok_and(|time| !has_changed_since(&source.files.folder, time, is_editable))
        }),
    }
}

/// Where the project states no version, a package that no wheel can replace stays, and the proof decides.
fn must_stay(host: &dyn Host, plan: &Plan, installed: &Distribution) -> bool {
    let is_open = plan.packages.iter().any(|it| it.name == installed.name && it.basis == Basis::Resolved)
        && !plan.mending.wanted.needs.iter().any(|need| need.name == installed.name && !need.range.is_empty());
    is_open && !installed.is_replaceable(host)
}

/// What an environment lacks of a plan.
pub(super) struct Lacking<'p> {
    pub wheels: Vec<&'p ResolvedPackage>,
    pub sources: Vec<&'p Source>,
}

impl<'p> Lacking<'p> {
    pub fn of(host: &dyn Host, plan: &'p Plan, installed: &Packages) -> Self {
        let is_there = |planned: &ResolvedPackage| {
            installed.get(&planned.name).is_some_and(|it| is_release(it, planned) || must_stay(host, plan, it))
        };
        Self {
            wheels: plan.set.packages.iter().filter(|package| package.has_wheel() && !is_there(package)).collect(),
            sources: plan.sources.iter().filter(|source| !is_installed(host, installed, source, plan)).collect(),
        }
    }
}

/// Names the limits of the installed set that are not met and that the plan could not foresee: those that only a build
/// shows, and those on a package that is built or that another installer owns.
pub(super) fn note_broken_limits(host: &dyn Host, plan: &mut Plan, installed: &Packages, resolver: &Resolver) {
    let markers = resolver.markers(plan.python());
    // The project's own moved pins are among the plan's changes.
    let fetched = plan.sources.iter().filter(|source| matches!(source.place, Place::Address { .. }));
    let names = plan.set.packages.iter().map(|it| &it.name).chain(fetched.filter_map(|it| it.name.as_ref()));
    let limits = names.filter_map(|name| installed.get(name)).flat_map(|package| {
        let lines: Vec<_> = package.requirements(host, |_| true).iter().map(ToString::to_string).collect();
        applying(&lines, markers.as_ref(), &[]).into_iter().map(|needed| Limit::new(&package.name, &needed))
    });
    let is_known = |limit: &Limit| {
        plan.broken.iter().any(|known| (&known.by, &known.on) == (&limit.by, &limit.on))
            || resolver.project.needs().any(|need| need.is_override && need.name == limit.on)
    };
    let is_broken = |limit: &Limit| {
        installed.get(&limit.on).is_some_and(|it| it.version.parse().is_ok_and(|version| !limit.admits(&version)))
    };
    let broken: Vec<_> = limits.filter(|limit| is_broken(limit) && !is_known(limit)).collect();
    plan.notes.extend(describe_broken(&broken, |name| Some(installed.get(name)?.version.clone())));
}

impl Run<'_, '_> {
    /// Installs a plan, which its builds may change, and connects the libraries that its GPU packages lack.
    pub(super) fn bring_about(&mut self, site: &mut SetInstallation, plan: &mut Plan) -> Result<(), SetupError> {
        while self.sync(site, plan)? {
            *plan = self.setup.resolver.resolve()?;
        }
        Ok(site.connect(&|consumer| is_for_gpu(plan, consumer))?)
    }

    /// Says whether the builds have shown something that calls for another resolution.
    fn sync(&mut self, site: &mut SetInstallation, plan: &Plan) -> Result<bool, SetupError> {
        let installed = site.installed();
        self.setup.refuse_version_changes(plan, &installed)?;
        let Lacking { wheels, sources } = Lacking::of(self.setup.host, plan, &installed);
        for kept in installed.all.iter().filter(|it| must_stay(self.setup.host, plan, it)) {
            if let Some(planned) = plan.set.get(&kept.name).filter(|planned| !is_release(kept, planned)) {
                let warning = format!(
                    "{} {} stays in place of {}, since another installer owns it",
                    kept.name, kept.version, planned.version
                );
                self.state.warnings.extend(Some(warning).filter(|warning| !self.state.warnings.contains(warning)));
            }
        }
        let names = plan.set.packages.iter().map(|package| package.name.clone());
        let set: BTreeSet<_> = names.chain(plan.sources.iter().filter_map(|source| source.name.clone())).collect();
        if !wheels.is_empty() {
            let some = if wheels.len() > 3 {
                format!("{} packages", wheels.len())
            } else {
                listed(wheels.iter().map(|it| &it.name))
            };
            self.step(&format!("installing {some} with uv"));
            let staged = self.setup.resolver.uv.stage(
                &plan.request,
                &wheels,
                &site.python().executable.clone(),
                &site.staging()?,
            )?;
            site.adopt(&staged, None, &set)?;
        }
        let mut has_news = false;
        for source in sources {
            let title = source.title(&self.setup.resolver.root);
            let is_first_try = self.state.attempted.insert(title.clone());
            if !is_first_try && source.place != Place::Index {
                continue;
            }
            self.step(&format!("building {title}"));
            match self.build(site, plan, source, &set) {
                Ok(names) => has_news |= self.read_requirements(site, plan, source, &names),
                Err(error) if is_of_build(&error) && source.is_optional => {
                    let cause = site.take_failed_builds().pop().map_or(error.to_string(), |proof| proof.output);
                    self.state.warnings.push(format!(
                        "the extension in {title} did not build: {}",
                        cause.lines().next().unwrap_or_default()
                    ));
                }
                Err(error) if is_of_build(&error) && is_first_try && self.take_wheel_instead(plan, source)? => {
                    self.state.moves.push(format!(
                        "{title} did not build, so the nearest release with a wheel has taken its place"
                    ));
                    site.take_failed_builds();
                    return Ok(true);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(has_news)
    }

    fn take_wheel_instead(&mut self, plan: &Plan, source: &Source) -> Result<bool, SetupError> {
        let planned =
            source.name.as_deref().and_then(|name| plan.set.get(name)).filter(|_| source.place == Place::Index);
        let Some(planned) = planned.filter(|planned| !planned.is_hashed()) else { return Ok(false) };
        self.setup.resolver.find_wheel(&planned.name, Some(&planned.version), &plan.request, &plan.mending)
    }

    /// Only a build can tell all that a source needs. Says whether it needs more than was read from its files.
    fn read_requirements(&mut self, site: &SetInstallation, plan: &Plan, source: &Source, names: &[String]) -> bool {
        let (installed, resolver) = (site.installed(), &mut self.setup.resolver);
        let Some(package) = names.first().and_then(|name| installed.get(name)) else { return false };
        let is_alone = resolver
            .project
            .steps
            .iter()
            .filter(|step| step.no_dependencies)
            .flat_map(|step| &step.needs)
            .any(|need| need.name == package.name);
        let lines: Vec<_> =
            package.requirements(self.setup.host, |_| !is_alone).iter().map(ToString::to_string).collect();
        let is_decided = |name: &str| {
            let overrides = plan.request.overrides.iter().filter_map(|line| parse_requirement(line));
            plan.request.excluded.contains(name)
                || name == package.name
                || resolver.is_loosened(name)
                || plan.mending.changes.iter().any(|change| change.name == name)
                || overrides.into_iter().any(|it| it.name.as_ref() == name)
        };
        let is_unmet = |needed: &pep508_rs::Requirement| {
            let planned = plan.set.get(needed.name.as_ref());
            !is_decided(needed.name.as_ref())
                && !planned.is_some_and(|it| satisfies(&it.version.to_string(), &range_of(needed)))
        };
        let needed = applying(&lines, resolver.markers(plan.python()).as_ref(), &source.extras);
        resolver.learn(source, &package.name, needed.into_iter().filter(is_unmet).map(|it| it.to_string()).collect())
    }
}
