//! Writes the tables in `data/names` again from the user's index. Arguments name packages; the default is all of
//! `data/packages.toml`. `scripts/names` runs it.

use std::io;

use cudamend_core::host::LiveHost;
use cudamend_core::in_parallel;
use cudamend_drift::history::generate::{SELECTION, Survey, link};
use cudamend_store::{IndexSettings, PackageIndex};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/data/names");

fn main() -> io::Result<()> {
    let settings = IndexSettings::ask(&LiveHost::current(), "python3".as_ref(), false);
    let index = PackageIndex::new(settings.ok_or_else(|| io::Error::other("this needs pip or uv"))?, false)?;
    let named: Vec<_> = std::env::args().skip(1).collect();
    let survey = |package: &String| {
        let survey = Survey::of(&index, package)?;
        eprintln!("{package}: {} MB so far", index.downloaded_bytes() >> 20);
        survey.failures.iter().for_each(|failure| eprintln!("  left out {package} {failure}"));
        Ok(survey)
    };
    let outcomes = in_parallel(&if named.is_empty() { SELECTION.packages() } else { named }, survey);
    let (mut surveys, mut result) = (Vec::new(), Ok(()));
    for outcome in outcomes {
        match outcome {
            Ok(survey) => surveys.push(survey),
            Err(error) => result = Err(error),
        }
    }
    for (survey, table) in surveys.iter().zip(link(&surveys)) {
        std::fs::write(format!("{FOLDER}/{}.txt", survey.package), table)?;
    }
    result
}
