//! `cudamend refresh`: keeps the index's newer releases in the store, where every other command finds them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Context;
use cudamend_core::formats::Format;
use cudamend_core::host::LiveHost;
use cudamend_core::{HostPath, listed};
use cudamend_inventory::facts::PythonKind;
use cudamend_packages::tables::{self, Refreshed};
use cudamend_refresh::{News, news, users_index};
use schemars::JsonSchema;
use serde::Serialize;

use super::project::write_list;
use crate::machine::usual_python;
use crate::terminal::{self, BOLD, DOUBTFUL, Page, SCHEMA};
use crate::{Exit, progress};

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Document {
    schema: u32,
    /// The file that they are kept in.
    file: HostPath,
    /// For each distribution, the releases that the built-in tables lack.
    releases: BTreeMap<String, Vec<String>>,
    /// What is still unknown, and why.
    not_judged: Vec<String>,
    /// The distributions that could not be read. What was known of them stays.
    failures: Vec<String>,
}

/// Adds what an earlier `refresh` has stored to the tables. A file that cannot be read is only noted.
pub fn use_stored() {
    let Some(path) = Refreshed::path(&LiveHost::current()).filter(|path| path.exists()) else { return };
    match Refreshed::load(&path) {
        Ok(refreshed) => tables::extend(refreshed, false),
        Err(error) => {
            let note = format!(": {error}; it is ignored, and `cudamend refresh` writes it anew");
            Page::default().put(DOUBTFUL, "note").line(note).print_aside();
        }
    }
}

/// A Python with which to ask the installer for its index, and whether uv is to be asked before pip.
/// Nothing in the current folder is run.
pub fn installers_python(host: &LiveHost) -> Option<(PathBuf, bool)> {
    let python = cudamend_setup::pythons::any(host, Path::new("."))?;
    Some((python.executable.to_path_buf(), usual_python().is_none_or(|usual| usual.kind == PythonKind::Uv)))
}

fn not_judged(news: &News) -> Vec<String> {
    let releases = news.refreshed.releases.iter().flat_map(|(name, all)| all.iter().map(move |it| (name, it)));
    let for_new_cuda = releases.filter_map(|(name, release)| {
        let cuda = tables::unknown_cuda(release)?;
        Some(format!("{name} {} is for CUDA {cuda}, whose drivers only a later cudamend knows", release.version))
    });
    let torch = news.refreshed.releases.get("torch").into_iter().flatten();
    let partly_known = listed(torch.filter(|it| it.own_index.is_none()).map(|it| &it.version));
    let cause = news.pytorch_failure.as_deref().unwrap_or("it lists none");
    let on_own_index = format!("the builds of torch {partly_known} on PyTorch's index: {cause}");
    for_new_cuda.chain((!partly_known.is_empty()).then_some(on_own_index)).collect()
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let host = LiveHost::current();
    let file = Refreshed::path(&host).context("there is no home folder: name the store in CUDAMEND_HOME")?;
    let (python, prefer_uv) = installers_python(&host).context("there is no Python to ask for its package index")?;
    progress::on_stderr().step("asking the index for newer releases");
    let news = news(&users_index(&host, &python, prefer_uv)?)?;
    fs_err::create_dir_all(file.folder())?;
    news.refreshed.save(&file)?;

    let versions =
        |all: &Vec<cudamend_packages::releases::Release>| all.iter().map(|it| it.version.to_string()).collect();
    let releases = news.refreshed.releases.iter().map(|(name, all)| (name.clone(), versions(all))).collect();
    let document = Document { schema: SCHEMA, file, releases, not_judged: not_judged(&news), failures: news.failures };
    terminal::print(args.json, &document, write)?;
    Ok(Exit::errors_if(!document.failures.is_empty()))
}

fn write(page: &mut Page, document: &Document) {
    let width = document.releases.keys().map(String::len).max().unwrap_or_default();
    for (name, versions) in &document.releases {
        page.put(BOLD, format_args!("{name:width$}   ")).line(versions.join(", "));
    }
    write_list(page.gap(), "not judged", &document.not_judged);
    write_list(page, "failed", &document.failures);
    match document.releases.is_empty() {
        true => page.gap().line("No release was found that the built-in tables lack."),
        false => page.gap().line(format_args!("Every command now knows these releases, from {}.", document.file)),
    };
}
