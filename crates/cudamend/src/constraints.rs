//! The constraint files that an image's variables impose on pip and uv, as on Colab and in NVIDIA's containers.

use cudamend_core::Host;
use cudamend_core::host::LiveHost;
use cudamend_store::Progress;

const VARIABLES: [&str; 5] =
    ["PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT", "UV_CONSTRAINT", "UV_BUILD_CONSTRAINT", "UV_OVERRIDE"];

/// Drops the files that do not exist, since one of those fails every installation. Names those that apply, since an
/// installer's message about a conflict does not.
pub fn check(host: &mut LiveHost, progress: &dyn Progress) {
    for name in VARIABLES {
        let Some(value) = host.variables().text(name) else { continue };
        let (kept, missing): (Vec<_>, Vec<_>) =
            value.split_whitespace().partition(|file| file.contains("://") || host.exists(file.as_ref()));
        for file in &kept {
            progress.step(&format!("keeping to {file}, which {name} names"));
        }
        for file in &missing {
            progress.step(&format!("ignoring {file}, which {name} names and which does not exist"));
        }
        if !missing.is_empty() {
            host.set_variable(name, kept.join(" ").as_ref());
        }
    }
}
