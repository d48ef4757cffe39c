//! The words of a command line, as people type them. A stray one would fetch a stranger's package, so whatever is not
//! meant as a package is understood or refused by name.

use cudamend_core::requirement::normalised;
use cudamend_core::{CudaVersion, ParseError, Version, cuda, gpus, listed};
use cudamend_packages::known;

use crate::wishes::Wish;

const CUDA_NAMES: [&str; 6] = ["cuda", "cu", "cudatoolkit", "cuda-version", "pytorch-cuda", "nvcc"];
const PYTHON_NAMES: [&str; 4] = ["python", "py", "cp", "cpython"];
const FILE_ENDINGS: [&str; 12] =
    [".txt", ".in", ".toml", ".yml", ".yaml", ".lock", ".cfg", ".py", ".whl", ".gz", ".zip", "dockerfile"];
/// Words that say nothing that a plan does not do anyway.
const FILLERS: [&str; 11] = ["and", "with", "for", "on", "plus", "gpu", "nvidia", "latest", "version", "install", "+"];
/// Words that have a flag, or that cudamend chooses by itself.
const MISPLACED: [(&[&str], &str); 6] = [
    (&["driver"], "give the driver with --driver"),
    (&["rtx", "gtx", "geforce", "tesla", "quadro"], "give the GPU with --gpu"),
    (&["linux", "ubuntu", "debian", "windows", "win", "wsl", "mac", "macos"], "give the system with --os"),
    (&["conda", "docker"], "choose the kind of lines with --format"),
    (&["cudnn", "gcc", "toolkit"], "leave it out, since cudamend chooses it"),
    (&["cpu", "cpuonly", "rocm", "nightly"], "cudamend chooses among the released CUDA builds only"),
];

#[derive(Debug, thiserror::Error)]
pub enum WordsError {
    #[error(transparent)]
    Unreadable(#[from] ParseError),
    #[error("`{0}` is not a package: {1}")]
    NotAPackage(String, &'static str),
    #[error(
        "name the framework too, as in `cudamend plan torch transformers`; cudamend can plan for {}",
        listed(known::all().iter().filter(|package| package.is_framework()).map(|package| package.name))
    )]
    NoFramework,
}

#[derive(Debug, Default)]
pub struct Words {
    pub wishes: Vec<Wish>,
    pub python: Option<Version>,
    /// A major version, or a release.
    pub cuda: Option<Version>,
}

/// A Python's version as people type it: `3.12`, `3.12.1`, `python3.12` or `cp312`.
pub fn python_named(text: &str) -> Result<Version, ParseError> {
    let digits = text.trim().trim_start_matches(|c: char| c.is_ascii_alphabetic() || c == ' ');
    let minor =
        digits.strip_prefix("3.").or(digits.strip_prefix('3')).and_then(|rest| rest.split('.').next()?.parse().ok());
    minor
        .map(|minor| Version::new(&[3, minor]))
        .ok_or_else(|| ParseError::new(text, "a version of Python 3, such as 3.12"))
}

/// `12`, `12.x`, `12.1.1`, or a tag's `121`.
fn cuda_named(text: &str) -> Result<Version, ParseError> {
    let named = Version::leading(text).map(|version| match *version.parts() {
        [tag @ (80..)] => Version::new(&[tag / 10, tag % 10]),
        [major, minor, ..] => Version::new(&[major, minor]),
        _ => version,
    });
    let exists = |named: &Version| cuda::releases().iter().any(|release| crate::wishes::is_of(release.cuda, named));
    let newest = cuda::releases().last().map_or(CudaVersion::new(12, 4), |release| release.cuda);
    let may_come = |named: &Version| named.as_cuda() > newest && named.major() <= newest.major + 2;
    named
        .filter(|named| exists(named) || may_come(named))
        .ok_or_else(|| ParseError::new(text, format!("a CUDA release that cudamend knows, such as {newest}")))
}

fn is_version(word: &str) -> bool {
    let number = word.trim_start_matches('v').trim_end_matches(['x', '*']).trim_end_matches('.');
    number.starts_with(|c: char| c.is_ascii_digit()) && number.parse::<pep440_rs::Version>().is_ok()
}

/// Splits at spaces and at the commas between packages, and joins each version to the name before it.
fn requirements(words: &[impl AsRef<str>]) -> Vec<String> {
    let mut all = Vec::<String>::new();
    let pieces =
        words.iter().flat_map(|word| word.as_ref().split_whitespace()).flat_map(|word| word.split_inclusive(','));
    for piece in pieces.filter(|piece| !FILLERS.contains(&piece.to_lowercase().as_str())) {
        let is_open = |last: &String| last.matches('[').count() > last.matches(']').count();
        let is_limit = piece.starts_with(['=', '<', '>', '~', '!', '[']);
        match all.last_mut() {
            Some(last) if is_limit || is_open(last) || last.ends_with(['=', '<', '>']) => last.push_str(piece),
            Some(last) if is_version(piece.trim_end_matches(',')) && !last.contains(['=', '<', '>']) => {
                *last = format!("{}=={}", last.trim_end_matches(','), piece.trim_start_matches('v'));
            }
            _ => all.push(piece.to_owned()),
        }
    }
    all.iter().map(|word| word.trim_matches(',').to_owned()).filter(|word| !word.is_empty()).collect()
}

/// A word's name and version, where they are written as one: `torch2.5`, `torch-2.5`, `cu121`, `python=3.10`.
fn name_and_version(word: &str) -> (String, Option<&str>) {
    let Some(at) = word.find(|c: char| c.is_ascii_digit()) else { return (normalised(word), None) };
    let (name, version) = word.split_at(at);
    let name = normalised(name.trim_end_matches(['=', '-', '_', '@', ':', '>', '<', '~']));
    // `python3==3.10`
    let version = version.rsplit('=').next().unwrap_or(version);
    if is_version(version) { (name, Some(version)) } else { (normalised(word), None) }
}

