//! Whole logs: which cause comes first, what follows from the text, and the shapes in which text arrives.

// Nothing here depends on the system, and under Wine it is slow.
#![cfg(unix)]
#![allow(clippy::unwrap_used, reason = "a test's helpers may panic as a test does")]

use std::io::{self, Read};

use cudamend_core::{Finding, Purpose};
use cudamend_explain::{Confidence, explain};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

const MISMATCH: &str = "RuntimeError: The detected CUDA version (12.6) mismatches the version that was used to compile \
                        PyTorch (11.8). Please make sure to use the same CUDA versions.";
const STEP: &str = "2026-03-01 10:15:02 INFO step 1200 on cuda:0 | loss 0.4312 | lr 0.0003 | 812 tokens/s\n";

fn findings(log: impl AsRef<[u8]>) -> Vec<Finding> {
    explain(log.as_ref()).unwrap().into_findings()
}

fn errors(log: &str) -> Vec<&'static str> {
    findings(log).iter().filter(|finding| finding.is_error()).map(|finding| finding.code.name()).collect()
}

/// All that is said in our own words.
fn said(log: impl AsRef<[u8]>) -> String {
    findings(log)
        .iter()
        .map(|finding| format!("{}: {}. {}\n", finding.code, finding.summary, finding.remedy.summary))
        .collect()
}

