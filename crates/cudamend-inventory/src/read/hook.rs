//! The start-up hook that earlier repairs left in an environment.

use cudamend_core::formats::{Format, FormatError, hook};
use cudamend_core::{Host, HostPath, Version};

use super::python::Environment;
use crate::facts::StaleRepair;

/// The settings of the hook in a site-packages folder; empty if it has none.
pub fn hook_settings(host: &dyn Host, site: &HostPath) -> Result<hook::Settings, FormatError> {
    let file = site.join(hook::SETTINGS_FILE);
    let text = host.read_text(&file).filter(|_| host.is_file(&site.join(hook::PTH_FILE)));
    text.map_or(Ok(hook::Settings::default()), |text| hook::Settings::parse(&text, &file))
}

/// The hook's entries that would take effect, and the repairs that no longer do.
pub fn active_entries(
    host: &dyn Host,
    environment: Option<&Environment>,
    host_driver: impl FnOnce() -> Option<Version>,
) -> Result<(Vec<hook::Entry>, Vec<StaleRepair>), FormatError> {
    let is_disabled = hook::is_disabled(host.variables());
    let Some(python) =
        environment.map(|environment| &environment.python).filter(|python| python.runs_hooks && !is_disabled)
    else {
        return Ok(Default::default());
    };
    let host_driver = std::cell::LazyCell::new(host_driver);
    let (mut active, mut stale) = (Vec::new(), Vec::<StaleRepair>::new());
    for entry in hook_settings(host, &python.site)?.entries {
        let made_for = hook::resolve(&python.site, &entry.made_for);
        let gone = [made_for.clone()].into_iter().chain(entry.targets(&python.site)).find(|path| !host.exists(path));
        let package_changed = gone.as_ref() == Some(&made_for);
        let driver = entry.host_driver.and_then(|_| host_driver.clone());
        let acts = entry.acts_on(driver.as_ref());
        let former_driver = entry.host_driver.filter(|_| !acts && driver.is_some() && gone.is_none());
        let gone =
            gone.or(former_driver.and_then(|_| entry.preload.last().map(|file| hook::resolve(&python.site, file))));
        if let Some(gone) = gone.filter(|_| stale.iter().all(|known| known.package != entry.package)) {
            stale.push(StaleRepair { package: entry.package.clone(), gone, package_changed, former_driver });
        }
        active.extend((acts && !package_changed).then_some(entry));
    }
    Ok((active, stale))
}
