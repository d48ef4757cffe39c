//! The options of `pip install` and `uv pip install`, on a command line or in a requirements file.

use super::{Outcome, Reader, joined, need};
use crate::model::{Inclusion, Index, IndexKind, Item, Need, Origin, Step, Tool, Unread};
use crate::{ReadError, Written};

/// Where a requirement stands.
pub(super) struct Context<'a> {
    /// What its paths start from.
    pub folder: &'a str,
    pub is_constraint: bool,
    pub item: Item,
    /// In an image, a file may have come from anywhere.
    pub may_be_absent: bool,
    /// Whether the folder is another repository's, so that nothing in it is among the project's files.
    pub is_elsewhere: bool,
}

impl<'a> Context<'a> {
    pub fn of_file(folder: &'a str, item: Item) -> Self {
        Self { folder, is_constraint: false, item, may_be_absent: false, is_elsewhere: false }
    }

    pub fn in_image(folder: &'a str) -> Self {
        Self { may_be_absent: true, ..Self::of_file(folder, Item::Word) }
    }
}

/// The options that take a value, and that we have no use for.
const WITH_VALUE: &str = "-b -C -p -P -t --abi --all-releases --build-constraint --build-constraints --cache-dir --cert \
    --client-cert --color --config-file --config-setting --config-settings --config-settings-package --default-timeout \
    --directory --exclude --exclude-newer-package --excludes --exists-action --extra --fork-strategy --global-option \
    --group --hash --implementation --install-option --keyring-provider --link-mode --log \
    --no-build-isolation-package --no-sources-package --only-final --platform --prefix --progress-bar --project --proxy \
    --python --python-platform --python-version --refresh-package --reinstall-package --report --resume-retries \
    --retries --root --root-user-action --src --target --timeout --upgrade-group --upgrade-package --upgrade-strategy \
    --use-deprecated --use-feature";

/// What pip takes alone on a line of a requirements file.
const SWITCHES: [&str; 5] = ["--prefer-binary", "--require-hashes", "--no-require-hashes", "--always-unzip", "-Z"];

/// `--name=value` and `-nvalue`.
fn attached(word: &Written) -> (&str, Option<Written>) {
    let text = word.text.as_str();
    match text.split_once('=') {
        Some((name, _)) if text.starts_with("--") => (name, Some(word.after(name.len() + 1))),
        _ if text.len() > 2 && ["-r", "-c", "-e", "-i", "-f"].iter().any(|short| text.starts_with(short)) => {
            (&text[..2], Some(word.after(2)))
        }
        _ => (text, None),
    }
}

fn unquoted(word: Written) -> Written {
    let is_quoted = ['"', '\''].into_iter().any(|quote| word.text.starts_with(quote) && word.text.ends_with(quote));
    if is_quoted && word.text.len() > 1 { word.part(1..word.text.len() - 1) } else { word }
}

/// pip takes the start of a long option for the whole.
fn in_full(name: &str) -> &str {
    let long = ["--extra-index-url", "--index-url", "--find-links", "--requirement", "--constraint", "--editable"];
    long.into_iter().find(|long| name.len() > "--index".len() && long.starts_with(name)).unwrap_or(name)
}

/// Follows pip: a name moves from the other list to this one, `:all:` replaces both, and `:none:` empties this one.
fn choose_format(names: &str, chosen: &mut Vec<String>, other: &mut Vec<String>) {
    for name in names.split(',').map(str::trim).filter(|name| !name.is_empty()) {
        match name {
            ":none:" => chosen.clear(),
            ":all:" => (*chosen, *other) = (vec![name.to_owned()], Vec::new()),
            _ => {
                other.retain(|known| *known != need::normalised(name));
                chosen.push(need::normalised(name));
            }
        }
    }
}

