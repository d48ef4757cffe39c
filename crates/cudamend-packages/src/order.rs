//! Several packages in one process. The copy of a library that loads first serves all who come later.

use cudamend_core::HostPath;
use cudamend_inventory::facts::{Consumer, SecondImport, Stage};
use cudamend_inventory::read::packages::Distribution;
use cudamend_inventory::replay::Replay;

use crate::package::Package;
use crate::{InventoryError, add_ons, known, replay_all};

/// What an import leads to.
#[derive(Clone, Copy)]
enum Import<'a> {
    Known(&'static Package),
    Other(&'a Distribution),
}

impl<'a> Import<'a> {
    fn name(self) -> &'a str {
        match self {
            Self::Known(package) => package.name,
            Self::Other(package) => &package.name,
        }
    }

    fn imports_torch(self, python: &Replay<'a>) -> bool {
        match self {
            Self::Known(package) => replay_all::imports_torch(python, package),
            Self::Other(package) => add_ons::imports_torch(python, package),
        }
    }

    fn of_consumer(python: &Replay<'a>, consumer: &Consumer) -> Option<Self> {
        known::named(&consumer.name).map(Self::Known).or(python
            .inventory
            .packages
            .get(&consumer.package)
            .map(Self::Other))
    }

    /// `None` for a module that has nothing to do with CUDA.
    fn of_module(python: &Replay<'a>, module: &str) -> Option<Self> {
        let own = known::with_search().iter().find(|package| package.module == module);
        let holds = |package: &&Distribution| {
            let mut tops = package.libraries.iter().map(|library| add_ons::top_of(package, &library.path));
            package.name.replace('-', "_") == module.to_lowercase()
                || tops.any(|top| top.split('.').next() == Some(module))
        };
        own.map(|package| Self::Known(package)).or_else(|| {
            let package = python.inventory.packages.all.iter().find(holds)?;
            Some(known::owning(&package.name).map_or(Self::Other(package), Self::Known))
        })
    }
}

fn exists(python: &Replay<'_>, module: &str) -> bool {
    /// Those that people import, and that some builds of Python have compiled in.
    const BUILT_IN: &str = "sys time math gc itertools builtins atexit errno faulthandler array select zlib";
    let Some(environment) = python.inventory.environment else { return false };
    let own = [environment.stdlib.clone(), environment.stdlib.join("lib-dynload"), python.host.current_dir()];
    let holds = |folder: &HostPath| {
        python.host.list_starting(folder, module).iter().any(|file| file.name().split('.').next() == Some(module))
    };
    environment.search_path.iter().chain(&own).any(holds)
        || BUILT_IN.split(' ').any(|name| name == module)
        || Import::of_module(python, module)
            .is_some_and(|import| python.inventory.packages.get(import.name()).is_some())
}

/// The consumers of one process that imports `modules` in this order.
pub fn of_modules<'a>(python: &Replay<'a>, modules: &[String]) -> Result<Vec<Consumer>, InventoryError> {
    let mut imports = Vec::<Import<'a>>::new();
    for module in modules.iter().filter_map(|module| module.split('.').next()) {
        if !exists(python, module) {
            return Err(InventoryError::NoModule(module.to_owned()));
        }
        let Some(import) = Import::of_module(python, module) else { continue };
        let torch = known::named("torch").filter(|_| import.imports_torch(python)).map(Import::Known);
        for import in torch.into_iter().chain([import]) {
            if imports.iter().all(|earlier| earlier.name() != import.name()) {
                imports.push(import);
            }
        }
    }
    // These are imported when they are first needed, and so last.
    for (user, helper) in [("torch", "triton"), ("vllm", "flashinfer"), ("sglang", "flashinfer")] {
        let has = |name: &str| imports.iter().any(|import| import.name() == name);
        imports.extend(known::named(helper).filter(|_| has(user) && !has(helper)).map(Import::Known));
    }
    Ok(in_order(python, &imports))
}

