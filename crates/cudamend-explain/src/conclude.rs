//! From matches to findings: what counts, what is only an effect, and in which order.

use std::collections::BTreeMap;

use cudamend_core::{Code, Finding, Os, Purpose, Severity};
use cudamend_diagnosis::advice::{fix_command, general};

use crate::catalogue::{CATALOGUE, Meaning, Rank, Signature};
use crate::cure::{Case, Prescription};
use crate::scan::{Hit, Matches};
use crate::situation::Situation;
use crate::wording::Known;
use crate::{Confidence, Explanation, Given, LoggedFinding, Origin, drift, status};

const QUOTES_PER_FINDING: usize = 4;
/// How many further lines one message may have been wrapped onto.
const WRAPPED_LINES: u64 = 2;

/// A signature, the matches that speak for it, and those of other signatures that say the same.
struct Cause<'a> {
    signature: &'static Signature,
    hits: Vec<&'a Hit>,
    echoes: Vec<&'a Hit>,
}

impl Cause<'_> {
    fn severity(&self) -> Severity {
        match (self.signature.code, self.signature.rank) {
            (Code::Harmless, _) => Severity::Note,
            (_, Rank::Warning) => Severity::Warning,
            _ => Severity::Error,
        }
    }

    fn confidence(&self) -> Confidence {
        match self.signature.rank {
            Rank::Guess | Rank::Vague => Confidence::Guess,
            Rank::Symptom => Confidence::Likely,
            _ if self.signature.or.is_empty() && !self.signature.likely => Confidence::Certain,
            _ => Confidence::Likely,
        }
    }

    /// Most codes are one fault however it is worded. These hold unrelated ones.
    fn repeats(&self, earlier: &Self) -> bool {
        use Code::{BuildToolMissing, DependencyDrift, DependencyMismatch, EnvVarWrong, Harmless, NotSetup};
        let is_mixed = matches!(
            self.signature.code,
            BuildToolMissing | DependencyDrift | DependencyMismatch | EnvVarWrong | Harmless | NotSetup
        );
        let shares_a_line = self.hits.iter().any(|hit| earlier.hits.iter().any(|other| other.line == hit.line));
        self.signature.code == earlier.signature.code && (!is_mixed || shares_a_line)
    }
}

fn clues(matches: &Matches) -> BTreeMap<&'static str, Vec<&Hit>> {
    let mut clues = BTreeMap::<_, Vec<_>>::new();
    for (&form, hits) in &matches.hits {
        if let Meaning::Clue(name) = &CATALOGUE.forms[form].meaning {
            clues.entry(name.as_str()).or_default().extend(hits);
        }
    }
    clues
}

