//! `cudamend explain`: the causes in a log, checked against this machine.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use cudamend_core::host::file::open_input;
use cudamend_core::shell::Shell;
use cudamend_core::{Code, Finding, Os, Purpose};
use cudamend_diagnosis::advice;
use cudamend_explain::{
    Advice, Comparison, Confidence, Explanation, Given, LogVerdict, LoggedFinding, Next, explain_given,
};
use cudamend_packages::gather;
use schemars::JsonSchema;
use serde::Serialize;

use crate::Exit;
use crate::report::text::{shortened, write_findings, write_problem};
use crate::report::with_flags;
use crate::target::{Hardware, Local};
use crate::terminal::{self, BOLD, DIM, PLAIN, Page, SCHEMA};

#[derive(clap::Args)]
pub struct Args {
    /// A log, a pasted error or a saved notebook [default: standard input, also written -]
    file: Option<PathBuf>,
    /// Do not examine this machine: go by the text, and by --gpu and --driver
    #[arg(long, conflicts_with_all = ["python", "pid"])]
    no_probe: bool,
    #[command(flatten)]
    local: Local,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Document {
    schema: u32,
    /// What was being done when it failed.
    #[serde(rename = "for")]
    purpose: Purpose,
    /// What the text says, causes first. Empty when nothing is recognised.
    findings: Vec<LoggedFinding>,
    /// Null with `--no-probe`, and where the text shows that the set-up is not at fault.
    machine: Option<Comparison>,
    /// Null where the set-up is not in doubt.
    next: Option<Next>,
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let mut explanation = read(args.file.as_deref(), &given(&args.local.hardware))?;
    let flags = args.local.flags();
    let (machine, mut next) = if args.no_probe || explanation.is_blank || !explanation.doubts_the_set_up() {
        (None, explanation.next_unchecked())
    } else {
        let (comparison, next) = probe(&explanation, &args.local)?;
        (Some(comparison), next)
    };
    let is_about_here = machine.as_ref().is_none_or(|machine| machine.outcome.is_about_here());
    let flags = if is_about_here { flags.as_slice() } else { &[] };
    let flagged = |finding: Finding| with_flags(finding, Os::CURRENT, flags);
    explanation.findings.iter_mut().for_each(|logged| logged.finding = flagged(logged.finding.clone()));
    next.iter_mut().for_each(|next| next.command.extend_from_slice(flags));
    let document = Document {
        schema: SCHEMA,
        purpose: explanation.purpose,
        findings: explanation.findings,
        machine: machine
            .map(|machine| Comparison { findings: machine.findings.into_iter().map(flagged).collect(), ..machine }),
        next,
    };
    terminal::print(args.json, &document, |page, document| write(page, document, explanation.is_blank))?;
    Ok(Exit::errors_if(document.findings.is_empty()))
}

fn given(hardware: &Hardware) -> Given {
    Given { gpu: hardware.gpu.iter().find_map(|gpu| gpu.capability), driver: hardware.driver.clone() }
}

fn read(file: Option<&Path>, given: &Given) -> anyhow::Result<Explanation> {
    let Some(file) = file.filter(|file| *file != Path::new("-")) else {
        if io::stdin().is_terminal() {
            let keys = Os::CURRENT.pick("Ctrl-D", "Ctrl-Z and Enter");
            Page::default()
                .put(DIM, format_args!("Paste the text, then press Enter and {keys}."))
                .line("")
                .print_aside();
        }
        return explain_given(io::stdin().lock(), given).context("cannot read the standard input");
    };
    if !file.exists() && file.to_string_lossy().contains(": ") {
        bail!("there is no such file; to explain a message, run `cudamend explain` alone and paste it");
    }
    explain_given(open_input(file)?, given).with_context(|| format!("cannot read `{}`", file.display()))
}

fn probe(explanation: &Explanation, local: &Local) -> anyhow::Result<(Comparison, Option<Next>)> {
    match local.open().and_then(|(host, subject)| Ok(gather(&host, &subject)?)) {
        Ok(facts) => {
            let (comparison, next) = explanation.compare(&facts, |path| path.exists());
            Ok((comparison, Some(next)))
        }
        Err(error) if local.environment.python.is_some() || local.environment.pid.is_some() => Err(error),
        // A piped log cannot be read twice, so its explanation is not lost over an environment that nobody named.
        Err(error) => {
            let summary = format!("This machine could not be examined: {error:#}");
            Ok((
                Comparison { outcome: LogVerdict::Unknown, summary, findings: Vec::new() },
                explanation.next_unchecked(),
            ))
        }
    }
}

fn write(page: &mut Page, document: &Document, is_blank: bool) {
    const SEARCH_HINT: &str =
        "If a package's version may be the cause, `cudamend fix -- COMMAND` searches the releases for a cure.";
    if is_blank {
        page.line("The input is empty. Errors go to stderr, so pipe that too: `COMMAND 2>&1 | cudamend explain`.");
    } else if document.findings.is_empty() {
        page.line("No known failure was recognised in this text.").line(SEARCH_HINT);
    }
    let own = document.machine.as_ref().map_or(&[][..], |machine| &machine.findings);
    for LoggedFinding { finding, confidence, ways, .. } in &document.findings {
        write_problem(page, finding);
        if *confidence != Confidence::Certain && finding.is_error() {
            page.field("  sure?", if *confidence == Confidence::Likely { "likely" } else { "a guess" });
        }
        // The machine's own finding has the remedy that fits it.
        if own.iter().all(|own| own.code != finding.code) {
            write_remedy(page, finding, ways);
        }
        if let Some(avoid) = advice::about(finding.code).avoid.as_ref().filter(|_| finding.is_error()) {
            page.field("  avoid", avoid);
        }
    }
    if !document.findings.is_empty() && document.findings.iter().all(|logged| logged.finding.code == Code::Harmless) {
        page.gap()
            .line("Nothing above makes a program fail. If yours did, its cause was not recognised.")
            .line(SEARCH_HINT);
    }
    if let Some(machine) = &document.machine {
        page.gap().line(shortened(&machine.summary));
        write_findings(page, own);
    }
    if let Some(next) = &document.next {
        page.gap().put(PLAIN, format_args!("{}: ", next.summary));
        page.put(BOLD, Shell::usual(Os::CURRENT).line(&next.command)).line("");
    }
}

/// Each command stands on a line of its own, so that it can be copied whole.
pub fn write_remedy(page: &mut Page, finding: &Finding, ways: &[Advice]) {
    if ways.is_empty() {
        page.field("  fix", &finding.remedy.summary);
    }
    for (index, way) in ways.iter().enumerate() {
        page.field(if index == 0 { "  fix" } else { "  or" }, way.heading());
        for line in &way.lines {
            page.put(PLAIN, format_args!("{:13}", "")).put(BOLD, line).line("");
        }
        for note in &way.notes {
            page.field("", note);
        }
    }
}
