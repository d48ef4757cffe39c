//! Applies the rules' tables of headers, names and calls to C++ and CUDA files.

mod lexer;
mod patterns;
mod project;

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use self::lexer::{Include, Unit};
use self::project::Project;
use crate::rules::Call;
use crate::text::Text;
use crate::{Audience, Edit, Finding, PortedFile, Rule};

const STAND_INS: [(&str, &str); 5] = [
    ("device_attribute.h", include_str!("../../headers/device_attribute.h")),
    ("dispatch_on_type.h", include_str!("../../headers/dispatch_on_type.h")),
    ("th_blas.h", include_str!("../../headers/th_blas.h")),
    ("thc_blas.h", include_str!("../../headers/thc_blas.h")),
    ("thc_state.h", include_str!("../../headers/thc_state.h")),
];

/// Folders with copies of libraries, which keep up with compilers by their own means.
const LIBRARIES: [&str; 10] =
    ["cccl", "composable_kernel", "cub", "cute", "cutlass", "eigen", "glm", "libcudacxx", "pybind11", "thrust"];
/// Words of an `#if` that tests for a version, and of one that selects other hardware.
const VERSION_TESTS: [&str; 4] = ["VERSION", "_VER", "__has_include", "if 0"];
const HARDWARE_TESTS: [&str; 3] = ["HIP", "ROCM", "__CUDA_ARCH__"];

#[derive(Clone, Copy)]
enum Entry {
    Name(&'static str),
    Call(&'static Call),
    Property(&'static str),
    Supplied,
}

struct Table<'a> {
    rules: &'a [&'static Rule],
    names: HashMap<&'static str, (&'static Rule, Entry)>,
    prefixes: Vec<(&'static str, &'static Rule)>,
    headers: HashMap<&'static str, (&'static Rule, &'static [String])>,
}

impl<'a> Table<'a> {
    fn new(rules: &'a [&'static Rule]) -> Self {
        let mut table = Self { rules, names: HashMap::new(), prefixes: Vec::new(), headers: HashMap::new() };
        for &rule in rules {
            let native = &rule.native;
            let entries = (native.names.iter().map(|(name, new)| (name, Entry::Name(new))))
                .chain(native.calls.iter().map(|(name, call)| (name, Entry::Call(call))))
                .chain(native.properties.iter().map(|(name, attribute)| (name, Entry::Property(attribute))))
                .chain(native.supplies.iter().map(|name| (name, Entry::Supplied)));
            table.names.extend(entries.map(|(name, entry)| (name.trim_start_matches('.'), (rule, entry))));
            table.prefixes.extend(native.names.keys().filter_map(|name| Some((name.strip_suffix('*')?, rule))));
            table.headers.extend(native.headers.iter().map(|(name, new)| (name.as_str(), (rule, new.as_slice()))));
        }
        table
    }

    fn look_up(&self, name: &str) -> Option<(&'static Rule, Entry)> {
        let by_prefix =
            || Some((self.prefixes.iter().find(|(prefix, _)| name.starts_with(prefix))?.1, Entry::Name("")));
        self.names.get(name).copied().or_else(by_prefix)
    }
}

struct Examiner<'a> {
    table: &'a Table<'a>,
    project: &'a Project<'a>,
    file: usize,
    unit: &'a Unit<'a>,
    text: &'a Text<'a>,
    audience: Audience,
    /// What the file includes once it has been ported, also through the project's headers.
    included: OnceCell<HashSet<&'a str>>,
    /// The `#include` lines that have been added: the header, its branch, and the edit.
    added: Vec<(&'static str, Option<usize>, Edit)>,
    findings: Vec<Finding>,
}

