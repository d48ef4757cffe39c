//! System libraries that wheels take for granted. Only root can install them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use cudamend_diagnosis::advice::system_install;
use cudamend_inventory::facts::Facts;

/// Each library's packages for Debian and for Fedora, by the words that its absence prints.
static PACKAGES: LazyLock<BTreeMap<String, [String; 2]>> =
    LazyLock::new(|| cudamend_core::table(include_str!("libraries.toml")));

/// What to do about the system library that an error says is missing.
pub(super) fn advice(error: &str, facts: &Facts) -> Option<String> {
    let named =
        error.split_once(": cannot open shared object file").and_then(|(before, _)| before.rsplit([' ', '\'']).next());
    let known = PACKAGES
        .iter()
        .find(|(sign, _)| named.map_or(!sign.contains(".so") && error.contains(*sign), |it| it.starts_with(*sign)));
    match (known, named) {
        (Some((_, [debian, fedora])), _) => {
            let what = named.unwrap_or(debian);
            Some(format!("the system lacks {what}: {}", system_install(facts, debian, fedora).text))
        }
        (None, named) => {
            named.map(|name| format!("{name} is missing: if it is a system library, install the package that holds it"))
        }
    }
}
