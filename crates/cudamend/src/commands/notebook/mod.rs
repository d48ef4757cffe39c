//! The hidden command behind the IPython extension in `python/cudamend`. It reads a [`Request`] on stdin, prints text
//! for the cell, and writes a [`Reply`]. The two sides ship in one wheel, so the exchange has no version.

mod fix;
mod hint;
mod replay;
mod restart;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use self::restart::{Files, Watch};
use crate::cli::Cli;
use crate::target::Environment;
use crate::terminal::{Page, print_error};
use crate::{Exit, kernel};

#[derive(Deserialize)]
struct Request {
    /// What follows `%cudamend`. `None` asks for a hint under a traceback.
    line: Option<String>,
    python: PathBuf,
    pid: u32,
    /// `sys.path`.
    path: Vec<String>,
    /// The file of each loaded module.
    modules: BTreeMap<String, PathBuf>,
    /// The source of each cell that has run, oldest first.
    cells: Vec<String>,
    /// Of the last cell, not counting those that called cudamend.
    failure: Option<CellFailure>,
    /// From the last reply.
    replaced: Files,
    reply_file: PathBuf,
}

#[derive(Deserialize)]
struct CellFailure {
    traceback: String,
    /// The frames in cells and in scripts that `%run` started, outermost first.
    own_frames: Vec<OwnFrame>,
}

#[derive(Deserialize)]
struct OwnFrame {
    file: String,
    line: Option<usize>,
    /// The whole cell or script.
    source: String,
}

#[derive(Serialize)]
struct Reply {
    /// The files that have changed since the kernel loaded them.
    replaced: Files,
    /// New `.pth` files, which the kernel can process without a restart.
    pth_files: Vec<PathBuf>,
    cured: bool,
}

pub fn run() -> anyhow::Result<Exit> {
    let request: Request =
        serde_json::from_reader(std::io::stdin().lock()).context("cannot read the kernel's state")?;
    kernel::set_caller(request.python.clone().into());
    if std::env::var_os("NO_COLOR").is_none() {
        anstream::ColorChoice::AlwaysAnsi.write_global();
    }
    let Some(line) = &request.line else {
        // The user asked for nothing, so an error of ours must not follow the traceback.
        if let Some(page) = hint::write(&request).ok().filter(|page| !page.is_empty()) {
            Page::default().line("").print().and_then(|()| page.print())?;
        }
        return Ok(Exit::NoError);
    };
    // A backslash in a Windows path is no escape.
    let line = if cfg!(windows) { line.replace('\\', r"\\") } else { line.clone() };
    let words = shlex::split(&line).context("the line has a quotation mark that is not closed")?;

    let python = Environment { python: None, pid: None }.require()?;
    let (watch, mut cured) = (Watch::start(&request, &python), false);
    let outcome = match fix::Line::parse(&words).zip(request.failure.as_ref()) {
        Some((line, failure)) => line.run(&request, failure, &mut cured),
        None if words == ["explain"] => hint::explain(&request),
        None => dispatch(&words),
    };
    // A command that ends in an error may have changed files too.
    let exit = outcome.inspect_err(print_error).unwrap_or(Exit::Errors);
    let changes = watch.finish();
    let mut page = Page::default();
    changes.write(&mut page);
    page.print()?;
    let reply = Reply { replaced: changes.replaced, pth_files: changes.pth_files, cured };
    fs_err::write(&request.reply_file, serde_json::to_vec(&reply)?)?;
    Ok(exit)
}

fn dispatch(words: &[String]) -> anyhow::Result<Exit> {
    Cli::from_words(["cudamend"].into_iter().chain(words.iter().map(String::as_str)).map(Into::into).collect()).run()
}