/// Returns the stand-in headers that the edits need.
pub fn examine(
    files: &mut [PortedFile],
    rules: &[&'static Rule],
    audience: Audience,
) -> BTreeMap<String, &'static str> {
    let paths: Vec<_> = files.iter().map(|file| file.source.path.as_str()).collect();
    let is_library = |path: &str| path.split('/').any(|part| LIBRARIES.iter().any(|it| part.eq_ignore_ascii_case(it)));
    let read = |file: &PortedFile| !is_library(&file.source.path);
    let units: Vec<_> = files.iter().map(|file| Unit::read(if read(file) { &file.text.content } else { "" })).collect();
    let (table, project) = (Table::new(rules), Project::new(&paths, &units));
    let (mut headers, mut all_findings) = (BTreeMap::new(), Vec::new());
    for (file, (unit, PortedFile { text, source, .. })) in units.iter().zip(&*files).enumerate() {
        let (included, added, findings) = Default::default();
        let mut examiner =
            Examiner { table: &table, project: &project, file, unit, text, audience, included, added, findings };
        unit.includes.iter().for_each(|include| examiner.header(include));
        (0..unit.tokens.len()).filter(|&index| unit.tokens[index].is_name()).for_each(|index| examiner.name(index));
        examiner.patterns();
        // Every edit and flag is C++.
        if project.is_c(file) {
            examiner.findings.retain(Finding::needs_person);
            examiner.added.clear();
        }
        let folder = source.path.strip_suffix(project::file_name(&source.path)).unwrap_or_default();
        let used = STAND_INS.iter().filter(|(name, _)| examiner.added.iter().any(|(added, ..)| added == name));
        headers.extend(used.map(|(name, text)| (format!("{folder}{name}"), *text)));
        all_findings.push(examiner.findings);
    }
    files.iter_mut().zip(all_findings).for_each(|(file, findings)| file.findings = findings);
    headers
}

impl<'a> Examiner<'a> {
    fn is_tested(&self, branch: Option<usize>, words: &[&str]) -> bool {
        let mut directives = self.unit.around(branch).flat_map(|branch| &self.unit.branches[branch].directives);
        directives.any(|directive| words.iter().any(|word| !word.is_empty() && directive.contains(word)))
    }

    /// Whether the code has its own way with versions. Editing a branch that is not compiled does a build no harm, and
    /// tests of torch's version were often written before there was a torch 2.
    fn is_guarded(&self, rule: &Rule, branch: Option<usize>) -> bool {
        (self.audience == Audience::Maintainer || rule.package != "torch") && self.is_tested(branch, &VERSION_TESTS)
    }

    fn includes_any(&self, beginnings: impl IntoIterator<Item = &'a String>) -> bool {
        let included = self.included.get_or_init(|| {
            let mut names = self.project.included_by(self.file);
            let successors = names.iter().filter_map(|name| self.table.headers.get(name)).flat_map(|(_, new)| *new);
            names.extend(Vec::from_iter(successors.map(String::as_str)));
            names
        });
        beginnings.into_iter().any(|beginning| included.iter().any(|name| name.starts_with(beginning)))
    }

    fn report(&mut self, rule: &'static Rule, range: Range<usize>, edits: Vec<Edit>) {
        self.findings.push(Finding::new(rule, self.text, range, edits));
    }

    fn leave_to_person(&mut self, rule: &'static Rule, index: usize) {
        let token = &self.unit.tokens[index];
        if !self.is_tested(token.branch, &HARDWARE_TESTS) && !self.is_tested(token.branch, &VERSION_TESTS) {
            self.report(rule, token.range(), Vec::new());
        }
    }

    fn header(&mut self, include: &Include<'a>) {
        let Some(&(rule, successors)) = self.table.headers.get(include.name) else { return };
        if self.is_guarded(rule, include.branch) || self.project.files_for(include.name).any(|_| true) {
            return;
        }
        let earlier = self.unit.includes.iter().take_while(|it| it.range.start < include.range.start);
        let earlier: Vec<_> = earlier.filter(|it| self.unit.covers(it.branch, include.branch)).collect();
        let brings = |it: &&Include, name: &String| {
            it.name == name || self.table.headers.get(it.name).is_some_and(|(_, new)| new.contains(name))
        };
        let missing = successors.iter().filter(|name| !earlier.iter().any(|it| brings(it, name)));
        let (lines, range) = (Vec::from_iter(missing.map(|name| format!("#include <{name}>"))), include.range.clone());
        let edit = match lines.is_empty() {
            true => self.text.deletion(range.clone()),
            false => Edit::new(range.clone(), lines.join(self.text.newline(range.start))),
        };
        self.report(rule, range, Vec::from_iter((!successors.is_empty()).then_some(edit)));
    }

