//! The date whose releases a project was written against.
//!
//! Only git's plumbing is asked, and only about objects. `git status` and `git diff` would run the filters and the file
//! monitor that a repository's settings name, and would write its index.

use std::io::{BufRead, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use jiff::Timestamp;

use crate::model::Project;
use crate::source::{Source, decoded};
use crate::{TOOLKIT_FILE, walk};

/// 2008. Reproducible archives date their files 1970 or 1980, which says nothing of the project.
const EARLIEST_SECOND: i64 = 1_199_145_600;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProjectDate {
    /// Never later than now.
    pub at: Timestamp,
    pub basis: DateBasis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateBasis {
    /// The last commit that touched the project's folder.
    LastCommit,
    /// Without git, its newest source or dependency file.
    NewestFile,
    /// Now: a dependency file is untracked or has uncommitted changes.
    Uncommitted,
    /// Now: it has no history, and its files have no credible time.
    Unknown,
}

pub fn date_of(project: &Project) -> ProjectDate {
    let now = Timestamp::now();
    let root = real(&project.root);
    let repository = work_tree_of(&root).and_then(|work_tree| Repository::new(work_tree, &root));
    let last_commit = repository.as_ref().map(|repository| (repository, repository.last_commit()));
    let (at, basis) = match last_commit {
        Some((repository, Some(_))) if repository.has_changes(project) => (now, DateBasis::Uncommitted),
        Some((_, Some(at))) => (at, DateBasis::LastCommit),
        Some((repository, None)) if repository.prefix.is_empty() && repository.is_readable() => {
            (now, DateBasis::Uncommitted)
        }
        // An archive may have been unpacked inside a repository that has nothing to do with it.
        _ => newest_file(project).map_or((now, DateBasis::Unknown), |at| (at, DateBasis::NewestFile)),
    };
    ProjectDate { at: at.min(now), basis }
}

fn real(path: &Path) -> PathBuf {
    crate::names::absolute_name(path).into()
}

fn work_tree_of(path: &Path) -> Option<&Path> {
    path.ancestors().find(|folder| folder.join(".git").exists())
}

/// What a program writes when it runs does not count, so that running a project does not move its date.
fn newest_file(project: &Project) -> Option<Timestamp> {
    let sources = walk::python_files(&project.root);
    let names = sources.iter().map(String::as_str).chain(dependency_files(project).map(|source| source.name.as_str()));
    let times = names.filter_map(|name| project.root.join(name).metadata().ok()?.modified().ok());
    times.filter_map(|time| Timestamp::try_from(time).ok()).max().filter(|at| at.as_second() >= EARLIEST_SECOND)
}

fn dependency_files(project: &Project) -> impl Iterator<Item = &Source> {
    let pins_a_tool = |source: &Source| [".python-version", TOOLKIT_FILE].contains(&source.name.as_str());
    project.sources.iter().filter(move |source| !source.is_hint && !pins_a_tool(source))
}

struct Repository<'a> {
    work_tree: &'a Path,
    /// The project's folder inside it.
    prefix: String,
}

impl<'a> Repository<'a> {
    fn new(work_tree: &'a Path, root: &Path) -> Option<Self> {
        Some(Self { work_tree, prefix: root.strip_prefix(work_tree).ok()?.to_str()?.replace('\\', "/") })
    }

    fn git(&self) -> Command {
        let mut git = Command::new("git");
        // A hook's variables lead to the hook's own repository.
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("GIT_")) {
            git.env_remove(name);
        }
        // A partial clone fetches what it lacks, with a transport that its settings name.
        git.env("GIT_NO_LAZY_FETCH", "1").env("GIT_ALLOW_PROTOCOL", "").env("GIT_OPTIONAL_LOCKS", "0");
        // git checks the owner only of a repository that it has to search for.
        git.arg("-C").arg(self.work_tree).args([
            "--git-dir=.git",
            "--work-tree=.",
            "--no-pager",
            "--literal-pathspecs",
        ]);
        git.args(["-c", "core.fsmonitor=", "-c", "log.showSignature=false"]);
        git
    }

    fn answer(&self, words: &[&str]) -> Option<String> {
        let outcome = cudamend_core::child::run(self.git().args(words), std::time::Duration::from_secs(60)).ok()?;
        outcome.succeeded().then_some(outcome.stdout)
    }

    fn is_readable(&self) -> bool {
        self.answer(&["rev-parse", "--git-dir"]).is_some()
    }

    fn last_commit(&self) -> Option<Timestamp> {
        let mut words = vec!["rev-list", "--max-count=1", "--timestamp", "HEAD", "--"];
        words.extend((!self.prefix.is_empty()).then_some(self.prefix.as_str()));
        Timestamp::from_second(self.answer(&words)?.split(' ').next()?.parse().ok()?).ok()
    }

    fn has_changes(&self, project: &Project) -> bool {
        // The files of a submodule belong to another history.
        let path_of = |source: &Source| {
            let path = real(&project.root.join(&source.name));
            let name = path.strip_prefix(self.work_tree).ok()?.to_str()?.replace('\\', "/");
            (work_tree_of(&path) == Some(self.work_tree) && !name.contains('\n')).then_some(name)
        };
        let (sources, paths): (Vec<_>, Vec<_>) =
            dependency_files(project).filter_map(|source| Some((source, path_of(source)?))).unzip();
        let committed = self.committed(&paths).unwrap_or_default();
        let differs = |source: &Source, old: &str| match source.is_editable {
            true => !source.text.lines().eq(old.lines()),
            // A notebook changes whenever it is run, and prose does so for other reasons than its requirements.
            false => project.needs().filter(|need| need.location().file == source.name).any(|need| {
                let line = source.line_start(need.location().line as usize);
                !old.contains(&need.written.text) && !old.contains(source.text[line..source.end_of_line(line)].trim())
            }),
        };
        sources.into_iter().zip(committed).any(|(source, old)| old.is_none_or(|old| differs(source, &old)))
    }

    /// The text of each file in the last commit, if it is there.
    fn committed(&self, paths: &[String]) -> Option<Vec<Option<String>>> {
        let mut git = self.git();
        git.args(["cat-file", "--batch"]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = git.spawn().ok()?;
        let (mut input, mut output) = (child.stdin.take()?, std::io::BufReader::new(child.stdout.take()?));
        let ask = |path: &String| {
            input.write_all(format!("HEAD:{path}\n").as_bytes()).ok()?;
            let mut header = String::new();
            output.read_line(&mut header).ok().filter(|&length| length > 0)?;
            let Ok(size) = header.trim_end().rsplit(' ').next()?.parse::<u64>() else { return Some(None) };
            let mut content = Vec::new();
            // A line end follows the content.
            output.by_ref().take(size + 1).read_to_end(&mut content).ok()?;
            content.pop();
            Some(Some(decoded(&content)))
        };
        let texts = paths.iter().map(ask).collect();
        drop((input, output));
        let _ = child.wait();
        texts
    }
}
