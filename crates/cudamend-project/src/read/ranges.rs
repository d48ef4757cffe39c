//! Ranges of versions, in the languages of pip, Poetry and conda.

use pep440_rs::{Version, VersionSpecifiers};

use crate::Written;
use crate::model::Dialect;

const OPERATOR_SIGNS: [char; 6] = ['=', '<', '>', '!', '~', '^'];

pub(super) fn parse(text: &str, dialect: Dialect) -> Option<VersionSpecifiers> {
    // The parser adds one to a version's number, which the largest would not survive.
    if text.split(|c: char| !c.is_ascii_digit()).any(|number| number.len() > 18) {
        return None;
    }
    if dialect == Dialect::Pep440 {
        return text.trim().trim_end_matches(',').parse().ok().or_else(|| in_old_spelling(text));
    }
    // Of several alternatives, a solver prefers the newest.
    let newest = |range: &VersionSpecifiers| (range.is_empty(), range.iter().map(|it| it.version().clone()).max());
    alternatives(text, dialect)?.into_iter().max_by_key(newest)
}

/// As [`parse`], for a range of Pythons. Each series that any alternative admits is kept.
pub(super) fn parse_pythons(text: &str, dialect: Dialect) -> Option<VersionSpecifiers> {
    /// No Python 3 will have this minor version, so a range that admits it has no end.
    const FAR: u64 = 99;
    let newest = parse(text, dialect)?;
    let Some(all) = alternatives(text, dialect).filter(|all| all.len() > 1) else { return Some(newest) };
    let admits = |minor: &u64| (0..40).any(|patch| all.iter().any(|it| it.contains(&Version::new([3, *minor, patch]))));
    let Some((first, last)) = (0..=FAR).find(admits).zip((0..=FAR).rfind(admits)) else { return Some(newest) };
    let gaps = (first..last).filter(|minor| !admits(minor)).map(|minor| format!(",!=3.{minor}.*"));
    let end = (last < FAR).then(|| format!(",<3.{}", last + 1));
    format!(">=3.{first}{}", gaps.chain(end).collect::<String>()).parse().ok()
}

/// The parts of a union, which Poetry writes with `||` and conda with `|`.
fn alternatives(text: &str, dialect: Dialect) -> Option<Vec<VersionSpecifiers>> {
    text.replace("||", "|").replace(['(', ')'], "").split('|').map(|part| intersection(part, dialect)).collect()
}

fn intersection(text: &str, dialect: Dialect) -> Option<VersionSpecifiers> {
    let mut limits: Vec<String> = Vec::new();
    for word in text.split([',', ' ']).filter(|word| !word.is_empty()) {
        match limits.last_mut() {
            Some(operator) if operator.ends_with(OPERATOR_SIGNS) => operator.push_str(word),
            _ => limits.push(word.to_owned()),
        }
    }
    let limits = limits.iter().map(|limit| in_pep_440(limit, dialect)).collect::<Option<Vec<_>>>()?;
    limits.into_iter().filter(|limit| !limit.is_empty()).collect::<Vec<_>>().join(",").parse().ok()
}

/// A requirement in an old spelling, as today's installers take it. `None` if it needs no change, or is no requirement.
pub fn respelt(text: &str) -> Option<String> {
    let (start, marker) = text.split_at(text.find(';').unwrap_or(text.len()));
    let (name, range) = start.split_at(start.find(['<', '>', '=', '!', '~', '('])?);
    let range = in_old_spelling(range.trim().trim_matches(['(', ')'])).filter(|range| !range.is_empty())?;
    let mended = format!("{}{}{marker}", name.trim_end(), range.to_string().replace(' ', ""));
    let is_valid = |text: &str| cudamend_core::requirement::parse_requirement(text).is_some();
    (!is_valid(text) && is_valid(&mended)).then_some(mended)
}

/// What pip took before 24.1: `>=1.7.*`, `>=3.`, `>=1.0<2`, `>="1.0"` and `>=1.9.0+cu111`.
fn in_old_spelling(text: &str) -> Option<VersionSpecifiers> {
    let text = text.replace(['"', '\''], "");
    let (mut limits, mut rest) = (Vec::new(), text.trim());
    while !rest.is_empty() {
        let (operator, after) = rest.split_at(rest.find(|c| !OPERATOR_SIGNS.contains(&c))?);
        let after = after.trim_start();
        let (version, after) = after.split_at(after.find([',', ' ', '<', '>', '=', '!', '~']).unwrap_or(after.len()));
        let is_series = version.ends_with('*') || version.ends_with(".x");
        let stem = version.trim_end_matches(".x").trim_end_matches(['*', '.']);
        limits.push(match operator {
            "==" | "!=" if is_series => format!("{operator}{stem}.*"),
            "==" | "!=" => format!("{operator}{stem}"),
            "~=" if is_series || !stem.contains('.') => format!("~={stem}.0"),
            _ => format!("{operator}{}", stem.split('+').next()?),
        });
        rest = after.trim_start_matches([',', ' ']);
    }
    limits.join(",").parse().ok()
}

