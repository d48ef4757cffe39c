//! Packs an installed package as a wheel again, from the files that its RECORD lists.

use std::io::{self, Seek, Write};
use std::path::Path;

use cudamend_core::Host;
use cudamend_inventory::facts::Python;
use cudamend_inventory::read::packages::{Distribution, record_fields};
use cudamend_repair::journal_root;
use zip::write::SimpleFileOptions;

/// What an installer adds to a `.dist-info` folder.
const INSTALLERS_FILES: [&str; 6] =
    ["INSTALLER", "RECORD", "REQUESTED", "direct_url.json", "uv_build.json", "uv_cache.json"];

/// The path from site-packages and the hash of each file that came from the wheel.
fn recorded(host: &dyn Host, package: &Distribution) -> Vec<(String, String)> {
    let (text, metadata) =
        (host.read_text(&package.metadata.join("RECORD")).unwrap_or_default(), package.metadata.name());
    let is_added = |path: &str| {
        path.contains("__pycache__/")
            || path.split_once('/').is_some_and(|(folder, name)| folder == metadata && INSTALLERS_FILES.contains(&name))
    };
    let files = text.lines().filter_map(record_fields).filter(|(path, ..)| !is_added(path));
    let mut files: Vec<_> = files.map(|(path, hash, _)| (path, hash.to_owned())).collect();
    files.sort();
    files.dedup_by(|one, other| one.0 == other.0);
    files
}

/// Scripts do not count, since they name their environment's interpreter.
pub(super) fn checksum(host: &dyn Host, package: &Distribution) -> u32 {
    let files = recorded(host, package).into_iter().filter(|(path, _)| !path.starts_with("../"));
    crc32fast::hash(files.map(|(path, hash)| path + &hash).collect::<String>().as_bytes())
}

/// The tags in a `WHEEL` file are often narrower than those of the real wheel's name. The manifest names the Python.
pub(super) fn file_name(host: &dyn Host, package: &Distribution) -> String {
    let text = host.read_text(&package.metadata.join("WHEEL")).unwrap_or_default();
    let is_pure = text.lines().filter(|line| line.starts_with("Tag:")).all(|line| line.trim_end().ends_with("-any"));
    let own = host.os().pick(format!("linux_{}", host.platform().arch.name()), "win_amd64".to_owned());
    format!(
        "{}-{}-py3-none-{}.whl",
        package.name.replace('-', "_"),
        package.version,
        if is_pure { "any" } else { &own }
    )
}

/// The scripts that an installer makes from the package's entry points.
fn entry_points(host: &dyn Host, package: &Distribution) -> Vec<String> {
    let text = host.read_text(&package.metadata.join("entry_points.txt")).unwrap_or_default();
    let (mut names, mut is_script) = (Vec::new(), false);
    for line in text.lines().map(str::trim) {
        match line.split_once('=') {
            Some((name, _)) if is_script => names.push(host.os().program(name.trim())),
            None if line.starts_with('[') => is_script = ["[console_scripts]", "[gui_scripts]"].contains(&line),
            _ => {}
        }
    }
    names
}

/// Puts `#!python` back in place of the installer's line, or of the three lines that uv writes for a path with a space.
fn portable_script(script: Vec<u8>, python: &Python) -> Vec<u8> {
    let count = if script.starts_with(b"#!/bin/sh\n'''exec'") { 3 } else { 1 };
    let length = script.split_inclusive(|&byte| byte == b'\n').take(count).map(<[u8]>::len).sum();
    let (start, rest) = script.split_at(length);
    let names_python = start.starts_with(b"#!") && String::from_utf8_lossy(start).contains(&python.prefix.to_string());
    if names_python { [b"#!python\n", rest].concat() } else { script }
}

#[cfg(unix)]
fn mode(file: &std::fs::Metadata) -> u32 {
    std::os::unix::fs::MetadataExt::mode(file)
}

#[cfg(not(unix))]
fn mode(_: &std::fs::Metadata) -> u32 {
    0o644
}

pub(super) fn write(host: &dyn Host, python: &Python, package: &Distribution, to: impl Write + Seek) -> io::Result<()> {
    let (metadata, entry_points) = (package.metadata.name(), entry_points(host, package));
    let (data, root) = (metadata.replace(".dist-info", ".data"), journal_root(python));
    let (mut wheel, mut record) = (zip::ZipWriter::new(to), String::new());
    for (path, hash) in recorded(host, package) {
        let file = python.site.join(&path).tidied();
        let Some(status) = file.metadata().ok().filter(std::fs::Metadata::is_file) else { continue };
        let outside = file.strip_prefix(&root).ok().filter(|_| path.starts_with("../")).map(Path::to_string_lossy);
        let outside = outside.map(|path| path.replace('\\', "/"));
        let script = outside.as_deref().and_then(|path| path.strip_prefix(host.os().pick("bin/", "Scripts/")));
        let name = match (script, &outside) {
            (Some(script), _) if entry_points.iter().any(|name| name == script) => continue,
            (Some(script), _) => format!("{data}/scripts/{script}"),
            (None, Some(outside)) => format!("{data}/data/{outside}"),
            (None, None) => path,
        };
        // The fastest level: a framework with its CUDA libraries has gigabytes.
        let options = SimpleFileOptions::default().compression_level(Some(1)).unix_permissions(mode(&status));
        wheel.start_file(&name, options.large_file(status.len() > u64::from(u32::MAX / 2)))?;
        match script {
            Some(_) => wheel.write_all(&portable_script(fs_err::read(&*file)?, python))?,
            None => drop(io::copy(&mut fs_err::File::open(&*file)?, &mut wheel)?),
        }
        let fields =
            if script.is_some() || hash.is_empty() { ",".to_owned() } else { format!("{hash},{}", status.len()) };
        record += &format!("\"{}\",{fields}\n", name.replace('"', "\"\""));
    }
    wheel.start_file(format!("{metadata}/RECORD"), SimpleFileOptions::default())?;
    writeln!(wheel, "{record}{metadata}/RECORD,,")?;
    Ok(wheel.finish().map(drop)?)
}
