//! What the shorthands of a pattern stand for. The build script uses this file too.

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

/// With the kinds and the gaps spelled out, but not the spaces.
pub fn expand(written: &str) -> String {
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
    parts.zip(0..).fold(start, |source, (part, number)| format!("{source}(?P<_{number}.{part}"))
}

/// Whether a byte is one that a pattern's space cannot stand for, however its line was wrapped or escaped.
pub fn counts(byte: u8) -> bool {
    (byte > b' ') & (byte != b'\\')
}
