//! The lines of `plan --project` for what the choice of builds does not cover: the project's indexes and its sources.

use std::path::Path;

use cudamend_core::shell::Shell;
use cudamend_core::{has_secrets, without_secrets};
use cudamend_diagnosis::project::{Mending, SourcePackage, Wanted};
use cudamend_plan::{InstallTool, Program, Switch};
use cudamend_project::{Index, IndexKind, Origin, Project};
use cudamend_setup::Plan;

use super::{Args, Format, unused_folder};

pub(super) struct ProjectLines<'a> {
    pub args: &'a Args,
    pub project: &'a Project,
    pub mending: &'a Mending,
    /// `None` where uv has not resolved the set.
    pub plan: Option<&'a Plan>,
    pub format: Format,
}

/// An address as one word, in which the shell fills in each `${NAME}`.
fn with_variables(shell: Shell, address: &str) -> String {
    let mut parts = address.split("${");
    let mut words = vec![shell.quote(parts.next().unwrap_or_default())];
    for part in parts {
        let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        match part.split_once('}').filter(|(name, _)| is_name(name)) {
            Some((name, rest)) if shell == Shell::PowerShell => {
                words.extend([format!("$env:{name}"), shell.quote(rest)])
            }
            Some((name, rest)) => words.extend([format!("\"${{{name}}}\""), shell.quote(rest)]),
            None => words.push(shell.quote(&format!("${{{part}"))),
        }
    }
    match shell {
        Shell::PowerShell if words.len() > 1 => {
            let text = |word: &String| if word.starts_with(['$', '\'']) { word.clone() } else { format!("'{word}'") };
            format!("({})", words.iter().map(text).collect::<Vec<_>>().join(" + "))
        }
        _ => words.concat(),
    }
}

