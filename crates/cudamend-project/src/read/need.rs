//! One requirement as pip takes it: a name with a range, a wheel, an address or a folder.

use pep440_rs::VersionSpecifiers;
use pep508_rs::MarkerTree;

use super::{Outcome, ranges};
use crate::model::{Dialect, Item, Need, Origin, Spelling, WheelName};
use crate::{ReadError, Written};

const LONGEST_REQUIREMENT: usize = 4096;
/// A marker's tree can grow with the power of its comparisons.
const MOST_COMPARISONS: usize = 400;
const ARCHIVES: [&str; 5] = [".tar.gz", ".zip", ".tgz", ".tar.bz2", ".tar.xz"];

pub(crate) fn normalised(name: &str) -> String {
    name.split(['-', '_', '.']).filter(|part| !part.is_empty()).collect::<Vec<_>>().join("-").to_ascii_lowercase()
}

pub(super) fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-_.".contains(character)
}

pub(super) fn marker(text: &str) -> Option<MarkerTree> {
    let is_modest = text.matches(['(', '=', '<', '>']).count() + text.matches(" in ").count() <= MOST_COMPARISONS;
    let has_huge_number = text.split(|c: char| !c.is_ascii_digit()).any(|number| number.len() > 18);
    // The parser cuts its error's excerpt in the middle of a longer character.
    if is_modest && !has_huge_number && text.is_ascii() { text.parse().ok() } else { None }
}

pub(super) fn marker_at(written: &Written) -> Outcome<MarkerTree> {
    let text = written.text.trim();
    marker(text).ok_or_else(|| ReadError::at(&written.location, format!("`{text}` is not an environment marker")))
}

/// The file that an address ends in.
pub(super) fn last_part(address: &str) -> String {
    let path = address.split(['#', '?']).next().unwrap_or_default().trim_end_matches(['/', '\\']);
    path.rsplit(['/', '\\']).next().unwrap_or_default().replace("%2B", "+").replace("%2b", "+")
}

pub(super) fn wheel_name(address: &str) -> Option<WheelName> {
    let file = last_part(address);
    let [name, version, .., python, abi, platform] = file.strip_suffix(".whl")?.split('-').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    Some(WheelName {
        name: normalised(name),
        version: version.parse().ok()?,
        python_tag: python.to_owned(),
        abi_tag: abi.to_owned(),
        platform_tag: platform.to_owned(),
    })
}

/// What an address or a path leads to, and the name that it suggests.
pub(super) fn located(address: &str) -> (String, Origin) {
    if let Some(file) = wheel_name(address) {
        return (file.name.clone(), Origin::Wheel { address: address.to_owned(), file });
    }
    let local = address.strip_prefix("file://").or(address.strip_prefix("file:"));
    if local.is_none() && (address.contains("://") || address.starts_with("git+") || is_archive(address)) {
        let egg = address.split_once("egg=").and_then(|(_, name)| name.split(['&', '[', '=', '<', '>']).next());
        // Old pip took a version after the name, as in `egg=tool-1.2`.
        let egg = egg.map(|egg| match egg.rsplit_once('-') {
            Some((name, version)) if version.contains('.') && version.parse::<pep440_rs::Version>().is_ok() => name,
            _ => egg,
        });
        // A branch after `@` may have slashes of its own.
        let host_end = address.find("://").and_then(|at| Some(at + 3 + address[at + 3..].find('/')?)).unwrap_or(0);
        let repository = address[host_end..].split('@').next().unwrap_or_default();
        let last = last_part(repository.split("/archive/").next().unwrap_or_default());
        return (normalised(egg.unwrap_or(last.trim_end_matches(".git"))), Origin::Remote(address.to_owned()));
    }
    let path = local.unwrap_or(address).split("#egg=").next().unwrap_or_default().to_owned();
    (normalised(&last_part(&path)), Origin::Folder { path, is_editable: false, has_kernels: None })
}

/// An address that leads to a folder inside a repository or an archive.
pub(super) fn within(address: &str, subdirectory: Option<&str>) -> String {
    subdirectory.map_or(address.to_owned(), |folder| format!("{address}#subdirectory={folder}"))
}

