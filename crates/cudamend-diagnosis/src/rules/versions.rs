//! Libraries that load, but are of versions that do not go together.

use cudamend_core::{Code, Component, Severity, Version, listed};

use super::{Fault, copies, evidence, swap};
use crate::action::{Action, HookCure};
use crate::advice;
use cudamend_core::cuda;
use cudamend_inventory::facts::{Consumer, Facts, Lack, LibraryFile, Load, Stage};
use cudamend_inventory::replay::is_torch_symbol;

type Loaded<'c> = (&'c Load, &'c LibraryFile);

/// `told` are the components whose fault another rule has found.
pub fn judge(facts: &Facts, consumer: &Consumer, told: &[Component]) -> Vec<Fault> {
    let of_cudnn = cudnn(facts, consumer).or_else(|| cudnn_on_several_gpus(facts, consumer));
    let mut faults = Vec::<Fault>::from_iter(of_cudnn.filter(|_| !told.contains(&Component::Cudnn)));
    for lack in &consumer.lacks {
        let component = lack.what.library.as_ref().and_then(|library| library.component());
        let fault = match component {
            _ if is_torch_symbol(&lack.what.symbol) => {
                facts.consumer("torch").map(|torch| other_torch(facts, consumer, torch, lack))
            }
            Some(component) if told.contains(&component) => None,
            Some(Component::Cudnn) if !faults.is_empty() => None,
            Some(_) => symbol(facts, consumer, lack),
            None if lack.what.is_version => Some(system_runtime(facts, consumer, lack)),
            None => None,
        };
        faults.extend(fault.filter(|new| faults.iter().all(|known| known.finding.code != new.finding.code)));
    }
    if consumer.lacks.is_empty() {
        faults.extend(mixed_cublas(facts, consumer));
    }
    faults
}

/// Finishes a fault about a loaded copy that is wrong: shows it, the copy that it hides, and the cure.
fn replacing(
    facts: &Facts,
    consumer: &Consumer,
    fault: Fault,
    (load, file): Loaded<'_>,
    usable: impl Fn(&LibraryFile) -> bool,
) -> Fault {
    let names = [&file.name];
    let better = copies::best(facts, consumer, &names, |copy| copy.path != file.path && usable(copy));
    let pin = copies::pin_of(consumer, file.name.component()).filter(|pin| !pin.satisfied);
    // A pinned wheel of the wrong version is put right, not worked around: the framework loads it by path.
    let is_own_wheel = pin.is_some_and(|pin| {
        pin.required && file.package.as_ref() == Some(&pin.package) && copies::may_install(facts, &pin.package)
    });
    // The import that brings the wrong copy is the one to give the right one to.
    let earlier = load.brought_by.as_ref().and_then(|name| facts.consumer(name)).filter(|_| !consumer.is_add_on);
    let step = load.search.winner();
    let cures = copies::preloading(facts, earlier.unwrap_or(consumer), &better)
        .filter(|_| !is_own_wheel)
        .map_or_else(|| copies::obtaining(facts, consumer, &names), |cure| vec![cure]);
    let cures = if step.is_some_and(evidence::is_preloaded) { Vec::new() } else { cures };
    let reorder = earlier.map(|earlier| format!("import {} before {}", consumer.module, earlier.module).into());
    let by_hand = reorder.or(step.and_then(|step| evidence::take_out(facts, step))).filter(|_| !better.is_empty());
    fault
        .showing_choice(
            facts,
            "loaded",
            evidence::file(file),
            step.filter(|_| file.package.is_none() && earlier.is_none()),
        )
        .showing_each("", earlier.map(|earlier| format!("loaded first by `import {}`", earlier.module)))
        .showing_each("hidden", better.iter().map(|copy| evidence::file(copy)))
        .showing_each("pinned", pin.map(|pin| format!("{}, which is not what is installed", pin.requirement)))
        .cured_by(cures)
        .by_hand(by_hand.or(pin.map(|pin| advice::installer_line(facts, "install", &[&pin.requirement]).into())))
}

