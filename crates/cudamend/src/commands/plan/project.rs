//! `cudamend plan --project`: the nearest set that works, and with `--write`, the edits that say it.

use std::collections::BTreeMap;

use cudamend_core::install::Install;
use cudamend_core::shell::Shell;
use cudamend_core::{Finding, listed};
use cudamend_diagnosis::project::{Change, Mending, Opened, Setting, assess, mend};
use cudamend_plan::{InstallTool, Program, Switch};
use cudamend_project::Manager;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Args, Format, unused_folder, write_lines};
use crate::commands::project::confirm::{Confirmation, Verdict, confirm, index_options};
use crate::commands::project::{
    without_pytorchs_index, write, write_cautions, write_changes, write_header, write_impasse, write_list,
};
use crate::report::text;
use crate::terminal::{self, BAD, BOLD, DIM, GOOD, Page};
use crate::{Exit, progress};

#[derive(Serialize, JsonSchema)]
pub struct Document {
    #[serde(flatten)]
    plan: super::Document,
    /// The version that results for each GPU package and each package that moves, by pip's name.
    pins: BTreeMap<String, String>,
    /// Empty where the project works as it is.
    changes: Vec<Change>,
    /// The pinned packages that stay.
    kept: Vec<String>,
    /// What the moves may break.
    cautions: Vec<String>,
    /// The errors that the changes would leave.
    findings: Vec<Finding>,
    not_judged: Vec<String>,
    /// Null if there is no plan.
    confirmation: Option<Confirmation>,
    /// The files that `--write` has changed.
    written: Vec<String>,
    next_steps: Vec<String>,
}

/// Where PyTorch's index does not answer and the user's own does, the plan is made again without it.
fn confirmed(
    args: &Args,
    opened: &Opened,
    setting: &Setting,
    mending: Mending,
) -> anyhow::Result<(Mending, Confirmation)> {
    if args.consent.offline {
        return Ok((mending, Confirmation::not_asked("--offline was given")));
    }
    let project = &opened.project;
    progress::on_stderr().step("asking the installer whether the set resolves");
    let first = confirm(&mending, &project.root)?;
    let uses_own_index = mending.selection.installs().iter().find_map(Install::pytorch_index).is_some();
    let has_failed = first.verdict == Verdict::Unconfirmed && !first.output.is_empty();
    if has_failed
        && uses_own_index
        && !mending.changes.is_empty()
        && let Some(other) = without_pytorchs_index(project, setting)
    {
        let second = confirm(&other, &project.root)?;
        if second.verdict == Verdict::Resolves {
            return Ok((other, second));
        }
    }
    Ok((mending, first))
}

