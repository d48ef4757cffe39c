//! The date as of which a project is resolved.

use std::fmt;
use std::str::FromStr;

use cudamend_project::{DateBasis, Project, date_of};
use jiff::civil::Date;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

/// The value of `--as-of`.
#[derive(Clone, Copy, Debug)]
pub enum AsOf {
    Today,
    /// To the end of that day, in UTC.
    Day(Date),
}

/// The first release of a package on the usual index.
const EARLIEST: Date = jiff::civil::date(2005, 1, 1);

impl FromStr for AsOf {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("today") {
            return Ok(Self::Today);
        }
        let day = Date::strptime("%Y-%m-%d", text);
        match day.map_err(|_| "expected a date such as 2023-06-30, or `today`".to_owned())? {
            day if day < EARLIEST => Err("no package is that old: give the year in full, as in 2023-06-30".to_owned()),
            day => Ok(Self::Day(day)),
        }
    }
}

impl fmt::Display for AsOf {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Today => formatter.write_str("today"),
            Self::Day(day) => day.fmt(formatter),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Dating {
    /// `None` is today.
    pub at: Option<Timestamp>,
    /// Where the date comes from, in words.
    pub basis: &'static str,
}

pub(crate) fn day_of(time: Timestamp) -> Date {
    Offset::UTC.to_datetime(time).date()
}

fn end_of(day: Date) -> Option<Timestamp> {
    Offset::UTC.to_timestamp(day.at(23, 59, 59, 0)).ok()
}

/// The date that the project gives uv itself.
fn own_cutoff(project: &Project) -> Option<Timestamp> {
    let text = project.uv_setting("exclude-newer")?;
    text.parse().ok().or_else(|| end_of(text.parse().ok()?))
}

impl Dating {
    pub fn of(project: &Project, given: Option<AsOf>) -> Self {
        let (at, basis) = match (given, own_cutoff(project)) {
            (Some(AsOf::Today), _) => (None, "--as-of"),
            (Some(AsOf::Day(day)), _) => (end_of(day), "--as-of"),
            (None, Some(cutoff)) => return Self { at: Some(cutoff), basis: "its `exclude-newer`" },
            (None, None) => {
                let date = date_of(project);
                let basis = match date.basis {
                    DateBasis::LastCommit => "its last commit",
                    DateBasis::NewestFile => "its newest file",
                    DateBasis::Unknown => "its files have no dates",
                    DateBasis::Uncommitted => "its requirements have uncommitted changes",
                };
                (end_of(day_of(date.at)), basis)
            }
        };
        let is_past = |at: &Timestamp| at.duration_until(Timestamp::now()) > SignedDuration::ZERO;
        Self { at: at.filter(is_past), basis }
    }

    /// Whether its releases are likely to lack security fixes.
    pub fn is_old(&self) -> bool {
        self.at.is_some_and(|at| at.duration_until(Timestamp::now()) > SignedDuration::from_hours(24 * 90))
    }

    /// `2023-06-30`
    pub fn day(&self) -> String {
        day_of(self.at.unwrap_or_else(Timestamp::now)).to_string()
    }
}

impl fmt::Display for Dating {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "as of {} ({})", if self.at.is_some() { self.day() } else { "today".to_owned() }, self.basis)
    }
}
