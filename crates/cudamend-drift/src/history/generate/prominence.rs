//! How likely programs are to use a module.

use cudamend_core::enclosing;

use crate::history::table::SELECTION;

/// How close a module is to what programs import.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Prominence {
    Unread,
    /// In a catalogue, or private.
    Remote,
    Public,
    /// At most one step from the top, or a package not much further down.
    Front,
    Top,
}

fn is_under(prefixes: &[String], module: &str) -> bool {
    enclosing(module).any(|it| prefixes.iter().any(|prefix| prefix == it))
}

pub fn is_unread(module: &str) -> bool {
    // The stand-ins for absent back ends repeat every name of a package.
    is_under(&SELECTION.unread, split(module).0) || module.contains(".dummy_")
}

pub fn is_in_catalogue(module: &str) -> bool {
    is_under(&SELECTION.catalogues, split(module).0) && !is_under(&SELECTION.popular, module)
}

/// Of a catalogue's thousands of classes, programs call these themselves. The others are a model's layers and heads.
pub fn is_handled_by_programs(class: &str) -> bool {
    let kinds = ["Config", "Extractor", "Fast", "ForCausalLM", "Generation", "Pipeline", "Processor", "Tokenizer"];
    kinds.iter().any(|kind| class.ends_with(kind))
}

/// The parent, and the last part.
pub fn split(module: &str) -> (&str, &str) {
    module.rsplit_once('.').unwrap_or(("", module))
}

pub fn prominence(module: &str, is_package: bool) -> Prominence {
    let depth = module.split('.').count();
    let is_hidden = module.split('.').any(|part| part.starts_with('_') || ["src", "python"].contains(&part));
    if is_unread(module) {
        Prominence::Unread
    } else if is_in_catalogue(module) || (is_hidden && depth > 2) || depth > 5 {
        Prominence::Remote
    } else if depth == 1 {
        Prominence::Top
    } else if depth <= 2 || (depth == 3 && is_package) || is_under(&SELECTION.popular, module) {
        Prominence::Front
    } else {
        Prominence::Public
    }
}
