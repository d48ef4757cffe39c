//! Keeps a project working on the other systems that its files name, by confining a move with markers.

use std::ops::Range;

use cudamend_core::Os;
use pep508_rs::MarkerTree;

use super::indexes::Idiom;
use super::pins::toml_string;
use super::{EditError, Editor, Outcome, Pin};
use crate::model::{Dialect, Item, Need, Origin, Spelling};
use crate::read::TomlNode;

/// PyTorch's CUDA indexes have nothing for macOS.
pub(super) const NOT_MACOS: &str = "sys_platform != 'darwin'";

#[derive(Clone, Copy, PartialEq)]
enum System {
    Linux,
    Windows,
    Mac,
}

fn marker(text: &str) -> MarkerTree {
    text.parse().unwrap_or_default()
}

impl System {
    const ALL: [Self; 3] = [Self::Linux, Self::Windows, Self::Mac];

    fn of(os: Os) -> Self {
        os.pick(Self::Linux, Self::Windows)
    }

    fn meets(self, condition: &MarkerTree) -> bool {
        let (platform, system, os) = match self {
            Self::Linux => ("linux", "Linux", "posix"),
            Self::Windows => ("win32", "Windows", "nt"),
            Self::Mac => ("darwin", "Darwin", "posix"),
        };
        let own = format!("sys_platform == '{platform}' and platform_system == '{system}' and os_name == '{os}'");
        !condition.is_disjoint(&marker(&own))
    }

    /// How markers, classifiers and pixi's platforms name it, in lower case.
    fn signs(self) -> &'static [&'static str] {
        match self {
            Self::Linux => &["'linux'", "\"linux\"", ":: linux"],
            Self::Windows => &["win32", "'windows'", "\"windows\"", ":: windows"],
            Self::Mac => &["darwin", ":: macos"],
        }
    }
}

/// The systems that get the new versions, and those that keep the old ones.
#[derive(Clone, Copy)]
pub(super) struct Division {
    pub moved: &'static str,
    pub kept: &'static str,
    /// Whether the old versions still need the old index.
    pub keeps_index: bool,
}

/// A requirement's text with one more condition.
fn with_condition(requirement: &str, own_marker: &str, condition: &str) -> String {
    match own_marker.trim_start_matches([' ', ';']) {
        "" => format!("{requirement} ; {condition}"),
        own if own.contains(" or ") => format!("{requirement} ; ({own}) and {condition}"),
        own => format!("{requirement} ; {own} and {condition}"),
    }
}

/// An inline table's text, or a version's, with `key` set to `value`.
fn with_field(text: &str, key: &str, value: &str) -> Option<String> {
    let parsed = toml::de::DeValue::parse(text).ok()?;
    let Some(table) = parsed.get_ref().as_table() else {
        return Some(format!("{{ version = {text}, {key} = {value} }}"));
    };
    let place = match parsed.get_ref().get(key) {
        Some(old) => return Some([&text[..old.span().start], value, &text[old.span().end..]].concat()),
        None => table.iter().map(|(_, field)| field.span().end).max()?,
    };
    Some(format!("{}, {key} = {value}{}", &text[..place], &text[place..]))
}

/// The same, with its marker under `key` narrowed by `condition`.
fn narrowed(text: &str, key: &str, condition: &MarkerTree) -> Option<String> {
    let parsed = toml::de::DeValue::parse(text).ok()?;
    let mut both = parsed.get_ref().get(key).and_then(|own| own.get_ref().as_str()).map(marker).unwrap_or_default();
    both.and(condition.clone());
    with_field(text, key, &toml_string(&both.try_to_string()?))
}

