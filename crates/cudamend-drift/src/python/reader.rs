//! Looks a name up across modules: through re-exports, stubs and base classes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;

use cudamend_core::enclosing;

use super::Files;
use super::outline::{Binding, Class, Function, Outline};
use crate::Misfit;

/// How many imports are followed from one to the next.
const DEPTH: usize = 6;
/// Of more `import *` than this in one module, only those are followed whose names resemble the one that is sought.
const MOST_STARS: usize = 24;
const MOST_ANCESTORS: usize = 24;

/// How far the sources show that something is there, the weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Presence {
    Absent,
    /// It could come from compiled code, from another package, or from a table that cannot be read.
    Unknown,
    /// It is a string in code that serves names at run time.
    Served,
    Defined,
}

/// Where a class or a function is written.
#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub module: String,
    pub name: String,
}

/// A class with its attributes, or a function or a method with the calls that it takes.
pub struct Interface {
    pub definition: Definition,
    pub method: Option<String>,
    pub attributes: Vec<String>,
    /// For a layer, those of the attributes that hold data.
    pub state: Vec<String>,
    pub signature: Option<Rc<Function>>,
}

/// How a module comes by a name.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Defined,
    /// From another module of its package.
    Imported,
    /// From another package.
    Foreign,
}

fn origin(module: &str, binding: &Binding) -> Origin {
    match binding {
        Binding::Import(path) if path.split('.').next() == module.split('.').next() => Origin::Imported,
        Binding::Import(_) => Origin::Foreign,
        _ => Origin::Defined,
    }
}

pub fn is_compiled(file: &str) -> bool {
    file.ends_with(".so") || file.ends_with(".pyd")
}

/// By the file's path.
pub type Outlines = BTreeMap<String, Rc<Outline>>;

pub struct Reader<'f> {
    pub(super) files: &'f dyn Files,
    outlines: RefCell<Outlines>,
    failure: RefCell<Option<io::Error>>,
    collects_uses: bool,
}

impl<'f> Reader<'f> {
    pub fn new(files: &'f dyn Files) -> Self {
        Self { files, outlines: RefCell::default(), failure: RefCell::default(), collects_uses: false }
    }

    /// A reader whose outlines also hold what their modules use. `outlines` are those of files that it need not parse.
    pub fn with_uses(files: &'f dyn Files, outlines: Outlines) -> Self {
        Self { outlines: RefCell::new(outlines), collects_uses: true, ..Self::new(files) }
    }

    pub fn into_outlines(self) -> Outlines {
        self.outlines.into_inner()
    }

    /// Gives back an answer, unless a file that it rests on could not be read.
    pub fn checked<T>(&self, answer: T) -> io::Result<T> {
        self.failure.take().map_or(Ok(answer), Err)
    }

    /// The file of a module that ends in `extension`.
    fn file(&self, module: &str, extension: &str) -> Option<String> {
        let path = module.replace('.', "/");
        [format!("{path}/__init__.{extension}"), format!("{path}.{extension}")]
            .into_iter()
            .find(|file| self.files.has(file))
    }

    /// A module's source or compiled file, or else some file of its namespace package.
    pub fn any_file(&self, module: &str) -> Option<String> {
        let path = module.replace('.', "/");
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", &path));
        let compiled =
            || self.files.list(folder).into_iter().find(|it| is_compiled(it) && it.split('.').next() == Some(name));
        let within = || self.files.list(&path).into_iter().find(|entry| entry != "__pycache__");
        self.file(module, "py")
            .or_else(|| Some(format!("{folder}/{}", compiled()?).trim_start_matches('/').to_owned()))
            .or_else(|| Some(format!("{path}/{}", within()?)))
    }

    /// `None` where there is no such file.
    pub fn source(&self, path: &str) -> Option<String> {
        self.files.has(path).then(|| self.text(path))
    }

    /// What was read, or nothing, with the error kept for [`Self::checked`].
    pub(super) fn or_noted(&self, read: io::Result<Vec<u8>>) -> Vec<u8> {
        read.map_err(|error| self.failure.replace(Some(error))).unwrap_or_default()
    }

    fn text(&self, path: &str) -> String {
        String::from_utf8_lossy(&self.or_noted(self.files.read(path))).into_owned()
    }

