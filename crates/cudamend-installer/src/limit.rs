//! The range that one package puts on another.

use cudamend_core::requirement::range_of;
use pep440_rs::{Operator, Version, VersionSpecifier, VersionSpecifiers};
use pep508_rs::Requirement;

#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    /// The package that declares it.
    pub by: String,
    /// The package that it limits.
    pub on: String,
    pub extras: Vec<String>,
    /// Any of these meets it. uv reports `!=` as two ranges.
    pub ranges: Vec<VersionSpecifiers>,
}

impl Limit {
    pub fn new(by: &str, requirement: &Requirement) -> Self {
        Self {
            by: by.to_owned(),
            on: requirement.name.to_string(),
            extras: requirement.extras.iter().map(ToString::to_string).collect(),
            ranges: vec![range_of(requirement)],
        }
    }

    pub fn admits(&self, version: &Version) -> bool {
        self.ranges.iter().any(|range| range.contains(version))
    }

    /// The first range that a release later than `version` could meet. A cap has none.
    pub fn range_above(&self, version: &Version) -> Option<&VersionSpecifiers> {
        let public = version.clone().without_local();
        let is_cap = |bound: &VersionSpecifier| {
            matches!(bound.operator(), Operator::LessThan | Operator::LessThanEqual) || *bound.version() < public
        };
        self.ranges.iter().find(|range| !range.iter().any(|bound| !bound.contains(version) && is_cap(bound)))
    }

    /// ">=1.20.3", or "<2 or >2".
    pub fn in_words(&self) -> String {
        self.ranges.iter().map(|range| range.to_string().replace(' ', "")).collect::<Vec<_>>().join(" or ")
    }
}