fn symbol(facts: &Facts, consumer: &Consumer, lack: &Lack) -> Option<Fault> {
    let component = lack.what.library.as_ref()?.component()?;
    let loaded = consumer.loaded(component).find(|(_, file)| Some(&file.path) == lack.provider.as_ref())?;
    let requester = lack.what.requester.name();
    let stage =
        consumer.loads.iter().find(|load| load.search.name.is(&requester)).map_or(loaded.0.stage, |load| load.stage);
    let cause = match lack.defined_in.is_empty() {
        true => format!("its {} is too old for {requester}", component.title()),
        false => format!("an older {} hides the one that {requester} needs", component.title()),
    };
    let fault = Fault::of(consumer, Code::SymbolMismatch, format!("{}: {cause}", evidence::failure(consumer, stage)))
        .showing(
            "needed",
            format!("{} with {}, by {requester}", loaded.1.name, evidence::demangled(&lack.what.symbol)),
        );
    Some(replacing(facts, consumer, fault, loaded, |copy| lack.defined_in.contains(&copy.path)))
}

fn mixed_cublas(facts: &Facts, consumer: &Consumer) -> Option<Fault> {
    let parts: Vec<_> = consumer.loaded(Component::Cublas).filter(|(_, file)| file.version.is_some()).collect();
    let older = parts.iter().min_by_key(|(_, file)| file.version.clone())?;
    let series = |file: &LibraryFile| file.version.as_ref().map(Version::series);
    let newer =
        parts.iter().find(|(_, file)| series(file) > series(older.1) && file.name.suffix() == older.1.name.suffix())?;
    let fault = Fault::of(
        consumer,
        Code::SymbolMismatch,
        format!(
            "{} loads the two halves of cuBLAS from different releases, so matrix products may fail",
            consumer.title()
        ),
    );
    Some(
        replacing(facts, consumer, fault.showing("with", evidence::file(newer.1)), *older, |_| true)
            .at_most(Severity::Warning),
    )
}

fn cudnn(facts: &Facts, consumer: &Consumer) -> Option<Fault> {
    let known = consumer.loaded(Component::Cudnn).filter(|(load, file)| {
        // A package that bundles only the front means it to work with any later parts.
        let is_bundled_front = file.name.stem() == "cudnn" && file.package.as_ref() == Some(&consumer.package);
        file.version.is_some() && !is_bundled_front && (load.stage != Stage::Optional || file.name.stem() == "cudnn")
    });
    let known: Vec<_> = known.collect();
    let series = |loaded: &Loaded<'_>| loaded.1.version.as_ref().map_or((0, 0), Version::series);
    let (oldest, newest) =
        (*known.iter().min_by_key(|loaded| series(loaded))?, *known.iter().max_by_key(|loaded| series(loaded))?);
    let shown = |loaded: &Loaded<'_>| format!("{}.{}", series(loaded).0, series(loaded).1);
    let is_mixed = series(&oldest) != series(&newest) && series(&oldest).0 == series(&newest).0;
    let parts_agree = known
        .iter()
        .filter(|(_, file)| file.name.stem() != "cudnn")
        .map(series)
        .collect::<std::collections::BTreeSet<_>>()
        .len()
        <= 1;
    let dropped =
        facts.driver.capabilities().into_iter().find(|&gpu| {
            cuda::cudnn_dropping(series(&newest).0, gpu).is_some_and(|from| series(&newest) >= from.series())
        });
    let other_cuda =
        newest.1.major.zip(consumer.cuda).filter(|(major, built)| *major != built.major && newest.1.package.is_some());
    let fault = |code, cause: String| Fault::of(consumer, code, format!("{} {cause}", consumer.title()));

    let (fault, wrong) = match consumer
        .cudnn
        .as_ref()
        .filter(|least| least.major() == series(&oldest).0 && least.series() > series(&oldest))
    {
        Some(least) => (
            fault(
                Code::CudnnMismatch,
                format!("needs cuDNN {}.{} or later, but loads {}", least.major(), least.minor(), shown(&oldest)),
            ),
            oldest,
        ),
        None if is_mixed => {
            let mixed = fault(
                Code::CudnnMismatch,
                format!("loads parts of both cuDNN {} and {}", shown(&oldest), shown(&newest)),
            );
            let stranger = *known.iter().find(|(_, file)| file.package.is_none()).unwrap_or(&oldest);
            (mixed.at_most(if parts_agree { Severity::Warning } else { Severity::Error }), stranger)
        }
        // Where the framework itself has dropped the GPU, that is the fault.
        None if dropped.is_some_and(|gpu| consumer.cuda.is_none_or(|built| !cuda::has_dropped(built, gpu))) => (
            fault(
                Code::ArchUnsupported,
                format!("loads cuDNN {}, which has dropped {} GPUs", shown(&newest), listed(dropped)),
            ),
            newest,
        ),
        None => {
            let (major, _) =
                other_cuda.filter(|_| !facts.overlaps.iter().any(|overlap| overlap.on_disk == newest.1.package))?;
            (
                fault(Code::CudnnMismatch, format!("loads a cuDNN that is built for CUDA {major}"))
                    .at_most(Severity::Warning),
                newest,
            )
        }
    };
    let front =
        known.iter().find(|(_, file)| file.name.stem() == "cudnn" && file.path.folder() != wrong.1.path.folder());
    Some(replacing(
        facts,
        consumer,
        fault.showing_each("front", front.map(|(_, file)| evidence::file(file))),
        wrong,
        |_| true,
    ))
}

