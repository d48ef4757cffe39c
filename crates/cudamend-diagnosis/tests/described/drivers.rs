//! The driver, the GPUs, and the kinds of system that change the advice.

use cudamend_core::host::driver::Start;
use cudamend_core::{Arch, Code, Os, Severity};

use crate::machine::{Machine, SITE};

const SYSTEM: &str = "/usr/lib/x86_64-linux-gnu";

fn without_driver() -> Machine {
    Machine::with_torch(Arch::X86_64, &[80])
}

#[test]
fn a_working_machine_has_no_finding() {
    Machine::healthy().is_sound();
}

#[test]
fn a_card_with_no_driver_gets_its_distributions_command() {
    let machine = without_driver();
    machine.plug_in_card();
    assert!(machine.fails_with(Code::DriverMissing, &["no driver for it", "ubuntu-drivers"]).remedy.needs_root);
    machine.write("/etc/os-release", "ID=\"rocky\"\nID_LIKE=\"rhel fedora\"\n");
    machine.fails_with(Code::DriverMissing, &["dnf"]);
}

#[test]
fn a_module_that_is_not_loaded_is_blamed_on_secure_boot_or_nouveau_only_where_they_are() {
    let mut machine = without_driver();
    machine.plug_in_card();
    machine.driver_library(SYSTEM, "550.54.15");
    machine.cu_init_gives(Start::Status(100));
    machine.fails_with(Code::DriverMissing, &["not loaded", "dkms autoinstall"]);
    machine.write("/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c", [6, 0, 0, 0, 1]);
    machine.fails_with(Code::DriverMissing, &["Secure Boot", "mokutil"]);
    machine.write("/sys/module/nouveau/refcnt", "1");
    machine.fails_with(Code::DriverMissing, &["nouveau"]);
}

#[test]
fn a_driver_upgraded_under_its_running_module_needs_a_reboot() {
    let mut machine = Machine::healthy();
    machine.write("/proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX Kernel Module  535.104.05  Sat\n");
    machine.driver = None;
    machine.cu_init_gives(Start::Status(803));
    assert!(!machine.fails_with(Code::DriverMismatch, &["550.54.15", "535.104.05", "reboot"]).remedy.automatic);
}

#[test]
fn a_compat_library_that_wins_is_traced_to_its_line() {
    let mut machine = Machine::healthy();
    machine.driver_library("/usr/local/cuda/compat", "525.60.13");
    machine.write("/home/ada/.bashrc", "# CUDA\r\nexport LD_LIBRARY_PATH=/usr/local/cuda/compat:$LD_LIBRARY_PATH\r\n");
    machine.set("LD_LIBRARY_PATH", "/usr/local/cuda/compat");
    machine.cu_init_gives(Start::Status(803));
    assert!(machine.fails_with(Code::DriverMismatch, &["/home/ada/.bashrc:2"]).remedy.automatic);
}

#[test]
fn a_newer_compat_library_that_starts_is_no_fault() {
    let mut machine = Machine::healthy();
    machine.driver_library("/usr/local/cuda/compat", "570.86.10");
    machine.set("LD_LIBRARY_PATH", "/usr/local/cuda/compat");
    machine.is_sound();
}

#[test]
fn a_driver_that_does_not_start_is_told_apart_by_its_answer() {
    for (start, words) in [
        (Start::Status(802), ["802", "nvidia-fabricmanager 550.54.15"]),
        (Start::Status(999), ["999", "nvidia_uvm"]),
        (Start::TimedOut, ["no answer", "Xid"]),
    ] {
        let mut machine = Machine::healthy();
        machine.cu_init_gives(start);
        machine.fails_with(Code::DriverNotReady, &words);
    }
}

