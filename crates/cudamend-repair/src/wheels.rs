//! Changing installed packages so that it can be undone exactly.
//!
//! The user's installer only fetches and unpacks, into a staging folder; the files are then renamed into place. Left to
//! itself it would delete files that NVIDIA's wheels share, and leave a former torch's wheels behind.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use cudamend_core::install::Install;
use cudamend_core::requirement::{normalised, parse_requirement};
use cudamend_core::requirement::{range_of, satisfies};
use cudamend_core::{Host, HostPath, LibraryName, distinct, listed};
use cudamend_diagnosis::action::PackageChange;
use cudamend_inventory::facts::Python;
use cudamend_inventory::read::packages::{Distribution, Packages, record_fields};
use cudamend_store::Wheels;
use pep508_rs::Requirement;

use crate::RepairError;
use crate::journal::{Changes, exists};
use crate::needs::{Need, Needs, is_cuda, meets};

/// What to ask the installer for.
pub fn wanted(change: &PackageChange) -> Wheels {
    let requirements = change.wheels().map(ToString::to_string).collect();
    let pytorch_index = change.wheels().find_map(Install::pytorch_index);
    Wheels { requirements, with_dependencies: change.is_swap, pytorch_index }
}

fn by_name<'n>(names: impl IntoIterator<Item = &'n String>) -> Vec<Requirement> {
    names.into_iter().filter_map(|name| parse_requirement(name)).collect()
}

/// Each file of a package, as its RECORD names it, with its hash.
fn recorded(host: &dyn Host, package: &Distribution) -> Option<Vec<(String, String)>> {
    let record = host.read_text(&package.metadata.join("RECORD"))?;
    Some(record.lines().filter_map(record_fields).map(|(path, hash, _)| (path, hash.to_owned())).collect())
}

/// What happens to each package.
struct Fates {
    /// The staged packages to take.
    taken: BTreeSet<String>,
    /// The installed ones that go, replaced or not.
    gone: BTreeSet<String>,
    /// What the packages that stay need, and have today.
    needs: Vec<Need>,
}

fn decide(reader: &Needs, change: &PackageChange, staged: &Packages, installed: &Packages) -> Fates {
    let asked: Vec<_> = change.wheels().map(|install| install.requirement.clone()).collect();
    let is_asked = |name: &str| asked.iter().any(|requirement| requirement.name.as_ref() == name);
    // An installed dependency stays as long as it will do. One that is asked for with extras is followed regardless.
    let wanted = |requirement: &Requirement| {
        let name = requirement.name.as_ref();
        let will_do = installed.get(name).is_some_and(|package| meets(package, requirement));
        staged.get(name).filter(|_| is_asked(name) || !will_do || !requirement.extras.is_empty())
    };
    let taken = reader.closure(asked.clone(), wanted);
    let mut gone: BTreeSet<_> =
        taken.iter().cloned().chain(change.remove.iter().map(|name| normalised(name))).collect();
    gone.retain(|name| installed.get(name).is_some());

    // NVIDIA's wheels that only the former build needed would share files with the new ones.
    let needs_of = |name: &String| installed.get(name).map(|it| reader.met(it, installed)).unwrap_or_default();
    let start = gone.iter().filter(|_| change.is_swap).flat_map(needs_of).map(|need| need.requirement).collect();
    let mut former = reader.closure(start, |requirement| installed.get(requirement.name.as_ref()));
    former.retain(|name| is_cuda(name) && !taken.contains(name));

    // An add-on that is brought along afterwards has no say.
    let staying =
        installed.all.iter().map(|package| &package.name).filter(|name| change.add_ons().all(|it| it != *name));
    let mut needs: Vec<_> =
        staying.filter(|name| !gone.contains(*name) && !former.contains(*name)).flat_map(needs_of).collect();
    let after = |requirement: &Requirement| match requirement.name.as_ref() {
        name if taken.contains(name) => staged.get(name),
        name => installed.get(name).filter(|_| !gone.contains(name)),
    };
    let start = needs.iter().map(|need| need.requirement.clone()).chain(asked).chain(by_name(&taken));
    let needed = reader.closure(start.collect(), after);
    let (kept, unneeded): (Vec<_>, Vec<_>) = former.into_iter().partition(|name| needed.contains(name));
    needs.extend(kept.iter().flat_map(needs_of));
    gone.extend(unneeded);
    Fates { taken, gone, needs }
}