/// The lines for what no index serves, which go before the last line of the plan.
fn source_lines(args: &Args, mending: &Mending, format: Format) -> Vec<String> {
    let (os, folder) = (mending.selection.machine().platform.os, unused_folder());
    let (shell, is_image) = (Shell::usual(os), format == Format::Dockerfile);
    let python = os.pick(
        format!("{folder}/bin/python"),
        format!(r".\{folder}\{}python.exe", if format == Format::Conda { "" } else { r"Scripts\" }),
    );
    let program = if matches!(format, Format::Uv | Format::Dockerfile) { Program::Uv } else { Program::Pip };
    let tool = InstallTool::new(program, (!is_image).then_some(python), shell);
    let root =
        std::path::absolute(args.project.path()).unwrap_or_default().components().collect::<std::path::PathBuf>();
    let line = |source: &cudamend_diagnosis::project::SourcePackage| {
        let inside = std::path::Path::new(&source.requirement).strip_prefix(&root).ok().filter(|_| is_image);
        let requirement = inside.map_or(source.requirement.clone(), |inside| format!("/src/{}", inside.display()));
        match source.compiles_cuda {
            true if is_image => {
                tool.compile(&requirement, &cudamend_plan::compilation("", &mending.selection.machine().gpus), &[])
            }
            true => shell.line(
                ["cudamend", "install", "--yes", "--python", &folder, &requirement]
                    .map(str::to_owned)
                    .into_iter()
                    .chain(args.hardware.flags()),
            ),
            false => tool.install(
                &[] as &[Switch],
                &source.is_editable.then_some("-e").into_iter().chain([&*requirement]).collect::<Vec<_>>(),
            ),
        }
    };
    let lines = mending.sources.iter().map(line);
    if !is_image || mending.sources.is_empty() {
        return lines.collect();
    }
    let start = ["RUN apt-get update && apt-get install -y --no-install-recommends git ca-certificates", "COPY . /src"];
    start.map(str::to_owned).into_iter().chain(lines.map(|line| format!("RUN {line}"))).collect()
}

pub(super) fn run(args: &Args, format: Format) -> anyhow::Result<Exit> {
    let setting = args.setting(format)?;
    let opened = args.project.open(&setting)?;
    if args.write {
        write::require_settled(&opened.project.root)?;
    }
    let (project, assessment) = (&opened.project, assess(&opened.project, &setting));
    let outcome = match mend(project, &setting) {
        Ok(mending) => Ok(confirmed(args, &opened, &setting, mending)?),
        Err(impasse) => Err(impasse),
    };
    let mending = outcome.as_ref().ok().map(|(mending, _)| mending);
    let mut document = Document {
        plan: args.document(&setting, format, outcome.as_ref().map(|(mending, _)| &mending.selection)),
        pins: mending.map(|mending| mending.pins.clone()).unwrap_or_default(),
        changes: mending.map(|mending| mending.changes.clone()).unwrap_or_default(),
        kept: mending.map(|mending| mending.kept.clone()).unwrap_or_default(),
        cautions: mending.map(|mending| mending.cautions.clone()).unwrap_or_default(),
        findings: mending.map_or(assessment.findings, |mending| mending.remaining.clone()),
        not_judged: assessment.not_judged,
        confirmation: outcome.as_ref().ok().map(|(_, confirmation)| confirmation.clone()),
        written: Vec::new(),
        next_steps: Vec::new(),
    };
    let mut page = Page::default();
    write_header(&mut page, &setting, &opened, &assessment.python);
    let works = document.findings.iter().all(|finding| !finding.is_error())
        && document.confirmation.as_ref().is_some_and(|confirmation| confirmation.verdict != Verdict::DoesNotResolve);
    match &outcome {
        Ok((mending, confirmation)) => {
            add_own_lines(args, &opened, mending, &mut document.plan);
            write_plan(page.gap(), &document, mending, confirmation);
        }
        Err(impasse) => write_impasse(page.gap(), impasse),
    }
    let mut is_done = works;
    match mending.filter(|mending| works && !mending.changes.is_empty()) {
        Some(mending) if args.write => {
            let edits = mending.edits.as_ref().map_err(|error| anyhow::anyhow!("{error}"))?;
            let mut prepared = write::Prepared::new(project, edits, args.consent.offline)?;
            prepared.write_diff(&mut page);
            let is_given = args.consent.is_given(page.gap(), args.json);
            page = Page::default();
            if is_given {
                prepared.finish_lock(project)?;
                prepared.apply(&mending.changes)?;
                (document.written, document.next_steps) = (prepared.names, prepared.next_steps);
                write::write_written(&mut page, project, &document.written);
                write_list(&mut page, "  next", &document.next_steps);
            } else {
                page.put(BOLD, "Nothing was changed.").line("");
            }
            is_done = is_given || args.consent.dry_run;
        }
        _ if args.write => drop(page.gap().put(BOLD, "Nothing was changed.").line("")),
        _ if args.wants_lines_only() => {}
        Some(_) => drop(page.gap().line("Add --write to make these changes in the project's files.")),
        None => {}
    }
    if args.wants_lines_only() {
        page.gap().print_aside();
        page = Page::default();
    }
    let installs_itself = matches!(project.manager, Manager::Docker | Manager::Conda | Manager::Pixi);
    if !args.write && works && (args.wants_lines_only() || !installs_itself) {
        write_lines(page.gap(), &document.plan.lines);
    }
    if args.json { terminal::print_json(&document) } else { page.print() }?;
    Ok(Exit::errors_if(!is_done))
}

fn add_own_lines(args: &Args, opened: &Opened, mending: &Mending, plan: &mut super::Document) {
    let options = index_options(mending, &opened.project.root);
    let shell = Shell::usual(mending.selection.machine().platform.os);
    if let Some(line) = plan
        .lines
        .iter_mut()
        .rfind(|line| line.contains("pip install") && !line.contains("--no-build-isolation"))
        .filter(|_| !options.is_empty())
    {
        *line = format!("{line} {}", shell.line(options));
    }
    let last = plan.lines.len().saturating_sub(1);
    plan.lines.splice(last..last, source_lines(args, mending, plan.format));
    if !mending.conda_only.is_empty() {
        plan.lines.insert(
            last,
            format!("# Left out, since only conda's names for them are known: {}", mending.conda_only.join(" ")),
        );
    }
}

fn write_plan(page: &mut Page, document: &Document, mending: &Mending, confirmation: &Confirmation) {
    if mending.changes.is_empty() && mending.remaining.is_empty() {
        let pins = listed(mending.pins.iter().map(|(name, version)| format!("{name} {version}")));
        match pins.is_empty() {
            true => page.line("These files name no GPU framework that can be judged."),
            false => page.put(GOOD, "The project needs no change").line(format_args!(": it gets {pins}.")),
        };
    }
    write_changes(page, "", &mending.changes, &mending.kept);
    write_cautions(page.gap(), mending);
    write_list(page, "not judged", &document.not_judged);
    if !mending.remaining.is_empty() {
        page.gap().put(BAD, "These errors would remain:").line("");
        text::write_findings(page, &mending.remaining);
    }
    let style = if confirmation.verdict == Verdict::DoesNotResolve { BAD } else { DIM };
    page.gap().put(style, &confirmation.summary).line("");
    for line in &confirmation.output {
        page.put(DIM, "  | ").line(line);
    }
}
