//! Writes the tables in `data/names` again from the user's index. Arguments name packages. The default is all of
//! `data/packages.toml`, and then `data/common.zst` is written too. `scripts/names` runs it.

use std::io;

use cudamend_core::host::LiveHost;
use cudamend_core::in_parallel;
use cudamend_drift::history::generate::{SELECTION, Survey, Table, common_file, link};
use cudamend_store::{IndexSettings, PackageIndex};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/data");

fn main() -> io::Result<()> {
    let settings = IndexSettings::ask(&LiveHost::current(), "python3".as_ref(), false);
    let index = PackageIndex::new(settings.ok_or_else(|| io::Error::other("this needs pip or uv"))?, false)?;
    let named: Vec<_> = std::env::args().skip(1).collect();
    let survey = |package: &String| {
        let survey = Survey::of(&index, package).map_err(|error| io::Error::other(format!("{package}: {error}")))?;
        eprintln!("{package}: {} MB so far", index.downloaded_bytes() >> 20);
        survey.failures.iter().for_each(|failure| eprintln!("  left out {package} {failure}"));
        io::Result::Ok(survey)
    };
    let outcomes = in_parallel(&if named.is_empty() { SELECTION.packages() } else { named.clone() }, survey);
    let (mut surveys, mut result) = (Vec::new(), Ok(()));
    for outcome in outcomes {
        match outcome {
            Ok(survey) => surveys.push(survey),
            Err(error) => {
                eprintln!("{error}");
                result = Err(io::Error::other("not every package could be read"));
            }
        }
    }
    let write = |table: &Table| std::fs::write(format!("{FOLDER}/names/{}.zst", table.package), table.file()?);
    in_parallel(&link(&surveys), write).into_iter().collect::<io::Result<()>>()?;
    if named.is_empty() {
        std::fs::write(format!("{FOLDER}/common.zst"), common_file(&surveys)?)?;
    }
    result
}
