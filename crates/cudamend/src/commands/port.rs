//! `cudamend port`: the edits that outdated sources need, as a diff or made under the project's journal.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use cudamend_core::shell::Shell;
use cudamend_core::{Os, Version, distinct, listed};
use cudamend_inventory::facts::{CompilerKind, Facts};
use cudamend_port::{Audience, Language, Port, Versions, port, rules};
use cudamend_repair::port::{read_sources, versions_in};
use cudamend_repair::{LockedJournal, Replacement, source_files};
use schemars::JsonSchema;
use serde::Serialize;

use crate::target::Environment;
use crate::terminal::{self, BAD, BOLD, GOOD, Page, SCHEMA};
use crate::{Exit, progress};

/// Of one rule in one file. The JSON has them all.
const SHOWN_LINES: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    /// A project's folder, or one source file
    #[arg(default_value = ".")]
    path: PathBuf,
    #[command(flatten)]
    environment: Environment,
    /// Make the edits. `cudamend undo --project` takes them back
    #[arg(long)]
    write: bool,
    /// Change nothing, even with --write
    #[arg(long)]
    dry_run: bool,
    /// Accepted for scripts: --write asks no question
    #[arg(long, short)]
    yes: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Document {
    schema: u32,
    /// The versions that the rules were applied for. What is null was not found, and was taken to be the newest.
    versions: BTreeMap<String, Option<String>>,
    places: Vec<Place>,
    /// The edits, for `git apply` in the project's folder.
    diff: String,
    /// The files that were changed or made, relative to the project's folder.
    written: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Place {
    file: String,
    line: usize,
    rule: String,
    summary: String,
    /// What a person must do here; null where the diff has the edit.
    advice: Option<String>,
}

/// The environment's versions, with those of the compilers that a build would find.
fn versions(environment: &Environment) -> anyhow::Result<Versions> {
    let (host, subject) = environment.open()?;
    let facts: Facts = cudamend_packages::gather(&host, &subject)?;
    let mut versions = facts.python.as_ref().map(|python| versions_in(&host, python)).unwrap_or_default();
    let build = facts.consumer("torch").and_then(|torch| torch.extensions.as_ref());
    let gcc = build.and_then(|it| it.host_compiler.as_ref()).filter(|it| it.kind == CompilerKind::Gcc);
    versions.known.extend(gcc.and_then(|gcc| gcc.version).map(|major| ("gcc".to_owned(), Version::new(&[major]))));
    if let Some(cuda) = facts.toolkits.iter().filter(|toolkit| toolkit.can_build).filter_map(|it| it.release).max() {
        versions.known.entry("cuda".to_owned()).or_insert(Version::new(&[cuda.major, cuda.minor]));
    }
    Ok(Versions { assume_newest: true, ..versions })
}

/// The folder that the diff's paths start from, and the one file to port if `path` names one.
fn root_of(path: &Path) -> anyhow::Result<(PathBuf, Option<String>)> {
    let path = fs_err::canonicalize(path).with_context(|| format!("there is no `{}`", path.display()))?;
    if path.is_dir() {
        return Ok((path, None));
    }
    let here = fs_err::canonicalize(".").ok().filter(|here| path.starts_with(here));
    let root = here.or_else(|| Some(path.parent()?.to_owned())).unwrap_or_default();
    let file = path.strip_prefix(&root)?.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/");
    ensure!(Language::of(&file).is_some(), "`{file}` is not Python, C++ or CUDA: name a source file or a folder");
    Ok((root, Some(file)))
}

/// What git puts before each path: `git apply` takes a diff's paths from the top of the repository.
fn prefix_in_repository(root: &Path) -> String {
    let inside =
        root.ancestors().find(|folder| folder.join(".git").exists()).and_then(|top| root.strip_prefix(top).ok());
    inside.into_iter().flatten().map(|part| format!("{}/", part.display())).collect()
}

fn places(port: &Port) -> Vec<Place> {
    let findings = port.files.iter().flat_map(|file| file.findings.iter().map(move |finding| (file, finding)));
    let place = |(file, finding): (&cudamend_port::PortedFile, &cudamend_port::Finding)| Place {
        file: file.source.path.clone(),
        line: *finding.lines.start(),
        rule: finding.rule.id.clone(),
        summary: finding.rule.summary.clone(),
        advice: finding.needs_person().then(|| finding.rule.advice.clone().unwrap_or("edit it by hand".to_owned())),
    };
    findings.map(place).collect()
}

/// A pipe or a file gets the sources' own bytes, which `git apply` needs. A terminal gets harmless, coloured text.
fn print_diff(diff: &[u8]) -> io::Result<()> {
    if !io::stdout().is_terminal() {
        return io::stdout()
            .write_all(diff)
            .or_else(|it| if it.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(it) });
    }
    let mut page = Page::default();
    for line in String::from_utf8_lossy(diff).replace('\t', "    ").lines() {
        let styles = [("diff ", BOLD), ("-", BAD), ("+", GOOD)];
        let style = styles.iter().find(|(start, _)| line.starts_with(start)).map(|(_, style)| *style);
        page.put(style.unwrap_or_default(), line).line("");
    }
    page.gap().print()
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let (root, only) = root_of(&args.path)?;
    let versions = versions(&args.environment)?;
    let paths = match &only {
        // A C++ file is read with the headers beside it.
        Some(file) if Language::of(file) == Some(Language::Native) => {
            let folder = Path::new(file).parent().unwrap_or("".as_ref());
            root.join(folder).read_dir()?.flatten().map(|entry| folder.join(entry.file_name())).collect()
        }
        Some(file) => vec![file.into()],
        None => source_files(&root)?,
    };
    let sources = read_sources(&root, paths)?;
    let mut port = port(&sources, &versions, Audience::Maintainer);
    only.iter().for_each(|file| port.keep_only(file));
    let (changes, diff) = (port.changes(), port.diff(&prefix_in_repository(&root)));
    let version = |package: &String| (package.clone(), versions.known.get(package).map(Version::to_string));
    let mut document = Document {
        schema: SCHEMA,
        versions: rules().iter().map(|rule| version(&rule.package)).collect(),
        places: places(&port),
        diff: String::from_utf8_lossy(&diff).into_owned(),
        written: Vec::new(),
    };
    if !args.json {
        print_diff(&diff)?;
    }
    if args.write && !args.dry_run && !changes.is_empty() {
        let replacement = |(path, before, after): &(&str, Option<&[u8]>, Vec<u8>)| Replacement {
            path: root.join(path),
            before: before.map(<[u8]>::to_vec),
            after: after.clone(),
        };
        let summary = port.summary().iter().map(|line| format!("ported {line}")).collect();
        let mut journal = LockedJournal::open(&root, progress::on_stderr())?;
        journal.replace_files(&Vec::from_iter(changes.iter().map(replacement)), summary)?;
        document.written = changes.iter().map(|(path, ..)| (*path).to_owned()).collect();
    }
    match args.json {
        true => terminal::print_json(&document)?,
        false => report(&document, &port, &root, sources.len()).print_aside(),
    }
    let has_edits_left = !changes.is_empty() && document.written.is_empty();
    Ok(Exit::errors_if(has_edits_left || document.places.iter().any(|place| place.advice.is_some())))
}