/// The libraries that a package of `gone` has written over another package's, each with that other package. Left in
/// place, one for another CUDA would pass for the other package's own.
fn overwritten_by(host: &dyn Host, gone: &BTreeSet<String>, installed: &Packages) -> BTreeMap<PathBuf, String> {
    let (going, staying): (Vec<_>, Vec<_>) = installed.all.iter().partition(|package| gone.contains(&package.name));
    let theirs: BTreeSet<_> = going.iter().flat_map(|it| &it.libraries).map(|library| &*library.path).collect();
    let listed = staying.iter().flat_map(|package| package.libraries.iter().map(move |it| (&it.path, &package.name)));
    let is_theirs = |path: &HostPath| {
        theirs.contains(&**path) && installed.owner(host, path).is_some_and(|owner| gone.contains(&owner.name))
    };
    listed.filter(|(path, _)| is_theirs(path)).map(|(path, name)| (path.tidied().to_path_buf(), name.clone())).collect()
}

const ELSEWHERE: &str = "give each an environment of its own, or uninstall the one that you can do without";

/// Refuses a change after which a package that stays would lack what it has today.
fn check_needs(fates: &Fates, change: &PackageChange, staged: &Packages) -> Result<(), RepairError> {
    let taken_away = fates.needs.iter().filter_map(|need| {
        let name = need.requirement.name.as_ref();
        match staged.get(name).filter(|_| fates.taken.contains(name)) {
            Some(new) if !meets(new, &need.requirement) => Some(format!("{need}, and would get {}", new.version)),
            // What a cure removes by name has another package in its place, which provides the same module.
            None if fates.gone.contains(name) && !change.remove.iter().any(|removed| normalised(removed) == name) => {
                Some(format!("{need}, which would be removed"))
            }
            _ => None,
        }
    });
    refuse_losses(taken_away)
}

/// Refuses, before anything is downloaded, a change whose own pins are against what another package needs.
pub fn foresee(host: &dyn Host, python: &Python, change: &PackageChange) -> Result<(), RepairError> {
    let (reader, installed) = (Needs::new(host, python), Packages::list(host, std::slice::from_ref(&python.site)));
    let goes = |name: &String| change.install.iter().any(|it| it.name() == name) || change.remove.contains(name);
    let pinned = |name: &str| {
        let range = range_of(&change.wheels().find(|install| install.name() == name)?.requirement);
        range
            .iter()
            .find(|limit| *limit.operator() == pep440_rs::Operator::Equal)
            .map(|limit| limit.version().to_string())
    };
    // CUDA's packages may go with the build that is replaced.
    let staying = installed.all.iter().filter(|package| !goes(&package.name) && !is_cuda(&package.name));
    let lost = staying.flat_map(|package| reader.met(package, &installed)).filter_map(|need| {
        let new = pinned(need.requirement.name.as_ref()).filter(|new| !satisfies(new, &range_of(&need.requirement)))?;
        Some(format!("{need}, and would get {new}"))
    });
    refuse_losses(lost)
}

fn refuse_losses(lost: impl Iterator<Item = String>) -> Result<(), RepairError> {
    match distinct(lost).as_slice() {
        [] => Ok(()),
        lost => Err(RepairError::Declined(format!("{}; {ELSEWHERE}", lost.join("; ")))),
    }
}

/// Refuses another version of a package that must stay. CUDA's wheels are part of the build that is swapped.
fn check_moves(
    fates: &Fates,
    change: &PackageChange,
    [staged, installed]: [&Packages; 2],
    must_stay: &dyn Fn(&str) -> bool,
) -> Result<(), RepairError> {
    let release = |package: &Distribution| package.version.split('+').next().map(str::to_owned);
    let held = fates.taken.iter().filter(|name| must_stay(name) && !(change.is_swap && is_cuda(name)));
    let moved = held
        .filter_map(|name| staged.get(name).zip(installed.get(name)))
        .filter(|(new, old)| release(new) != release(old));
    match listed(moved.map(|(new, old)| format!("{} {} in place of {}", new.name, new.version, old.version))) {
        moves if moves.is_empty() => Ok(()),
        moves => Err(RepairError::Declined(format!("it would put {moves}; --allow-version-change allows that"))),
    }
}

pub struct Adoption {
    pub changes: Changes,
    /// A line for each package.
    pub summary: Vec<String>,
    pub taken: Vec<String>,
}