fn cudnn_on_several_gpus(facts: &Facts, consumer: &Consumer) -> Option<Fault> {
    let least = consumer.cudnn_on_several_gpus.as_ref().filter(|_| facts.driver.gpus.len() > 1)?;
    let is_older = |file: &LibraryFile| file.version.as_ref().is_some_and(|version| version < least);
    let loaded = consumer.loaded(Component::Cudnn).find(|(_, file)| file.name.stem() == "cudnn" && is_older(file))?;
    let summary =
        format!("{} does not start on several GPUs with this cuBLAS and a cuDNN before {least}", consumer.title());
    let demanding = Consumer { cudnn: Some(least.clone()), pins: Vec::new(), ..consumer.clone() };
    let fault =
        replacing(facts, &demanding, Fault::of(consumer, Code::CudnnMismatch, summary), loaded, |copy| !is_older(copy));
    Some(fault.by_hand(["name one GPU in CUDA_VISIBLE_DEVICES"]))
}

fn other_torch(facts: &Facts, consumer: &Consumer, torch: &Consumer, lack: &Lack) -> Fault {
    let cause = if lack.other_abi { "with the other C++ ABI than" } else { "for another PyTorch than" };
    let more = if lack.count > 1 { format!(" and {} more", lack.count - 1) } else { String::new() };
    let fault = Fault::of(
        consumer,
        Code::ExtensionMismatch,
        format!("{} was built {cause} {}", consumer.title(), torch.title()),
    )
    .showing_each(
        "needed",
        [format!("{}{more}", evidence::demangled(&lack.what.symbol)), format!("by {}", lack.what.requester)],
    );
    swap::with_build_for_torch(facts, consumer, fault)
}

fn system_runtime(facts: &Facts, consumer: &Consumer, lack: &Lack) -> Fault {
    let (library, newer) = (listed(&lack.what.library), lack.defined_in.first());
    let in_conda = facts
        .python
        .as_ref()
        .zip(lack.provider.as_ref())
        .is_some_and(|(python, provider)| provider.starts_with(&python.prefix));
    let step = match in_conda && library.starts_with("libstdc++") {
        true => advice::conda_line(facts, &["libstdcxx-ng"]),
        false => format!(
            "install a build of {} for this system, compile it here, or run it in a newer container",
            consumer.name
        ),
    };
    Fault::of(
        consumer,
        Code::SystemRuntime,
        format!("{}: {library} is too old", evidence::failure(consumer, Stage::Import)),
    )
    .showing("needed", format!("{}, by {}", lack.what.symbol, lack.what.requester))
    .showing_each("loaded", lack.provider.iter().map(ToString::to_string))
    .showing_each("hidden", newer.map(ToString::to_string))
    .cured_by(newer.map(|newer| Action::Hook(HookCure::preloading(consumer, vec![newer.clone()]))))
    .by_hand([step])
}
