//! What is newer than the tables is not judged, and is never given up for something older.

use super::{judge, linux, resolved};

#[test]
fn it_makes_no_error_and_no_change_and_stays_in_the_lines() {
    let (ampere, later_gpu) = (linux("A100", "550"), linux("sm_190", "620"));
    for (text, python, setting, lines) in [
        ("torch==9.0.0\ntorchvision", "3.12", &ampere, "torch==9.0.0 torchvision"),
        ("torch>=9\ntorchaudio\nxformers", "3.12", &ampere, "torch>=9 torchaudio xformers"),
        ("torch\ntorchvision==0.99.0", "3.12", &ampere, "torch torchvision==0.99.0"),
        ("torch\ntorchvision", "3.12", &resolved(ampere.clone(), &[("torch", "9.0.0")]), "torch torchvision"),
        ("-i PYTORCH/cu190\ntorch", "3.12", &ampere, "torch"),
        ("--extra-index-url PYTORCH/cu190\ntorch", "3.12", &ampere, "torch"),
        ("-i PYTORCH/cu190\ntorch==9.0.0+cu190", "3.12", &ampere, "torch==9.0.0+cu190"),
        ("torch\ntorchvision", "3.30", &ampere, "torch torchvision"),
        ("torch\ntorchvision", "3.12", &later_gpu, "torch torchvision"),
    ] {
        let outcome = judge(&[("requirements.txt", text), (".python-version", python)], setting);
        let mending = outcome.mending.unwrap();
        assert_eq!((&*outcome.error, &mending.changes[..]), ("", &[][..]), "{text}");
        assert!(outcome.not_judged[0].contains("cudamend refresh") && mending.is_newer_than_tables, "{text}");
        let installs: Vec<_> = mending.selection.installs().iter().map(ToString::to_string).collect();
        assert_eq!((&*installs.join(" "), &*mending.selection.python.to_string()), (lines, python));
        assert_eq!(mending.wanted.indexes.len(), text.matches("PYTORCH").count(), "{text}");
    }
}

#[test]
fn an_old_pin_gains_nothing_from_newer_releases() {
    let pinned = |python| [("requirements.txt", "torch==2.5.1"), (".python-version", python)];
    assert_eq!(judge(&pinned("3.30"), &linux("A100", "550")).error, "wheel-unavailable requirements.txt:1");
    assert_eq!(judge(&pinned("3.12"), &linux("sm_190", "620")).error, "arch-unsupported requirements.txt:1");
}