#[test]
fn the_cause_is_blamed_and_not_its_effects() {
    for (log, expected) in [
        (
            "Could not load library libcudnn_cnn_infer.so.8. Error: libcuda.so: cannot open shared object file",
            "libcuda-link-missing",
        ),
        (
            "operation cuInit(0) failed: CUDA_ERROR_STUB_LIBRARY\nbut a CUDA-enabled jaxlib is not installed. Falling back",
            "stub-library",
        ),
        ("Unexpected error from cudaGetDeviceCount(). Error 802: system not yet initialized", "driver-not-ready"),
        ("TF-TRT Warning: Could not find TensorRT\nINTERNAL: libdevice not found at ./libdevice.10.bc", "nvvm-missing"),
        ("ptxas does not support CC 9.0\nRelying on driver to perform ptx compilation.", "compiler-arch-unsupported"),
        ("Unable to determine the device handle for GPU0000:01:00.0: Unknown Error", "driver-not-ready"),
        ("RuntimeError: cuda runtime error (30) : unknown error at THCGeneral.cpp:50", "driver-not-ready"),
        ("failed call to cuInit: UNKNOWN ERROR (34)", "stub-library"),
        (r#"err="sandbox: \"no runtime for \\\"nvidia\\\" is configured\"""#, "container-no-gpu"),
        ("CUDA extension not installed.\nDLL load failed while importing exllama_kernels", "extension-mismatch"),
        ("CUDA_ERROR_OUT_OF_MEMORY: out of memory\nDNN library initialization failed", "not-setup"),
        ("[WinError 127] Error loading \"C:\\v\\cudnn_adv64_9.dll\" or one of its dependencies.", "cudnn-mismatch"),
    ] {
        assert_eq!(errors(log), [expected], "{log}");
    }
}

#[test]
fn facts_are_worked_out() {
    for (log, expected) in [
        ("Could not load dynamic library 'cudart64_110.dll'", "CUDA 11.x"),
        ("The NVIDIA driver on your system is too old (found version 12080)", "up to 12.8"),
        ("nvcc fatal   : Unsupported gpu architecture 'compute_89'", "CUDA 11.8 or later"),
        ("nvcc fatal   : Unsupported gpu architecture 'compute_35'", "CUDA 11.8 is the last"),
        ("fatal : Unsupported .version 8.7; current version is '8.4'", "8.7 (CUDA 12.8)"),
        ("Loaded runtime CuDNN library: 90100 but source was compiled with: 90300", "cuDNN 9.1.0 was loaded"),
        ("/v/site-packages/vllm/_C.abi3.so: undefined symbol: _ZN3c104cuda9SetDeviceEi", "_C of vllm was built"),
        (
            "in xformers/a.py\nin b.py\nin mmcv/ops/nms.py\nRuntimeError: Not compiled with GPU support",
            "mmcv was built",
        ),
        ("Internal Error (Unsupported SM: 0xc00)", "sm_120, Blackwell"),
        ("is not supported for the current GPU. Minimum capability: 80. Current capability: 75.", "has 7.5 (sm_75)"),
        ("cudaGetDeviceCount returned 804", "cudaErrorCompatNotSupportedOnDevice"),
        ("libcublas.so.12: cannot open shared object\nlibcudart.so.11.0: cannot open shared object", "different CUDA"),
        (
            "Could not load dynamic library 'libcusolver.so.11'; dlerror: libnvJitLink.so.12: cannot open shared object",
            "library-missing: libnvJitLink.so.12 cannot",
        ),
    ] {
        assert!(said(log).contains(expected), "no `{expected}` in: {}", said(log));
    }
}

#[test]
fn two_problems_are_given_in_order_with_the_whole_download() {
    let log = "Cuda compilation tools, release 12.2, V12.2.140\n\
               Cuda extensions are being compiled with a version of Cuda that does not match the version used to \
               compile Pytorch binaries. Pytorch binaries were compiled with Cuda 11.8.\n\
               Saving to: ‘cuda-local.deb.1’\n\
               dpkg-deb: cannot copy archive member from 'cuda-local.deb' to decompressor pipe: unexpected end of file";
    assert_eq!(errors(log), ["toolkit-mismatch", "file-corrupt"]);
    assert!(said(log).contains("install cuda-local.deb.1"), "{}", said(log));
    assert_eq!(explain(log.as_bytes()).unwrap().purpose, Purpose::Apex);
}

#[test]
fn a_text_that_cannot_decide_gives_both_causes() {
    let said = said("Specified provider 'CUDAExecutionProvider' is not in available provider names.");
    assert!(said.starts_with("cpu-only-build: ") && said.contains("\npackage-conflict: "), "{said}");
}

#[test]
fn ordinary_logs_show_no_fault() {
    for log in include_str!("ordinary.txt").split("\n\n") {
        let found = findings(log);
        assert!(found.iter().all(|finding| finding.code.name() == "harmless"), "{log}\n{}", said(log));
    }
}

fn wrapped(width: usize, prefix: &str) -> String {
    MISMATCH.as_bytes().chunks(width).map(|line| format!("{prefix}{}\n", str::from_utf8(line).unwrap())).collect()
}

#[test]
fn text_is_taken_as_people_bring_it() {
    let by_words = |prefix: &str| format!("{prefix}{}\n", MISMATCH.replace(" the ", &format!("\n{prefix}the ")));
    let prefixes = [
        "[rank3]: ",
        "> ",
        "(Worker pid=41) ERROR 03-01 10:15:02 [core.py:88] ",
        "2026-03-01T10:15:02.1234567Z ",
        "#12 4.512 ",
        "trainer-1  | ",
        "2026-05-04T10:00:00.123456789Z stderr F ",
        "May  4 10:00:00 node7 python[4242]: ",
        "node07: ",
        "3: ",
        "  │ ",
    ];
    let output = json!({"output_type": "error", "traceback": [format!("\x1b[0;31m{MISMATCH}\x1b[0m")]});
    let notebook = json!({"cells": [{"source": ["print(\"a\")\n"], "outputs": [output]}], "nbformat": 4});
    let mut texts = vec![
        MISMATCH.replace("CUDA version", "\x1b[1;31mCUDA\x1b[0m version"),
        format!("Не работает, вот ошибка:\n```\n**{MISMATCH}**\n```\n도와주세요"),
        MISMATCH.replace(' ', "\u{a0}"),
        MISMATCH.to_uppercase(),
        format!("\u{feff}{}", by_words("").replace('\n', "\r\n")),
        format!(" 10%|█   | 1/10\r{MISMATCH}"),
        format!("{notebook:#}"),
        notebook.to_string(),
        json!({"log": format!("{MISMATCH}\n"), "stream": "stderr"}).to_string(),
    ];
    texts.extend(prefixes.map(by_words));
    texts.extend((40..120).step_by(7).flat_map(|width| [wrapped(width, ""), wrapped(width, "[rank0]: ")]));
    let utf16 =
        |encode: fn(u16) -> [u8; 2]| format!("\u{feff}{MISMATCH}\r\n").encode_utf16().flat_map(encode).collect();
    let latin1 = [b"Erreur d\xe9tect\xe9e: ", MISMATCH.as_bytes()].concat();

    let expected = said(MISMATCH);
    assert!(expected.contains("found CUDA 12.6, but torch was built for CUDA 11.8"));
    for bytes in
        texts.into_iter().map(String::into_bytes).chain([utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), latin1])
    {
        assert_eq!(said(&bytes), expected, "{}", String::from_utf8_lossy(&bytes));
    }
}

