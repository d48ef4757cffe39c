//! One package to install, and where it comes from.

use std::fmt;

use pep508_rs::Requirement;

use crate::CudaVersion;
use crate::requirement::parse_requirement;

#[derive(Clone, Debug, PartialEq)]
pub struct Install {
    pub requirement: Requirement,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    /// Whatever the user's installer is set to.
    UsersIndex,
    /// PyTorch's index for one CUDA.
    PyTorch(CudaVersion),
    /// conda-forge, under this specification.
    Conda(String),
    /// It must be compiled against the environment's PyTorch.
    AddOn(Compilation),
}

/// How to compile an add-on by hand.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Compilation {
    pub variables: Vec<(String, String)>,
    /// Where it is not published under its name.
    pub location: Option<String>,
    /// Whether it does without torch, so that the installer may fetch its build tools.
    pub is_isolated: bool,
}

impl Install {
    /// `None` if the text is no requirement.
    pub fn new(requirement: &str, source: Source) -> Option<Self> {
        Some(Self { requirement: parse_requirement(requirement)?, source })
    }

    pub fn from_users_index(requirement: &str) -> Option<Self> {
        Self::new(requirement, Source::UsersIndex)
    }

    pub fn name(&self) -> &str {
        self.requirement.name.as_ref()
    }

    pub fn conda_specification(&self) -> Option<&str> {
        if let Source::Conda(text) = &self.source { Some(text) } else { None }
    }

    pub fn pytorch_index(&self) -> Option<CudaVersion> {
        if let Source::PyTorch(cuda) = self.source { Some(cuda) } else { None }
    }
}

impl fmt::Display for Install {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.requirement.fmt(formatter)
    }
}

/// PyTorch's index, or the user's mirror of it. A mirror's address may hold a password, so this has no `Debug`.
#[derive(Clone)]
pub struct PyTorchIndex(String);

impl PyTorchIndex {
    pub const VARIABLE: &str = "CUDAMEND_PYTORCH_MIRROR";
    const OFFICIAL: &str = "https://download.pytorch.org/whl";

    pub fn current() -> Self {
        let mirror = std::env::var(Self::VARIABLE).unwrap_or_default();
        let address = Some(mirror.trim()).filter(|mirror| !mirror.is_empty());
        Self(address.unwrap_or(Self::OFFICIAL).trim_end_matches('/').to_owned())
    }

    /// The one to write into a project's files, which must hold no password.
    pub fn to_share() -> Self {
        Some(Self::current()).filter(|index| !index.is_secret()).unwrap_or(Self(Self::OFFICIAL.to_owned()))
    }

    pub fn url(&self, cuda: CudaVersion) -> String {
        format!("{}/{}", self.0, cuda.tag())
    }

    /// An address on PyTorch's own index, as it is on this one. Any other address stays as it is.
    pub fn in_place_of(&self, address: &str) -> String {
        address.strip_prefix(Self::OFFICIAL).map_or(address.to_owned(), |rest| format!("{}{rest}", self.0))
    }

    pub fn is_secret(&self) -> bool {
        crate::has_secrets(&self.0)
    }
}
