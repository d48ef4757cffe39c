//! Runs the sample of every form and name in `signatures/`, and of every cure.

use cudamend_core::Finding;

use crate::catalogue::{CATALOGUE, Meaning, Signature};
use crate::cure::book::BOOK;
use crate::sieve::Sieve;
use crate::{explain, scan};

/// The clue that a signature needs, as a line of log.
fn with_clue(signature: &Signature, sample: &str) -> String {
    let is_needed =
        |meaning: &Meaning| matches!(meaning, Meaning::Clue(name) if Some(name) == signature.needs.as_ref());
    let clue = CATALOGUE.forms.iter().find(|form| is_needed(&form.meaning)).map(|form| form.sample.as_str());
    assert_eq!(clue.is_some(), signature.needs.is_some(), "no clue {:?}", signature.needs);
    format!("{}\n{sample}", clue.unwrap_or_default())
}

/// Whether the finding is in this signature's words: its longest plain stretch is in the summary.
fn is_worded_by(finding: &Finding, signature: &Signature) -> bool {
    let required = signature.says.split("[[").map(|part| part.rsplit("]]").next().unwrap());
    let plain = required.flat_map(|part| part.split('{')).map(|part| part.rsplit('}').next().unwrap());
    finding.code == signature.code && finding.summary.contains(plain.max_by_key(|part| part.len()).unwrap())
}

fn complaint(signature: &Signature, sample: &str) -> Option<String> {
    let first = explain(with_clue(signature, sample).as_bytes()).unwrap().into_findings().into_iter().next();
    let is_right =
        first.as_ref().is_some_and(|first| is_worded_by(first, signature) && !first.summary.contains(['{', '}']));
    (!is_right).then(|| format!("{sample}\n  wanted {}, got {:?}", signature.code, first.map(|first| first.summary)))
}

fn assert_none(complaints: impl Iterator<Item = String>) {
    let complaints: Vec<_> = complaints.collect();
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
}

#[test]
fn every_form_matches_its_sample() {
    assert_none(CATALOGUE.forms.iter().enumerate().filter_map(|(index, form)| {
        let found = scan::scan(form.sample.as_bytes()).unwrap().hits.contains_key(&index);
        (!found).then(|| format!("no match: {}", form.sample))
    }));
}

#[test]
fn every_sample_gives_its_own_signature_first() {
    assert_none(CATALOGUE.signatures.iter().flat_map(|signature| {
        assert!(!signature.forms.is_empty() || !signature.names.is_empty(), "unreachable: {}", signature.says);
        let samples = signature.forms.iter().chain(signature.names.values());
        samples.filter_map(move |(_, sample)| complaint(signature, sample))
    }));
}

#[test]
fn every_family_and_status_form_gives_a_finding() {
    let forms = CATALOGUE.forms.iter().filter(|form| matches!(form.meaning, Meaning::Family(_) | Meaning::Status(_)));
    assert_none(forms.filter_map(|form| {
        let log = format!("building a CUDA extension\n{}", form.sample);
        explain(log.as_bytes()).unwrap().findings.is_empty().then(|| format!("no finding: {}", form.sample))
    }));
}

#[test]
fn every_form_is_found_in_the_middle_of_a_long_log() {
    let forms = CATALOGUE.forms.iter().filter(|form| !matches!(form.meaning, Meaning::Clue(_)));
    let sieve = Sieve::new();
    assert_none(forms.filter_map(|form| {
        let sample = form.sample.as_bytes();
        sieve.suspects(sample, 0..sample.len()).is_empty().then(|| format!("passed over: {}", form.sample))
    }));
}

/// A misspelt step would silently drop its part of a sentence.
#[test]
fn every_step_in_a_sentence_exists() {
    let inputs = [
        "12.1",
        "12080",
        "8.4",
        "7.0",
        "2.5",
        "550",
        "libcudnn.so.9",
        "RTX 4090",
        "torch",
        "mmcv/_ext",
        "cu118",
        "torch==2.5.1",
    ];
    let exists = |step: &str| {
        ["all", "releases", "rival_releases"].contains(&step)
            || inputs.iter().any(|input| crate::derive::step(step, input, cudamend_core::Os::Linux).is_some())
    };
    let of_signatures = CATALOGUE.signatures.iter().flat_map(|signature| signature.fix.iter().chain([&signature.says]));
    let of_ways = BOOK.ways().flat_map(|way| way.run.iter().chain([&way.say, &way.note]).chain(way.with.values()));
    let slots = of_signatures.chain(of_ways).flat_map(|sentence| sentence.split('{').skip(1));
    let conditions = BOOK.cures().flat_map(|cure| &cure.conditions).chain(BOOK.ways().flat_map(|way| &way.conditions));
    let slots =
        slots.chain(conditions.map(String::as_str)).map(|rest| rest.split(['}', '=', '<', '>']).next().unwrap());
    assert_none(slots.flat_map(|slot| slot.split('|').skip(1)).filter(|step| !exists(step)).map(str::to_owned));
}

#[test]
fn every_sample_gets_its_own_cure() {
    assert_none(BOOK.cures().filter_map(|cure| {
        let first = explain(cure.sample.as_bytes()).unwrap().findings.into_iter().next();
        let is_right = first.as_ref().and_then(|first| first.cure).is_some_and(|taken| std::ptr::eq(taken, cure));
        (!is_right).then(|| {
            format!(
                "{}\n  got {:?}",
                cure.sample,
                first.map(|first| (first.finding.summary, first.finding.remedy.summary))
            )
        })
    }));
}

#[test]
fn every_kind_and_shared_way_that_a_cure_names_exists() {
    let is_kind = |kind: &&String| CATALOGUE.signatures.iter().any(|signature| signature.kind() == Some(kind));
    let kinds = BOOK.cures().flat_map(|cure| &cure.kinds).filter(|kind| !is_kind(kind));
    let shared = BOOK.ways().filter_map(|way| way.shared.as_ref()).filter(|name| BOOK.shared(name).is_empty());
    assert_none(kinds.chain(shared).cloned());
}
