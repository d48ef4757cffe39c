//! A selection as a Dockerfile, on the smallest of NVIDIA's images that is enough.

use cudamend_core::install::{Install, PyTorchIndex, Source};
use cudamend_core::shell::Shell;
use cudamend_core::{CudaVersion, Purpose, cuda, listed};

use crate::commands::{InstallTool, Program, commands};
use crate::installs::linkage_flag;
use crate::selection::Selection;

fn smallest_image(selection: &Selection) -> String {
    let ((release, cudnn), purpose) = (selection.image(), selection.purpose());
    let is_served = selection.lacking_libraries().next().is_some();
    // NVVM, libdevice and ptxas are only in `devel`.
    let needs_compiler =
        selection.lacking_libraries().any(|build| build.row.writes_ptx) || (purpose == Purpose::Compile && is_served);
    let flavour = match purpose >= Purpose::Build || needs_compiler {
        true => "devel",
        false if is_served => "runtime",
        false => "base",
    };
    image_tag(release, cudnn, flavour, None)
}

/// The tag of one of NVIDIA's images, on this Ubuntu if it is made for it.
/// Source of which tags exist: `doc/supported-tags.md` of those images.
pub fn image_tag(release: CudaVersion, cudnn: Option<u32>, flavour: &str, ubuntu: Option<&str>) -> String {
    let made_for: &[&str] = match (release.major, release.minor) {
        (..11, _) => &["18.04"],
        (11, ..7) => &["20.04", "18.04"],
        (11, _) | (12, ..6) => &["22.04", "20.04"],
        (12, _) => &["24.04", "22.04", "20.04"],
        _ => &["24.04", "22.04"],
    };
    let ubuntu = ubuntu.filter(|wanted| made_for.contains(wanted)).unwrap_or(made_for[0]);
    let cudnn =
        cudnn.map(|major| if major >= 9 { "-cudnn".to_owned() } else { format!("-cudnn{major}") }).unwrap_or_default();
    let known = cuda::release(release).filter(|_| release >= CudaVersion::new(11, 0));
    let label = known.map_or(release.to_string(), |known| known.image.as_ref().unwrap_or(&known.label).to_string());
    format!("{label}{cudnn}-{flavour}-ubuntu{ubuntu}")
}

/// What `cudamend install` does for each compiler call, for an image that is built without cudamend.
fn compiler_settings(selection: &Selection) -> Vec<String> {
    let (mut lines, mut nvcc_flags) = (Vec::new(), Vec::new());
    if let Some(standard) = selection.build("torch").and_then(|torch| torch.row.cxx_standard) {
        lines.extend([
            format!("# This torch needs C++{standard}. Many extensions ask for less, and the last such flag wins."),
            format!(r#"RUN printf '#!/bin/sh\nexec g++ "$@" -std=c++{standard}\n' > /opt/g++ && chmod +x /opt/g++"#),
            "ENV CXX=/opt/g++".to_owned(),
        ]);
        nvcc_flags.push(format!("-std=c++{standard}"));
    }
    nvcc_flags.extend(linkage_flag(selection.cuda));
    lines.extend((!nvcc_flags.is_empty()).then(|| format!(r#"ENV NVCC_APPEND_FLAGS="{}""#, nvcc_flags.join(" "))));
    lines
}

/// `ngc`: take the base image from NVIDIA's registry rather than from Docker's default one.
pub fn dockerfile(selection: &Selection, ngc: bool) -> Vec<String> {
    let ((release, _), tag) = (selection.image(), smallest_image(selection));
    let (add_ons, wheels): (Vec<_>, Vec<_>) =
        selection.installs().into_iter().partition(|install| matches!(install.source, Source::AddOn(_)));
    // A mirror's password must be in neither the file nor the image.
    let is_secret = PyTorchIndex::current().is_secret() && wheels.iter().find_map(Install::pytorch_index).is_some();
    let secret = is_secret.then(|| format!("id=pytorch,env={} ", PyTorchIndex::VARIABLE));
    let least_driver = selection.least_driver();
    let mut lines = vec![
        format!("# The host needs the NVIDIA Container Toolkit, and driver {} or later.", listed(least_driver)),
        format!(
            "#   docker build {}--tag cuda-app .",
            listed(secret.iter().map(|secret| format!("--secret {secret}")))
        ),
        "#   docker run --rm -it --gpus all cuda-app".to_owned(),
        format!("FROM {}nvidia/cuda:{tag}", if ngc { "nvcr.io/" } else { "" }),
    ];
    if release.major < 11 {
        lines.push("# NVIDIA deletes the images of old releases, so this one may be gone.".to_owned());
    }
    if selection.driver_of_image().is_none() {
        lines.push(format!(
            "# The image asks for a driver of CUDA {release}. The host's is older, and is enough for these packages."
        ));
        lines.push("ENV NVIDIA_DISABLE_REQUIRE=true".to_owned());
    }
    let mut tools = Vec::new();
    // Triton compiles a launcher in C. The `devel` images have a compiler already.
    tools.extend((selection.purpose() == Purpose::Compile).then_some("gcc libc6-dev"));
    tools.extend(
        add_ons
            .iter()
            .any(|add_on| matches!(&add_on.source, Source::AddOn(how) if how.location.is_some()))
            .then_some("git"),
    );
    if !tools.is_empty() {
        lines.push(format!(
            "RUN apt-get update && apt-get install -y --no-install-recommends {} && rm -rf /var/lib/apt/lists/*",
            tools.join(" ")
        ));
    }
    lines.extend([
        "COPY --from=ghcr.io/astral-sh/uv:latest /uv /usr/local/bin/uv".to_owned(),
        "ENV VIRTUAL_ENV=/opt/venv PATH=/opt/venv/bin:$PATH UV_PYTHON_INSTALL_DIR=/opt/python UV_NO_CACHE=1".to_owned(),
        format!("RUN uv venv --managed-python --python {} /opt/venv", selection.python),
    ]);
    let tool = InstallTool::new(Program::Uv, None, Shell::Posix);
    let mount = listed(secret.map(|secret| format!("--mount=type=secret,{secret}")));
    lines.extend(commands(&wheels, &[], &tool).iter().map(|line| format!("RUN {mount}{line}")));
    if selection.may_miss_wheels() {
        let wheels = format!("/opt/venv/lib/python{}/site-packages/nvidia", selection.python);
        lines.push("# This TensorFlow does not find all of NVIDIA's wheels by itself.".to_owned());
        lines.push(format!("RUN ls -d {wheels}/*/lib > /etc/ld.so.conf.d/00-nvidia-wheels.conf && ldconfig"));
        lines.push(format!("ENV XLA_FLAGS=--xla_gpu_cuda_data_dir={wheels}/cuda_nvcc"));
    }
    // No GPU is visible while an image is built, so PyTorch cannot tell what to compile for.
    if !add_ons.is_empty() && selection.machine().gpus.is_empty() {
        lines.push(r#"ENV TORCH_CUDA_ARCH_LIST="8.0;9.0+PTX""#.to_owned());
    }
    if selection.purpose() >= Purpose::Build {
        lines.extend(compiler_settings(selection));
    }
    lines.extend(commands(&add_ons, &[], &tool).iter().map(|line| format!("RUN {line}")));
    lines.push(r#"CMD ["python"]"#.to_owned());
    lines
}
