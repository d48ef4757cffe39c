//! What the user names for installing, in any of the forms that pip takes.

use std::path::{Path, PathBuf};

use cudamend_core::requirement::{normalised, parse_requirement};
use cudamend_core::{Host, HostPath, ParseError, without_secrets};
use cudamend_packages::known;
use cudamend_plan::Wish;
use cudamend_store::WheelName;
use pep508_rs::{ExtraName, Requirement};
use serde_json::{Value, json};

#[derive(Clone, Debug, PartialEq)]
pub enum Wanted {
    Named(Requirement),
    Direct(Direct),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Direct {
    pub location: Location,
    pub name: Option<String>,
    pub extras: Vec<ExtraName>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Location {
    /// A file or an address.
    Wheel(String),
    /// A source archive's file or address, or a repository.
    Source(String),
    Folder(PathBuf),
}

const ARCHIVES: [&str; 6] = [".tar.gz", ".tgz", ".zip", ".tar.bz2", ".tar.xz", ".tar"];

impl Wanted {
    pub fn parse(host: &dyn Host, text: &str) -> Result<Self, ParseError> {
        let text = text.trim();
        let refuse = |expected: &str| ParseError::new(&without_secrets(text), expected);
        let named =
            text.split_once('@').and_then(|(name, place)| Some((parse_requirement(name.trim())?, place.trim())));
        let (named, place) =
            match named.filter(|(name, place)| name.version_or_url.is_none() && place.contains(['/', '\\'])) {
                Some((named, place)) => (Some(named), place),
                // pip takes extras after a path too.
                None => match text.strip_suffix(']').and_then(|text| text.rsplit_once('[')) {
                    Some((place, extras)) if looks_like_a_place(place) => {
                        (parse_requirement(&format!("unnamed[{extras}]")), place)
                    }
                    _ => (None, text),
                },
            };
        if !looks_like_a_place(place) {
            return Self::named(host, text).map_err(|expected| refuse(&expected));
        }
        let path = match url::Url::parse(place) {
            Ok(url) if url.scheme() == "file" => url.to_file_path().ok(),
            Ok(_) if place.contains("://") => None,
            _ => Some(host.absolute(Path::new(place)).to_path_buf()),
        };
        let wheel = WheelName::at(&path.as_ref().map_or(place.to_owned(), |path| path.display().to_string()));
        let location = match path {
            None if wheel.is_some() => Location::Wheel(place.to_owned()),
            // A repository's page, as it is copied from a browser.
            None if place.starts_with("http") && !ARCHIVES.iter().any(|end| place.contains(end)) => {
                Location::Source(format!("git+{place}"))
            }
            None => Location::Source(place.to_owned()),
            Some(path) if ["setup.py", "pyproject.toml"].iter().any(|name| path.join(name).is_file()) => {
                Location::Folder(path)
            }
            Some(path) if path.is_dir() => {
                return Err(refuse(
                    "a folder with a setup.py or a pyproject.toml; if it is a submodule, run `git submodule update --init --recursive`",
                ));
            }
            Some(path) if !path.is_file() => return Err(refuse("a file or a folder that exists")),
            Some(path) if wheel.is_some() => Location::Wheel(path.display().to_string()),
            Some(_) if place.ends_with(".whl") => {
                return Err(refuse("named as a wheel is, with its version and tags: give it its original name"));
            }
            Some(path) if ARCHIVES.iter().any(|end| place.ends_with(end)) => {
                Location::Source(path.display().to_string())
            }
            Some(_) => return Err(refuse("a wheel or a source archive")),
        };
        let egg = place.split_once("egg=").and_then(|(_, rest)| rest.split(['&', '[']).next()).map(normalised);
        let given = named.as_ref().map(|named| named.name.to_string()).filter(|name| name != "unnamed");
        let name = wheel.map(|wheel| wheel.package).or(given).or(egg);
        Ok(Self::Direct(Direct { location, name, extras: named.map(|named| named.extras).unwrap_or_default() }))
    }

    pub fn folder(folder: PathBuf, name: Option<String>) -> Self {
        Self::Direct(Direct { location: Location::Folder(folder), name, extras: Vec::new() })
    }

    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Named(requirement) => Some(requirement.name.as_ref()),
            Self::Direct(direct) => direct.name.as_deref(),
        }
    }

    pub(crate) fn title(&self) -> String {
        match self {
            Self::Named(requirement) => requirement.to_string(),
            Self::Direct(direct) => direct.location.title(),
        }
    }