/// Each form in which logs arrive.
fn arrivals(log: &str) -> Vec<String> {
    let each_line = |form: &dyn Fn(&str) -> String| log.lines().map(|line| form(line) + "\n").collect();
    let fold =
        |line: &str, width| line.as_bytes().chunks(width).map(String::from_utf8_lossy).collect::<Vec<_>>().join("\n");
    let escape =
        |line: &str| "_*[]<>".chars().fold(line.to_owned(), |line, mark| line.replace(mark, &format!(r"\{mark}")));
    let mut forms = vec![
        each_line(&|line| format!("> {}", escape(line))),
        each_line(&|line| json!({"log": format!("{line}\n"), "stream": "stderr"}).to_string()),
        each_line(&|line| format!("2026-05-04T10:00:00.123456789Z stderr F {line}")),
        each_line(&|line| format!("May  4 10:00:00 node7 python[4242]: {line}")),
        each_line(&|line| format!("(Worker_TP0 pid=4242) ERROR 05-04 10:00:00 [core.py:708] {line}")),
    ];
    forms.extend((60..=100).map(|width| each_line(&|line| fold(line, width))));
    forms
}

#[test]
fn a_whole_log_gives_one_answer_in_each_form_in_which_it_arrives() {
    let log = r#"Traceback (most recent call last):
  File "D:\Programs\Some Long Folder Name\ComfyUI_windows_portable\python_embeded\Lib\site-packages\faster_whisper\__init__.py", line 1, in <module>
    282     raise AssertionError("Torch not compiled with CUDA enabled")
RuntimeError: while loading the model from its folder on this disk, and after a long wait for it: Library cublas64_12.dll is not found or cannot be loaded"#;
    let answer = |log: &str| {
        findings(log).into_iter().map(|finding| (finding.code, finding.summary, finding.remedy)).collect::<Vec<_>>()
    };
    assert_eq!(errors(log), ["library-missing"]);
    for form in arrivals(log) {
        assert_eq!(answer(&form), answer(log), "{form}");
    }
}

#[test]
fn a_folded_or_escaped_message_is_found_in_the_middle_of_a_long_log() {
    let forms = arrivals("the worker number 7 of the pool has failed at step 1200 with CUDA_ERROR_STUB_LIBRARY");
    for form in [&forms[0], &forms[12]] {
        assert_eq!(
            errors(&[&STEP.repeat(3000), form.as_str(), &STEP.repeat(4000)].concat()),
            ["stub-library"],
            "{form}"
        );
    }
}

#[test]
fn each_finding_says_how_sure_it_is() {
    for (log, expected) in [
        (MISMATCH, Confidence::Certain),
        ("RuntimeError: Found no NVIDIA driver on your system.", Confidence::Likely),
        ("Error: the CUDA SDK is missing", Confidence::Guess),
    ] {
        assert_eq!(explain(log.as_bytes()).unwrap().findings[0].confidence, expected, "{log}");
    }
}

#[test]
fn a_message_is_found_anywhere_in_a_long_log_with_its_line() {
    const LINES: usize = 9000;
    // The log is read in blocks of 128 KiB, and these put the message across their borders.
    let borders = [2, 3].map(|block| block * 128 * 1024 / STEP.len());
    for before in [0, borders[0], borders[1], LINES] {
        let log = [STEP.repeat(before), wrapped(70, ""), STEP.repeat(LINES - before)].concat();
        let found = findings(log);
        assert_eq!(found.len(), 1, "after {before} lines");
        assert_eq!((&found[0].evidence[0].label, found[0].evidence.len()), (&format!("line {}", before + 1), 1));
    }
}