fn report(document: &Document, port: &Port, root: &Path, files: usize) -> Page {
    let mut page = Page::default();
    let title = |package: &String| match &document.versions[package] {
        Some(version) => format!("{package} {version}"),
        None => format!("the newest {package} (none was found)"),
    };
    let packages = distinct(port.findings().map(|finding| &finding.rule.package));
    if packages.is_empty() {
        page.line(format!("No porting rule applies to the {files} source file{}.", if files == 1 { "" } else { "s" }));
        return page;
    }
    page.put(BOLD, format_args!("For {}:", listed(packages.into_iter().map(title)))).line("");
    for line in port.summary() {
        page.line(format!("  {line}"));
    }
    for rule in distinct(document.places.iter().filter(|it| it.advice.is_some()).map(|place| &place.rule)) {
        let places: Vec<_> = document.places.iter().filter(|it| it.advice.is_some() && it.rule == *rule).collect();
        page.gap().put(BOLD, "Needs a person: ").line(&places[0].summary);
        for in_file in places.chunk_by(|one, next| one.file == next.file) {
            let lines = distinct(in_file.iter().map(|place| place.line.to_string()));
            let more = lines.len().checked_sub(SHOWN_LINES).filter(|&more| more > 0).map(|more| format!("{more} more"));
            page.field(
                "  at",
                format!("{}:{}", in_file[0].file, listed(lines.into_iter().take(SHOWN_LINES).chain(more))),
            );
        }
        page.field("  to do", places[0].advice.as_deref().unwrap_or_default());
    }
    if !document.written.is_empty() {
        let undo = Shell::usual(Os::CURRENT).line(["cudamend", "undo", "--project", &root.display().to_string()]);
        let count = document.written.len();
        page.gap().put(GOOD, format_args!("Written: {count} file{}.", if count == 1 { "" } else { "s" })).line("");
        page.field("  to undo", undo);
    } else if !document.diff.is_empty() {
        page.gap().line("Nothing was changed. --write makes these edits.");
    }
    page
}
