//! The package folders: each file can be read, and the hand-written rows agree with the generated tables.
#![cfg(test)]

use cudamend_core::formats::Format;
use cudamend_core::{Arch, Capability, Os, Platform};
use cudamend_packages::tables::Refreshed;
use cudamend_packages::{builds, known, releases};

const LINUX: Platform = Platform { os: Os::Linux, arch: Arch::X86_64 };
const WINDOWS: Platform = Platform { os: Os::Windows, ..LINUX };
const ARM: Platform = Platform { arch: Arch::Aarch64, ..LINUX };

/// Each build of a release, as `2.5.1+cu124`, with a star if it is on PyTorch's index.
fn offered(name: &str, version: &str, platform: Platform) -> String {
    let all = builds::of(known::package(name).unwrap(), platform).iter();
    let own = all.filter(|build| build.version.to_string() == version);
    own.map(|build| build.pin() + if build.is_on_own_index { "*" } else { "" }).collect::<Vec<_>>().join(" ")
}

#[test]
fn every_row_is_about_a_release_in_its_table() {
    for package in known::all() {
        for row in package.rows() {
            let table = releases::of(&row.distribution);
            assert!(table.is_sorted_by_key(|release| &release.version), "{}", row.distribution);
            let holds = |range: &pep440_rs::VersionSpecifiers| table.iter().any(|own| range.contains(&own.version));
            assert!(table.is_empty() || row.versions.as_ref().is_none_or(holds), "{}: {row:?}", package.name);
        }
    }
}

#[test]
fn the_newest_release_of_each_framework_has_a_build() {
    for package in known::all().iter().filter(|package| package.is_framework() || package.is_companion()) {
        let newest = &builds::of(package, LINUX)[0];
        let last = releases::of(newest.distribution()).last().unwrap();
        // By series, since a release may be out before its parts are.
        assert_eq!(builds::series(&newest.version), builds::series(&last.version), "{}", package.name);
    }
}

#[test]
fn a_wheel_for_the_cpu_alone_is_no_build() {
    assert_eq!(offered("torch", "2.5.1", LINUX), "2.5.1+cu124 2.5.1+cu121* 2.5.1+cu118*");
    assert_eq!(offered("torch", "2.5.1", WINDOWS), "2.5.1+cu124* 2.5.1+cu121* 2.5.1+cu118*");
    assert_eq!(offered("torch", "2.5.1", ARM), "");
    assert_eq!(offered("torch", "2.8.0", ARM), "2.8.0+cu129*");
    assert_eq!(offered("tensorflow", "2.10.1", WINDOWS), "2.10.1");
    assert_eq!(offered("tensorflow", "2.11.0", WINDOWS), "");
    assert_eq!(offered("jax", "0.6.2", WINDOWS), "");
}

#[test]
fn a_companion_has_the_builds_of_the_torch_that_it_came_out_with() {
    assert_eq!(offered("torchvision", "0.22.1", WINDOWS), "0.22.1+cu128* 0.22.1+cu126* 0.22.1+cu118*");
    assert_eq!(offered("torchvision", "0.29.2", WINDOWS), "0.29.2+cu134* 0.29.2+cu132*");
}

#[test]
fn arms_builds_have_gpu_code_of_their_own() {
    let all = builds::of(known::package("torch").unwrap(), ARM);
    let runs_on = |pin: &str, gpu| all.iter().find(|build| build.pin() == pin).unwrap().runs_on(Capability(gpu));
    assert!(runs_on("2.9.1+cu128", 120) && !runs_on("2.9.1+cu126", 100) && !runs_on("2.9.1+cu128", 75));
}

#[test]
fn the_rows_of_gpu_code_agree_with_what_torchs_wheels_state() {
    let builds = [LINUX, ARM].into_iter().flat_map(|platform| builds::of(known::package("torch").unwrap(), platform));
    let stating: Vec<_> = builds.filter_map(|build| Some((build, build.stating_wheels()?))).collect();
    assert!(stating.len() > 30);
    for (build, wheels) in stating {
        let targets = build.targets().unwrap();
        for gpu in [50, 61, 70, 75, 80, 89, 90, 100, 110, 120].map(Capability) {
            let is_stated = wheels.sm.iter().any(|&sm| sm <= gpu.0 && Capability(sm).major() == gpu.major());
            let in_rows = targets.iter().any(|target| target.ptx.is_none() && target.runs_on(gpu));
            assert_eq!(in_rows, is_stated, "{} on {gpu}: {wheels:?}", build.pin());
        }
    }
}

#[test]
fn the_first_format_of_refreshed_releases_opens_whole() {
    let frozen = include_str!("formats/releases-1.json");
    let refreshed = Refreshed::parse(frozen, "releases.json".as_ref()).unwrap();
    assert_eq!(refreshed.to_json().unwrap().trim_end(), frozen.trim_end());
}
