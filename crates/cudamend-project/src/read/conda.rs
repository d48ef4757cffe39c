//! conda's `environment.yml`, and its way of writing a requirement.

use super::arguments::Context;
use super::yaml::Node;
use super::{Outcome, Reader, folder_of, need, ranges};
use crate::model::{Dialect, Item, Origin, Spelling, Step, Tool};
use crate::source::Source;
use crate::{ReadError, Written};

/// The range and the build of `=1.2=build`, ` 1.2 build` or `>=1,<2`.
fn range_and_build(rest: &str) -> (&str, Option<&str>) {
    let is_boundary = |&(at, _): &(usize, &str)| {
        let ends_version = rest[..at].ends_with(|c: char| c.is_ascii_alphanumeric() || c == '*');
        ends_version && rest[at + 1..].starts_with(|c: char| c.is_ascii_alphanumeric() || "*_".contains(c))
    };
    match rest.match_indices(['=', ' ']).find(is_boundary) {
        Some((at, _)) => (&rest[..at], Some(&rest[at + 1..])),
        None => (rest, None),
    }
}

impl Reader<'_> {
    pub(super) fn conda_environment(&mut self, source: &Source) -> Outcome {
        let top = Node::parse(source)?;
        let dependencies = top.get("dependencies").ok_or_else(|| {
            ReadError::at(&source.location(0), "this is not a conda environment: it has no `dependencies`")
        })?;
        let channels = top.get("channels").into_iter().flat_map(Node::items).filter_map(Node::written);
        let channels = channels.cloned().collect();
        let (mut conda, mut wheels) = (Step { tool: Tool::Conda, channels, ..Step::default() }, Step::default());
        let folder = folder_of(&source.name);
        let context = Context::of_file(folder, Item::Entry);
        for item in dependencies.items() {
            if let Some(written) = item.written().filter(|written| !written.text.is_empty()) {
                self.conda_requirement(written, Item::Entry, &mut conda)?;
            }
            for line in item.get("pip").into_iter().flat_map(Node::items).filter_map(Node::written) {
                self.requirements_line(line, &context, &mut wheels)?;
            }
        }
        wheels.arch_list = top.get("variables").and_then(|all| all.get("TORCH_CUDA_ARCH_LIST")?.written().cloned());
        self.project.steps.extend([conda, wheels]);
        Ok(())
    }

    pub(super) fn conda_requirement(&mut self, written: &Written, item: Item, step: &mut Step) -> Outcome {
        let text = written.text.trim_end();
        let (channel, start) = text.rsplit_once("::").map_or((None, 0), |(name, _)| (Some(name), name.len() + 2));
        let name_end = text[start..].find(|c| !need::is_name_character(c)).map_or(text.len(), |length| start + length);
        if name_end == start {
            return Err(ReadError::at(&written.location, format!("`{text}` does not start with a package's name")));
        }
        let (rest, options) = text[name_end..].split_once('[').unwrap_or((&text[name_end..], ""));
        let option = |key: &str| {
            let value = options.split_once(key)?.1.trim_start_matches(['=', ' ']);
            match value.strip_prefix(['"', '\'']) {
                Some(quoted) => quoted.split(['"', '\'']).next(),
                None => value.split([',', ']']).next(),
            }
        };
        let (range, build) = range_and_build(rest);
        let spelling = Spelling::Text { name_end, version_end: text.len(), item };
        let mut need = need::plain(text[start..name_end].to_ascii_lowercase(), written.clone(), spelling);
        // Not every conda package is numbered as Python's are.
        need.range = ranges::parse(option("version").unwrap_or(range), Dialect::Conda).unwrap_or(need.range);
        let build = build.or(option("build")).map(str::to_owned);
        need.origin = Origin::Conda { channel: channel.map(|channel| written.part(0..channel.len())), build };
        if need.name == "python" && !need.range.is_empty() && options.is_empty() {
            // In an image, a later environment takes the place of an earlier one.
            self.project.python.retain(|_| item != Item::Word);
            self.limit_python(written.part(name_end..name_end + range.len()), Dialect::Conda)?;
        }
        self.add(step, need)
    }
}
