//! What a `setup.py` passes to `setup()`.
//!
//! A script that looks at its platform is evaluated once for each, and the differences become markers.

use std::collections::{BTreeMap, BTreeSet};

use pep508_rs::MarkerTree;
use ruff_python_ast::{PySourceType, Stmt};

use super::SyntaxError;
use super::evaluator::{Consulted, Evaluator, Machine, Surroundings};
use super::value::{Heap, Value};

const SYSTEMS: [(&str, &str); 3] = [
    ("linux", "sys_platform != 'win32' and sys_platform != 'darwin'"),
    ("win32", "sys_platform == 'win32'"),
    ("darwin", "sys_platform == 'darwin'"),
];
const PROCESSORS: [(&str, &str); 2] = [
    ("x86_64", "platform_machine != 'aarch64' and platform_machine != 'arm64'"),
    ("aarch64", "platform_machine == 'aarch64' or platform_machine == 'arm64'"),
];
/// The oldest stands for all before it, and the newest for all after it.
const PYTHONS: std::ops::RangeInclusive<i64> = 7..=14;
pub(super) const USUAL_MACHINE: Machine = Machine { system: "linux", processor: "x86_64", python_minor: 11 };

/// One list of requirements.
#[derive(Debug, Default)]
pub(crate) struct Listed {
    /// Each line, with where it is asked for.
    pub lines: Vec<(String, MarkerTree)>,
    pub is_incomplete: bool,
}

#[derive(Debug, Default)]
pub(crate) struct SetupCall {
    /// Where the call stands. `None` if the evaluation did not reach one.
    pub offset: Option<usize>,
    pub name: Option<String>,
    pub python_requires: Option<String>,
    /// `None` if it is not passed, and so is left to `setup.cfg`.
    pub install_requires: Option<Listed>,
    /// By their keys, which may have a marker after a colon.
    pub extras: BTreeMap<String, Listed>,
    pub has_unknown_extras: bool,
    /// As `name = module:function`.
    pub console_scripts: BTreeSet<String>,
    pub may_have_extensions: bool,
    /// Whether pbr builds it, which takes the requirements from `requirements.txt`.
    pub uses_pbr: bool,
    pub files_read: BTreeSet<String>,
}

/// The machines that differ in what was consulted, each with its marker.
fn machines(consulted: Consulted) -> Vec<(Machine, MarkerTree)> {
    let mut all = vec![(USUAL_MACHINE, MarkerTree::TRUE)];
    let mut split = |choices: &dyn Fn(Machine) -> Vec<(Machine, String)>| {
        let narrowed = |(machine, outer): &(Machine, MarkerTree)| {
            let outer = outer.clone();
            choices(*machine).into_iter().map(move |(machine, text)| {
                let mut marker: MarkerTree = text.parse().unwrap_or_default();
                marker.and(outer.clone());
                (machine, marker)
            })
        };
        all = all.iter().flat_map(narrowed).collect();
    };
    if consulted.system {
        split(&|machine| SYSTEMS.map(|(system, marker)| (Machine { system, ..machine }, marker.to_owned())).into());
    }
    if consulted.processor {
        split(&|machine| {
            PROCESSORS.map(|(processor, text)| (Machine { processor, ..machine }, text.to_owned())).into()
        });
    }
    let marker_of = |minor| match minor {
        _ if minor == *PYTHONS.start() => format!("python_version <= '3.{minor}'"),
        _ if minor == *PYTHONS.end() => format!("python_version >= '3.{minor}'"),
        _ => format!("python_version == '3.{minor}'"),
    };
    if consulted.python {
        split(&|machine| PYTHONS.map(|minor| (Machine { python_minor: minor, ..machine }, marker_of(minor))).collect());
    }
    all
}