/// A repository as pip takes it.
pub(super) fn git_address(repository: &str, revision: Option<&str>, subdirectory: Option<&str>) -> String {
    let repository = repository.trim_start_matches("git+");
    // git's short form `user@host:path` is no URL.
    let url = match repository.split_once(':') {
        Some((host, path)) if !path.starts_with("//") && host.contains('@') => format!("ssh://{host}/{path}"),
        _ => repository.to_owned(),
    };
    let revision = revision.map(|revision| format!("@{revision}")).unwrap_or_default();
    within(&format!("git+{url}{revision}"), subdirectory)
}

fn is_archive(text: &str) -> bool {
    ARCHIVES.iter().any(|ending| text.ends_with(ending))
}

fn extras_in(text: &str) -> Vec<String> {
    text.split(',').map(str::trim).filter(|extra| !extra.is_empty()).map(normalised).collect()
}

/// A need with no limit, to be filled in.
pub(super) fn plain(name: String, written: Written, spelling: Spelling) -> Need {
    Need {
        name,
        extras: Vec::new(),
        range: VersionSpecifiers::empty(),
        marker: MarkerTree::TRUE,
        origin: Origin::Index(None),
        is_constraint: false,
        is_override: false,
        hashes: Vec::new(),
        is_name_guessed: false,
        written,
        spelling,
    }
}

/// `is_path`: the text is known to be an address or a folder, as after `-e`.
pub(super) fn parse(written: &Written, item: Item, is_path: bool) -> Outcome<Need> {
    let text = written.text.as_str();
    if text.len() > LONGEST_REQUIREMENT {
        let reason = format!("this requirement is longer than {LONGEST_REQUIREMENT} characters");
        return Err(ReadError::at(&written.location, reason));
    }
    let refuse = |why: &str| ReadError::at(&written.location, format!("`{text}` is not a requirement: {why}"));
    // A semicolon may be part of an address.
    let separator =
        if text.contains("://") { text.find("; ").or(text.find(" ;").map(|at| at + 1)) } else { text.find(';') };
    let body = text[..separator.unwrap_or(text.len())].trim_end();
    let name_end = body.find(|c| !is_name_character(c)).unwrap_or(body.len());
    let after_name = body[name_end..].trim_start();
    let (extras, rest) = match after_name.strip_prefix('[') {
        Some(inside) => inside.split_once(']').ok_or_else(|| refuse("its `[` is not closed"))?,
        None => ("", after_name),
    };
    let rest = rest.trim_start();
    let is_named_address = rest.starts_with('@') && name_end > 0 && !body.starts_with("git@");
    let looks_like_path =
        body.starts_with('.') || body.contains(['/', '\\']) || body.ends_with(".whl") || is_archive(body);

    let mut need = plain(String::new(), written.clone(), Spelling::Text { name_end, version_end: body.len(), item });
    if !is_named_address && (is_path || looks_like_path) {
        let (address, extras) = body.strip_suffix(']').and_then(|open| open.rsplit_once('[')).unwrap_or((body, ""));
        (need.name, need.origin) = located(address);
        let egg = address.split_once("#egg=").or(address.split_once("&egg=")).map(|(_, egg)| egg);
        let egg_extras = egg.and_then(|egg| egg.split_once('[')?.1.split(']').next());
        need.is_name_guessed = egg.is_none() && !matches!(need.origin, Origin::Wheel { .. });
        need.extras = extras_in(egg_extras.unwrap_or(extras));
        need.spelling = Spelling::Text { name_end: 0, version_end: body.len(), item };
    } else {
        let name = &body[..name_end];
        if !name.starts_with(|c: char| c.is_ascii_alphanumeric()) || name.ends_with(['-', '_', '.']) {
            return Err(refuse("it does not start with a package's name"));
        }
        (need.name, need.extras) = (normalised(name), extras_in(extras));
        if is_named_address {
            need.origin = located(rest[1..].trim()).1;
        } else {
            let range = rest.strip_prefix('(').and_then(|inside| inside.strip_suffix(')')).unwrap_or(rest);
            let is_conda = range.starts_with('=') && !range.starts_with("==");
            let why = if is_conda { "pip wants `==`, and `=` is conda's" } else { "its versions cannot be read" };
            need.range = ranges::parse(range, Dialect::Pep440).ok_or_else(|| refuse(why))?;
        }
    }
    if let Some(separator) = separator {
        need.marker = marker_at(&written.after(separator + 1))?;
    }
    Ok(need)
}
