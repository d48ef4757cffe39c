//! `cudamend plan --project`: the nearest set that works, and with `--write`, the edits that say it.

use std::collections::BTreeMap;

use cudamend_core::host::LiveHost;
use cudamend_core::requirement::parse_requirement;
use cudamend_core::{Finding, Platform, Version, listed};
use cudamend_diagnosis::project::{Assessment, Change, Mending, Setting, assess, mend};
use cudamend_plan::{Impasse, Selection};
use cudamend_project::{Manager, Project, Survey};
use cudamend_setup::{Dating, Package, Plan, Resolver, SetupError, Tools};
use schemars::JsonSchema;
use serde::Serialize;

use super::project_lines::ProjectLines;
use super::{Args, Format, write_lines};
use crate::commands::project::resolving::{Date, read_sources, use_pythons_here, write_moves};
use crate::commands::project::{write, write_cautions, write_changes, write_header, write_impasse, write_list};
use crate::report::text;
use crate::terminal::{self, BAD, BOLD, DIM, GOOD, Page};
use crate::{Exit, progress};

#[derive(Serialize, JsonSchema)]
pub struct Document {
    #[serde(flatten)]
    plan: super::Document,
    as_of: Date,
    python_version: Version,
    /// The version that results for each GPU package and each package that moves, by pip's name.
    pins: BTreeMap<String, String>,
    /// Every package that uv has resolved. Where it was not asked, those of `pins`.
    packages: Vec<Package>,
    /// Empty where the project works as it is.
    changes: Vec<Change>,
    /// The packages that no line pins, and that go past the project's date or leave its lock.
    forced: Vec<Change>,
    /// The packages that the project imports and does not declare.
    added: Vec<Change>,
    /// The pinned packages that stay.
    kept: Vec<String>,
    /// What the moves may break.
    cautions: Vec<String>,
    /// The errors that the changes would leave.
    findings: Vec<Finding>,
    /// Null if there is no plan.
    confirmation: Option<Confirmation>,
    /// The files that `--write` has changed.
    written: Vec<String>,
    next_steps: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Verdict {
    Resolves,
    DoesNotResolve,
    /// The installer was not asked, or could not answer.
    Unconfirmed,
}

#[derive(Clone, Serialize, JsonSchema)]
struct Confirmation {
    verdict: Verdict,
    summary: String,
    /// The installer's last lines, where it failed.
    output: Vec<String>,
}

enum Answer {
    Resolved(Box<Plan>),
    /// What the tables give, where uv has given no set.
    FromTables(Box<Mending>, Confirmation),
    Impasse(Impasse),
}

fn unconfirmed(why: &str, output: Vec<String>) -> Confirmation {
    let summary = format!("no installer has confirmed that the set resolves: {why}");
    Confirmation { verdict: Verdict::Unconfirmed, summary, output }
}

impl Answer {
    fn find(
        args: &Args,
        (project, survey): (&Project, &Survey),
        setting: &Setting,
        dating: &Dating,
    ) -> anyhow::Result<Self> {
        let from_tables = |confirmation| {
            mend(project, setting)
                .map_or_else(Self::Impasse, |mending| Self::FromTables(Box::new(mending), confirmation))
        };
        if args.consent.offline {
            return Ok(from_tables(unconfirmed("--offline was given", Vec::new())));
        }
        let (mut host, progress) = (LiveHost::current(), progress::on_stderr());
        crate::constraints::check(&mut host, &*progress);
        progress.step(&format!("resolving with uv, {dating}"));
        let resolved = Tools::find(&host, &project.root, false, &*progress)
            .and_then(|tools| Resolver::new(&host, (project, survey), setting, &tools, &*progress).resolve());
        let lines = |error: &SetupError| error.to_string().lines().map(str::to_owned).collect();
        Ok(match resolved {
            Ok(plan) => Self::Resolved(Box::new(plan)),
            Err(SetupError::Impasse(impasse)) => Self::Impasse(impasse),
            Err(SetupError::ErrorsRemain(mending)) => {
                Self::FromTables(mending, unconfirmed("errors remain", Vec::new()))
            }
            Err(error) if error.is_inconclusive() => from_tables(unconfirmed("uv could not answer", lines(&error))),
            Err(error) if error.is_answer() => {
                let summary = "uv finds that the set does not resolve".to_owned();
                from_tables(Confirmation { verdict: Verdict::DoesNotResolve, summary, output: lines(&error) })
            }
            Err(error) => return Err(error.into()),
        })
    }

    fn plan(&self) -> Option<&Plan> {
        if let Self::Resolved(plan) = self { Some(plan) } else { None }
    }

    fn mending(&self) -> Option<&Mending> {
        match self {
            Self::Resolved(plan) => Some(&plan.mending),
            Self::FromTables(mending, _) => Some(mending),
            Self::Impasse(_) => None,
        }
    }

    fn selection(&self) -> Result<Selection, &Impasse> {
        match self {
            Self::Resolved(plan) => {
                let pins = plan.requirements().into_iter().filter_map(|line| parse_requirement(&line));
                Ok(plan.mending.selection.clone().with_resolved(pins.collect()))
            }
            Self::FromTables(mending, _) => Ok(mending.selection.clone()),
            Self::Impasse(impasse) => Err(impasse),
        }
    }

