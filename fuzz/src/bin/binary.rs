//! An ELF or PE file, through every question that is asked of one.

#![no_main]

use cudamend_core::{Host, HostPath, Os};
use cudamend_fuzz::{machine, write};
use cudamend_loader::{DllSearch, Loader, ObjectId, Place, Process};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    write("lib/input", file);
    let host = machine(if file.starts_with(b"MZ") { Os::Windows } else { Os::Linux }, &[]);
    let (loader, path) = (Loader::new(&host), HostPath::from("/lib/input"));
    assert!(loader.read(&path).is_some(), "a file that exists is either read or has a defect");
    loader.device_code(&path);
    loader.defines(&path, "cuInit");
    loader.find_constant(&path, "CUDA", |_| None::<()>);
    // Once as a program, and once as a library that a program opens.
    Process::start(&loader, &path, host.variables().clone());
    let (mut process, _) = Process::start(&loader, &HostPath::from("/bin/python"), host.variables().clone());
    let opened = process.open(&path, &Place::ProgramFolder, ObjectId::default(), &DllSearch::Standard);
    process.unresolved(&opened, |_| true);
});
