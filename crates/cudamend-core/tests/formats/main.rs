//! Files as released versions wrote them. They are frozen: add a sample for each new version, and never edit one.

use std::path::Path;

use cudamend_core::formats::journal::{Journal, State};
use cudamend_core::formats::{Format, hook};
use cudamend_core::{HostPath, Os, Variables};

const JOURNAL: &str = include_str!("journal-1.json");
const HOOK: &str = include_str!("hook-1.json");

#[test]
fn a_journal_of_format_1_opens_whole() {
    let journal = Journal::parse(JOURNAL, Path::new("sample")).unwrap();
    let states: Vec<_> = journal.repairs.iter().map(|repair| (repair.state, repair.steps.len())).collect();
    assert_eq!(states, [(State::Permanent, 1), (State::Applied, 2)]);
    assert_eq!(journal.to_json().unwrap(), JOURNAL);
}

#[test]
fn a_hook_of_format_1_has_the_effect_that_it_had() {
    let settings = hook::Settings::parse(HOOK, Path::new("sample")).unwrap();
    assert_eq!(settings.to_json().unwrap(), HOOK);
    let before = [("CUDA_HOME", "/stale"), ("CC", "/gone/gcc"), ("PATH", "/bin"), ("CPATH", "/mine")];
    let mut variables = Variables::new(Os::Linux, before);
    settings.entries[0].apply(&HostPath::from("/env/site"), &mut variables, |_| true);
    let after = variables.iter().map(|(name, value)| format!("{name}={}", value.display()).replace('\\', "/"));
    assert_eq!(
        after.collect::<Vec<_>>(),
        [
            "CPATH=/mine:/env/site/include",
            "CUDA_HOME=/store/12.4",
            "PATH=/env/bin:/bin",
            "XLA_FLAGS=--xla_gpu_cuda_data_dir=\"/env/site/_cudamend/toolkit\"",
        ]
    );
}

#[test]
fn a_later_format_and_a_path_that_leaves_the_environment_are_refused() {
    for (text, cause) in [
        (JOURNAL.replace("\"format\":1", "\"format\":2"), "upgrade cudamend"),
        (JOURNAL.replace("lib/pkg.py", "../pkg.py"), "outside the environment"),
    ] {
        let error = Journal::parse(&text, Path::new("sample")).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_hook_with_stand_ins_opens_whole() {
    let text = include_str!("hook-1-stand-ins.json");
    let settings = hook::Settings::parse(text, Path::new("sample")).unwrap();
    assert_eq!((settings.stand_ins.len(), &*settings.to_json().unwrap()), (5, text));
}
