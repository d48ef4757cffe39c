//! Which package gives a module, from a curated table. A name is never guessed: a module's own name may be a stranger's
//! package on the index.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use cudamend_core::enclosing;

#[derive(Clone, Debug, PartialEq)]
pub struct Provider {
    /// Normalised.
    pub name: String,
    /// Its makers' repository, as pip takes it, where the index has no release of theirs.
    pub git: Option<String>,
}

#[derive(serde::Deserialize)]
struct Table {
    alike: Vec<String>,
    renamed: BTreeMap<String, String>,
    git: BTreeMap<String, (String, String)>,
}

static PROVIDERS: LazyLock<BTreeMap<String, Provider>> = LazyLock::new(|| {
    let table: Table = cudamend_core::table(include_str!("../data/providers.toml"));
    let provider = |name: &str, git| Provider { name: crate::read::normalised(name), git };
    let alike = table.alike.into_iter().map(|module| (module.clone(), provider(&module, None)));
    let renamed = table.renamed.into_iter().map(|(module, name)| (module, provider(&name, None)));
    let git = table.git.into_iter().map(|(module, (name, url))| (module, provider(&name, Some(format!("git+{url}")))));
    alike.chain(renamed).chain(git).collect()
});

/// The longest start of a dotted name that the table knows, with its package.
pub(crate) fn longest_known(module: &str) -> Option<(&str, &'static Provider)> {
    let mut starts = enclosing(module);
    starts.find_map(|start| Some((start, PROVIDERS.get(start)?)))
}

/// Whether the table names this package.
pub(crate) fn is_known_package(name: &str) -> bool {
    PROVIDERS.values().any(|provider| provider.name == name)
}

/// Whether the table names this package, and its makers publish it on the usual index.
pub fn is_published_package(name: &str) -> bool {
    PROVIDERS.values().any(|provider| provider.name == name && provider.git.is_none())
}

/// `module` may be dotted, and its longest known start counts.
pub fn provider_of(module: &str) -> Option<&'static Provider> {
    longest_known(module).map(|(_, provider)| provider)
}
