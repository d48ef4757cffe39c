//! The patterns of `signatures/`: regular expressions that ignore case, with three shorthands.
//!
//! A space stands for any white space or none, `~` for a gap of up to 240 bytes that may span lines, and
//! `{name:kind}` for a group of a common kind, whose name may be left out. A match in which the group `skip` takes part
//! is ignored.

use std::sync::OnceLock;

use regex::bytes::{Captures, Regex, RegexBuilder};
use regex_syntax::ParserBuilder;
use regex_syntax::hir::Hir;
use serde::Deserialize;

const KINDS: &[(&str, &str)] = &[
    ("version", r"\d+(?:\.\d+)*"),
    ("number", r"\d+"),
    ("word", r"\w(?:[\w.+-]*[\w+])?"),
    ("library", r"\w[\w.+-]*\.(?:so(?:\.\d+)*|dll|dylib)\b"),
    ("path", r"[^\s']+"),
    (
        "part",
        r"cudnn|cublas|cufft|curand|cusparse|cusolver|cudart|cudadevrt|cupti|nvrtc|nvjitlink|nccl|nvinfer|tensorrt|cuda (?:runtime|librar(?:y|ies)|dlls?)",
    ),
    (
        "gpu_package",
        r"triton|numba|cupy|jaxlib|pynvml|cudf|rmm|tensorrt|flash_attn|flashinfer|xformers|bitsandbytes|mmcv|sgl_kernel|sageattention",
    ),
    (
        "absent",
        r"(?:not|n't) (?:be |been )?(?:found|installed|available|loaded|located|detected|present|exist)|missing|unavailable|failed to load|no such file",
    ),
    (
        "seek",
        r"(?:cannot|can not|can't|could not|couldn't|did not|didn't|unable to|failed to|error) (?:find|locate|load|detect|open|import|dlopen)",
    ),
    ("unfit", r"(?:not|n't|no longer) (?:yet |currently |be )?(?:support|compatible)|unsupported|incompatible"),
    ("clash", r"mismatch|incompatib|(?:not|n't) (?:match|compatible)|different version|differs from|inconsistent"),
    (
        "too_old",
        r"too old|not new enough|too low|outdated|out of date|insufficient|(?:older|lower|less) than|below the|must be (?:at least|>)",
    ),
];

pub fn built_in(expression: &str) -> regex::Regex {
    regex::Regex::new(expression).expect("a built-in pattern is valid")
}

#[derive(Debug, Deserialize)]
#[serde(from = "String")]
pub struct Pattern {
    /// With the kinds and the gaps spelled out, but not the spaces.
    source: String,
    /// Most logs need a handful of the patterns, so each is compiled on first use.
    compiled: OnceLock<Regex>,
}

impl From<String> for Pattern {
    fn from(written: String) -> Self {
        Self::new(&written)
    }
}

impl Pattern {
    pub fn new(written: &str) -> Self {
        let mut source = written.replace('~', "(?s:.){0,240}?");
        for (kind, expression) in KINDS {
            let ending = format!(":{kind}}}");
            while let Some((start, end)) = source.find(&ending).and_then(|end| Some((source[..end].rfind('{')?, end))) {
                let group = match &source[start + 1..end] {
                    "" => format!("(?:{expression})"),
                    name => format!("(?P<{name}>{expression})"),
                };
                source.replace_range(start..end + ending.len(), &group);
            }
        }
        // The branches of a pattern may use one name, which `regex` does not allow, so each group gets a number.
        let mut parts = source.split("(?P<");
        let start = parts.next().unwrap_or_default().to_owned();
        let source = parts.zip(0..).fold(start, |source, (part, number)| format!("{source}(?P<_{number}.{part}"));
        Self { source, compiled: OnceLock::new() }
    }

    /// A pattern that must match all of a name.
    pub fn whole(written: &str) -> Self {
        Self::new(&format!("^(?:{written})$"))
    }

    pub fn without_spaces(&self) -> Hir {
        let parsed = ParserBuilder::new().unicode(false).utf8(false).build().parse(&self.source.replace(' ', ""));
        parsed.expect("the tests parse every built-in pattern")
    }

    pub fn has_groups(&self) -> bool {
        self.source.contains("(?P<")
    }

    /// The name and the text of each group that took part in a match.
    pub fn groups<'a>(&self, captures: &Captures<'a>) -> impl Iterator<Item = (&str, &'a [u8])> {
        let each = self.regex().capture_names().zip(captures.iter());
        each.filter_map(|(name, group)| Some((name?.split_once('.')?.1, group?.as_bytes())))
    }

    /// What the groups catch in all matches, in order; `None` without a match.
    pub fn values(&self, text: &str) -> Option<Vec<(String, String)>> {
        let all: Vec<_> = self.regex().captures_iter(text.as_bytes()).collect();
        let owned = |(name, value): (&str, &[u8])| (name.to_owned(), String::from_utf8_lossy(value).into_owned());
        (!all.is_empty()).then(|| all.iter().flat_map(|captures| self.groups(captures)).map(owned).collect())
    }

    pub fn regex(&self) -> &Regex {
        self.compiled.get_or_init(|| {
            let mut builder = RegexBuilder::new(&self.source.replace(' ', r"(?:\s|\\n)*"));
            builder.unicode(false).case_insensitive(true).multi_line(true);
            // A pattern with a gap fills whatever cache it is given, and a log of prose tries dozens of those.
            builder.dfa_size_limit(512 << 10);
            builder.build().expect("the tests compile every built-in pattern")
        })
    }
}
