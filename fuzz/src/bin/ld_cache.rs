#![no_main]

use cudamend_core::Arch;
use cudamend_loader::ld_cache;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    for arch in [Arch::X86_64, Arch::Aarch64] {
        for (name, path) in ld_cache::entries(file, arch, "") {
            assert!(!name.contains(&0) && !path.contains(&0));
        }
    }
});