    fn confirmation(&self) -> Option<Confirmation> {
        match self {
            Self::Resolved(plan) => Some(Confirmation {
                verdict: Verdict::Resolves,
                summary: format!(
                    "uv confirms that the set resolves, in {}",
                    text::counted(plan.packages.len(), "package")
                ),
                output: Vec::new(),
            }),
            Self::FromTables(_, confirmation) => Some(confirmation.clone()),
            Self::Impasse(_) => None,
        }
    }
}

fn document(
    args: &Args,
    setting: &Setting,
    format: Format,
    dating: &Dating,
    answer: &Answer,
    assessment: Assessment,
) -> Document {
    let (mending, plan) = (answer.mending(), answer.plan());
    let of_tables = |mending: &Mending| {
        let package = |(name, version): (&String, &String)| {
            let own = assessment.packages.iter().find(|it| it.name == *name && it.version == *version);
            let basis = own.map_or(cudamend_diagnosis::project::Basis::Moved, |package| package.basis);
            Package { name: name.clone(), version: version.clone(), basis, published: None }
        };
        mending.pins.iter().map(package).collect()
    };
    let notes = plan.iter().flat_map(|plan| &plan.notes);
    Document {
        plan: super::Document {
            not_judged: plan.map_or(assessment.not_judged, |plan| plan.mending.not_judged.clone()),
            ..args.document(setting, format, answer.selection().as_ref().map_err(|impasse| *impasse))
        },
        as_of: dating.into(),
        python_version: mending.map_or(assessment.python.clone(), |mending| mending.selection.python.clone()),
        pins: mending.map(|mending| mending.pins.clone()).unwrap_or_default(),
        packages: plan.map(|plan| plan.packages.clone()).or(mending.map(of_tables)).unwrap_or_default(),
        changes: mending.map(|mending| mending.changes.clone()).unwrap_or_default(),
        forced: plan.map(|plan| plan.forced.clone()).unwrap_or_default(),
        added: plan.map(|plan| plan.added.clone()).unwrap_or_default(),
        kept: mending.map(|mending| mending.kept.clone()).unwrap_or_default(),
        cautions: notes.chain(mending.iter().flat_map(|mending| &mending.cautions)).cloned().collect(),
        findings: mending.map_or(assessment.findings, |mending| mending.remaining.clone()),
        confirmation: answer.confirmation(),
        written: Vec::new(),
        next_steps: Vec::new(),
    }
}

pub(super) fn run(args: &Args, format: Format) -> anyhow::Result<Exit> {
    let mut setting = args.setting(format)?;
    let (mut opened, dating) = args.project.open(&mut setting)?;
    let survey = read_sources(&mut opened.project);
    let project = &opened.project;
    if args.snapshot.is_none() && setting.machine.platform == Platform::CURRENT && format != Format::Dockerfile {
        use_pythons_here(&mut setting, project);
    }
    if args.write {
        write::require_settled(&project.root)?;
    }
    let answer = Answer::find(args, (project, &survey), &setting, &dating)?;
    let mut document = document(args, &setting, format, &dating, &answer, assess(project, &setting));
    let mut page = Page::default();
    write_header(&mut page, &setting, &opened, &dating, Some(&document.python_version));
    let works = document.findings.iter().all(|finding| !finding.is_error())
        && document.confirmation.as_ref().is_some_and(|confirmation| confirmation.verdict != Verdict::DoesNotResolve);
    if let Some(mending) = answer.mending() {
        let lines = ProjectLines { args, project, mending, plan: answer.plan(), format };
        lines.add_to(&mut document.plan.lines);
        document.next_steps = if args.write { Vec::new() } else { lines.preconditions() };
    }
    write_plan(page.gap(), &document, &answer, &dating);

    let mut is_done = works;
    match answer.mending().filter(|mending| works && !mending.changes.is_empty()) {
        Some(mending) if args.write => {
            let edits = mending.edits.as_ref().map_err(|error| anyhow::anyhow!("{error}"))?;
            let versions = answer.plan().map(Plan::versions).unwrap_or_default();
            let mut prepared = write::Prepared::locking(project, edits, args.consent.offline, &versions)?;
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
        Some(mending) if mending.edits.is_ok() && !args.wants_lines_only() => {
            page.gap().line("Add --write to make these changes in the project's files.");
        }
        _ => {}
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

fn write_plan(page: &mut Page, document: &Document, answer: &Answer, dating: &Dating) {
    if answer.mending().is_some_and(|mending| mending.changes.is_empty() && mending.remaining.is_empty()) {
        let pins = listed(document.pins.iter().map(|(name, version)| format!("{name} {version}")));
        match pins.is_empty() {
            true => page.line("These files name no GPU framework that can be judged."),
            false => page.put(GOOD, "The project needs no change").line(format_args!(": it gets {pins}.")),
        };
    }
    match answer {
        Answer::Resolved(plan) => write_moves(page, plan, dating),
        Answer::FromTables(mending, _) => {
            write_changes(page, "", &mending.changes, &mending.kept);
            write_cautions(page.gap(), mending);
        }
        Answer::Impasse(impasse) => return write_impasse(page, impasse),
    }
    write_list(page, "not judged", &document.plan.not_judged);
    write_list(page, "first", &document.next_steps);
    if !document.findings.is_empty() {
        page.gap().put(BAD, "These errors would remain:").line("");
        text::write_findings(page, &document.findings);
    }
    let Some(confirmation) = &document.confirmation else { return };
    let style = if confirmation.verdict == Verdict::DoesNotResolve { BAD } else { DIM };
    page.gap().put(style, &confirmation.summary).line("");
    for line in &confirmation.output {
        page.put(DIM, "  | ").line(line);
    }
}
