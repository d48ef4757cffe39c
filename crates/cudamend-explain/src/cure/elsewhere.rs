//! Advice for packages that the log's Python cannot have: the project's environment is made anew with another.

use cudamend_core::Version;
use cudamend_core::requirement::parse_requirement;
use cudamend_core::shell::Shell;
use cudamend_drift::history::{PYTHONS, rules_out};

use crate::interpreter::Interpreter;

pub struct Elsewhere<'a> {
    requirements: &'a [String],
    /// The first package that stands in the way.
    package: String,
    own_python: &'a Version,
}

fn first_ruled_out(requirements: &[String], minor: u32) -> Option<String> {
    let mut parsed = requirements.iter().filter_map(|text| parse_requirement(text));
    parsed.find(|it| rules_out(it, minor)).map(|it| it.name.to_string())
}

impl<'a> Elsewhere<'a> {
    /// `None` where the requirements can be met in place, as far as the tables know.
    pub fn needed_for(requirements: &'a [String], own_python: &'a Version) -> Option<Self> {
        Some(Self { requirements, package: first_ruled_out(requirements, own_python.minor())?, own_python })
    }

    /// A sentence and its lines, for the nearest Python that takes all of the requirements.
    pub fn advice(&self, shell: Shell, own: Option<&Interpreter>) -> Option<(String, Vec<String>)> {
        let usable = PYTHONS.filter(|minor| first_ruled_out(self.requirements, *minor).is_none());
        let minor = usable.min_by_key(|minor| minor.abs_diff(self.own_python.minor()))?;
        let sentence = format!(
            "No such {} runs on Python {}, so deactivate this environment, and in the project's folder make a new \
             .venv with Python 3.{minor}",
            self.package, self.own_python
        );
        let into_it = ["cudamend", "install", "--python", ".venv", "--allow-version-change"];
        let install = shell.line(into_it.into_iter().chain(self.requirements.iter().map(String::as_str)));
        // `install` replaces no environment, and the old one is worth keeping until the new one works.
        let aside = own
            .filter(|own| own.prefix.rsplit(['/', '\\']).next() == Some(".venv"))
            .map(|_| format!("{} .venv .venv-{}", if shell == Shell::Posix { "mv" } else { "move" }, self.own_python));
        let anew = format!("cudamend install --project . --python-version 3.{minor}");
        Some((sentence, aside.into_iter().chain([anew, install]).collect()))
    }
}