    /// The line that includes the rule's header for the token at `index`, unless the file has that header already.
    /// It follows the last `#include` that stands outside all braces and is compiled whenever the token is.
    fn inclusion(&mut self, rule: &'static Rule, index: usize) -> Option<Edit> {
        let (native, token) = (&rule.native, &self.unit.tokens[index]);
        let header = native.include.as_ref().or(native.stand_in.as_ref())?;
        if self.includes_any([header].into_iter().chain(&native.brought_by)) {
            return None;
        }
        let serves = |(name, branch, edit): &&(&str, _, Edit)| {
            name == header && self.unit.covers(*branch, token.branch) && edit.range.start <= token.start
        };
        if let Some((.., edit)) = self.added.iter().find(serves) {
            return Some(edit.clone());
        }
        let is_fit =
            |it: &&Include| it.range.start < token.start && it.depth == 0 && self.unit.covers(it.branch, token.branch);
        let anchor = self.unit.includes.iter().rfind(is_fit);
        let (at, branch) = anchor.map_or((0, None), |it| (self.text.next_line(it.range.end), it.branch));
        let name = if native.include.is_some() { format!("<{header}>") } else { format!("\"{header}\"") };
        let edit = Edit::insert(at, format!("#include {name}{}", self.text.newline(at)));
        self.added.push((header, branch, edit.clone()));
        Some(edit)
    }

    /// Reports edits of the token at `index`, with the header that they need.
    fn edit(&mut self, rule: &'static Rule, index: usize, mut edits: Vec<Edit>) {
        edits.extend(self.inclusion(rule, index));
        self.report(rule, self.unit.tokens[index].range(), edits);
    }

    fn name(&mut self, index: usize) {
        let token = &self.unit.tokens[index];
        let Some((rule, entry)) = self.table.look_up(token.text) else { return };
        let native = &rule.native;
        let is_member = matches!(entry, Entry::Property(_)) || native.names.contains_key(&format!(".{}", token.text));
        let new = if let Entry::Name(new) = entry { new } else { "" };
        if is_member != self.unit.is_member(index)
            || self.is_guarded(rule, token.branch)
            || self.is_tested(token.branch, &[token.text, new])
            || self.project.defines(token.text, self.file)
            || (!native.only_with.is_empty() && !self.includes_any(&native.only_with))
            || self.includes_any(&native.not_with)
        {
            return;
        }
        match entry {
            Entry::Name("") => self.leave_to_person(rule, index),
            Entry::Name(new) => self.edit(rule, index, vec![Edit::new(token.range(), new)]),
            Entry::Call(call) => self.call(rule, index, call),
            Entry::Property(attribute) => self.device_property(rule, index, attribute),
            Entry::Supplied if self.findings.iter().any(|finding| finding.rule.id == rule.id) => {}
            Entry::Supplied => match self.inclusion(rule, index) {
                Some(_) if self.audience == Audience::Build && !native.flags.is_empty() => {
                    let finding = Finding::new(rule, self.text, token.range(), Vec::new());
                    self.findings.push(Finding { flags: &native.flags, ..finding });
                }
                Some(edit) => self.report(rule, token.range(), vec![edit]),
                None => {}
            },
        }
    }

    fn call(&mut self, rule: &'static Rule, index: usize, call: &Call) {
        let tokens = &self.unit.tokens;
        let Some(separators) = self.unit.separators(index + 1).filter(|_| self.unit.near(index, 1) == "(") else {
            return;
        };
        let mut edits = Vec::from_iter(call.to.iter().map(|to| Edit::new(tokens[index].range(), to)));
        edits.extend(call.first.iter().map(|first| Edit::insert(tokens[index + 1].range().end, format!("{first}, "))));
        if let Some(&[before, after]) = call.drop.and_then(|position| separators.get(position..position + 2)) {
            let next = after + usize::from(tokens[after].text == ",");
            edits.push(Edit::new(tokens[before + 1].start..tokens[next].start, ""));
        }
        self.edit(rule, index, edits);
    }
}