fn not_ours(package: &Distribution) -> RepairError {
    RepairError::Declined(format!(
        "{} has no RECORD of its files, or belongs to conda, so it could not be put back; change it with its own installer",
        package.name
    ))
}

/// The changes that put the packages staged in `staged_site` into the environment. What the packages of
/// `resolved` need has been settled by the resolver, which may have overridden it.
pub fn adopt(
    host: &dyn Host,
    python: &Python,
    change: &PackageChange,
    staged_site: &Path,
    must_stay: &dyn Fn(&str) -> bool,
    resolved: &BTreeSet<String>,
) -> Result<Adoption, RepairError> {
    let staged_site = HostPath::from(staged_site);
    let (staged, installed) = (
        Packages::list(host, std::slice::from_ref(&staged_site)),
        Packages::read(host, std::slice::from_ref(&python.site)),
    );
    let mut fates = decide(&Needs::new(host, python), change, &staged, &installed);
    let overwritten = overwritten_by(host, &fates.gone, &installed);
    for name in overwritten.values().filter(|name| staged.get(name).is_some()) {
        fates.taken.insert(name.clone());
        fates.gone.insert(name.clone());
    }
    fates.needs.retain(|need| !need.of.split(' ').next().is_some_and(|owner| resolved.contains(owner)));
    check_moves(&fates, change, [&staged, &installed], must_stay)?;
    check_needs(&fates, change, &staged)?;
    let Fates { taken, gone, needs } = fates;
    let in_site = |site: &HostPath, path: &str| site.join(path).tidied().to_path_buf();

    let mut owners = BTreeMap::new();
    for package in installed.all.iter().filter(|package| !gone.contains(&package.name)) {
        owners.extend(
            recorded(host, package)
                .into_iter()
                .flatten()
                .map(|(path, hash)| (in_site(&python.site, &path), (&package.name, hash))),
        );
    }
    owners.retain(|path, _| !overwritten.contains_key(path));
    let (mut changes, mut summary) = (Changes::new(), Vec::new());
    for package in installed.all.iter().filter(|package| gone.contains(&package.name)) {
        let files =
            recorded(host, package).filter(|_| package.is_replaceable(host)).ok_or_else(|| not_ours(package))?;
        let mut files: BTreeSet<PathBuf> = files
            .iter()
            .map(|(path, _)| in_site(&python.site, path))
            .filter(|path| !owners.contains_key(path))
            .collect();
        // Bytecode made after the install is in no RECORD, and would keep an emptied package importable.
        let caches: BTreeSet<_> = files
            .iter()
            .filter_map(|file| Some(file.parent().filter(|folder| **folder != *python.site)?.join("__pycache__")))
            .collect();
        files.extend(
            caches
                .iter()
                .flat_map(|cache| host.list(cache))
                .chain(host.list(&package.metadata))
                .map(|file| file.to_path_buf()),
        );
        changes.extend(
            files
                .into_iter()
                .filter(|file| exists(file) && (file.is_symlink() || !file.is_dir()))
                .map(|file| (file, None)),
        );
        summary
            .extend((!taken.contains(&package.name)).then(|| format!("removed {} {}", package.name, package.version)));
    }
    for package in staged.all.iter().filter(|package| taken.contains(&package.name)) {
        for (path, hash) in recorded(host, package).ok_or_else(|| not_ours(package))? {
            let (from, to) = (in_site(&staged_site, &path), in_site(&python.site, &path));
            let is_library = LibraryName::new(HostPath::from(&path).name()).os().is_some();
            match owners.get(&to).filter(|_| exists(&to)) {
                Some((owner, theirs)) if *theirs != hash && is_library => {
                    let users = needs.iter().filter(|need| need.requirement.name.as_ref() == *owner);
                    let users = listed(distinct(users.map(|need| &need.of)));
                    let whose = if users.is_empty() { String::new() } else { format!(", which {users} needs") };
                    let (name, file) = (&package.name, to.display());
                    return Err(RepairError::Declined(format!(
                        "{name} would overwrite {file} of {owner}{whose}; {ELSEWHERE}"
                    )));
                }
                None if exists(&from) => drop(changes.insert(to, Some(from))),
                _ => {}
            }
        }
        let before =
            installed.get(&package.name).map(|old| format!(" in place of {}", old.version)).unwrap_or_default();
        summary.push(format!("installed {} {}{before}", package.name, package.version));
    }
    Ok(Adoption { changes, summary, taken: Vec::from_iter(taken) })
}
