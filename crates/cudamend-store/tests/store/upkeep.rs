//! Removing and cleaning.

use std::fs;

use cudamend_core::Component::{Cudart, Nvvm};
use cudamend_core::Os;
use cudamend_core::formats::{Format, hook};
use cudamend_store::StoreError;
use tempfile::tempdir;

use crate::samples;
use crate::support::{Quiet, install, request};

#[test]
fn only_what_nobody_uses_is_cleaned_or_removed() {
    let (mirror, folder) = (samples::mirror(), tempdir().unwrap());
    let store = mirror.store(folder.path(), Os::Linux, false);
    let [used, unused] = [Cudart, Nvvm].map(|part| install(&store, &request(&["11.8.0"], &[part])).unwrap());
    let own = store.install_for_user(&store.offer_for_user(&request(&["11.8.0"], &[Nvvm])).unwrap(), &Quiet).unwrap();
    let [unfinished, foreign] = ["cuda-12.4", "cuda-12.1"].map(|name| store.root().join("toolkits").join(name));
    let site = folder.path().join("site");
    for folder in [&unfinished, &foreign.join("bin"), &site.join(hook::PACKAGE)] {
        fs::create_dir_all(folder).unwrap();
    }
    let relative = format!("../store/toolkits/{}/lib64/libcudart.so", used.file_name().unwrap().display());
    let settings = hook::Settings {
        entries: vec![hook::Entry { preload: vec![relative], ..Default::default() }],
        ..Default::default()
    };
    settings.save(&site.join(hook::SETTINGS_FILE)).unwrap();
    store.add_user(&site).unwrap();
    let existing = || [&used, &unused, &own, &unfinished, &foreign].map(|path| path.exists());

    let planned = store.clean(true).unwrap();
    assert_eq!(existing(), [true; 5]);
    assert_eq!(store.clean(false).unwrap(), planned);
    assert_eq!(existing(), [true, false, true, false, true]);

    assert!(matches!(store.remove(&used, false, &Quiet), Err(StoreError::InUse { sites, .. }) if sites == [site]));
    store.remove(&used, true, &Quiet).unwrap();
    assert_eq!(existing(), [false, false, true, false, true]);
}

#[test]
fn a_damaged_record_does_not_stop_cleaning_and_an_emptied_store_goes() {
    let (mirror, folder) = (samples::mirror(), tempdir().unwrap());
    let store = mirror.store(folder.path(), Os::Linux, false);
    let root = install(&store, &request(&["11.8.0"], &[Cudart])).unwrap();
    fs::write(root.join("cudamend.json"), "{").unwrap();
    store.clean(false).unwrap();
    assert!(!store.root().exists());
}

#[test]
#[cfg(unix)]
fn a_toolkit_that_a_hook_reaches_through_a_link_is_in_use() {
    let (mirror, folder) = (samples::mirror(), tempdir().unwrap());
    let (store, site) = (mirror.store(folder.path(), Os::Linux, false), folder.path().join("site"));
    let root = install(&store, &request(&["11.8.0"], &[Nvvm])).unwrap();
    let own = site.join(hook::PACKAGE).join("numba-toolkit");
    fs::create_dir_all(&own).unwrap();
    hook::Settings::default().save(&site.join(hook::SETTINGS_FILE)).unwrap();
    store.add_user(&site).unwrap();
    store.check_unused(&root).unwrap();
    std::os::unix::fs::symlink(root.join("nvvm"), own.join("nvvm")).unwrap();
    assert_eq!(store.users_of(&root).unwrap(), [site]);
}

#[test]
fn an_absent_environment_keeps_what_it_used_until_it_is_forgotten() {
    let (mirror, folder) = (samples::mirror(), tempdir().unwrap());
    let (store, site) = (mirror.store(folder.path(), Os::Linux, false), folder.path().join("disk/site"));
    let [used, unused] = [Cudart, Nvvm].map(|part| install(&store, &request(&["11.8.0"], &[part])).unwrap());
    fs::create_dir_all(site.join(hook::PACKAGE)).unwrap();
    let preload = vec![used.join("lib64/libcudart.so").display().to_string()];
    let settings =
        hook::Settings { entries: vec![hook::Entry { preload, ..Default::default() }], ..Default::default() };
    settings.save(&site.join(hook::SETTINGS_FILE)).unwrap();
    store.add_user(&site).unwrap();
    fs::remove_dir_all(&site).unwrap();

    store.clean(false).unwrap();
    assert_eq!(([used.exists(), unused.exists()], store.absent_users().unwrap()), ([true, false], vec![site]));
    store.forgetting_absent(true).clean(false).unwrap();
    assert!(!used.exists());
}