impl Listed {
    /// setuptools takes a string of lines, or any nesting of lists of such strings.
    fn add(&mut self, heap: &Heap, value: &Value, marker: &MarkerTree, depth: usize) {
        match value {
            _ if self.lines.len() > 2000 => self.is_incomplete = true,
            Value::None => {}
            Value::Text(text) | Value::File(text) | Value::Requirement(text) => {
                let lines = text.lines().map(|line| line.split(" #").next().unwrap_or_default().trim());
                for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')).take(2002) {
                    match self.lines.iter_mut().find(|(known, _)| known == line) {
                        Some((_, known)) => known.or(marker.clone()),
                        None => self.lines.push((line.to_owned(), marker.clone())),
                    }
                }
                self.is_incomplete |= self.lines.len() > 2000;
            }
            Value::List(list) if depth < 2 => {
                heap.lists[*list].iter().for_each(|it| self.add(heap, it, marker, depth + 1))
            }
            _ => self.is_incomplete = true,
        }
    }
}

impl SetupCall {
    /// Adds the call that was reached on one machine. False if the script refused that machine.
    fn add(&mut self, evaluator: &Evaluator, marker: &MarkerTree) -> bool {
        let (heap, calls) = (&evaluator.heap, evaluator.observed.iter().filter(|call| call.name.ends_with("setup")));
        let Some(call) = calls.clone().next_back() else { return false };
        let is_open = call.arguments.has_more || calls.count() > 1 || evaluator.is_exhausted();
        let given = |name| call.arguments.named(name).or(is_open.then_some(&Value::Unknown));
        let text = |name| given(name).and_then(Value::text).map(str::to_owned);
        self.offset = Some(call.offset);
        (self.name, self.python_requires) = (text("name"), text("python_requires"));
        if let Some(value) = given("install_requires") {
            let listed = self.install_requires.get_or_insert_default();
            listed.add(heap, value, marker, 0);
            listed.is_incomplete |= evaluator.observed.iter().filter(|it| it.name == call.name).count() > 1;
        }
        match given("extras_require") {
            None | Some(Value::None) => {}
            Some(Value::Dict(dict)) => {
                for (key, value) in &heap.dicts[*dict] {
                    match key.text() {
                        Some(key) => self.extras.entry(key.to_owned()).or_default().add(heap, value, marker, 0),
                        None => self.has_unknown_extras = true,
                    }
                }
            }
            Some(_) => self.has_unknown_extras = true,
        }
        if let Some(Value::Dict(groups)) = given("entry_points") {
            let mut scripts = Listed::default();
            scripts.add(heap, &heap.get(*groups, &"console_scripts".into()).unwrap_or(Value::None), marker, 0);
            self.console_scripts.extend(scripts.lines.into_iter().map(|(line, _)| line));
        }
        self.may_have_extensions |= given("ext_modules").is_some_and(|modules| heap.truth(modules) != Some(false));
        self.uses_pbr |= call.arguments.named("pbr").is_some();
        self.files_read.extend(evaluator.files_read.iter().cloned());
        true
    }
}

fn evaluate(suite: &[Stmt], path: &str, around: &Surroundings) -> SetupCall {
    let mut consulted = Consulted::default();
    'anew: loop {
        let (mut call, mut refused) = (SetupCall::default(), MarkerTree::FALSE);
        for (machine, marker) in machines(consulted) {
            let mut evaluator = Evaluator::new(around, machine, path);
            evaluator.consulted = consulted;
            let _ = evaluator.block(suite);
            if evaluator.is_exhausted() {
                return SetupCall::default();
            }
            if evaluator.consulted != consulted {
                consulted = evaluator.consulted;
                continue 'anew;
            }
            if !call.add(&evaluator, &marker) {
                refused.or(marker);
            }
        }
        // What is asked for wherever the package can be built needs no marker.
        let lists = call.install_requires.iter_mut().chain(call.extras.values_mut());
        let everywhere = refused.negate();
        for (_, marker) in lists.flat_map(|list| &mut list.lines).filter(|(_, marker)| *marker == everywhere) {
            *marker = MarkerTree::TRUE;
        }
        return call;
    }
}

/// `text` is the script at `path`.
pub(crate) fn setup_call(text: &str, path: &str, around: &Surroundings) -> Result<SetupCall, SyntaxError> {
    super::parsed(text, PySourceType::Python, |suite, error| {
        error.map_or_else(|| Ok(evaluate(suite, path, around)), Err)
    })
}
