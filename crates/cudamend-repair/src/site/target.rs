//! What a compiled wheel must have been built for, and what its name says of that.

use std::fmt;

use cudamend_core::{Arch, Capability, CudaVersion, Host, Os, Platform, Version};
use cudamend_inventory::facts::{Facts, Python};
use cudamend_loader::Loader;
use cudamend_store::WheelName;

#[derive(Clone, Debug)]
pub struct Torch {
    pub version: Version,
    pub cuda: Option<CudaVersion>,
    pub has_cxx11_abi: bool,
    /// In full, since two nightly builds of one version differ.
    build: String,
}

impl fmt::Display for Torch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cuda = self.cuda.map_or("cpu".to_owned(), CudaVersion::tag);
        write!(formatter, "{} {cuda} cxx11abi={}", self.build, self.has_cxx11_abi)
    }
}

#[derive(Clone, Debug)]
pub struct Target {
    pub torch: Option<Torch>,
    /// torch's, or without one the newest that the driver runs.
    pub cuda: Option<CudaVersion>,
    pub gpus: Vec<Capability>,
    python_minor: u32,
    is_free_threaded: bool,
    platform: Platform,
}

impl Target {
    pub fn of(host: &dyn Host, facts: &Facts, python: &Python) -> Self {
        // One function of c10 takes a std::string, and is spelt differently under each ABI.
        const OLD_ABI: [&str; 2] =
            ["_ZN3c106detail14torchCheckFailEPKcS2_jRKSs", "_ZN3c105ErrorC1ENS_14SourceLocationESs"];
        let torch = facts.consumer("torch").and_then(|torch| {
            let (loader, c10) = (Loader::new(host), torch.made_for.folder().join("torch/lib/libc10.so"));
            Some(Torch {
                version: Version::leading(&torch.version)?,
                cuda: torch.cuda,
                has_cxx11_abi: host.os() == Os::Linux && !OLD_ABI.iter().any(|symbol| loader.defines(&c10, symbol)),
                build: torch.version.split("+cu").next().unwrap_or_default().to_owned(),
            })
        });
        // In a container that is being built there is no GPU, and this is how people name theirs.
        let listed = host.variables().text("TORCH_CUDA_ARCH_LIST").unwrap_or_default();
        let listed =
            || listed.split([';', ' ']).filter_map(|word| word.trim_end_matches("+PTX").parse().ok()).collect();
        Self {
            cuda: torch.as_ref().and_then(|torch| torch.cuda).or(facts.driver.level),
            torch,
            gpus: Some(facts.driver.capabilities()).filter(|gpus| !gpus.is_empty()).unwrap_or_else(listed),
            python_minor: python.version.minor(),
            is_free_threaded: python.site.folder().name().ends_with('t'),
            platform: facts.platform,
        }
    }

    fn abi_tag(&self) -> String {
        let suffix = if self.is_free_threaded {
            "t"
        } else if self.python_minor < 8 && self.platform.os == Os::Linux {
            "m"
        } else {
            ""
        };
        format!("cp3{}{suffix}", self.python_minor)
    }

    fn platform_tag(&self) -> String {
        match (self.platform.os, self.platform.arch) {
            (Os::Linux, arch) => format!("linux_{}", arch.name()),
            (Os::Windows, Arch::X86_64) => "win_amd64".to_owned(),
            (Os::Windows, Arch::Aarch64) => "win_arm64".to_owned(),
        }
    }

    pub fn python_tags(&self) -> String {
        format!("{}-{}", self.abi_tag(), self.platform_tag())
    }

    /// "torch 2.5, CUDA 12.4 and cp311"
    pub fn in_words(&self) -> String {
        let torch = self.torch.iter().map(|torch| format!("torch {}.{}", torch.version.major(), torch.version.minor()));
        cudamend_core::listed(torch.chain(self.cuda.map(|cuda| format!("CUDA {cuda}"))).chain([self.abi_tag()]))
    }

