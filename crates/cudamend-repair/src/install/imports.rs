//! The proof of a requested package that uses no CUDA: it can be imported.

use cudamend_core::Host;
use cudamend_core::shell::Shell;
use cudamend_inventory::read::packages::{Distribution, record_fields};

use super::{InstallRequest, Wanted};
use crate::site::Site;
use crate::{RepairError, RepairReport, proof};

/// The top-level modules of an installed package that are known by its name.
pub fn modules_of(host: &dyn Host, package: &Distribution) -> Vec<String> {
    let record = host.read_text(&package.metadata.join("RECORD")).unwrap_or_default();
    let paths = record.lines().filter_map(record_fields).map(|(path, ..)| path);
    let module = |path: String| {
        let name = path.strip_suffix("/__init__.py").or_else(|| path.strip_suffix(".py"))?;
        (name.chars().all(|it| it.is_alphanumeric() || it == '_') && !name.starts_with('_')).then(|| name.to_owned())
    };
    let is_its = |module: &String| {
        cudamend_core::requirement::normalised(module) == package.name
            || cudamend_project::provider_of(module).is_some_and(|it| package.name.starts_with(&it.name.to_lowercase()))
    };
    paths.filter_map(module).filter(is_its).collect()
}

impl Site<'_> {
    /// A failure takes nothing back, since another package's version is the usual cause, and `fix` can find that.
    pub(super) fn prove_imports(&self, request: &InstallRequest, report: &mut RepairReport) -> Result<(), RepairError> {
        let host = self.fixer.host;
        let is_requested = |package: &Distribution| {
            let is_direct = || host.is_file(&package.metadata.join("direct_url.json"));
            request.wanted.iter().map(Wanted::name).any(|name| name.map_or_else(is_direct, |name| name == package.name))
        };
        let installed = self.installed();
        for package in self.changed.iter().filter_map(|name| installed.get(name)).filter(|it| is_requested(it)) {
            let modules = modules_of(host, package);
            if modules.is_empty() || report.facts.consumers.iter().any(|consumer| consumer.package == package.name) {
                continue;
            }
            self.fixer.step(&format!("proving {} {} in a new process", package.name, package.version));
            let proof = proof::of_import(host, self.python, &package.name, &modules)?;
            if !proof.passed {
                let (python, import) = (self.python.executable.to_string(), format!("import {}", modules.join(", ")));
                let line = ["cudamend", "fix", "--allow-version-change", "--", &python, "-c", &import];
                report.next_steps.insert(0, format!("to search for a cure: {}", Shell::usual(host.os()).line(line)));
            }
            report.proofs.push(proof);
        }
        Ok(())
    }
}
