//! What is left to do after a repair: the start-up hook reaches neither running processes nor the shell.

use cudamend_core::install::Install;
use cudamend_core::shell::Shell;
use cudamend_core::{Purpose, distinct};
use cudamend_diagnosis::action::PackageChange;
use cudamend_diagnosis::advice;
use cudamend_inventory::facts::{Facts, Project};
use cudamend_inventory::read::packages::nvidia_wheel;
use cudamend_plan::{InstallTool, supply};

use crate::proposal::Cures;

pub const RESTART: &str = "restart any Python, notebook kernel or IDE console that is running in this environment";

pub fn steps(facts: &Facts, plans: &[Cures], purpose: Purpose) -> Vec<String> {
    let mut steps = vec![RESTART.to_owned()];
    if purpose >= Purpose::Build {
        steps.push(format!(
            "`cudamend install PACKAGE` builds an add-on; by hand, build without isolation: {}",
            advice::rebuild_line(facts, "PACKAGE")
        ));
        steps.push("for CMake, make or a bare nvcc, start the command with `cudamend run --`".to_owned());
    }
    let Some(project) = facts.python.as_ref().and_then(|python| python.project) else { return steps };
    let run = match project {
        Project::Uv => "`uv sync`",
        Project::Poetry => "`poetry sync`",
        Project::Pixi => "`pixi install`",
    };
    let changed: Vec<_> =
        plans.iter().flat_map(|plan| &plan.packages).flat_map(|change| change.wheels()).cloned().collect();
    let fetched = plans.iter().flat_map(|plan| &plan.fetches).flat_map(|request| &request.wheels);
    let risk =
        if changed.is_empty() { "it is not in the lock file".to_owned() } else { format!("{run} would take it back") };
    let wheels: Vec<_> =
        changed.into_iter().chain(fetched.filter_map(|wheel| Install::from_users_index(wheel))).collect();
    if !wheels.is_empty() {
        let tool = InstallTool::of(facts);
        let line = tool.in_one_line(&PackageChange::installing(wheels).lines(&tool, Some(project)));
        steps.push(format!("make it part of the project, since {risk}: {line}"));
    }
    if plans.iter().any(|plan| !plan.hooks.is_empty()) {
        steps.push(format!("the start-up hook outlasts {run}; for new checkouts, add `cudamend fix --yes` after it in the project's set-up"));
    }
    steps
}

/// The commands that apply cures from outside an environment that cannot be written. `flags` name it and the machine.
pub fn from_outside(facts: &Facts, cures: &Cures, purpose: Purpose, flags: &[String]) -> Vec<String> {
    let line =
        |words: &[&str]| Shell::usual(facts.os()).line(words.iter().copied().chain(flags.iter().map(AsRef::as_ref)));
    let wheels = cures.packages.iter().flat_map(|change| &change.install);
    let in_wheels = wheels.map(|wheel| Some(nvidia_wheel(wheel.name())?.0));
    let Some(mut parts) = in_wheels.collect::<Option<Vec<_>>>() else {
        return vec!["its packages must change, so ask its owner, or make an environment of your own".to_owned()];
    };
    parts.extend(cures.fetches.iter().flat_map(|request| &request.components));
    // Links cannot be made either, so the toolkit that they would lead to is named.
    let linked = cures
        .hooks
        .iter()
        .flat_map(|hook| &hook.links)
        .find_map(|(_, target)| facts.toolkits.iter().find(|toolkit| target.starts_with(&toolkit.root))?.release);
    let asked = cures.fetches.iter().find_map(|request| Some(request.releases.first()?.cuda));
    let needed = || supply::needed(facts)?.1.first().copied().filter(|_| !parts.is_empty());
    let release = asked.or_else(needed).or(linked).map(|release| release.to_string());

    let (mut steps, mut run) = (Vec::new(), vec!["cudamend", "run"]);
    if let Some(release) = &release {
        let parts = distinct(parts.iter().map(|part| part.name())).join(",");
        steps.extend((!parts.is_empty()).then(|| line(&["cudamend", "toolkit", "install", release, "--only", &parts])));
        run.extend(["--toolkit", release]);
    }
    run.extend(["--for", purpose.name()].iter().filter(|_| purpose != Purpose::Run));
    steps.push(format!("{} -- COMMAND", line(&run)));
    steps
}
