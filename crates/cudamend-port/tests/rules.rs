//! Every rule's own example.

use cudamend_core::Version;
use cudamend_port::{Audience, Rule, SourceFile, Versions, port, rules};

/// The ported text, and the rules that found something.
fn ported(rule: &Rule, text: &str, version: &Version) -> (Option<String>, Vec<&'static str>) {
    let versions = Versions { known: [(rule.package.clone(), version.clone())].into(), assume_newest: false };
    let sources = [SourceFile { path: rule.file.clone(), bytes: text.into() }];
    let port = port(&sources, &versions, Audience::Maintainer);
    let edited = port.files.first().and_then(|file| file.edited());
    (edited.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()), port.findings().map(|it| &*it.rule.id).collect())
}

#[test]
fn each_rule_turns_its_before_into_its_after_once_and_only_from_its_version() {
    let mut faults = Vec::new();
    for rule in rules() {
        let (edited, found) = ported(rule, &rule.before, &rule.since);
        if edited != rule.after || !found.contains(&&*rule.id) {
            faults.push(format!("{}: {found:?}\n{}", rule.id, edited.unwrap_or_default()));
        }
        assert!(rule.after.is_some() || rule.advice.is_some(), "{} has neither an edit nor advice", rule.id);
        if let Some(after) = &rule.after {
            assert_eq!(ported(rule, after, &rule.since), (None, Vec::new()), "{}", rule.id);
            let crlf = ported(rule, &rule.before.replace('\n', "\r\n"), &rule.since).0;
            faults.extend((crlf != Some(after.replace('\n', "\r\n"))).then(|| format!("{} with CRLF", rule.id)));
        }
        for version in [Version::new(&[0])].iter().chain(&rule.until) {
            assert!(!ported(rule, &rule.before, version).1.contains(&&*rule.id), "{} on {version}", rule.id);
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
