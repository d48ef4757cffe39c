//! A release's requirements on the packages that have tables.

use std::io::{self, Read};

use cudamend_core::metadata::{REQUIREMENT, egg_requirement_lines, requirement_lines};
use cudamend_core::requirement::parse_requirement;
use cudamend_packages::known;
use cudamend_store::{ListedFile, PackageIndex};

/// No metadata comes near this size.
const LARGEST_MEMBER: u64 = 1 << 20;

/// Leaves out the requirements of extras that have nothing to do with GPUs.
pub(crate) fn ties(metadata: &str) -> Vec<String> {
    let has_table = |name: &str| known::all().iter().flat_map(|package| package.distributions()).any(|own| own == name);
    let is_for_gpus = |extra: &str| ["cuda", "cudnn", "cu1", "gpu", "ctk", "torch"].iter().any(|it| extra.contains(it));
    let is_tie = |line: &&str| {
        parse_requirement(line).is_some_and(|requirement| has_table(requirement.name.as_ref()))
            && line.split_once("extra ==").is_none_or(|(_, extra)| is_for_gpus(extra))
    };
    requirement_lines(metadata).filter(is_tie).map(str::to_owned).collect()
}

/// An egg-info's `requires.txt` as metadata. Extras are left out.
fn from_requires_file(text: &str) -> String {
    // `setup.py` may have added a line under no heading for the maker's system alone, so it counts only on Linux.
    let of_linux = "[:sys_platform == \"linux\" and platform_machine == \"x86_64\"]";
    let lines = egg_requirement_lines(&format!("{of_linux}\n{text}")).into_iter();
    lines.filter(|line| !line.contains("extra ==")).map(|line| format!("{REQUIREMENT}: {line}\n")).collect()
}

/// Metadata with a source archive's requirements. Before 2023, setuptools left them out of `PKG-INFO`.
pub(crate) fn of_source(index: &PackageIndex, file: &ListedFile) -> io::Result<String> {
    let mut older = String::new();
    for member in index.archive(file)?.entries()? {
        let member = member?;
        let path = member.path()?.to_string_lossy().into_owned();
        let is_current = match path.split('/').skip(1).skip_while(|part| *part == "src").collect::<Vec<_>>()[..] {
            ["PKG-INFO"] => true,
            [folder, "requires.txt"] if folder.ends_with(".egg-info") => false,
            _ => continue,
        };
        let text = io::read_to_string(member.take(LARGEST_MEMBER))?;
        match is_current {
            true if requirement_lines(&text).next().is_some() => return Ok(text),
            true => {}
            false => older = from_requires_file(&text),
        }
    }
    Ok(older)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_ties_to_packages_with_tables_are_kept() {
        let metadata = "Requires-Dist: torch (==2.1.0)\nRequires-Dist: tqdm\nRequires-Dist: numpy; extra == 'docs'\n\
            Requires-Dist: jaxlib; extra == \"cuda12\"\n\nRequires-Dist: sympy";
        assert_eq!(ties(metadata), ["torch (==2.1.0)", "jaxlib; extra == \"cuda12\""]);
        let older = from_requires_file("[:os_name == 'nt']\ntorch\n\n[dev]\nnumpy\n");
        assert_eq!(ties(&older), ["torch ; os_name == 'nt'"]);
    }
}