    /// A stray word would fetch a stranger's package of that name. The error says what was expected.
    fn named(host: &dyn Host, text: &str) -> Result<Self, String> {
        let (plain, _) = text.split_once(';').unwrap_or((text, ""));
        let wish = Wish::typed(plain.trim())
            .map_err(|_| "a requirement such as flash-attn==2.8.3, a file, a folder or an address")?;
        let marker = parse_requirement(text).map(|full| full.marker).unwrap_or_default();
        let name = wish.requirement.name.as_ref();
        let is_number =
            |text: &str| text.starts_with(|c: char| c.is_ascii_digit()) && !text.contains(char::is_alphabetic);
        let is_cuda = name.strip_prefix("cu").is_some_and(|rest| {
            rest == "da" || rest.trim_start_matches("da").trim_start_matches('-').parse::<u32>().is_ok()
        });
        let wrong = match () {
            () if is_number(name.trim_start_matches('v')) => {
                Some("a package: join a version to its name, as in torch==2.5".to_owned())
            }
            () if is_cuda || ["python", "gpu", "cudnn", "cudatoolkit", "install", "and", "with"].contains(&name) => {
                Some(
                    "a package that `install` takes: it chooses the CUDA itself, and keeps the environment's Python"
                        .to_owned(),
                )
            }
            () if [".txt", ".toml", ".yml", ".yaml", ".lock", ".in"].iter().any(|end| text.ends_with(end)) => {
                Some(format!("a package: for a project's file, use `cudamend install --project {text}`"))
            }
            () if known::package(name).is_none() && host.is_file(&HostPath::from(text).join("setup.py")) => {
                Some(format!("clear: write ./{text} for the folder here, or {text}>=0 for the package on the index"))
            }
            () => None,
        };
        wrong.map_or(Ok(Self::Named(Requirement { marker, ..wish.requirement })), Err)
    }

    /// Where an installed package came from, if that was not an index (PEP 610). An editable one has no such place.
    pub(crate) fn from_record(host: &dyn Host, name: &str, metadata: &HostPath) -> Option<Result<Direct, String>> {
        let record: Value = serde_json::from_str(&host.read_text(&metadata.join("direct_url.json"))?).ok()?;
        let url = record["url"].as_str()?;
        if record["dir_info"]["editable"] == true {
            return Some(Err(format!("it is installed in editable mode from {url}, and must be compiled there")));
        }
        let (vcs, subfolder) = (&record["vcs_info"], record["subdirectory"].as_str());
        let place = match vcs["vcs"].as_str().zip(vcs["commit_id"].as_str()) {
            Some((vcs, commit)) => format!("{vcs}+{url}@{commit}"),
            None => url.to_owned(),
        };
        Some(
            match Self::parse(
                host,
                &format!("{place}{}", subfolder.map(|it| format!("#subdirectory={it}")).unwrap_or_default()),
            ) {
                // The same wheel would fail again. Only of a package that we know is it sure what its name leads to.
                Ok(Self::Direct(Direct { location: Location::Wheel(_), .. })) | Err(_)
                    if (known::package(name).is_some() || crate::recipe::Recipe::of(name).is_some()) =>
                {
                    return None;
                }
                Ok(Self::Direct(direct)) if !matches!(direct.location, Location::Wheel(_)) => {
                    Ok(Direct { name: Some(name.to_owned()), ..direct })
                }
                _ => Err(format!(
                    "it came from {url}, which gives no other build: name its source to `cudamend install`"
                )),
            },
        )
    }
}

fn looks_like_a_place(text: &str) -> bool {
    let (before_marker, _) = text.split_once(';').unwrap_or((text, ""));
    before_marker.contains(['/', '\\'])
        || matches!(text, "." | "..")
        || ARCHIVES.iter().chain(&[".whl"]).any(|end| text.ends_with(end))
}

impl Location {
    pub fn title(&self) -> String {
        match self {
            Self::Wheel(text) | Self::Source(text) => without_secrets(text).into_owned(),
            Self::Folder(path) => path.display().to_string(),
        }
    }

    /// The `direct_url.json` of a package that was built from here, so that `pip freeze` and `fix` find its source.
    pub fn record(&self, commit: Option<String>) -> Option<Value> {
        let text = match self {
            Self::Folder(path) => {
                return Some(json!({ "url": url::Url::from_file_path(path).ok()?.as_str(), "dir_info": {} }));
            }
            Self::Wheel(text) | Self::Source(text) => text,
        };
        let mut url = url::Url::parse(text)
            .ok()
            .filter(|_| text.contains("://"))
            .or_else(|| url::Url::from_file_path(text).ok())?;
        let subfolder =
            url.fragment().and_then(|it| Some(it.split_once("subdirectory=")?.1.split('&').next()?.to_owned()));
        let _ = (url.set_password(None), url.set_fragment(None), url.set_query(None));
        if !url.scheme().ends_with("ssh") {
            let _ = url.set_username("");
        }
        let mut record = match url.scheme().split_once('+').map(|(vcs, _)| vcs.to_owned()) {
            Some(vcs) => {
                let path = url.path().to_owned();
                let (path, revision) = path.rsplit_once('@').unwrap_or((&path, "HEAD"));
                url.set_path(path);
                let info = json!({ "vcs": vcs, "commit_id": commit.as_deref().unwrap_or(revision) });
                json!({ "url": url.as_str().split_once('+')?.1, "vcs_info": info })
            }
            None => json!({ "url": url.as_str(), "archive_info": {} }),
        };
        subfolder.into_iter().for_each(|subfolder| record["subdirectory"] = subfolder.into());
        Some(record)
    }
}