fn in_pep_440(limit: &str, dialect: Dialect) -> Option<String> {
    let version = limit.trim_start_matches(OPERATOR_SIGNS);
    let (operator, is_series) = (&limit[..limit.len() - version.len()], version.ends_with(['*', 'x']));
    let version = version.trim_end_matches(['*', 'x', '.']);
    let below_next = |position: &dyn Fn(&[u64]) -> usize| {
        let parsed: Version = version.parse().ok()?;
        let mut next = parsed.release()[..=position(parsed.release())].to_vec();
        *next.last_mut()? += 1;
        Some(format!(">={version},<{}", Version::new(next)))
    };
    match operator {
        _ if version.is_empty() => Some(String::new()),
        "^" => below_next(&|parts| parts.iter().position(|&part| part != 0).unwrap_or(parts.len() - 1)),
        "~" => below_next(&|parts| parts.len().min(2) - 1),
        "" | "=" if dialect != Dialect::Poetry && version.bytes().all(|b| b.is_ascii_digit() || b == b'.') => {
            Some(format!("=={version}.*"))
        }
        "" | "=" | "==" => Some(format!("=={version}{}", if is_series { ".*" } else { "" })),
        "!=" if is_series => Some(format!("!={version}.*")),
        _ => Some(format!("{operator}{version}")),
    }
}

/// The version in a name such as `3.11`, `python3.11`, `cpython@3.12` or `cpython-3.12.1-linux`.
pub(super) fn python_in(word: &Written) -> Option<Written> {
    let rest = word.text.trim_start_matches(|c: char| c.is_ascii_alphabetic()).trim_start_matches(['@', '-']);
    let start = word.text.len() - rest.len();
    let version = rest.split(|c: char| !c.is_ascii_digit() && c != '.').next()?.trim_end_matches('.');
    let is_python = ["", "python", "cpython", "pip"].contains(&word.text[..start].trim_end_matches(['@', '-']));
    (is_python && version.starts_with("3.") && parse(version, Dialect::Bare).is_some())
        .then(|| word.part(start..start + version.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_dialect_means_its_own() {
        for (text, dialect, meaning) in [
            ("^0.41.0", Dialect::Poetry, ">=0.41.0, <0.42"),
            ("^4.31", Dialect::Poetry, ">=4.31, <5"),
            ("~2.1.0", Dialect::Poetry, ">=2.1.0, <2.2"),
            ("2.0.1+cu118", Dialect::Poetry, "==2.0.1+cu118"),
            (">= 1.2 < 2", Dialect::Poetry, ">=1.2, <2"),
            ("*", Dialect::Poetry, ""),
            ("2.7.1 || 2.1.2", Dialect::Poetry, "==2.7.1"),
            (">=1.7.*", Dialect::Pep440, ">=1.7"),
            (">=3.", Dialect::Pep440, ">=3"),
            (">=1.0<2", Dialect::Pep440, ">=1.0, <2"),
            (">= '1.9.0+cu111' , !=1.10.x", Dialect::Pep440, ">=1.9.0, !=1.10.*"),
            ("=1.12", Dialect::Conda, "==1.12.*"),
            ("==1.15", Dialect::Conda, "==1.15"),
            ("12.4.*", Dialect::Conda, "==12.4.*"),
            (">=1.8.*,<2", Dialect::Conda, ">=1.8, <2"),
        ] {
            assert_eq!(parse(text, dialect).unwrap().to_string(), meaning, "{text}");
        }
    }

    #[test]
    fn a_union_of_pythons_admits_each_of_them() {
        for (text, dialect, meaning) in [
            ("~3.11 || ~3.12", Dialect::Poetry, ">=3.11, <3.13"),
            ("3.12|3.10", Dialect::Conda, ">=3.10, !=3.11.*, <3.13"),
            ("~2.7 || >=3.8", Dialect::Poetry, ">=3.8"),
        ] {
            assert_eq!(parse_pythons(text, dialect).unwrap().to_string(), meaning, "{text}");
        }
    }
}