#[test]
fn wsl_is_never_told_to_install_a_linux_driver() {
    let mut machine = without_driver();
    machine.write("/proc/sys/kernel/osrelease", "5.15.153.1-microsoft-standard-WSL2\n");
    machine.fails_with(Code::DriverMissing, &["Windows", "wsl --shutdown"]);

    machine.library("/usr/lib/wsl/lib/libcuda.so.1", "", &[]);
    machine.driver_library(SYSTEM, "535.104.05");
    machine.cu_init_gives(Start::Status(100));
    assert!(machine.fails_with(Code::DriverMismatch, &["installed in WSL", "/usr/lib/wsl/lib"]).remedy.automatic);
}

#[test]
fn a_container_without_the_gpu_is_told_how_to_get_it() {
    let mut machine = without_driver();
    machine.write("/.dockerenv", "");
    machine.plug_in_card();
    machine.fails_with(Code::ContainerNoGpu, &["--gpus all"]);
    machine.set("NVIDIA_DRIVER_CAPABILITIES", "utility");
    machine.fails_with(Code::ContainerNoGpu, &["compute,utility"]);
}

#[test]
fn colab_is_told_to_change_its_runtime() {
    let mut machine = without_driver();
    machine.set("COLAB_RELEASE_TAG", "release");
    machine.fails_with(Code::DriverMissing, &["Change runtime type"]);
}

#[test]
fn hidden_devices_are_an_error_that_fix_leaves_alone() {
    let mut machine = Machine::healthy();
    machine.set("CUDA_VISIBLE_DEVICES", "0,3");
    machine.has(Severity::Warning, Code::NoDevice, &["only 1 of the 2"]);
    machine.set("CUDA_VISIBLE_DEVICES", "3");
    machine.cu_init_gives(Start::Status(100));
    assert!(!machine.fails_with(Code::NoDevice, &["hides every GPU"]).remedy.automatic);
}

#[test]
fn of_unlike_gpus_the_first_decides_the_severity() {
    for (names, severity) in [(["A100", "RTX 5090"], Severity::Warning), (["RTX 5090", "A100"], Severity::Error)] {
        let mut machine = without_driver();
        machine.install_driver("580.95.05", &names);
        machine.has(severity, Code::ArchUnsupported, &["sm_120"]);
    }
}

#[test]
fn an_older_driver_of_the_same_major_will_do() {
    let mut machine = without_driver();
    machine.install_driver("525.60.13", &["A100"]);
    machine.is_sound();
    let mut machine = without_driver();
    machine.install_driver("470.82.01", &["A100"]);
    machine.fails_with(Code::DriverTooOld, &["525"]);
}

#[test]
fn an_arm_server_is_read_like_any_other_and_a_jetson_gets_jetpacks_advice() {
    let mut server = Machine::with_torch(Arch::Aarch64, &[90]);
    server.install_driver("580.95.05", &["GH200"]);
    server.is_sound();
    let mut board = Machine::with_torch(Arch::Aarch64, &[90]);
    board.install_driver("540.4.0", &["Jetson Orin Nano"]);
    board.write("/etc/nv_tegra_release", "# R36 (release)\n");
    assert!(!board.fails_with(Code::ArchUnsupported, &["sm_87", "JetPack"]).remedy.automatic);
}

#[test]
fn each_generation_is_given_the_driver_and_the_kernel_modules_that_it_runs_on() {
    const PASCAL: &str = "0x1b81";
    const ADA: &str = "0x2684";
    const BLACKWELL: &str = "0x2b85";
    for (system, card, advice) in [
        ("arch", PASCAL, "nvidia-580xx-dkms, from the AUR"),
        ("arch", ADA, "pacman -S nvidia-open"),
        ("debian", PASCAL, "nvidia-driver-pinning-580 && sudo apt-get install cuda-drivers-580"),
        ("debian", BLACKWELL, "apt-get install nvidia-open"),
        ("fedora", PASCAL, "akmod-nvidia-580xx xorg-x11-drv-nvidia-580xx-cuda"),
        ("fedora", "0x102d", "akmod-nvidia-470xx"),
        ("ubuntu", PASCAL, "install nvidia:580,"),
        ("ubuntu", BLACKWELL, "install nvidia:580-open"),
    ] {
        let machine = Machine::empty(Os::Linux, Arch::X86_64);
        machine.plug_in_card();
        machine.write("/sys/bus/pci/devices/0000:01:00.0/device", card);
        machine.write("/etc/os-release", format!("ID={system}\n"));
        assert!(machine.fails_with(Code::DriverMissing, &[advice]).remedy.needs_root);
    }
}