#[test]
fn a_message_is_found_among_lines_that_all_look_like_errors() {
    let name = |number: u32| number.to_string().bytes().map(|digit| char::from(digit + 49)).collect::<String>();
    let noise: String = (0..9000).map(|number| format!("error: the key k{} was not found\n", name(number))).collect();
    assert_eq!(errors(&format!("{noise}{MISMATCH}\n{noise}")), ["toolkit-mismatch"]);
}

#[test]
fn a_message_is_found_inside_an_endless_line_and_quoted_briefly() {
    let filler = || io::repeat(b'#').take(600_000);
    let found = explain(filler().chain(MISMATCH.as_bytes()).chain(filler())).unwrap().into_findings();
    assert_eq!((found[0].code.name(), found[0].evidence[0].label.as_str()), ("toolkit-mismatch", "line 1"));
    assert!(found[0].evidence[0].text.contains("mismatches") && found[0].evidence[0].text.len() < 400);
}

#[test]
fn no_number_of_similar_lines_hides_a_message() {
    let name = |number: u32| number.to_string().bytes().map(|digit| char::from(digit + 55)).collect::<String>();
    let others: String =
        (0..300).map(|number| format!("lib{}.so: cannot open shared object file\n", name(number))).collect();
    let fault = "ImportError: libcublas.so.12: cannot open shared object file\n";
    assert_eq!(errors(&[&STEP.repeat(1600), &others, fault, &STEP.repeat(4500)].concat()), ["library-missing"]);
}

#[test]
fn no_part_of_a_secret_is_quoted() {
    const SECRET: &str = "zq9zq9zq9zq9zq9zq9zq9zq9zq9zq9";
    const ERROR: &str = "RuntimeError: CUDA error: no kernel image is available for execution on the device";
    let address = format!("https://reader:{SECRET}@index.example/simple");
    let forms = [
        address.clone(),
        address.replace(":zq9", ":zq9%20"),
        address.replace(":zq9zq9", ":zq9zq9\n"),
        format!("https://index.example/a.whl?signature={SECRET}"),
        format!("HF_TOKEN={SECRET}"),
        format!("--password '{SECRET}'"),
        format!("Authorization: Bearer {SECRET}"),
    ];
    let padding = "and so on ".repeat(40);
    for (secret, gap) in forms.iter().flat_map(|form| [0, 50, 70, 190, 210].map(|gap| (form, "x".repeat(gap)))) {
        for log in [format!("{ERROR} {gap} {secret} {padding}"), format!("{padding} {secret} {gap} {ERROR}")] {
            let report = serde_json::to_string(&findings(&log)).unwrap();
            assert!(report.contains("no kernel image") && !report.contains("zq9"), "{log}\n{report}");
        }
    }
}

#[test]
fn an_interpreter_that_cannot_be_written_gets_a_note() {
    let log = |home: &str| {
        format!(
            "File \"/home/{home}/env/lib/python3.11/site-packages/torch/cuda/__init__.py\", line 289\n\
             AssertionError: Torch not compiled with CUDA enabled"
        )
    };
    let has_note = |home| findings(log(home))[0].remedy.summary.contains("activate the program's own environment");
    assert!(has_note("ada@corp.example") && !has_note("ada"));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn noise_neither_hides_a_message_nor_reaches_the_report(before in any::<Vec<u8>>(), after in any::<String>()) {
        let found = findings([b"log: ", before.as_slice(), b"\n", MISMATCH.as_bytes(), after.as_bytes()].concat());
        prop_assert_eq!(found[0].code.name(), "toolkit-mismatch");
        prop_assert!(!found[0].evidence[0].text.contains(char::is_control));
    }

    #[test]
    fn any_number_in_a_message_is_safe(first in "[0-9]{1,22}", second in "[0-9]{1,12}(\\.[0-9]{1,12}){0,3}") {
        let log = format!(
            "The NVIDIA driver on your system is too old (found version {first})\nUnsupported gpu architecture 'compute_{first}'\n\
             Unsupported .version {second}; current version is '{first}'\nlibcudart.so.{second}: cannot open shared object\n\
             which is of cuda capability {first}.0\nunsatisfied condition: cuda>={second}\nCUDA error {first}\n\
             binary not found at libbitsandbytes_cuda{first}.so\nunsupported GNU version! gcc versions later than {second}"
        );
        prop_assert!(errors(&log).contains(&"driver-too-old"));
    }
}