impl Words {
    pub fn read(words: &[impl AsRef<str>]) -> Result<Self, WordsError> {
        let mut read = Self::default();
        for word in requirements(words) {
            read.add(&word)?;
        }
        let packages = read.wishes.iter().filter_map(|wish| known::package(wish.requirement.name.as_ref()));
        match packages.into_iter().any(|package| package.is_framework() || package.needs_torch()) {
            true => Ok(read),
            false => Err(WordsError::NoFramework),
        }
    }

    fn add(&mut self, word: &str) -> Result<(), WordsError> {
        let refuse = |hint| Err(WordsError::NotAPackage(word.replace("==", " "), hint));
        let lower = word.to_lowercase();
        let (name, version) = name_and_version(&lower);
        let is_card = || version.is_some_and(|number| number.len() > 1 || name.len() == 1) && name.len() < 4;
        if lower.contains(['/', '\\']) || FILE_ENDINGS.iter().any(|ending| lower.ends_with(ending)) {
            return refuse("give a project's file or folder with --project");
        }
        if let Some((_, hint)) = MISPLACED.iter().find(|(names, _)| names.contains(&name.as_str())) {
            return refuse(hint);
        }
        match version {
            _ if CUDA_NAMES.contains(&name.as_str()) => {
                self.cuda = version.map(cuda_named).transpose()?.or(self.cuda.take())
            }
            Some(version) if PYTHON_NAMES.contains(&name.as_str()) && version != "3" => {
                self.python = Some(python_named(version)?)
            }
            Some("3") | None if name == "python" => {}
            _ if !lower.contains('=') && (is_card() || name == "sm") && gpus::named(word).is_ok() => {
                return refuse("give the GPU with --gpu");
            }
            Some(_) if name.is_empty() => return refuse("put a version right after its package, as in torch==2.5"),
            _ => self.wishes.push(Wish::typed(&as_requirement(word, &name, version))?),
        }
        Ok(())
    }
}

/// Mends the spellings of a known package that would name another: `torch2.5`, `torch-gpu`, `torch==2.x`.
fn as_requirement(word: &str, name: &str, version: Option<&str>) -> String {
    let bare = ["-gpu", "-cuda"]
        .iter()
        .find_map(|ending| name.strip_suffix(ending))
        .filter(|_| known::package(name).is_none());
    let is_distribution =
        known::package(&normalised(word.split(['=', '<', '>', '~', '!', '[']).next().unwrap_or(word))).is_some();
    let meant =
        known::package(bare.unwrap_or(name)).filter(|_| !is_distribution && !word.contains(['<', '>', '~', '!']));
    let text = match (meant, version) {
        (Some(package), Some(version)) => format!("{}=={version}", package.name),
        (Some(package), None) => package.name.to_owned(),
        (None, _) => word.to_owned(),
    };
    text.strip_suffix(".x").map_or(text.clone(), |series| format!("{series}.*"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(typed: &str) -> Result<String, String> {
        let words = Words::read(&typed.split(' ').collect::<Vec<_>>()).map_err(|error| error.to_string())?;
        let others = [("cuda", words.cuda), ("python", words.python)];
        let others = others.into_iter().filter_map(|(name, version)| Some(format!("({name} {})", version?)));
        Ok(words.wishes.iter().map(|wish| wish.requirement.to_string()).chain(others).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn loose_words_are_understood() {
        for (typed, meant) in [
            ("torch 2.5", "torch==2.5.*"),
            ("Torch == 2.5.1 numpy 1.26", "torch==2.5.1 numpy==1.26.*"),
            ("pytorch2.5 with CUDA 12.1", "torch==2.5.* (cuda 12.1)"),
            ("torch-2.5.1 cu118", "torch==2.5.1 (cuda 11.8)"),
            ("torch 2.x cuda", "torch==2.*"),
            ("pytorch pytorch-cuda=12.1 python=3.10", "pytorch (cuda 12.1) (python 3.10)"),
            ("python 3.10 torch", "torch (python 3.10)"),
            ("py310 pytorch-gpu", "torch (python 3.10)"),
            ("torch, torchvision,h5py", "torch torchvision h5py"),
            ("torch>=2.1,<2.4 boto3 py3nvml", "torch>=2.1,<2.4 boto3 py3nvml"),
            ("onnxruntime-gpu[cuda,cudnn] cupy-cuda12x", "onnxruntime-gpu[cuda,cudnn] cupy-cuda12x"),
        ] {
            assert_eq!(read(typed).as_deref(), Ok(meant), "{typed}");
        }
    }

    #[test]
    fn stray_words_are_refused_by_name() {
        for (typed, said) in [
            ("requirements.txt", "`requirements.txt` is not a package: give a project's file"),
            ("torch ./app", "--project"),
            ("2.5 torch", "`2.5` is not a package"),
            ("torch==2.5 12.1", "`12.1` is not a package"),
            ("torch RTX 4090", "`RTX 4090` is not a package: give the GPU"),
            ("torch A100", "--gpu"),
            ("torch driver 550", "--driver"),
            ("torch cudnn 9", "cudamend chooses it"),
            ("torch cuda 12.7", "`12.7` is not a CUDA release"),
            ("torch python 2.7", "a version of Python 3"),
        ] {
            assert!(read(typed).is_err_and(|error| error.contains(said)), "{typed}: {:?}", read(typed));
        }
    }
}
