//! cudamend standing in for nvcc and the C and C++ compilers during a build. A package's `setup.py` may hard-code its
//! GPUs, its C++ standard and its number of jobs, and only here can those be put right.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use cudamend_core::{Capability, distinct};
use serde::{Deserialize, Serialize};

/// Holds the [`Settings`], as JSON.
pub const VARIABLE: &str = "CUDAMEND_COMPILERS";
/// In the settings' folder: the name of each file that has been compiled, one a line.
pub const COMPILED_FILE: &str = "compiled";

#[derive(Default, Serialize, Deserialize)]
pub struct Settings {
    pub nvcc: PathBuf,
    /// Each with the flags or launcher that the user gave it.
    pub cc: Vec<String>,
    pub cxx: Vec<String>,
    /// The host compiler for nvcc.
    pub ccbin: Option<PathBuf>,
    pub gpus: Vec<Capability>,
    /// The least C++ standard that torch's headers accept.
    pub standard: Option<u32>,
    /// Whether torch is built with libstdc++'s newer ABI, so that an extension with the older one cannot load.
    pub needs_cxx11_abi: bool,
    /// What outdated sources need. Each `--pre-include` goes to the C++ compiler too.
    pub nvcc_flags: Vec<String>,
    pub jobs: usize,
    pub folder: PathBuf,
}

/// Acts as the compiler that this program was started as, if it was started as one.
pub fn run_as_compiler() -> Option<ExitCode> {
    let settings: Settings = serde_json::from_str(&std::env::var(VARIABLE).ok()?).ok()?;
    let mut words = std::env::args_os();
    let name = PathBuf::from(words.next()?).file_stem()?.to_str()?.to_owned();
    let words: Vec<_> = words.collect();
    let texts: Vec<_> = words.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let (program, changed) = match name.as_str() {
        "nvcc" => (vec![settings.nvcc.to_string_lossy().into_owned()], for_nvcc(&texts, &settings)),
        "cc" => (settings.cc.clone(), for_host(&texts, &settings)),
        "c++" => (settings.cxx.clone(), for_host(&texts, &settings)),
        _ => return None,
    };
    // What passes through unchanged keeps its bytes.
    let original =
        |text: String| texts.iter().position(|own| *own == text).map_or(OsString::from(text), |at| words[at].clone());
    let mut command = Command::new(program.first()?);
    command.args(&program[1..]).args(changed.into_iter().map(original));
    let source =
        texts.iter().find(|word| is_source(word)).filter(|_| texts.iter().any(|word| word == "-c" || word == "-dc"));
    Some(compile(&mut command, source, &settings).unwrap_or_else(|error| {
        eprintln!("cudamend could not run {}: {error}", program[0]);
        ExitCode::from(127)
    }))
}

fn is_source(word: &str) -> bool {
    !word.starts_with('-') && [".cu", ".cpp", ".cc", ".cxx", ".c"].iter().any(|end| word.ends_with(end))
}

fn compile(command: &mut Command, source: Option<&String>, settings: &Settings) -> io::Result<ExitCode> {
    let _turn = source.map(|_| wait_for_turn(settings)).transpose()?;
    let status = command.status()?;
    // CMake tries the compilers on files of its own.
    if let Some(source) = source.filter(|source| status.success() && !source.contains("CMake")) {
        let line = format!("{}\n", Path::new(source).file_name().unwrap_or_default().display());
        append(&settings.folder.join(COMPILED_FILE), &line)?;
        let words: Vec<_> = command.get_args().map(|word| word.to_string_lossy()).collect();
        let folders = words.iter().filter_map(|word| word.strip_prefix("-I"));
        let paths = folders.chain([source.as_str()]).filter_map(|path| std::path::absolute(path).ok());
        let lines: String = paths.map(|path| format!("path {}\n", path.display())).collect();
        append(&settings.folder.join(super::inputs::FILE), &lines)?;
    }
    if status.code().is_none() {
        eprintln!("{}: Killed ({status})", command.get_program().display());
    }
    Ok(ExitCode::from(status.code().and_then(|code| u8::try_from(code).ok()).unwrap_or(1)))
}

