//! Failures that no change of packages cures.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;

use crate::Failure;
use crate::traceback::pattern;

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    /// At this file and line.
    OwnCode(String),
    Memory,
    /// It was ended by SIGKILL.
    Killed,
    /// It ran with the packages in this folder.
    OtherEnvironment(String),
    /// Weights, data or settings.
    File(Option<String>),
    Network,
    /// `torch.load` refused it. An older torch would not, but only because it lacks that safety check.
    Checkpoint,
    SystemLibrary(String),
    /// No table says which package has this module, and a package of its own name may be a stranger's.
    UnknownModule(String),
    /// The standard library of this Python lacks what is described.
    Python(String),
    /// The releases could not be read, for this reason.
    Index(String),
    Unknown,
}

static LIBRARY: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"([A-Za-z0-9_.+-]+\.so[0-9.]*): cannot open shared object"));
static FILE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?:No such file or directory:?|(?:have a|no) file named) ['"]?([^'"\n ]+)"#));

impl Cause {
    /// What the message alone shows.
    pub fn stated_by(failure: &Failure) -> Option<Self> {
        let root = failure.root();
        let (class, message) = (root.class.as_str(), root.message.as_str());
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.to_lowercase().contains(phrase));
        let found = |form: &Regex| Some(form.captures(message)?[1].to_owned());
        let network = ["ConnectionError", "ConnectError", "URLError", "gaierror", "NameResolutionError", "ProxyError"];
        let is_hub_out_of_reach = failure.chain().iter().any(|it| it.class == "LocalEntryNotFoundError");
        if class.ends_with("MemoryError") || says(&["out of memory", "can't allocate memory", "cannot allocate memory"])
        {
            Some(Self::Memory)
        } else if failure.chain().iter().any(|it| it.message.contains("Weights only load failed")) {
            Some(Self::Checkpoint)
        } else if let Some(library) = found(&LIBRARY) {
            Some(Self::SystemLibrary(library))
        } else if is_hub_out_of_reach
            || network.contains(&class)
            || says(&["couldn't connect to", "network is unreachable"])
        {
            Some(Self::Network)
        } else {
            let file = found(&FILE);
            (file.is_some() || class == "FileNotFoundError").then_some(Self::File(file))
        }
    }

    /// Whether it is known to lie outside the packages.
    pub fn is_named(&self) -> bool {
        !matches!(self, Self::Index(_) | Self::Unknown)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OwnCode(place) => write!(formatter, "the error is raised in the program's own code, at {place}"),
            Self::Memory => write!(formatter, "it ran out of memory: use a smaller model or batch, or free some"),
            Self::Killed => write!(formatter, "it was killed, as the system does when memory runs out"),
            Self::OtherEnvironment(site) => {
                write!(formatter, "it runs in another environment, {site}: name that with --python")
            }
            Self::File(Some(file)) => write!(formatter, "it needs the file `{file}`, which is not there"),
            Self::File(None) => write!(formatter, "it needs a file that is not there, such as weights or data"),
            Self::Checkpoint => write!(
                formatter,
                "torch refuses a checkpoint that holds more than weights. If you trust its source, set \
                 TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1; the file can then run any code"
            ),
            Self::Network => write!(formatter, "it could not reach a server"),
            Self::SystemLibrary(name) => {
                write!(formatter, "it needs the library {name}, which no installed package has")
            }
            Self::UnknownModule(module) => write!(
                formatter,
                "it imports `{module}`, and cudamend knows no package that provides it: see the project's README, or \
                 run it from the folder that holds that module"
            ),
            Self::Python(what) => write!(formatter, "it is written for another Python: this one lacks {what}"),
            Self::Index(why) => write!(formatter, "the releases on the package index could not be read: {why}"),
            Self::Unknown => write!(formatter, "no cure is known for it"),
        }
    }
}