#[test]
fn a_newer_driver_from_nvidias_repository_is_the_open_one_and_wsls_has_windows_number() {
    let mut machine = without_driver();
    machine.install_driver("470.82.01", &["A100"]);
    machine.write("/etc/os-release", "ID=debian\n");
    machine.fails_with(Code::DriverTooOld, &["apt-get install nvidia-open"]);
    machine.write("/proc/sys/kernel/osrelease", "5.15.153.1-microsoft-standard-WSL2\n");
    machine.fails_with(Code::DriverTooOld, &["527.41"]);
}

#[test]
fn a_leftover_control_file_is_no_sign_of_a_gpu() {
    let machine = without_driver();
    machine.write("/.dockerenv", "");
    machine.write("/dev/nvidiactl", "");
    machine.fails_with(Code::DriverMissing, &["no NVIDIA GPU or driver"]);
}

#[test]
fn a_stub_can_be_displaced_on_the_library_path_but_not_in_ld_preload() {
    for (name, value, automatic) in
        [("LD_LIBRARY_PATH", "/opt/cuda/stubs", true), ("LD_PRELOAD", "/opt/cuda/stubs/libcuda.so.1", false)]
    {
        let mut machine = Machine::healthy();
        machine.library("/opt/cuda/stubs/libcuda.so.1", "", &[]);
        machine.set(name, value);
        machine.cu_init_gives(Start::Status(34));
        assert_eq!(machine.fails_with(Code::StubLibrary, &[&format!("out of {name}")]).remedy.automatic, automatic);
    }
}

#[test]
fn a_gpu_that_is_named_twice_is_not_blamed_on_the_driver() {
    let mut machine = Machine::healthy();
    machine.set("CUDA_VISIBLE_DEVICES", "0,0");
    machine.cu_init_gives(Start::Status(101));
    machine.fails_with(Code::NoDevice, &["hides every GPU"]);
}

#[test]
fn a_machine_or_a_torch_for_another_makers_gpus_is_told_just_that() {
    let mut machine = without_driver();
    machine.write("/sys/bus/pci/devices/0000:03:00.0/vendor", "0x1002\n");
    machine.write("/sys/bus/pci/devices/0000:03:00.0/class", "0x030000\n");
    let finding = machine.fails_with(Code::DriverMissing, &["only AMD's", "ROCm build"]);
    assert!(!finding.remedy.needs_root && !format!("{finding:?}").contains("ubuntu-drivers"));

    machine.write(&format!("{SITE}/torch/version.py"), "cuda = None\nhip = '6.2.41133'\n");
    machine.write(&format!("{SITE}/triton/__init__.py"), "");
    machine.has(Severity::Note, Code::CpuOnlyBuild, &["AMD's GPUs (ROCm)"]);
    machine.remove("/sys/bus/pci/devices/0000:03:00.0");
    machine.has(Severity::Note, Code::CpuOnlyBuild, &["AMD's GPUs (ROCm)"]);
    machine.install_driver("550.54.15", &["A100"]);
    assert!(machine.fails_with(Code::CpuOnlyBuild, &["cannot use NVIDIA's"]).remedy.automatic);
}

#[test]
fn a_driver_that_is_newer_than_the_table_is_not_too_old_for_anything() {
    let mut machine = Machine::healthy();
    machine.write(&format!("{SITE}/torch/version.py"), "cuda: Optional[str] = '19.0'\n");
    machine.subject.driver = "620".parse().ok();
    assert!(machine.findings().iter().any(|finding| finding.code == Code::DriverTooOld));
    machine.subject.driver = "950.10".parse().ok();
    assert!(machine.findings().iter().all(|finding| !finding.is_error()));
}