impl Reader<'_> {
    pub(super) fn pip_options_line(&mut self, line: &Written, context: &Context, step: &mut Step) -> Outcome {
        let mut words = line.words();
        // A path may have spaces, and a marker may follow it.
        let takes_path = ["-r", "-c", "-e", "--requirement", "--constraint", "--editable"];
        if words.len() > 2 && takes_path.contains(&&*words[0].text) && !words[2].text.starts_with('-') {
            words = vec![words[0].clone(), line.after(words[0].text.len()).trimmed()];
        }
        self.pip_arguments(&words, context, step)
    }

    pub(super) fn pip_arguments(&mut self, words: &[Written], context: &Context, step: &mut Step) -> Outcome {
        let mut words = words.iter();
        while let Some(word) = words.next() {
            if !word.text.starts_with('-') {
                // pip passes over whatever follows the options of a file's line.
                if context.item == Item::Word && !word.text.is_empty() {
                    self.add_pip(need::parse(word, Item::Word, false)?, context, step)?;
                }
                continue;
            }
            let (name, mut given) = attached(word);
            let mut value = || {
                let value = given.take().or_else(|| words.next().cloned()).map(unquoted);
                value.ok_or_else(|| ReadError::at(&word.location, format!("`{name}` needs a value")))
            };
            let mut index = |url: Written, kind| {
                step.indexes.retain(|index| kind != IndexKind::Main || index.kind != kind);
                step.indexes.push(Index { url, kind, name: None });
            };
            match in_full(name) {
                "-i" | "--index-url" | "--pypi-url" | "--default-index" => index(value()?, IndexKind::Main),
                "--index" if step.tool == Tool::Pip => index(value()?, IndexKind::Main),
                "--extra-index-url" | "--index" => index(value()?, IndexKind::Extra),
                "-f" | "--find-links" => index(value()?, IndexKind::Links),
                "-r" | "--requirement" | "--requirements" => self.included(&value()?, false, context, step)?,
                "-c" | "--constraint" | "--constraints" => self.included(&value()?, true, context, step)?,
                "-e" | "--editable" => {
                    let Some(path) = self.expanded(&value()?) else { continue };
                    let mut need = need::parse(&path, context.item, true)?;
                    if let Origin::Folder { is_editable, .. } = &mut need.origin {
                        *is_editable = true;
                    }
                    self.add_pip(need, context, step)?;
                }
                "--override" | "--overrides" => {
                    let first = step.needs.len();
                    self.included(&value()?, true, context, step)?;
                    step.needs[first..].iter_mut().for_each(|need| need.is_override = true);
                }
                "--no-index" => step.no_index = true,
                "--pre" => step.allows_prereleases = true,
                "--prerelease" => step.allows_prereleases = value()?.text == "allow",
                "--no-binary" => choose_format(&value()?.text, &mut step.no_binary, &mut step.only_binary),
                "--only-binary" => choose_format(&value()?.text, &mut step.only_binary, &mut step.no_binary),
                "--trusted-host" | "--allow-insecure-host" => step.trusted_hosts.push(value()?.text),
                "--index-strategy" => step.set_index_strategy(&value()?.text),
                "--torch-backend" => step.add_torch_backend(value()?),
                "--exclude-newer" | "--uploaded-prior-to" => {
                    self.project.set_uv_setting("exclude-newer", &value()?.text)
                }
                "--resolution" => self.project.set_uv_setting("resolution", &value()?.text),
                "--no-deps" | "--no-dependencies" => step.no_dependencies = true,
                "--no-build-isolation" => step.no_build_isolation = true,
                "-U" | "--upgrade" | "--force-reinstall" | "--reinstall" | "-I" | "--ignore-installed" => {
                    step.upgrades = true;
                }
                _ if WITH_VALUE.split_whitespace().any(|known| known == name) => drop(value()?),
                _ if context.item == Item::Word || SWITCHES.contains(&name) => {}
                _ => {
                    return Err(ReadError::at(
                        &word.location,
                        format!("`{name}` is not an option that pip takes here"),
                    ));
                }
            }
        }
        Ok(())
    }

    /// A path of an image is looked for in the project by its ever shorter ends.
    pub(super) fn find(&self, path: &str, context: &Context) -> Option<String> {
        let exists = |name: &String| self.has(name) || self.path(name).is_dir();
        if !context.may_be_absent || context.is_elsewhere {
            return Some(joined(context.folder, path)).filter(exists);
        }
        let full = joined(context.folder, path);
        let ends = [0].into_iter().chain(full.match_indices('/').map(|(at, _)| at + 1)).map(|start| &full[start..]);
        let ends = ends.filter(|end| !end.starts_with(['/']) && !end.starts_with(".."));
        let beside = super::folder_of(&self.project.entry);
        ends.flat_map(|end| [end.to_owned(), joined(beside, end)]).find(exists)
    }

    pub(super) fn included(
        &mut self,
        written: &Written,
        is_constraint: bool,
        context: &Context,
        step: &mut Step,
    ) -> Outcome {
        let Some(path) = &self.expanded(written) else { return Ok(()) };
        let local = path.text.strip_prefix("file://").or(path.text.strip_prefix("file:")).unwrap_or(&path.text);
        let (found, is_address) = (self.find(local, context), local.contains("://"));
        if found.is_none() && (context.may_be_absent || is_address) {
            let unread =
                Unread::new(&path.location, &format!("`{}` is not among the project's files", written.text), true);
            self.note(Unread { include: is_address.then(|| written.text.clone()), ..unread });
            return Ok(());
        }
        let name = found.unwrap_or_else(|| joined(context.folder, local));
        let is_constraint = is_constraint || context.is_constraint;
        if !self.is_new(Inclusion::File { name: name.clone(), is_constraint }, step) && !self.is_open(&name) {
            return Ok(());
        }
        self.include(&name, &path.location, |reader, source| match name.ends_with(".toml") {
            true if name.ends_with("pyproject.toml") => reader.dependencies_of_package(source, &[], step),
            true => reader.pylock(source, true),
            false => reader.requirements_file(source, is_constraint, step),
        })
    }

    pub(super) fn add_pip(&mut self, mut need: Need, context: &Context, step: &mut Step) -> Outcome {
        need.is_constraint |= context.is_constraint;
        // pip takes a path from where it is run, not from the file that names it.
        let context = &Context { folder: if context.item == Item::Line { "" } else { context.folder }, ..*context };
        match &mut need.origin {
            Origin::Folder { .. } => return self.local_package(need, context, step),
            Origin::Wheel { address, .. } | Origin::Remote(address) if !address.contains(':') => {
                *address = self.find(address, context).unwrap_or_else(|| joined(context.folder, address));
            }
            _ => {}
        }
        self.add(step, need)
    }
}
