//! Where the user's installer looks for packages. The installer itself is asked, since it has many files of settings.

use std::path::Path;
use std::time::Duration;

use cudamend_core::formats::hook::DISABLE_VARIABLE;
use cudamend_core::host::LiveHost;
use cudamend_core::{Host, child};
use url::Url;

use crate::find_uv;

const QUESTION_LIMIT: Duration = Duration::from_secs(60);

/// The addresses may hold passwords, so this has no `Debug`.
#[derive(Clone, Default)]
pub struct IndexSettings {
    /// In the order of priority.
    pub indexes: Vec<Url>,
    /// Folders and pages that list the files of all packages together.
    pub find_links: Vec<Url>,
}

impl IndexSettings {
    /// The settings of uv or of the interpreter's pip, whichever is preferred and answers.
    pub fn ask(host: &LiveHost, python: &Path, prefer_uv: bool) -> Option<Self> {
        let answer = |program: &Path, arguments: &[&str]| {
            let mut command = host.command(program);
            command.args(arguments).env(DISABLE_VARIABLE, "1").env("NO_COLOR", "1").env("UV_PYTHON", python);
            let outcome = child::run(&mut command, QUESTION_LIMIT).ok().filter(child::Outcome::succeeded)?;
            Some(Self::parse(&outcome.stdout))
        };
        let uv = || answer(&find_uv(host)?, &["pip", "compile", "-", "--emit-index-url", "--emit-find-links"]);
        let pip = || answer(python, &["-B", "-c", include_str!("pip_settings.py")]);
        let mut settings = if prefer_uv { uv().or_else(pip) } else { pip().or_else(uv) }?;
        let netrc = netrc(host).unwrap_or_default();
        settings.indexes.iter_mut().chain(&mut settings.find_links).for_each(|url| log_in(url, &netrc));
        Some(settings)
    }

    /// One index, by its address or its folder.
    pub fn only(address: &str) -> Self {
        Self::parse(&format!("--index-url {address}"))
    }

    /// Reads the options of a requirements file.
    fn parse(text: &str) -> Self {
        let given = |option: &'static str| {
            let addresses = text.lines().filter_map(move |line| line.strip_prefix(option)).map(str::trim);
            addresses.filter_map(|address| {
                let url = Url::parse(address).ok().filter(|url| url.scheme().len() > 1);
                url.or_else(|| Url::from_file_path(std::path::absolute(address).ok()?).ok())
            })
        };
        Self {
            indexes: given("--extra-index-url ").chain(given("--index-url ")).collect(),
            find_links: given("--find-links ").collect(),
        }
    }
}

fn netrc(host: &LiveHost) -> Option<String> {
    let variables = host.variables();
    let in_home = |name| Some(variables.path("HOME").or_else(|| variables.path("USERPROFILE"))?.join(name));
    [variables.path("NETRC"), in_home(".netrc"), in_home("_netrc")].iter().flatten().find_map(|it| host.read_text(it))
}

/// Gives an address without a password the one that a netrc file has for its host.
fn log_in(url: &mut Url, netrc: &str) {
    let words: Vec<_> = netrc.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace).collect();
    let is_its = |pair: &[&str]| pair[0] == "machine" && Some(pair[1]) == url.host_str();
    let Some(start) = words.windows(2).position(is_its).filter(|_| url.password().is_none()) else { return };
    let entry = || words[start + 2..].chunks_exact(2).take_while(|pair| !matches!(pair[0], "machine" | "default"));
    let value = |key| entry().find(|pair| pair[0] == key).map(|pair| pair[1].replace('%', "%25"));
    if let Some((login, password)) = value("login").zip(value("password")) {
        let _ = url.set_username(&login).and_then(|()| url.set_password(Some(&password)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extra_indexes_come_first_and_a_netrc_entry_serves_only_its_host() {
        let mut settings = IndexSettings::parse("--index-url https://a.test/s\n--extra-index-url https://b.test/s\n");
        let netrc = "machine b.test login ada\n  password p%w\nmachine c.test login x password y";
        settings.indexes.iter_mut().for_each(|url| log_in(url, netrc));
        let addresses: Vec<_> = settings.indexes.iter().map(Url::as_str).collect();
        assert_eq!(addresses, ["https://ada:p%25w@b.test/s", "https://a.test/s"]);
    }
}