/// The signatures that apply, in the order of their files.
fn matched<'a>(matches: &'a Matches, has_clue: impl Fn(&str) -> bool) -> Vec<Cause<'a>> {
    // A bare message was pasted here because it came from GPU work. A traceback shows for itself what it came from.
    let is_about_something_else = has_clue("whole_log") && !has_clue("gpu_work");
    let applies = |&index: &usize| {
        let signature = &CATALOGUE.signatures[index];
        signature.needs.as_deref().is_none_or(&has_clue)
            && !signature.unless.as_deref().is_some_and(&has_clue)
            && !(signature.ordinary && is_about_something_else)
    };
    let looked_up = |meaning: &Meaning| match meaning {
        Meaning::Signature(index) => Some(&CATALOGUE.signatures[*index]).filter(|it| drift::is_looked_up(it)),
        _ => None,
    };
    let every =
        matches.hits.iter().flat_map(|(&form, hits)| hits.iter().map(move |hit| (&CATALOGUE.forms[form].meaning, hit)));
    // A signature that was written for a message knows more of it than the tables of names do.
    let has_its_own = |general: &Hit| {
        every.clone().any(|(meaning, hit)| {
            let is_a_cause = |index: usize| CATALOGUE.signatures[index].rank <= Rank::Symptom && applies(&index);
            let is_exact =
                matches!(meaning, Meaning::Signature(index) if is_a_cause(*index)) && looked_up(meaning).is_none();
            is_exact && (hit.line == general.line || hit.matched.contains(&general.matched))
        })
    };
    let counts = |(meaning, hit): &(&Meaning, &Hit)| {
        looked_up(meaning).is_none_or(|it| !has_its_own(hit) && drift::look_up(it, hit, None).is_some())
    };
    let counted: Vec<_> = every.clone().filter(counts).collect();
    let all = || counted.iter().copied();
    // Releases have renumbered the statuses, so a name or a text on the same line is believed over a number.
    let is_spelled_out = |line| {
        all().any(|(meaning, hit)| {
            let is_telling = hit.values.get("name").is_some_and(|name| name != status::UNKNOWN);
            matches!(meaning, Meaning::Status(_))
                && hit.line == line
                && is_telling
                && !hit.values.contains_key("number")
        })
    };
    // A signature's own form says more about a name than the family's general "it failed".
    let is_claimed = |general: &Hit| {
        all().any(|(meaning, hit)| {
            let Meaning::Signature(index) = meaning else { return false };
            let signature = &CATALOGUE.signatures[*index];
            (signature.rank == Rank::Cause && applies(index) && hit.line.abs_diff(general.line) <= WRAPPED_LINES)
                && general.values.get("name").is_some_and(|name| hit.matched.contains(name))
        })
    };
    // A message that has a signature, even a harmless one or one that does not apply, needs no guess.
    let is_known = |guess: &Hit| {
        all().any(|(meaning, hit)| {
            let is_exact = match meaning {
                Meaning::Signature(index) => !CATALOGUE.signatures[*index].is_last_resort(),
                Meaning::Family(_) => true,
                Meaning::Clue(_) | Meaning::Status(_) => false,
            };
            is_exact && (hit.line == guess.line || hit.quote.contains(&guess.matched))
        })
    };
    let mut hits = BTreeMap::<usize, Vec<&Hit>>::new();
    for (meaning, hit) in all() {
        let named = |family| CATALOGUE.named(family, hit.values.get("name")?).find(applies);
        let signature = match meaning {
            _ if meaning.is_guess() && is_known(hit) => None,
            Meaning::Signature(index) => Some(*index).filter(applies),
            Meaning::Family(_) if is_claimed(hit) => None,
            Meaning::Family(family) => named(family.as_str()),
            Meaning::Status(_) if hit.values.contains_key("number") && is_spelled_out(hit.line) => None,
            Meaning::Status(_) => named(status::FAMILY),
            Meaning::Clue(_) => None,
        };
        signature.into_iter().for_each(|signature| hits.entry(signature).or_default().push(hit));
    }
    hits.into_iter()
        .map(|(index, hits)| Cause { signature: &CATALOGUE.signatures[index], hits, echoes: Vec::new() })
        .collect()
}

