//! The cure for code that failed because it is outdated. An installed package is edited. A project's own files are
//! not: the start-up hook supplies what they miss.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cudamend_core::formats::hook::{self, StandIn};
use cudamend_core::{Host, distinct, listed};
use cudamend_inventory::facts::Python;
use cudamend_inventory::read::hook::hook_settings;
use cudamend_port::{Audience, Finding, Language, Port, SourceFile, Versions, port, rules};

use super::installed::Owner;
use super::{packages_of, read_sources, versions_in};
use crate::journal::Changes;
use crate::record::record_with;
use crate::session::Work;
use crate::{RepairError, Replacement, source_files};

/// Edits and stand-ins that keep the behaviour of outdated code.
pub struct Porting {
    summary: String,
    /// Installed files with their package's RECORD, or the hook's ported copies.
    files: Vec<Replacement>,
    stand_ins: Vec<StandIn>,
}

/// The code around a failure, read and ported together.
struct Surroundings {
    root: PathBuf,
    sources: Vec<SourceFile>,
    /// The failed file, relative to `root`.
    failed: String,
}

impl Surroundings {
    /// C++ and CUDA count only where the failed file compiles them.
    fn read(root: &Path, mut paths: Vec<PathBuf>, failed: &Path) -> std::io::Result<Option<Self>> {
        let Some(own) = read_sources(root, [failed.to_owned()])?.pop() else { return Ok(None) };
        let compiles = Language::of(&own.path) == Some(Language::Native) || {
            let text = String::from_utf8_lossy(&own.bytes);
            text.contains("cpp_extension") && text.contains("load(")
        };
        paths.retain(|path| path != failed && !path.ends_with("setup.py"));
        paths.retain(|path| compiles || path.extension().is_some_and(|extension| extension == "py"));
        let (failed, mut sources) = (own.path.clone(), read_sources(root, paths)?);
        sources.push(own);
        Ok(Some(Self { root: root.to_owned(), sources, failed }))
    }

    /// The port of all the files, if it bears on the failure.
    fn port(&self, versions: &Versions, line: Option<usize>) -> Option<Port<'_>> {
        let is_cure = |finding: &Finding| finding.has_edits() && line.is_none_or(|line| finding.lines.contains(&line));
        let cures = |port: &Port| {
            port.files.iter().any(|file| match Language::of(&file.source.path) {
                Some(Language::Native) => file.edited().is_some(),
                _ => file.source.path == self.failed && file.findings.iter().any(is_cure),
            })
        };
        let failed = &self.sources[self.sources.len() - 1..];
        let unguarded = port(failed, versions, Audience::FailedRun);
        let has_native = self.sources.iter().any(|source| Language::of(&source.path) == Some(Language::Native));
        if !has_native && !cures(&unguarded) {
            return None;
        }
        let mut whole = port(&self.sources, versions, Audience::Maintainer);
        // The failure at this very line shows that the version test around it is wrong.
        if !cures(&whole) && line.is_some() && Language::of(&self.failed) == Some(Language::Python) {
            whole.files.retain(|file| file.source.path != self.failed);
            whole.files.extend(unguarded.files);
        }
        Some(whole).filter(cures)
    }
}

impl Porting {
    /// The cure for a failure in `file`, if a rule applies there: at `line`, if that is known. It covers the rest of the
    /// file's package, or of `project` if the file lies in that folder. `None` also where it has been applied already.
    pub fn for_failure(
        host: &dyn Host,
        python: &Python,
        file: &Path,
        line: Option<usize>,
        project: Option<&Path>,
    ) -> Result<Option<Self>, RepairError> {
        let Ok(file) = fs_err::canonicalize(file) else { return Ok(None) };
        let inside = |folder: &Path| Some(file.strip_prefix(fs_err::canonicalize(folder).ok()?).ok()?.to_owned());
        let versions = versions_in(host, python);
        let installed = inside(&python.site).and_then(|path| {
            let name = path.to_str()?.replace('\\', "/");
            Some((Owner::of(host, &packages_of(host, python).all, &python.site, &name)?, path))
        });
        if let Some((owner, path)) = installed {
            // The packages that the rules are about know their own versions.
            if rules().iter().any(|rule| rule.package == owner.name) {
                return Ok(None);
            }
            let code = Surroundings::read(&python.site, owner.files().collect(), &path)?;
            return Ok(code.and_then(|code| Some(Self::editing(&owner, &code.root, &code.port(&versions, line)?))));
        }
        let in_project = project.filter(|_| inside(&python.prefix).is_none()).and_then(|it| Some((it, inside(it)?)));
        let code = match (in_project, file.parent().zip(file.file_name())) {
            (Some((project, path)), _) => Surroundings::read(project, source_files(project)?, &path)?,
            (None, Some((folder, name))) => {
                let beside = walkdir::WalkDir::new(folder).max_depth(2).into_iter().flatten();
                let beside = beside.filter_map(|entry| Some(entry.path().strip_prefix(folder).ok()?.to_owned()));
                let native = beside.filter(|path| path.extension().is_some_and(|extension| extension != "py"));
                Surroundings::read(folder, native.collect(), name.as_ref())?
            }
            (None, None) => None,
        };
        let Some((code, port)) = code.as_ref().and_then(|code| Some((code, code.port(&versions, line)?))) else {
            return Ok(None);
        };
        let (known, mut porting) =
            (hook_settings(host, &python.site)?.stand_ins, Self::standing_in(python, code, &port));
        porting.stand_ins.retain(|stand_in| !known.contains(stand_in));
        Ok(Some(porting).filter(|porting| python.runs_hooks && !porting.stand_ins.is_empty()))
    }

