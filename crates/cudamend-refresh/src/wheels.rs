//! What a release's wheels say of themselves: in their names, and in a few small files that are read by ranges.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::LazyLock;

use cudamend_core::{CudaVersion, Version};
use cudamend_packages::package::Package;
use cudamend_packages::releases::{System, Wheels};
use cudamend_store::{ListedFile, ListedWheel, PackageIndex, WheelName};
use regex::Regex;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the tests use every built-in pattern")
}

/// `cuda = '12.4'`, `('cuda_version', '64_112')` or `"cuda": 1201`; TensorFlow's header; `2.5.1+cu124`.
static STATED_CUDA: LazyLock<[Regex; 3]> = LazyLock::new(|| {
    [
        r#"\bcuda(?:_version(?:_number)?)?['"]?(?:: Optional\[str\])? ?[=:,] ?['"]?(?:64_)?([\d.]+)"#,
        r#"#define TF_CUDA_VERSION "(?:64_)?([\d.]+)""#,
        r"\+cu(\d+)",
    ]
    .map(pattern)
});
/// torch's `code=sm_80`, and TensorFlow's `'compute_90'`. Code for one GPU alone, such as `sm_90a`, does not count.
static STATED_TARGET: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?:code=|['"])(sm|compute)_(\d{2,3})f?\b"#));

fn cuda_in(text: &str) -> Option<CudaVersion> {
    let stated = STATED_CUDA.iter().find_map(|pattern| pattern.captures(text))?;
    let version = Version::leading(&stated[1])?;
    // As CUDA's API counts (12040), as xformers does (1204), or as a wheel's tag does (124).
    match *version.parts() {
        [_, _, ..] => Some(version.as_cuda()),
        [number @ (8000..)] => Some(CudaVersion::from_api(number)),
        [number @ (800..)] => Some(CudaVersion::new(number / 100, number % 100)),
        [number @ (80..)] => Some(CudaVersion::from_tag(number)),
        _ => None,
    }
}

/// The GPUs with machine code, and the one with PTX. Both packages build machine code for that one too.
fn targets_in(text: &str) -> (Vec<u32>, Option<u32>) {
    let targets = STATED_TARGET.captures_iter(text);
    let targets: BTreeSet<_> = targets.filter_map(|it| Some((it[2].parse().ok()?, &it[1] == "compute"))).collect();
    let ptx = targets.iter().find(|(_, is_ptx)| *is_ptx).map(|&(number, _)| number);
    (cudamend_core::distinct(targets.into_iter().map(|(number, _)| number)), ptx)
}

/// The system of a platform tag, and the oldest glibc that it takes.
fn system_of(tag: &str) -> Option<(System, Option<Version>)> {
    let (start, system) = match tag {
        "any" => return Some((System::Any, None)),
        "win_amd64" => return Some((System::Windows, None)),
        _ => [("_x86_64", System::Linux), ("_aarch64", System::Arm)]
            .into_iter()
            .find_map(|(ending, system)| Some((tag.strip_suffix(ending)?, system)))?,
    };
    let minor = match start.strip_prefix("manylinux")? {
        "1" => 5,
        "2010" => 12,
        "2014" => 17,
        numbered => numbered.strip_prefix("_2_")?.parse().ok()?,
    };
    Some((system, Some(Version::new(&[2, minor]))))
}

/// The oldest minor version of Python 3 that takes a wheel, and whether later ones do too. Free-threaded builds are left out.
fn python_of(name: &WheelName) -> Option<(u32, bool)> {
    let tag = name.python.split('.').filter(|tag| tag.starts_with("cp3") || tag.starts_with("py3")).min()?;
    let abi = name.abi.split('.').find(|abi| !abi.ends_with('t'))?;
    Some((tag[3..].parse().unwrap_or(0), abi == "abi3" || tag.starts_with("py")))
}

/// The text of the members whose paths match.
pub(crate) fn read(index: &PackageIndex, wheel: &ListedWheel, paths: &str) -> io::Result<String> {
    let (mut wheel, paths) = (index.open(wheel).map_err(io::Error::other)?, pattern(&format!("^(?:{paths})$")));
    let members = wheel.paths().into_iter().filter(|path| paths.is_match(path));
    members.map(|path| Ok(String::from_utf8_lossy(&wheel.read(&path)?).into_owned())).collect()
}

/// The wheels that differ only in their Python, each group with the one that was read.
pub(crate) fn groups(
    index: &PackageIndex,
    package: &Package,
    files: &[ListedFile],
) -> io::Result<Vec<(Wheels, ListedWheel)>> {
    let mut by_tags = BTreeMap::<_, BTreeMap<_, _>>::new();
    for wheel in files.iter().filter_map(ListedFile::wheel) {
        let system = wheel.name.platform.split('.').filter_map(system_of).min();
        if let Some((system, (minor, is_open))) = system.zip(python_of(&wheel.name)) {
            by_tags.entry((system, is_open)).or_default().insert(minor, wheel);
        }
    }
    let mut groups = Vec::new();
    for (((on, glibc), is_open), by_python) in by_tags {
        let mut pythons = Vec::from_iter(by_python.keys().copied());
        let from_python = is_open.then(|| std::mem::take(&mut pythons)[0]);
        let Some(sample) = by_python.into_values().next_back() else { continue };
        let stated = package.states_cuda_in.as_ref().map(|paths| read(index, &sample, paths)).transpose()?;
        let (cuda, (sm, ptx)) = stated.map(|text| (cuda_in(&text), targets_in(&text))).unwrap_or_default();
        groups.push((Wheels { on, pythons, from_python, glibc, cuda, sm, ptx }, sample));
    }
    Ok(groups)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_packages_way_to_state_its_build_is_read() {
        for (text, cuda) in [
            ("__version__ = '2.5.1+cu124'\ncuda: Optional[str] = '12.4'", Some("12.4")),
            ("cuda = 12040", Some("12.4")),
            (r#"{"cuda": 1201}"#, Some("12.1")),
            ("('cuda_version', '64_112')", Some("11.2")),
            ("__version__ = '2.1.0+cu118'", Some("11.8")),
            ("cuda: Optional[str] = None", None),
        ] {
            assert_eq!(cuda_in(text).map(|cuda| cuda.to_string()).as_deref(), cuda, "{text}");
        }
        let flags = "-gencode;arch=compute_80,code=sm_80;-gencode;arch=compute_90a,code=sm_90a";
        assert_eq!(targets_in(flags), (vec![80], None));
        assert_eq!(targets_in("['sm_60', 'compute_90']"), (vec![60, 90], Some(90)));
    }
}
