//! The commit that a git requirement meant on some date. uv's own date does not reach repositories.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use cudamend_core::host::LiveHost;
use cudamend_core::{Host, child, without_secrets};
use jiff::Timestamp;

use crate::InstallerError;

const TIME_LIMIT: Duration = Duration::from_secs(1800);

/// `git+URL@REVISION#FRAGMENT`. It has no `Debug`, since the URL may hold a password.
#[derive(Clone)]
pub struct GitAddress {
    url: String,
    revision: Option<String>,
    fragment: Option<String>,
}

impl fmt::Display for GitAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "git+{}", self.url)?;
        self.revision.iter().try_for_each(|revision| write!(formatter, "@{revision}"))?;
        self.fragment.iter().try_for_each(|fragment| write!(formatter, "#{fragment}"))
    }
}

impl GitAddress {
    pub fn parse(address: &str) -> Option<Self> {
        let address = address.strip_prefix("git+").or(address.starts_with("git://").then_some(address))?;
        let (address, fragment) = address.split_once('#').map_or((address, None), |(url, rest)| (url, Some(rest)));
        let (scheme, rest) = address.split_once("://")?;
        // GitHub turned the unencrypted protocol off in 2022.
        let scheme = if scheme == "git" && rest.starts_with("github.com/") { "https" } else { scheme };
        let (host, path) = rest.split_at(rest.find('/')?);
        let (path, revision) = path.rsplit_once('@').map_or((path, None), |(path, it)| (path, Some(it.to_owned())));
        Some(Self { url: format!("{scheme}://{host}{path}"), revision, fragment: fragment.map(str::to_owned) })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn subdirectory(&self) -> Option<&str> {
        self.fragment.as_deref()?.split('&').find_map(|part| part.strip_prefix("subdirectory="))
    }

    /// The revision, if it is a commit's hash.
    pub fn commit(&self) -> Option<&str> {
        self.revision.as_deref().filter(|it| it.len() >= 7 && it.bytes().all(|byte| byte.is_ascii_hexdigit()))
    }

    fn git(&self, host: &LiveHost, folder: &Path, arguments: &[&str]) -> Result<String, InstallerError> {
        let shown = || without_secrets(&self.url).into_owned();
        let mut command =
            host.command(&host.which(host.variables(), "git").ok_or_else(|| InstallerError::NoGit(shown()))?);
        // As a setting in a variable, the address is on no command line of ours and in no file.
        let count: u32 = host.variables().text("GIT_CONFIG_COUNT").and_then(|it| it.parse().ok()).unwrap_or(0);
        command.env("GIT_CONFIG_COUNT", (count + 1).to_string()).env("GIT_DIR", folder).current_dir(folder);
        command.env(format!("GIT_CONFIG_KEY_{count}"), "remote.origin.url");
        command.env(format!("GIT_CONFIG_VALUE_{count}"), &self.url).env("GIT_TERMINAL_PROMPT", "0");
        let outcome = child::run(command.args(arguments), TIME_LIMIT)?;
        let output = format!("{}\n{}", shown(), without_secrets(&outcome.last_lines(4)));
        outcome.succeeded().then_some(outcome.stdout).ok_or(InstallerError::Failed { program: "git", output })
    }

    /// The same address at the commit that its branch had on `date`, or has now. A tag or a commit stays as it is.
    pub fn as_of(&self, host: &LiveHost, date: Option<Timestamp>) -> Result<Self, InstallerError> {
        if self.commit().is_some() {
            return Ok(self.clone());
        }
        let folder = tempfile::tempdir()?;
        let git = |arguments: &[&str]| self.git(host, folder.path(), arguments);
        git(&["init", "--quiet", "--bare"])?;
        let branch = self.revision.as_ref().map_or("HEAD".to_owned(), |name| format!("refs/heads/{name}"));
        let listed = git(&["ls-remote", "origin", &branch])?;
        let Some(newest) = listed.split_whitespace().next() else { return Ok(self.clone()) };
        let commit = match date {
            None => newest.to_owned(),
            Some(date) => {
                git(&["fetch", "--quiet", "--no-tags", "--filter=tree:0", "origin", &branch])?;
                let before = format!("--min-age={}", date.as_second());
                let found = git(&["rev-list", "--max-count=1", "--first-parent", &before, "FETCH_HEAD"])?;
                // A repository that is younger than the date has moved or been rewritten.
                found.split_whitespace().next().unwrap_or(newest).to_owned()
            }
        };
        Ok(Self { revision: Some(commit), ..self.clone() })
    }
}