    /// Fills in an address of a package's folder. `None` if it needs something that is not known here.
    pub fn fill_in(&self, template: &str, version: Option<&str>) -> Option<String> {
        let torch = self.torch.as_ref();
        let series = torch.map(|torch| format!("{}.{}", torch.version.major(), torch.version.minor()));
        let values = [
            ("{version}", version.map(str::to_owned)),
            ("{torch}", series),
            ("{cuda_tag}", self.cuda.map(CudaVersion::tag)),
            ("{cuda_major}", self.cuda.map(|cuda| cuda.major.to_string())),
            ("{cxx11abi}", torch.map(|torch| torch.has_cxx11_abi.to_string().to_uppercase())),
            ("{tags}", Some(format!("cp3{}-{}", self.python_minor, self.python_tags()))),
        ];
        values.into_iter().try_fold(template.to_owned(), |text, (key, value)| match text.contains(key) {
            true => Some(text.replace(key, &value?)),
            false => Some(text),
        })
    }

    /// Whether nothing in a wheel's name rules it out. Its binaries have the last word.
    pub fn admits(&self, wheel: &WheelName) -> bool {
        let least_minor = wheel.python.strip_prefix("cp3").and_then(|minor| minor.parse::<u32>().ok());
        let suits_python = match wheel.abi.as_str() {
            "none" => wheel.python.contains("py3") || least_minor == Some(self.python_minor),
            "abi3" => !self.is_free_threaded && least_minor.is_some_and(|least| least <= self.python_minor),
            abi => abi == self.abi_tag(),
        };
        let suits_platform = wheel.platform == "any"
            || wheel.platform == self.platform_tag()
            || (self.platform.os == Os::Linux
                && wheel.platform.starts_with("manylinux")
                && wheel.platform.ends_with(self.platform.arch.name()));

        let local = wheel.local.to_lowercase().replace('.', "");
        let digits_after = |word: &str| {
            let (_, rest) = local.split_once(word)?;
            Some(rest.split(|c: char| !c.is_ascii_digit()).next()?.to_owned()).filter(|digits| !digits.is_empty())
        };
        let suits_torch = digits_after("torch").or_else(|| digits_after("pt")).is_none_or(|digits| {
            let series = self.torch.as_ref().map(|torch| format!("{}{}", torch.version.major(), torch.version.minor()));
            series.is_some_and(|series| digits.strip_prefix(&series).is_some_and(|patch| patch.len() < 2))
        });
        let suits_cuda =
            digits_after("cu").zip(self.cuda).is_none_or(|(digits, cuda)| digits.starts_with(&cuda.major.to_string()));
        let other_abi = self.torch.as_ref().map(|torch| format!("cxx11abi{}", !torch.has_cxx11_abi));
        suits_python
            && suits_platform
            && suits_torch
            && suits_cuda
            && !local.contains("cpu")
            && other_abi.is_none_or(|other| !local.contains(&other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_makers_names_are_read() {
        let cuda = Some(CudaVersion::new(12, 4));
        let torch = Torch { version: Version::new(&[2, 5, 1]), cuda, has_cxx11_abi: false, build: String::new() };
        let platform = Platform { os: Os::Linux, arch: Arch::X86_64 };
        let target =
            Target { torch: Some(torch), cuda, gpus: Vec::new(), python_minor: 11, is_free_threaded: false, platform };
        for (name, fits) in [
            ("1+cu12torch2.5cxx11abiFALSE-cp311-cp311-linux_x86_64", true),
            ("1+cu12torch2.5cxx11abiTRUE-cp311-cp311-linux_x86_64", false),
            ("1+cu11torch2.5cxx11abiFALSE-cp311-cp311-linux_x86_64", false),
            ("1+cu.12.4.torch.2.5-cp39-abi3-manylinux_2_28_x86_64", true),
            ("1+cu.12.4.torch.2.11-cp311-cp311-manylinux_2_28_x86_64", false),
            ("1+pt25cu121-cp311-cp311-linux_x86_64", true),
            ("1+pt25cpu-cp311-cp311-linux_x86_64", false),
            ("1+torch250cu124-cp311-cp311-linux_x86_64", true),
            ("1-py3-none-linux_x86_64", true),
            ("1-cp312-abi3-linux_x86_64", false),
            ("1-cp311-cp311-win_amd64", false),
            ("1-cp311-cp311-manylinux_2_28_aarch64", false),
        ] {
            assert_eq!(target.admits(&WheelName::parse(&format!("a-{name}.whl")).unwrap()), fits, "{name}");
        }
    }
}