fn append(file: &Path, text: &str) -> io::Result<()> {
    File::options().append(true).create(true).open(file)?.write_all(text.as_bytes())
}

/// Holds one of as many locks as there may be jobs.
fn wait_for_turn(settings: &Settings) -> io::Result<File> {
    loop {
        for job in 0..settings.jobs.max(1) {
            let file = File::create(settings.folder.join(format!("job-{job}")))?;
            if !matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock)) {
                return Ok(file);
            }
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// Raises each `-std=` below torch's, and takes torch's ABI.
fn suited_to_torch(given: &[String], settings: &Settings) -> Vec<String> {
    let abi = |word: &String| match settings.needs_cxx11_abi {
        true => word.replace("_GLIBCXX_USE_CXX11_ABI=0", "_GLIBCXX_USE_CXX11_ABI=1"),
        false => word.clone(),
    };
    let mut words: Vec<_> = given.iter().map(abi).collect();
    let Some(least) = settings.standard else { return words };
    for word in &mut words {
        let Some((start, year)) = word.rsplit_once("++") else { continue };
        let is_standard = ["-std=c", "-std=gnu", "--std=c", "c"].contains(&start);
        let year = year.parse::<u32>().ok().or(["0x", "1y", "1z"].contains(&year).then_some(11));
        if is_standard && year.is_some_and(|year| year < least || year == 98) {
            *word = format!("{start}++{least}");
        }
    }
    words
}

/// Takes an option out of `words`, in each of its spellings, and gives its values.
fn take_option(words: &mut Vec<String>, names: &[&str]) -> Vec<String> {
    let (mut values, mut all) = (Vec::new(), std::mem::take(words).into_iter());
    while let Some(word) = all.next() {
        match word.split_once('=').filter(|(name, _)| names.contains(name)) {
            Some((_, value)) => values.push(value.to_owned()),
            None if names.contains(&word.as_str()) => values.extend(all.next()),
            // The word after one of these is another program's.
            None if word.starts_with("-X") && !word.contains('=') => words.extend([word].into_iter().chain(all.next())),
            None => words.push(word),
        }
    }
    values
}

/// An architecture as nvcc names it: 90, or 90 with the suffix `a`.
type Architecture = (Capability, Option<char>);

/// Of the architectures that the package asks for, the one to compile for a GPU.
fn architecture_for(gpu: Capability, asked: &[Architecture]) -> Architecture {
    let runs = |&&(built, suffix): &&Architecture| {
        built == gpu || (suffix != Some('a') && built.major() == gpu.major() && built < gpu)
    };
    // Code for `sm_90a` alone uses instructions that no other GPU has, so it would not compile for one.
    let is_special = asked.iter().all(|(_, suffix)| suffix.is_some());
    asked.iter().filter(runs).max().or(asked.first().filter(|_| is_special)).copied().unwrap_or((gpu, None))
}

fn for_host(given: &[String], settings: &Settings) -> Vec<String> {
    let is_cpp = given.iter().any(|word| is_source(word) && !word.ends_with(".c"));
    let headers = settings.nvcc_flags.iter().filter_map(|flag| flag.strip_prefix("--pre-include=")).filter(|_| is_cpp);
    let mut words = suited_to_torch(given, settings);
    words.extend(headers.flat_map(|header| ["-include", header]).map(str::to_owned));
    words
}

fn for_nvcc(given: &[String], settings: &Settings) -> Vec<String> {
    let has = |names: &[&str]| given.iter().any(|word| names.contains(&word.as_str()));
    if !given.iter().any(|word| is_source(word) || word.ends_with(".o") || word.ends_with(".obj")) {
        return given.to_vec();
    }
    let mut words = suited_to_torch(given, settings);
    let is_given = |flag: &String| {
        let name = flag.trim_start_matches('-').split('=').next().filter(|&name| name != "pre-include");
        name.is_some_and(|name| given.iter().any(|word| word.contains(name)))
    };
    if given.iter().any(|word| is_source(word) && !word.ends_with(".c")) {
        words.extend(settings.nvcc_flags.iter().filter(|flag| !is_given(flag)).cloned());
    }
    if let Some(ccbin) = &settings.ccbin {
        take_option(&mut words, &["-ccbin", "--compiler-bindir"]);
        words.extend(["-ccbin".to_owned(), ccbin.to_string_lossy().into_owned()]);
    }
    // These have one target of the package's choice, or link-time code that is its own to match.
    if has(&["-ptx", "--ptx", "-cubin", "--cubin", "-E", "-dlto"]) || given.iter().any(|word| word.contains("lto_")) {
        return words;
    }
    let targets =
        take_option(&mut words, &["-gencode", "--generate-code", "-arch", "--gpu-architecture", "-code", "--gpu-code"]);
    let named =
        targets.iter().flat_map(|target| target.split(['=', ',', '[', ']', '"'])).filter(|word| word.contains('_'));
    let asked: Vec<Architecture> = named
        .filter_map(|word| Some((word.parse().ok()?, word.chars().next_back().filter(char::is_ascii_alphabetic))))
        .collect();
    for (built, suffix) in distinct(settings.gpus.iter().map(|&gpu| architecture_for(gpu, &asked))) {
        let number = format!("{}{}", built.0, String::from_iter(suffix));
        words.push(format!("-gencode=arch=compute_{number},code=sm_{number}"));
    }
    // Its threads work on one architecture each, and their memory is not counted in the number of jobs.
    take_option(&mut words, &["--threads", "-t"]);
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(line: &str, gpus: &[u32]) -> String {
        let settings = Settings {
            gpus: gpus.iter().copied().map(Capability).collect(),
            standard: Some(20),
            needs_cxx11_abi: true,
            ..Settings::default()
        };
        for_nvcc(&Vec::from_iter(line.split(' ').map(str::to_owned)), &settings).join(" ")
    }

    #[test]
    fn only_the_target_gpus_are_compiled_for() {
        let three = "-gencode arch=compute_75,code=sm_75 -gencode=arch=compute_80,code=[sm_80,compute_80] --generate-code arch=compute_90a,code=sm_90a";
        for (flags, gpus, built) in [
            (three, &[90][..], &["90a"][..]),
            (three, &[86, 89], &["80"]),
            (three, &[75, 120], &["75", "120"]),
            ("-arch=sm_90 -arch sm_90a", &[90], &["90a"]),
            ("-gencode arch=compute_100f,code=sm_100f", &[103], &["100f"]),
            ("-gencode arch=compute_90a,code=sm_90a", &[80], &["90a"]),
            ("-arch=native --threads 4 -t=2", &[86], &["86"]),
            ("-arch=compute_60 -code=sm_60", &[86], &["86"]),
        ] {
            let targets = built.iter().map(|number| format!(" -gencode=arch=compute_{number},code=sm_{number}"));
            assert_eq!(rewritten(&format!("-c a.cu {flags}"), gpus), format!("-c a.cu{}", targets.collect::<String>()));
        }
    }

    #[test]
    fn the_standard_is_raised_and_other_words_are_left() {
        let line = rewritten("a.cu -std=c++17 --std c++14 -std=gnu++23 -Xlinker -t -I/usr/include/c++12 -ptx", &[80]);
        assert_eq!(line, "a.cu -std=c++20 --std c++20 -std=gnu++23 -Xlinker -t -I/usr/include/c++12 -ptx");
        assert_eq!(rewritten("a.cu -D_GLIBCXX_USE_CXX11_ABI=0 -E", &[80]), "a.cu -D_GLIBCXX_USE_CXX11_ABI=1 -E");
        assert_eq!(rewritten("--version", &[80]), "--version");
        assert!(rewritten("a.cu -Xlinker -t", &[80]).starts_with("a.cu -Xlinker -t -gencode"));
    }
}