    fn outline(&self, module: &str, extension: &str) -> Option<Rc<Outline>> {
        let path = self.file(module, extension)?;
        let read = || {
            let is_package = path.contains("/__init__.");
            let package = if is_package { module } else { module.rsplit_once('.').map_or("", |(package, _)| package) };
            Rc::new(Outline::of(&self.text(&path), package, extension == "pyi", self.collects_uses))
        };
        Some(Rc::clone(self.outlines.borrow_mut().entry(path.clone()).or_insert_with(read)))
    }

    pub fn source_outline(&self, module: &str) -> Option<Rc<Outline>> {
        self.outline(module, "py")
    }

    /// A module's source, and its stub where the source does not tell everything. The stub is read when it is reached.
    fn outlines<'s>(&'s self, module: &'s str) -> impl Iterator<Item = Rc<Outline>> + 's {
        let source = self.outline(module, "py");
        let tells_all = source.as_ref().is_some_and(|source| !source.is_dynamic && source.stars.is_empty());
        source.into_iter().chain((!tells_all).then_some("pyi").into_iter().filter_map(|it| self.outline(module, it)))
    }

    pub fn module(&self, module: &str) -> Presence {
        if self.any_file(module).is_some() { Presence::Defined } else { Presence::Absent }
    }

    pub fn name(&self, module: &str, name: &str) -> Presence {
        match self.module(&format!("{module}.{name}")) {
            Presence::Defined => Presence::Defined,
            _ => self.find(module, name, DEPTH).0,
        }
    }

    /// With the binding, and the module that holds it.
    fn find(&self, module: &str, name: &str, depth: usize) -> (Presence, Option<(String, Binding)>) {
        let mut best = None;
        for outline in self.outlines(module) {
            if let Some(binding) = outline.bound.get(name) {
                return (Presence::Defined, Some((module.to_owned(), binding.clone())));
            }
            let own = match outline.is_dynamic {
                _ if outline.served.contains(name) => Presence::Served,
                true => Presence::Unknown,
                false => Presence::Absent,
            };
            best = best.max(Some(own));
            for star in &outline.stars {
                let stem = star.rsplit('.').next().unwrap_or_default().replace('_', "");
                let resembles = name.to_lowercase().replace('_', "").contains(&stem);
                let is_followed = depth > 0 && (outline.stars.len() <= MOST_STARS || resembles);
                match is_followed.then(|| self.find(star, name, depth - 1)) {
                    None => best = best.max(Some(Presence::Unknown)),
                    Some(_) if !self.exports(star, name) => {}
                    Some(found @ (Presence::Defined, _)) => return found,
                    // Outside this tree, or compiled.
                    Some(_) if self.outlines(star).next().is_none() => best = best.max(Some(Presence::Unknown)),
                    Some((presence, _)) => best = best.max(Some(presence)),
                }
            }
        }
        (best.unwrap_or_else(|| self.module(module).min(Presence::Unknown)), None)
    }

    /// Whether `from module import *` would bring a name that the module has.
    fn exports(&self, module: &str, name: &str) -> bool {
        let outline = self.outlines(module).next();
        match outline.as_ref().map(|outline| (&outline.exported, &outline.bound)) {
            Some((Some(listed), _)) => listed.contains(name),
            // An `__all__` that is put together at run time is for the package's own names.
            Some((None, bound))
                if bound.contains_key("__all__")
                    && bound.get(name).is_some_and(|it| origin(module, it) == Origin::Foreign) =>
            {
                false
            }
            _ => !name.starts_with('_'),
        }
    }

    /// Every name of a module for which [`Self::name`] gives `Served` or `Defined`, but for submodules.
    pub fn names(&self, module: &str) -> BTreeMap<String, Origin> {
        self.names_within(module, DEPTH)
    }

