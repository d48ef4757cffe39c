//! C++ and CUDA as people really write them.

use cudamend_port::{Audience, SourceFile, Versions, port};

/// The first file once it has been ported with the others, and the flags and new headers that this takes.
fn ported(files: &[(&str, &str)], audience: Audience) -> (String, Vec<String>) {
    let source = |(path, text): &(&str, &str)| SourceFile { path: (*path).to_owned(), bytes: text.as_bytes().to_vec() };
    let sources: Vec<_> = files.iter().map(source).collect();
    let port = port(&sources, &Versions { assume_newest: true, ..Versions::default() }, audience);
    let first = port.files.iter().find(|file| file.source.path == files[0].0);
    let text = first.and_then(|file| file.edited()).unwrap_or(sources[0].bytes.clone());
    (
        String::from_utf8_lossy(&text).into_owned(),
        port.flags().into_iter().chain(port.headers.keys()).cloned().collect(),
    )
}

#[test]
fn what_still_compiles_is_left_alone() {
    let others =
        [("compat.h", "#define AT_WARN TORCH_WARN\ntemplate <class T> T THCRoundUp(T a, T b);\n#include <stdint.h>")];
    for text in [
        "// AT_CHECK(a)\n/* THCudaCheck\n#include <THC/THC.h> */ auto s = \"AT_CHECK \\\" THCState\", r = R\"x(\" AT_CHECK)x\";",
        "auto y = at::zeros({1}, x.type()); AT_DISPATCH_ALL_TYPES(x.scalar_type(), \"a\", [&] { f(x.type()); x.data<int>(); });",
        "#include <THC/THCAtomics.cuh>\n#include \"compat.h\"\nvoid f() { AT_WARN(THCRoundUp(1, 2)); uint32_t n = 1'000; }",
        "#include <torch/extension.h>\n#include <glog/logging.h>\nvoid f() { CHECK_EQ(1, 1); }",
        "void f() { CHECK_EQ(1, 1); }",
        "#if TORCH_VERSION_MINOR < 11\n#include <THC/THC.h>\n#endif\n#ifndef TORCH_CHECK\n#define TORCH_CHECK AT_CHECK\n#endif",
        "#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 600\n#else\n__device__ double atomicAdd(double *a, double b) {}\n#endif",
        "struct Mine { int clockRate; }; int f(Mine mine, cudaDeviceProp device) { return mine.clockRate; }",
    ] {
        assert_eq!(ported(&[("a.cu", text), others[0]], Audience::Maintainer), (text.to_owned(), Vec::new()));
    }
}

#[test]
fn edits_reach_macros_and_put_includes_where_they_are_compiled() {
    for (before, after, added) in [
        (
            "#include <a.h>\n#ifdef B\n#include <b.h>\n#endif\nnamespace n {\n#include <c.h>\n#define GO(x) \\\n  THCudaCheck(x)\n}",
            "#include <a.h>\n#include <c10/cuda/CUDAException.h>\n#ifdef B\n#include <b.h>\n#endif\nnamespace n {\n#include <c.h>\n#define GO(x) \\\n  C10_CUDA_CHECK(x)\n}",
            None,
        ),
        (
            "AT_DISPATCH_FLOATING_TYPES_AND(at::kHalf, xs[f(0, 1)]->type(), \"a\", [&] {});",
            "AT_DISPATCH_FLOATING_TYPES_AND(at::kHalf, xs[f(0, 1)]->scalar_type(), \"a\", [&] {});",
            None,
        ),
        (
            "#include <ATen/ATen.h>\nvoid f() { auto &t = x.type(); AT_DISPATCH_ALL_TYPES(t, \"a\", [&] {}); }",
            "#include <ATen/ATen.h>\n#include \"dispatch_on_type.h\"\nvoid f() { auto &t = x.type(); AT_DISPATCH_ALL_TYPES(t, \"a\", [&] {}); }",
            Some("src/dispatch_on_type.h"),
        ),
        (
            "void f() { THCState *state = at::globalContext().lazyInitCUDA(); mine(state); }",
            "#include \"thc_state.h\"\nvoid f() { THCState *state = nullptr; mine(state); }",
            Some("src/thc_state.h"),
        ),
    ] {
        let added = Vec::from_iter(added.map(str::to_owned));
        assert_eq!(ported(&[("src/a.cu", before)], Audience::Maintainer), (after.to_owned(), added));
        assert_eq!(ported(&[("src/a.cu", after)], Audience::Maintainer), (after.to_owned(), Vec::new()));
    }
}

#[test]
fn a_build_takes_a_flag_for_a_missing_standard_header() {
    let text = "float far() { return FLT_MAX; }";
    assert_eq!(ported(&[("a.cu", text)], Audience::Build), (text.to_owned(), vec!["--pre-include=cfloat".to_owned()]));
}

#[test]
fn c_gets_no_edit_that_is_cpp() {
    let files = [("a.h", "uint32_t size(void);"), ("a.c", "#include \"a.h\"\nfloat far = FLT_MAX;")];
    for files in [files, [files[1], files[0]]] {
        assert_eq!(ported(&files, Audience::Maintainer).0, files[0].1);
    }
}

#[test]
fn no_piece_of_a_source_makes_it_panic() {
    for rule in cudamend_port::rules() {
        let text = format!("/* é */ 'é' {}", rule.before);
        for (cut, _) in text.char_indices().step_by(7) {
            for piece in [&text[..cut], &text[cut..]] {
                let (once, _) = ported(&[(&rule.file, piece)], Audience::FailedRun);
                assert!(!once.contains('\u{fffd}'), "{piece}");
            }
        }
    }
}
