//! Reading a machine into [`Facts`]: its files first, and then what each package would load.

use std::collections::BTreeMap;

use cudamend_core::formats::FormatError;
use cudamend_core::host::driver::Gpu;
use cudamend_core::requirement::markers;
use cudamend_core::{Host, HostPath, LibraryName, Version};
use cudamend_inventory::facts::{Consumer, Damage, Facts, InstalledPackage, PythonKind, SecondImport};
use cudamend_inventory::read::catalog::Catalog;
use cudamend_inventory::read::hook::active_entries;
use cudamend_inventory::read::packages::{Distribution, Packages};
use cudamend_inventory::read::python::{self, Environment, PythonError};
use cudamend_inventory::read::{damage, driver, forward_driver, system, toolkits, variables};
use cudamend_inventory::replay::{Inventory, Replay};
use cudamend_loader::{Defect, Loader, Process};

use crate::package::Package;
use crate::{known, native, neighbours, order, read_ahead, replay_all};

/// What to judge, and for which machine.
#[derive(Clone, Debug, Default)]
pub struct Subject {
    pub python: Option<HostPath>,
    /// A native program, instead of a Python environment.
    pub binary: Option<HostPath>,
    pub gpus: Vec<Gpu>,
    pub driver: Option<Version>,
    /// The modules that one process imports, in order. With none, each package is judged by itself.
    pub imports: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum InventoryError {
    #[error(transparent)]
    Python(#[from] PythonError),
    #[error("there is no program at `{0}`")]
    NoProgram(HostPath),
    #[error("`{0}` cannot be judged as a native program: it is {1}")]
    BadProgram(HostPath, Defect),
    #[error("--imports names `{0}`, but this environment has no such module; give the names that follow `import`")]
    NoModule(String),
    #[error(transparent)]
    Hook(#[from] FormatError),
}

fn native_program(loader: &Loader<'_>, named: &HostPath) -> Result<HostPath, InventoryError> {
    let host = loader.host;
    let path = Some(host.absolute(named))
        .filter(|path| host.exists(path))
        .or_else(|| host.which(host.variables(), &named.to_string()));
    match path.as_ref().and_then(|path| Some((path, loader.read(path)?))) {
        None => Err(InventoryError::NoProgram(named.clone())),
        Some((path, Err(defect))) => Err(InventoryError::BadProgram(path.clone(), defect)),
        Some((path, Ok(_))) => Ok(path.clone()),
    }
}

fn read_packages(host: &dyn Host, environment: &Environment) -> Packages {
    let mut packages = Packages::read(host, &environment.search_path);
    if environment.python.kind == PythonKind::Conda {
        packages.add_conda_libraries(host, &environment.python.prefix);
    }
    packages
}

/// Whether a package is known to use CUDA even where its files are gone.
fn is_scanned_early(package: &Distribution) -> bool {
    known::owning(&package.name).is_some()
        || (!package.libraries.is_empty() && known::package(&package.name).is_some_and(Package::needs_torch))
}

fn damaged(host: &dyn Host, packages: &Packages) -> BTreeMap<HostPath, Damage> {
    let find = |package: &Distribution| {
        let known = known::owning(&package.name).or(known::package(&package.name))?;
        Some((package.metadata.clone(), damage_of(host, packages, package, Some(&known.module))?))
    };
    packages.all.iter().filter(|package| is_scanned_early(package)).filter_map(find).collect()
}

fn damage_of(host: &dyn Host, packages: &Packages, package: &Distribution, module: Option<&str>) -> Option<Damage> {
    packages.get(&package.name).filter(|first| first.metadata == package.metadata)?;
    // Of two in one folder, either may be a leftover.
    let namesakes = packages.all.iter().filter(|other| other.name == package.name && !packages.is_hidden(other));
    namesakes.map(|namesake| damage::find(host, namesake, module)).collect::<Option<Vec<_>>>()?.pop()
}

fn in_python(python: &Replay<'_>, imports: &[String]) -> Result<(Vec<Consumer>, Vec<SecondImport>), InventoryError> {
    if !imports.is_empty() {
        return Ok((order::of_modules(python, imports)?, Vec::new()));
    }
    let alone = replay_all::each_alone(python);
    let second_imports = order::second_imports(python, &alone);
    Ok((alone.into_iter().map(|replay| replay.consumer).collect(), second_imports))
}

pub fn gather(host: &dyn Host, subject: &Subject) -> Result<Facts, InventoryError> {
    read_ahead::tables();
    let loader = Loader::new(host);
    let binary = subject.binary.as_ref().map(|named| native_program(&loader, named)).transpose()?;
    let environment = if binary.is_some() { None } else { python::find(host, subject.python.as_ref())? };
    let host_driver = || subject.driver.clone().or_else(|| driver::host_version(&loader));
    let (hook, stale_repairs) = active_entries(host, environment.as_ref(), host_driver)?;

    let program = binary.as_ref().or(environment.as_ref().map(|environment| &environment.program));
    let (mut process, start) = Process::start(&loader, &program.cloned().unwrap_or_default(), host.variables().clone());
    let preloads = environment
        .iter()
        .flat_map(|environment| hook.iter().flat_map(|entry| entry.targets(&environment.python.site)));
    let repaired_driver =
        preloads.filter(|path| LibraryName::driver(host.os()).is(&path.name())).find(|path| host.is_file(path));
    let (mut driver, libraries) = driver::locate(&loader, &mut process, repaired_driver);
    let is_described = subject.driver.is_some() && !subject.gpus.is_empty();
    let worth_asking = !is_described && (libraries.cuda.is_some() || libraries.nvml.is_some());

    std::thread::scope(|scope| {
        // Starting the driver takes far longer than everything else, so the files are read meanwhile.
        let probe = worth_asking.then(|| scope.spawn(|| host.probe_driver(&libraries)));
        let packages = scope.spawn(|| environment.as_ref().map(|own| read_packages(host, own)).unwrap_or_default());
        let (system, toolkits) = (system::read(&loader), toolkits::find(&loader, environment.as_ref()));
        let packages = packages.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let catalog = Catalog::new(&loader, &packages, toolkits, &system);
        let inventory = Inventory {
            loader: &loader,
            environment: environment.as_ref(),
            packages: &packages,
            catalog: &catalog,
            hook: &hook,
        };
        let (replayed, mut damage) = std::thread::scope(|scope| {
            let damage = scope.spawn(|| damaged(host, &packages));
            let replayed = read_ahead::during(&inventory, || match &binary {
                Some(binary) => Ok((vec![native::replay(&inventory, process, &start, binary)], Vec::new())),
                None => in_python(&Replay::new(&inventory, process, &start), &subject.imports),
            });
            (replayed, damage.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        let (consumers, second_imports) = replayed?;
        let (copies, toolkits) = (catalog.copies().to_vec(), catalog.toolkits);

        let matters = |name: &str| {
            let is_paired = || known::bad_pairs().iter().any(|pair| pair.other == name || pair.package == name);
            name.starts_with("nvidia-")
                || name.starts_with("cuda-")
                || known::owning(name).is_some()
                || known::package(name).is_some_and(Package::needs_torch)
                || consumers.iter().any(|consumer| consumer.package == name)
                || is_paired()
        };
        let own_prefix = environment.as_ref().map(|environment| &environment.python.prefix);
        let nearby = if consumers.is_empty() && damage.is_empty() && subject.imports.is_empty() {
            neighbours::nearby(host, own_prefix)
        } else {
            Vec::new()
        };
        let variables = variables::relevant(host.variables());
        let assignments = variables::assignments(host, &variables);
        let summary = |package: &Distribution| {
            let of_add_on = || {
                let consumer = consumers.iter().find(|consumer| consumer.package == package.name)?;
                (!is_scanned_early(package)).then(|| damage_of(host, &packages, package, Some(&consumer.module)))?
            };
            InstalledPackage { damage: damage.remove(&package.metadata).or_else(of_add_on), ..package.summary(host) }
        };
        let summaries = packages.all.iter().filter(|package| matters(&package.name)).map(summary).collect();
        let mut overlaps = packages.overlaps(host, matters);
        let markers = environment.as_ref().and_then(|own| markers(host.platform(), &own.python.version));
        for overlap in &mut overlaps {
            let is_required = |name: &&String| markers.iter().any(|markers| packages.is_required(host, name, markers));
            overlap.required = overlap.packages.iter().filter(is_required).cloned().collect();
        }

        driver::absorb(&mut driver, probe.and_then(|probe| probe.join().ok()?).unwrap_or_default(), host.os(), &system);
        driver.assume(system.driver_os(host.os()), &subject.gpus, subject.driver.as_ref());
        let roots = toolkits.iter().map(|toolkit| toolkit.root.clone()).chain(own_prefix.cloned());
        forward_driver::absorb(&loader, &mut driver, roots.chain(toolkits::stored_roots(host, own_prefix)));
        Ok(Facts {
            platform: host.platform(),
            system,
            driver,
            python: environment.as_ref().map(|environment| environment.python.clone()),
            nearby,
            variables,
            assignments,
            toolkits,
            copies,
            packages: summaries,
            overlaps,
            stale_repairs,
            consumers,
            imports: subject.imports.clone(),
            second_imports,
        })
    })
}