fn in_order<'a>(python: &Replay<'a>, imports: &[Import<'a>]) -> Vec<Consumer> {
    // What a package opens on first use depends on the imports after it too, so those are found out first.
    let replays = replay_each(python, imports, &replay_each(python, imports, &[]));
    let mut consumers: Vec<_> = replays.iter().map(|replay| replay.consumer.clone()).collect();
    let mut process = python.clone();
    for replay in &replays {
        let next = process.after(replay);
        let others = consumers.iter_mut().filter(|consumer| consumer.name != replay.consumer.name);
        for load in others.flat_map(|consumer| &mut consumer.loads).filter(|load| load.brought_by.is_none()) {
            let Some(file) = &load.file else { continue };
            let has_it = |state: &Replay<'_>| {
                state.process.loaded(file.name.as_str()).is_some_and(|object| *state.process.path(object) == file.path)
            };
            load.brought_by = (has_it(&next) && !has_it(&process)).then(|| replay.consumer.name.clone());
        }
        process = next;
    }
    consumers
}

fn replay_each<'a>(python: &Replay<'a>, imports: &[Import<'a>], rehearsal: &[Replay<'a>]) -> Vec<Replay<'a>> {
    let (mut process, mut replays) = (python.clone(), Vec::<Replay<'a>>::new());
    for import in imports {
        let torch = replays.iter().find(|replay| replay.consumer.name == "torch").map(|torch| &torch.consumer);
        let replay = match *import {
            Import::Known(package) => {
                let later = rehearsal.iter().skip_while(|replay| replay.consumer.name != package.name).skip(1);
                let later_imports = later.flat_map(|replay| replay.at_import.clone()).collect();
                let cuda = torch.filter(|_| import.imports_torch(python)).and_then(|torch| torch.cuda);
                replay_all::import(&Replay { later_imports, ..process.clone() }, package, cuda).map(Replay::finish)
            }
            Import::Other(package) if add_ons::is_judged_here(package) => {
                add_ons::replay(&process, torch.filter(|torch| torch.other_vendor.is_none()).map(|_| &process), package)
            }
            Import::Other(_) => None,
        };
        if let Some(replay) = replay {
            process = process.after(&replay);
            replays.push(replay);
        }
    }
    replays
}

/// Each package that another's import would leave with a copy that it does not take by itself, replayed that way.
pub fn second_imports<'a>(python: &Replay<'a>, alone: &[Replay<'a>]) -> Vec<SecondImport> {
    let differ = |first: &Consumer, second: &Consumer| {
        let files =
            |consumer: &Consumer| consumer.loads.iter().filter_map(|load| load.file.clone()).collect::<Vec<_>>();
        let own = files(second);
        files(first)
            .iter()
            .any(|file| own.iter().any(|own| own.name == file.name && !python.host.is_same_file(&own.path, &file.path)))
    };
    // One that imports torch first has no say in the order, and one that loads nothing at import no effect.
    let free: Vec<_> = alone
        .iter()
        .filter(|replay| replay.consumer.loads.iter().any(|load| load.stage != Stage::Optional))
        .filter_map(|replay| Some((replay, Import::of_consumer(python, &replay.consumer)?)))
        .filter(|(replay, import)| !replay.consumer.is_add_on && !import.imports_torch(python))
        .collect();
    let mut found = Vec::new();
    for (first, first_import) in free.iter().filter(|(replay, _)| !replay.at_import.is_empty()) {
        for (second, second_import) in free.iter().filter(|(second, _)| differ(&first.consumer, &second.consumer)) {
            let consumers = in_order(python, &[*first_import, *second_import]).into_iter();
            let is_served = |consumer: &Consumer| consumer.loads.iter().any(|load| load.brought_by.is_some());
            let served = consumers.filter(|consumer| consumer.name == second.consumer.name).filter(is_served);
            found.extend(served.map(|consumer| SecondImport { after: first.consumer.name.clone(), consumer }));
        }
    }
    found
}