impl Editor<'_> {
    fn names(&self, system: System) -> bool {
        let mut sources = self.project.sources.iter().filter(|source| !source.name.ends_with(".lock"));
        sources.any(|source| {
            let text = source.text.to_ascii_lowercase();
            system.signs().iter().any(|sign| text.contains(sign))
        })
    }

    /// `None` where every system that the project names can take the new versions.
    pub(super) fn divide(&self) -> Option<Division> {
        let (project, revision) = (self.project, self.revision);
        let os = revision.os.filter(|_| project.image.is_none() && project.platforms.is_none())?;
        let (here, other) = (System::of(os), System::of(os.pick(Os::Windows, Os::Linux)));
        let mut pins = revision.pins.iter().chain(&revision.additions).filter(|(need, _)| !need.is_conda());
        let has_own_line = |system: System| {
            let is_only_there = |need: &Need| system.meets(&need.marker) && !here.meets(&need.marker);
            project.needs().any(|need| revision.tied.contains(&need.name) && is_only_there(need))
        };
        // Extras such as `cuda12` bring wheels that only Linux has.
        let gains_extras = pins.clone().any(|(need, pin)| pin.extras.iter().any(|it| !need.extras.contains(it)));
        if has_own_line(other) || (gains_extras && [other, System::Mac].into_iter().any(|it| self.names(it))) {
            let moved = os.pick("sys_platform == 'linux'", "sys_platform == 'win32'");
            let kept = os.pick("sys_platform != 'linux'", "sys_platform != 'win32'");
            return Some(Division { moved, kept, keeps_index: true });
        }
        let keeps_index = revision.replaced_indexes.iter().any(|it| it.url.text.trim_end_matches('/').ends_with("cpu"));
        let is_renamed = revision.pins.iter().any(|(need, pin)| !need.is_conda() && need.name != pin.name);
        let needs_cuda_index = pins.any(|(need, pin)| pin.is_on_index && self.idiom(need) != Idiom::Uv);
        let would_break = self.names(System::Mac) && (keeps_index || is_renamed || needs_cuda_index);
        let division = Division { moved: NOT_MACOS, kept: "sys_platform == 'darwin'", keeps_index };
        (has_own_line(System::Mac) || would_break).then_some(division)
    }

    /// The division, if some system that keeps the old versions uses this requirement.
    pub(super) fn division_of(&self, need: &Need) -> Option<Division> {
        self.division.filter(|division| {
            let mut there = need.marker.clone();
            there.and(marker(division.kept));
            !need.is_conda() && System::ALL.into_iter().any(|system| system.meets(&there))
        })
    }

    /// Writes `moved` in a requirement's place, and keeps the old one beside it for the other systems.
    pub(super) fn split_text(&mut self, need: &Need, moved: &str, division: Division) -> Outcome {
        let Spelling::Text { version_end, item, .. } = need.spelling else { return Ok(()) };
        let (old, own_marker) = need.written.text.split_at(version_end);
        self.add_beside(need, item, &with_condition(old, own_marker, division.kept), false);
        let moved = with_condition(moved, own_marker, self.quoted_for(need, division.moved).as_str());
        self.rewrite_requirement(&need.written, item, &moved)
    }

    /// The same in a table of Poetry's, where a list holds one constraint for each system.
    pub(super) fn split_keyed(&mut self, need: &Need, pin: &Pin, division: Division) -> Outcome {
        let Spelling::Keyed { dialect, entry, value, .. } = &need.spelling else { return Ok(()) };
        let text = &self.splices.source(need.written.file).text;
        let (old, is_listed) = (&text[value.clone()], text[entry.start..value.start.max(entry.start)].contains('['));
        let base = if matches!(need.origin, Origin::Index(_)) { old } else { "\"*\"" };
        let fields = self.fields(pin, *dialect);
        let new = narrowed(base, "markers", &marker(division.moved))
            .and_then(|new| fields.iter().try_fold(new, |new, (key, value)| with_field(&new, key, value)));
        let (new, old) = new
            .zip(narrowed(old, "markers", &marker(division.kept)))
            .ok_or_else(|| EditError::Tangled(need.location().clone()))?;
        let both = if is_listed { format!("{new}, {old}") } else { format!("[\n    {new},\n    {old},\n]") };
        self.splices.replace(need.written.file, value.clone(), &both);
        Ok(())
    }

    /// A new requirement beside `anchor`, for the systems that move.
    pub(super) fn confined_text(&self, anchor: &Need, requirement: String) -> String {
        match self.division.filter(|_| !anchor.is_conda()) {
            Some(division) => with_condition(&requirement, "", division.moved),
            None => requirement,
        }
    }

    pub(super) fn confined_value(&self, value: String) -> String {
        self.division.and_then(|division| narrowed(&value, "markers", &marker(division.moved))).unwrap_or(value)
    }

    /// A marker with the kind of quotes that can stand inside the requirement's own.
    fn quoted_for(&self, need: &Need, condition: &str) -> String {
        let written = &need.written;
        let is_single_quoted = self.splices.source(written.file).text[..written.offsets[0]].ends_with('\'');
        if is_single_quoted { condition.replace('\'', "\"") } else { condition.to_owned() }
    }

    /// Keeps a requirement only where `condition` holds. False where it must be removed from its place instead.
    pub(super) fn confine(&mut self, need: &Need, condition: &str) -> Result<bool, EditError> {
        let (written, text) = (&need.written, &self.splices.source(need.written.file).text);
        match &need.spelling {
            Spelling::Text { item, .. } if need.is_conda() || *item == Item::Word => Ok(false),
            &Spelling::Text { version_end, item, .. } => {
                let (requirement, own_marker) = written.text.split_at(version_end);
                let confined = with_condition(requirement, own_marker, &self.quoted_for(need, condition));
                self.rewrite_requirement(written, item, &confined).map(|()| true)
            }
            Spelling::Keyed { dialect: Dialect::Poetry, value, .. } => {
                let confined = narrowed(&text[value.clone()], "markers", &marker(condition));
                let confined = confined.ok_or_else(|| EditError::Tangled(need.location().clone()))?;
                self.splices.replace(written.file, value.clone(), &confined);
                Ok(true)
            }
            Spelling::Keyed { entry, .. } => {
                let start = if System::Windows.meets(&marker(condition)) { "win" } else { "linux" };
                let table = if need.is_conda() { "dependencies" } else { "pypi-dependencies" };
                self.add_to_targets(need, start, table, &written.text, &text[entry.clone()]);
                Ok(false)
            }
        }
    }

    /// What stands before the name of pixi's table of a requirement: `feature.cuda.`, `tool.pixi.` or nothing.
    pub(super) fn pixi_scope(&self, need: &Need) -> String {
        let source = self.splices.source(need.written.file);
        let mut lines = source.text[..need.written.token.start].lines().rev();
        let header = lines.find_map(|line| Some(line.trim().strip_prefix('[')?.split_once(']')?.0.trim()));
        let scope = header.and_then(|it| it.strip_suffix("pypi-dependencies").or(it.strip_suffix("dependencies")));
        let top = if source.name.ends_with("pixi.toml") { "" } else { "tool.pixi." };
        scope.filter(|scope| scope.starts_with(top)).unwrap_or(top).to_owned()
    }

    /// Adds a line to pixi's tables for each listed platform whose name begins with `start`, unless they have `name`.
    fn add_to_targets(&mut self, need: &Need, start: &str, table: &str, name: &str, line: &str) {
        let (file, scope) = (need.written.file, self.pixi_scope(need));
        let platforms = self.project.platforms.iter().flat_map(|(names, _)| names);
        for platform in platforms.filter(|platform| platform.starts_with(start) && !scope.contains("target.")) {
            let path = format!("{scope}target.{platform}.{table}");
            let has_it =
                TomlNode::with(self.splices.source(file), |top| Ok(top.at(&format!("{path}.{name}")).is_some()));
            if !has_it.unwrap_or_default() {
                self.add_to_table(file, &path, line.to_owned());
            }
        }
    }

    /// pixi's macOS platforms keep the old range, from the usual index.
    pub(super) fn spare_pixi_macs(&mut self, need: &Need, pin: &Pin) {
        let is_own =
            self.revision.pins.iter().any(|(own, own_pin)| std::ptr::eq(*own, need) && own_pin.name == pin.name);
        let range = Some(need.range.to_string().replace(' ', "")).filter(|range| is_own && !range.is_empty());
        let line = format!("{} = {}", pin.name, toml_string(range.as_deref().unwrap_or("*")));
        self.add_to_targets(need, "osx", "pypi-dependencies", &pin.name, &line);
    }

    /// Puts the source `new` among a package's sources, which keep serving the other systems and extras. `key` is the
    /// name of their marker. Gives the replacement in the file.
    pub(super) fn merged_sources(&self, old: TomlNode, new: &str, key: &str) -> Option<(Range<usize>, String)> {
        let (text, parts) = (&old.source.text, &self.project.parts);
        let (here, moved) =
            (System::of(self.revision.os.unwrap_or(Os::Linux)), marker(self.division.map_or(NOT_MACOS, |it| it.moved)));
        let own_marker = |entry: &TomlNode| entry.text_at(key).map(marker).unwrap_or_default();
        let is_in_use = |entry: &&TomlNode| {
            let is_asked =
                |key, asked: &[String]| entry.text_at(key).is_none_or(|it| asked.iter().any(|own| own == it));
            here.meets(&own_marker(entry)) && is_asked("extra", &parts.extras) && is_asked("group", &parts.groups)
        };
        let (entries, mut condition) = (old.items(), moved.clone());
        let (place, all) = match entries.iter().find(is_in_use) {
            Some(entry) => {
                let mut remainder = own_marker(entry);
                remainder.and(moved.negate());
                condition.and(own_marker(entry));
                let mut new = narrowed(new, key, &condition)?;
                for part in ["extra", "group"] {
                    new = entry.get(part).map_or(Some(new.clone()), |it| with_field(&new, part, &text[it.span()]))?;
                }
                let is_used = |system: System| system.meets(&remainder) && self.names(system);
                let kept = System::ALL.into_iter().any(is_used).then(|| narrowed(&text[entry.span()], key, &remainder));
                (entry.span(), [Some(new)].into_iter().chain(kept).collect::<Option<Vec<_>>>()?)
            }
            None => {
                for entry in &entries {
                    let of_extra = entry.text_at("extra").map(|extra| marker(&format!("extra == '{extra}'")));
                    condition.and(of_extra.unwrap_or_else(|| own_marker(entry)).negate());
                }
                let last = entries.last()?.span();
                (last.clone(), vec![text[last].to_owned(), narrowed(new, key, &condition)?])
            }
        };
        let needs_brackets = all.len() > 1 && place == old.span();
        Some((place, if needs_brackets { format!("[{}]", all.join(", ")) } else { all.join(", ") }))
    }
}