    fn names_within(&self, module: &str, depth: usize) -> BTreeMap<String, Origin> {
        let mut names = BTreeMap::new();
        let passed_on = |(name, origin)| (name, if origin == Origin::Foreign { origin } else { Origin::Imported });
        for outline in self.outlines(module) {
            for star in outline.stars.iter().filter(|star| depth > 0 && *star != module) {
                match self.outlines(star).next().and_then(|outline| outline.exported.clone()) {
                    Some(listed) => names.extend(listed.into_iter().map(|name| (name, Origin::Imported))),
                    None => names.extend(
                        self.names_within(star, depth - 1)
                            .into_iter()
                            .filter(|(name, _)| self.exports(star, name))
                            .map(passed_on),
                    ),
                }
            }
            names.extend(outline.served.iter().map(|name| (name.clone(), Origin::Imported)));
            names.extend(outline.bound.iter().map(|(name, binding)| (name.clone(), origin(module, binding))));
        }
        names
    }

    pub fn classes_in(&self, module: &str) -> Vec<String> {
        let outlines = ["py", "pyi"].map(|extension| self.outline(module, extension));
        let bound = outlines.iter().flatten().flat_map(|outline| &outline.bound);
        bound.filter(|(_, binding)| matches!(binding, Binding::Class(_))).map(|(name, _)| name.clone()).collect()
    }

    /// Each class of a module, with the last part of each name that it derives from.
    pub fn parents_in(&self, module: &str) -> Vec<(String, String)> {
        let mut pairs = Vec::new();
        for (name, binding) in self.source_outline(module).iter().flat_map(|outline| &outline.bound) {
            if let Binding::Class(class) = binding {
                let parents = class.bases.iter().filter_map(|base| base.rsplit('.').next());
                pairs.extend(parents.map(|parent| (name.clone(), parent.to_owned())));
            }
        }
        pairs
    }

    /// The classes and functions that a module itself defines. Its stub tells of those that are compiled or generated.
    pub fn interfaces(&self, module: &str) -> Vec<Interface> {
        let (outlines, mut found) = (["py", "pyi"].map(|extension| self.outline(module, extension)), Vec::new());
        for (name, binding) in outlines.iter().flatten().flat_map(|outline| &outline.bound) {
            let definition = Definition { module: module.to_owned(), name: name.clone() };
            let mut add = |method: Option<&str>, (attributes, state), signature| {
                let (definition, method) = (definition.clone(), method.map(str::to_owned));
                found.push(Interface { definition, method, attributes, state, signature });
            };
            match binding {
                Binding::Function(function) => add(None, Default::default(), Some(function.clone())),
                Binding::Class(class) => {
                    let is_layer = class.members.contains_key("forward");
                    let data = class.members.iter().filter(|(_, member)| is_layer && matches!(member, Binding::Other));
                    let state = data.map(|(name, _)| name.clone()).collect();
                    add(None, (class.members.keys().chain(&class.fields).cloned().collect(), state), None);
                    if !class.members.contains_key("__init__") && !class.fields.is_empty() {
                        let keyword_only =
                            self.lineage(&definition).into_iter().flat_map(|it| it.1.fields.clone()).collect();
                        let required =
                            class.fields.iter().filter(|it| !class.members.contains_key(*it)).cloned().collect();
                        let generated =
                            Function { keyword_only, required, takes_any_positional: true, ..Function::default() };
                        add(Some("__init__"), Default::default(), Some(Rc::new(generated)));
                    }
                    for (method, member) in &class.members {
                        if let Binding::Function(function) = member {
                            add(Some(method), Default::default(), Some(function.clone()));
                        }
                    }
                }
                Binding::Import(_) | Binding::Other => {}
            }
        }
        found
    }

    /// Follows imports to where a dotted path, as `module` would write it, is defined.
    fn resolve(&self, module: &str, written: &str, depth: usize) -> Option<(Definition, Binding)> {
        let (first, rest) = written.split_once('.').map_or((written, None), |(first, rest)| (first, Some(rest)));
        let submodule = format!("{module}.{first}");
        if let Some(rest) = rest.filter(|_| self.any_file(&submodule).is_some()) {
            return self.resolve(&submodule, rest, depth);
        }
        match self.find(module, first, DEPTH).1? {
            (_, Binding::Import(path)) if depth > 0 => {
                let path = rest.map_or(path.clone(), |rest| format!("{path}.{rest}"));
                path.split_once('.').and_then(|(top, rest)| self.resolve(top, rest, depth - 1))
            }
            (module, binding) => rest.is_none().then(|| (Definition { module, name: first.to_owned() }, binding)),
        }
    }