    fn editing(owner: &Owner, site: &Path, port: &Port) -> Self {
        let changes = port.changes();
        let record = record_with(
            &owner.record,
            changes.iter().map(|(path, _, after)| (*path, &**after)).collect::<BTreeMap<_, _>>(),
        );
        let replacement = |(path, before, after): (&str, Option<&[u8]>, _)| Replacement {
            path: site.join(path),
            before: before.map(<[u8]>::to_vec),
            after,
        };
        let mut files: Vec<_> = changes.into_iter().map(replacement).collect();
        let before = Some(owner.record.clone().into_bytes());
        files.push(Replacement { path: owner.record_file.clone(), before, after: record.into_bytes() });
        let summary =
            format!("ports the installed {} {}, in {}", owner.name, owner.version, port.summary().join("; in "));
        Self { summary, files, stand_ins: Vec::new() }
    }

    fn standing_in(python: &Python, code: &Surroundings, port: &Port) -> Self {
        let mut stand_ins: Vec<_> = port.findings().flat_map(|finding| finding.stand_ins.clone()).collect();
        let own_file = |name: String, after: Vec<u8>| {
            let path = python.site.join(hook::PORTED_FOLDER).join(name).to_path_buf();
            Replacement { before: std::fs::read(&path).ok(), path, after }
        };
        let mut files = Vec::new();
        for file in &port.files {
            let Some(after) = file.edited_where(|finding| finding.stand_ins.is_empty()) else { continue };
            let (path, crc32) = (code.root.join(&file.source.path), crc32fast::hash(&file.source.bytes));
            let count = if path.ends_with("__init__.py") { 2 } else { 1 };
            let name = Vec::from_iter(
                path.iter().skip(path.iter().count().saturating_sub(count)).map(|it| it.to_string_lossy()),
            );
            stand_ins.push(StandIn::File { name: name.join("/"), crc32 });
            files.push(own_file(crc32.to_string(), after));
        }
        for (path, text) in &port.headers {
            files.push(own_file(
                format!("include/{}", path.rsplit('/').next().unwrap_or(path)),
                text.as_bytes().to_vec(),
            ));
        }
        let cured = distinct(port.findings().filter(|it| it.has_edits()).map(|finding| &finding.rule.summary));
        let summary = format!("ports your code at import time, without editing your files, since {}", listed(cured));
        Self { summary, files, stand_ins: distinct(stand_ins) }
    }

    /// One line for a plan.
    pub fn summary(&self) -> String {
        self.summary.clone()
    }
}

impl Work<'_> {
    /// Applies a porting that the user has agreed to, as one step of the repair in progress.
    pub fn port(&mut self, porting: &Porting) -> Result<(), RepairError> {
        let _installers = self.journal.exclude_installers();
        let mut changes = match porting.stand_ins.is_empty() {
            true => Changes::new(),
            false => crate::hook::stage_stand_ins(
                self.fixer.host,
                self.python,
                &porting.stand_ins,
                &self.journal.staging()?,
            )?,
        };
        let staging = self.journal.staging()?;
        for (index, Replacement { path, before, after }) in porting.files.iter().enumerate() {
            if *before != std::fs::read(path).ok() {
                return Err(RepairError::Meanwhile(path.clone()));
            }
            let staged = staging.join(index.to_string());
            fs_err::write(&staged, after)?;
            path.metadata().ok().map(|old| fs_err::set_permissions(&staged, old.permissions())).transpose()?;
            changes.insert(path.clone(), Some(staged));
        }
        self.journal.apply(&changes, vec![porting.summary()])
    }
}
