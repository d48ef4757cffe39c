//! What a base image holds, as far as its name says.

use cudamend_core::{CudaVersion, Version};
use cudamend_project::{Image, Written};

use super::tables::TABLES;

#[derive(Clone, Debug)]
pub(super) struct ImageFacts<'p> {
    pub reference: &'p Written,
    pub kind: Kind,
    pub cuda: Option<CudaVersion>,
    pub has_nvcc: bool,
    pub has_libraries: bool,
    pub cudnn: Option<u32>,
    pub python: Option<u32>,
    pub ubuntu: Option<&'p str>,
    pub torch: Option<pep440_rs::Version>,
    /// Whether it may hold more than is said here.
    pub is_open: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Cuda,
    PyTorch,
    /// A system or a Python, with nothing of CUDA.
    Plain,
    Unknown,
}

/// The minor version of the Python in the `pytorch/pytorch` image of a torch.
pub(super) fn python_in_pytorch_image(torch: &pep440_rs::Version) -> Option<u32> {
    TABLES.pytorch_images.range(..=torch).next_back().map(|(_, &minor)| minor)
}

impl<'p> ImageFacts<'p> {
    pub fn of(image: &'p Image) -> Self {
        let text = image.reference.text.split('@').next().unwrap_or_default();
        let (name, tag) = text.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((text, ""));
        let part = |start: &str| tag.split('-').find_map(|part| part.strip_prefix(start));
        let version = Version::leading(tag);
        let kind = match name.rsplit('/').next().unwrap_or_default() {
            _ if version.is_none() => Kind::Unknown,
            "cuda" | "cudagl" if name.contains("nvidia/") => Kind::Cuda,
            "pytorch" if name.ends_with("pytorch/pytorch") && part("cuda").is_some() => Kind::PyTorch,
            "python" | "ubuntu" | "debian" => Kind::Plain,
            _ => Kind::Unknown,
        };
        let cuda = match kind {
            Kind::Cuda => version.as_ref().map(Version::as_cuda),
            Kind::PyTorch => part("cuda").and_then(|release| release.parse().ok()),
            _ => None,
        };
        let ubuntu = part("ubuntu").or(Some(tag).filter(|_| name.ends_with("ubuntu")));
        let torch = version.as_ref().filter(|_| kind == Kind::PyTorch).and_then(|it| it.to_string().parse().ok());
        let python = match name.ends_with("python") {
            _ if let Some(torch) = &torch => python_in_pytorch_image(torch),
            true => version.as_ref().filter(|version| version.parts().len() > 1).map(Version::minor),
            false => ubuntu.and_then(|release| TABLES.pythons.get(release).copied()),
        };
        let adds_cuda = image.system_packages.iter().any(|name| name.contains("cuda") || name.contains("cudnn"));
        let is_devel = part("devel").is_some();
        Self {
            reference: &image.reference,
            kind,
            cuda,
            has_nvcc: cuda.is_some() && is_devel,
            has_libraries: cuda.is_some() && (is_devel || (kind == Kind::Cuda && part("runtime").is_some())),
            // The tags stopped giving cuDNN's number with 9.
            cudnn: part("cudnn").filter(|_| kind == Kind::Cuda).map(|major| major.parse().unwrap_or(9)),
            python: python.filter(|_| !image.has_other_python),
            ubuntu,
            torch,
            is_open: kind == Kind::Unknown || adds_cuda || image.runs_scripts,
        }
    }

    /// The same image for another CUDA. `torch` is for an image that holds one, and `python` is given if it changes.
    pub fn renamed(
        &self,
        cuda: CudaVersion,
        torch: Option<&pep440_rs::Version>,
        cudnn: Option<u32>,
        python: Option<u32>,
    ) -> Option<String> {
        let name = self.reference.text.split('@').next()?.rsplit_once(':')?.0;
        let flavour = match () {
            () if self.has_nvcc => "devel",
            () if self.has_libraries || self.kind == Kind::PyTorch || cudnn.is_some() => "runtime",
            () => "base",
        };
        let with_python =
            TABLES.pythons.iter().find(|(_, minor)| Some(**minor) == python).map(|(release, _)| release.as_str());
        let tag = match self.kind {
            Kind::Cuda => cudamend_plan::image_tag(cuda, cudnn, flavour, with_python.or(self.ubuntu)),
            Kind::PyTorch => format!("{}-cuda{cuda}-cudnn{}-{flavour}", torch?, cudnn?),
            Kind::Plain if self.ubuntu.is_some() => with_python?.to_owned(),
            Kind::Plain => {
                let variant = self
                    .reference
                    .text
                    .rsplit_once(':')?
                    .1
                    .trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
                format!("3.{}{}", python?, if variant.starts_with("-slim") { "-slim" } else { "" })
            }
            Kind::Unknown => return None,
        };
        Some(format!("{name}:{tag}"))
    }
}