/// Drops effects, joins repeats, and puts causes first.
fn ordered(mut causes: Vec<Cause<'_>>) -> Vec<Cause<'_>> {
    let explained: Vec<Code> = causes.iter().flat_map(|cause| cause.signature.explains.clone()).collect();
    causes.retain(|cause| !explained.contains(&cause.signature.code) || !cause.signature.explains.is_empty());
    let mut guesses = 0..;
    causes.retain(|cause| cause.signature.rank != Rank::Guess || guesses.next() == Some(0));
    causes.sort_by_key(|cause| (cause.severity(), cause.signature.rank, cause.signature.code));
    let mut kept: Vec<Cause> = Vec::new();
    for cause in causes {
        let is_effect = matches!(cause.signature.rank, Rank::Symptom | Rank::Guess | Rank::Vague)
            && kept.first().is_some_and(|first| first.signature.rank < cause.signature.rank);
        match kept.iter_mut().find(|earlier| cause.repeats(earlier)) {
            Some(earlier) => earlier.echoes.extend(cause.hits),
            None if is_effect => {}
            None => kept.push(cause),
        }
    }
    kept
}

fn finding(cause: &Cause, known: &Known) -> Finding {
    let signature = cause.signature;
    let summary = known.fill(&signature.says).unwrap_or_else(|| signature.code.meaning().to_owned());
    let caveat = if signature.rank == Rank::Guess { "going by the wording alone, " } else { "" };
    let mut finding = Finding::new(signature.code, format!("{caveat}{summary}"));
    finding.severity = cause.severity();
    finding.package =
        signature.package.as_ref().and_then(|package| known.fill(package)).filter(|name| !name.is_empty());
    let mut quoted: Vec<_> = cause.hits.iter().chain(&cause.echoes).collect();
    quoted.sort_by_key(|hit| hit.line);
    quoted.dedup_by(|hit, before| hit.line == before.line || before.quote.ends_with(&hit.quote));
    for hit in quoted.iter().take(QUOTES_PER_FINDING) {
        finding.add_evidence(&format!("line {}", hit.line), &hit.quote);
    }
    finding.remedy = general(signature.code, known.os);
    if !finding.remedy.command.is_empty() {
        finding.remedy.command = fix_command(purpose(signature));
    }
    if let Some(fix) = signature.fix.as_ref().and_then(|fix| known.fill(fix)) {
        finding.remedy.summary = fix;
    }
    finding
}

fn prescribe(cause: &Cause, finding: &Finding, situation: &Situation, known: &Known) -> Option<Prescription> {
    // The last of several alike is the one that ended the program.
    let excerpt = cause.hits.iter().filter(|hit| !hit.excerpt.text.is_empty()).max_by_key(|hit| hit.line);
    let excerpt = &excerpt.unwrap_or(&cause.hits[0]).excerpt;
    Case { kind: cause.signature.kind()?, package: finding.package.as_deref(), excerpt, situation }.prescribe(known)
}

fn alternative(code: Code, to: &Finding, os: Os) -> Finding {
    let mut finding = Finding::new(code, format!("the text cannot rule out another cause. {}", code.meaning()));
    finding.severity = Severity::Warning;
    finding.package = to.package.clone();
    finding.evidence = to.evidence.iter().take(1).cloned().collect();
    finding.remedy = general(code, os);
    finding
}

fn purpose(signature: &Signature) -> Purpose {
    signature.purpose.unwrap_or(match signature.code {
        Code::ToolkitMismatch
        | Code::NvccMissing
        | Code::HostCompilerUnsupported
        | Code::CompilerArchUnsupported
        | Code::HeadersMissing
        | Code::BuildToolMissing => Purpose::Build,
        Code::NvvmMissing | Code::LibcudaLinkMissing | Code::PtxTooNew => Purpose::Compile,
        _ => Purpose::Run,
    })
}

pub fn conclude(matches: &Matches, given: &Given) -> Explanation {
    let clues = clues(matches);
    let clue = |name: &str| clues.get(name)?.iter().find_map(|hit| hit.values.get(name)).cloned();
    let os = match (clues.contains_key("linux_sign"), clues.contains_key("windows_sign")) {
        (true, false) => Some(Os::Linux),
        (false, true) => Some(Os::Windows),
        _ => None,
    };
    let sites = clues.get("site").into_iter().flatten().filter_map(|hit| hit.values.get("site").cloned());
    let sites = sites.filter(|site| !site.starts_with('~')).collect();
    let is_mac = clues.contains_key("mac_sign") && !clues.contains_key("windows_sign");
    let origin = Origin { os, is_mac, site_packages: sites, gpu: clue("gpu") };
    let os = os.unwrap_or(Os::CURRENT);

    let causes = ordered(matched(matches, |name| clues.contains_key(name)));
    let mut findings = Vec::new();
    let mut alternatives = Vec::new();
    for cause in &causes {
        let mut nearest: Vec<_> = clues.values().flatten().copied().collect();
        nearest.sort_by_key(|clue| clue.line.abs_diff(cause.hits[0].line));
        let context = cause.echoes.iter().copied().chain(nearest).collect();
        let known = Known { facts: BTreeMap::new(), own: &cause.hits, context, os };
        let situation = Situation::read(cause.signature.code, &known, clues.keys().copied().collect(), given);
        let last = cause.hits.iter().max_by_key(|hit| hit.line);
        let known = known.with(
            last.and_then(|hit| drift::look_up(cause.signature, hit, situation.python.as_ref())).unwrap_or_default(),
        );
        let mut main = finding(cause, &known);
        let prescription = prescribe(cause, &main, &situation, &known);
        prescription.iter().for_each(|prescription| prescription.write_into(&mut main.remedy));
        let (ways, cure) = prescription.map_or((Vec::new(), None), |found| (found.ways, Some(found.cure)));
        let is_new =
            |code: &&Code| !alternatives.contains(*code) && causes.iter().all(|other| other.signature.code != **code);
        let others: Vec<_> =
            cause.signature.or.iter().filter(is_new).map(|&code| alternative(code, &main, os)).collect();
        alternatives.extend(others.iter().map(|other| other.code));
        let is_guess = drift::is_looked_up(cause.signature) && known.value(drift::IS_GUESS).is_some();
        let confidence = if is_guess { Confidence::Guess } else { cause.confidence() };
        findings.push(LoggedFinding { finding: main, confidence, ways, cure });
        findings.extend(others.into_iter().map(LoggedFinding::guessed));
    }
    findings.sort_by_key(|logged| logged.finding.severity);
    let purpose = causes.iter().map(|cause| purpose(cause.signature)).max().unwrap_or_default();
    Explanation { findings, purpose, origin, is_blank: !matches.has_text }
}