    /// A definition where it was, or else under its name in an enclosing package, since files move between releases.
    fn relocated(&self, definition: &Definition) -> Option<(Definition, Binding)> {
        enclosing(&definition.module).find_map(|module| self.resolve(module, &definition.name, DEPTH))
    }

    /// A class and those of its ancestors that are in this tree, nearest first.
    fn lineage(&self, class: &Definition) -> Vec<(Definition, Rc<Class>)> {
        let as_class = |(place, binding)| if let Binding::Class(class) = binding { Some((place, class)) } else { None };
        let mut lineage = Vec::from_iter(self.relocated(class).and_then(as_class));
        let mut next = 0;
        while let Some((place, class)) = lineage.get(next).cloned().filter(|_| lineage.len() < MOST_ANCESTORS) {
            let bases = class.bases.iter().filter_map(|base| as_class(self.resolve(&place.module, base, DEPTH)?));
            let new: Vec<_> = bases.filter(|(base, _)| lineage.iter().all(|(known, _)| known != base)).collect();
            lineage.extend(new);
            next += 1;
        }
        lineage
    }

    pub fn ancestors(&self, class: &Definition) -> Vec<Definition> {
        self.lineage(class).into_iter().map(|(place, _)| place).collect()
    }

    pub fn member(&self, class: &Definition, name: &str) -> Presence {
        let has =
            |(_, class): &(_, Rc<Class>)| class.members.contains_key(name) || class.fields.iter().any(|it| it == name);
        if self.lineage(class).iter().any(has) { Presence::Defined } else { Presence::Absent }
    }

    /// Whether an attribute of a class's instances can be assigned to.
    pub fn setter(&self, class: &Definition, name: &str) -> Presence {
        let lineage = self.lineage(class);
        match lineage.iter().find_map(|(_, class)| class.members.get(name)) {
            Some(Binding::Function(function)) if function.is_read_only_property() => Presence::Absent,
            _ if lineage.is_empty() => Presence::Absent,
            _ => Presence::Defined,
        }
    }

    /// Whether a function, or with `method` that method of a class, takes a call.
    pub fn call(&self, callee: &Definition, method: Option<&str>, misfit: &Misfit) -> Presence {
        let Some(method) = method else {
            return match self.relocated(callee) {
                Some((place, Binding::Function(function))) => self.fits(&place.module, &function, misfit),
                _ => Presence::Absent,
            };
        };
        let mut best = Presence::Absent;
        for (place, class) in self.lineage(callee) {
            match (class.members.get(method), misfit) {
                (Some(Binding::Function(function)), _) => match self.fits(&place.module, function, misfit) {
                    // It passes its keywords on, most likely to its parent.
                    Presence::Unknown => best = Presence::Unknown,
                    presence => return presence,
                },
                (_, Misfit::Keyword(keyword)) if method == "__init__" && class.fields.contains(keyword) => {
                    return Presence::Defined;
                }
                _ => {}
            }
        }
        best
    }

    fn fits(&self, module: &str, function: &Function, misfit: &Misfit) -> Presence {
        let defined_if = |fits| if fits { Presence::Defined } else { Presence::Absent };
        let keyword = match misfit {
            Misfit::Positional(count) => {
                return defined_if(function.takes_any_positional || function.positional.len() >= *count);
            }
            Misfit::Omitted(parameter) => return defined_if(!function.required.contains(parameter)),
            Misfit::Keyword(keyword) => keyword,
        };
        // Libraries keep an old keyword alive in a decorator.
        let knows_it = |decorator: &String| {
            let file = self.resolve(module, decorator, DEPTH).and_then(|(place, _)| self.file(&place.module, "py"));
            file.is_some_and(|file| self.text(&file).contains(&format!("\"{keyword}\"")))
        };
        if function.positional.contains(keyword) || function.keyword_only.contains(keyword) {
            Presence::Defined
        } else if function.strings.contains(keyword) || function.decorators.iter().any(knows_it) {
            Presence::Served
        } else if function.takes_any_keyword {
            Presence::Unknown
        } else {
            Presence::Absent
        }
    }
}