impl ProjectLines<'_> {
    fn shell(&self) -> Shell {
        Shell::usual(self.mending.selection.machine().platform.os)
    }

    fn tool(&self) -> InstallTool {
        let (os, folder) = (self.mending.selection.machine().platform.os, unused_folder());
        let scripts = if self.format == Format::Conda { "" } else { r"Scripts\" };
        let python = os.pick(format!("{folder}/bin/python"), format!(r".\{folder}\{scripts}python.exe"));
        let program = if matches!(self.format, Format::Uv | Format::Dockerfile) { Program::Uv } else { Program::Pip };
        InstallTool::new(program, (self.format != Format::Dockerfile).then_some(python), self.shell())
    }

    /// The variable from which a line takes an address that holds a password.
    fn variable_for(&self, index: &Index) -> Option<String> {
        let number = self.mending.wanted.indexes.iter().position(|other| other.url == index.url)? + 1;
        // With a variable for its password, the address holds no secret itself.
        let takes_variable = index.url.text.split('@').next().is_some_and(|user| user.ends_with('}'));
        (has_secrets(&index.url.text) && !takes_variable).then(|| format!("PROJECT_INDEX_{number}"))
    }

    fn address(&self, index: &Index) -> String {
        match (index.folder(&self.project.root), self.variable_for(index)) {
            (Some(folder), _) => self.shell().quote(&folder.display().to_string()),
            (None, Some(name)) => with_variables(self.shell(), &format!("${{{name}}}")),
            (None, None) => with_variables(self.shell(), &index.url.text),
        }
    }

    /// What the user must do before the lines work.
    pub fn preconditions(&self) -> Vec<String> {
        let secret = |index: &Index| {
            let name = self.variable_for(index)?;
            Some(format!(
                "the index of {} holds a password, so the lines take its address from {name}: set that",
                index.url.location
            ))
        };
        self.mending.wanted.indexes.iter().filter_map(secret).collect()
    }

    fn index_options(&self) -> String {
        let option = |index: &Index| {
            let flag = match index.kind {
                IndexKind::Explicit => return None,
                IndexKind::Links => "--find-links",
                IndexKind::Main if self.tool().program == Program::Uv => "--default-index",
                IndexKind::Main => "--index-url",
                IndexKind::Extra | IndexKind::Fallback => "--extra-index-url",
            };
            Some(format!(" {flag} {}", self.address(index)))
        };
        let no_index = self.project.steps.iter().any(|step| step.no_index).then(|| " --no-index".to_owned());
        self.mending.wanted.indexes.iter().filter_map(option).chain(no_index).collect()
    }

    /// A package that is bound to an index is installed from there first, so that no later line takes a namesake.
    fn bound_lines(&self) -> Vec<String> {
        let line = |index: &Index| {
            let name = Origin::Index(Some(index.name.as_ref()?.text.clone()));
            let bound = self.mending.wanted.needs.iter().filter(|need| need.origin == name && !need.is_constraint);
            let pinned = |need: &cudamend_project::Need| {
                let resolved = self.plan.and_then(|plan| plan.packages.iter().find(|it| it.name == need.name));
                resolved.map(|it| format!("{}=={}", it.name, it.version)).or_else(|| Wanted::line_of(need))
            };
            let (names, tool) = (bound.filter_map(pinned).collect::<Vec<_>>(), self.tool());
            let flag = if tool.program == Program::Uv { "--index" } else { "--index-url" };
            (!names.is_empty())
                .then(|| format!("{} {flag} {}", tool.install(&[Switch::NoDependencies], &names), self.address(index)))
        };
        self.mending.wanted.indexes.iter().filter_map(line).collect()
    }

    fn source_lines(&self) -> Vec<String> {
        let (is_image, tool, gpus) =
            (self.format == Format::Dockerfile, self.tool(), &self.mending.selection.machine().gpus);
        let root =
            std::path::absolute(&self.project.root).unwrap_or_default().components().collect::<std::path::PathBuf>();
        let alone = Vec::from_iter(self.plan.map(|_| Switch::NoDependencies));
        let line = |source: &SourcePackage| {
            let inside = Path::new(&source.requirement).strip_prefix(&root).ok().filter(|_| is_image);
            let place = inside.map_or(source.requirement.clone(), |inside| format!("/src/{}", inside.display()));
            let place = without_secrets(&place).into_owned();
            match source.compiles_cuda {
                true if is_image => tool.compile(&place, &cudamend_plan::compilation("", gpus), &alone),
                true => {
                    let words =
                        ["cudamend", "install", "--yes", "--python", &unused_folder(), &place].map(str::to_owned);
                    let alone = self.plan.map(|_| "--no-deps".to_owned());
                    self.shell().line(words.into_iter().chain(alone).chain(self.args.hardware.flags()))
                }
                false => tool.install(
                    &alone,
                    &source.is_editable.then_some("-e").into_iter().chain([&*place]).collect::<Vec<_>>(),
                ),
            }
        };
        let sources = self.plan.map_or_else(|| self.mending.wanted.sources.clone(), Plan::source_packages);
        let start = ["apt-get update && apt-get install -y --no-install-recommends git ca-certificates".to_owned()];
        let lines = sources.iter().map(line);
        match is_image && !sources.is_empty() {
            true => (start.into_iter().map(|line| format!("RUN {line}")))
                .chain(["COPY . /src".to_owned()])
                .chain(lines.map(|line| format!("RUN {line}")))
                .collect(),
            false => lines.collect(),
        }
    }

    /// Completes the lines that install the selection. Their last one checks the result.
    pub fn add_to(&self, lines: &mut Vec<String>) {
        let is_for_wheels = |line: &String| line.contains("pip install") && !line.contains("--no-build-isolation");
        if let Some(at) = lines.iter().rposition(is_for_wheels) {
            // A resolved set is whole, and may override what one of its packages asks for.
            lines[at] += if self.plan.is_some() { " --no-deps" } else { "" };
            lines[at] += &self.index_options();
            let start = if self.format == Format::Dockerfile { "RUN " } else { "" };
            lines.splice(at..at, self.bound_lines().into_iter().map(|line| format!("{start}{line}")));
        }
        let (last, conda_only) = (lines.len().saturating_sub(1), &self.mending.wanted.conda_only);
        let left_out = format!("# Left out, since only conda's names for them are known: {}", conda_only.join(" "));
        lines.splice(last..last, (!conda_only.is_empty()).then_some(left_out).into_iter().chain(self.source_lines()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_variables_of_an_address_are_left_to_the_shell() {
        let address = "https://me:${TOKEN}@host/$(x)/${not a name}";
        assert_eq!(with_variables(Shell::Posix, address), r#"https://me:"${TOKEN}"'@host/$(x)/''${not a name}'"#);
    }
}
