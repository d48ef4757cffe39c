//! What no release's files show.

/// What the standard library has dropped and programs still use, by the last minor version of Python 3 that has it.
/// Source: each version's "What's new".
const RETIRED: [(u32, &str); 5] = [
    (8, "fractions.gcd"),
    (
        9,
        "collections.Callable collections.Iterable collections.Mapping collections.MutableMapping collections.MutableSet collections.Sequence",
    ),
    (10, "inspect.formatargspec inspect.getargspec"),
    (11, "asynchat asyncore configparser.SafeConfigParser imp"),
    (12, "aifc audioop cgi chunk crypt imghdr lib2to3 pipes sndhdr sunau telnetlib uu"),
];

/// `None` for a module or a name that Python has not dropped.
pub fn last_python_with(path: &str) -> Option<u32> {
    RETIRED.iter().find(|(_, paths)| paths.split(' ').any(|retired| retired == path)).map(|(minor, _)| *minor)
}

/// Whether a package is torch, or has a release for each of torch's.
pub fn is_of_torch(name: &str) -> bool {
    ["torch", "torchvision", "torchaudio", "triton", "xformers"].contains(&name)
}

/// Whether an installer that is given a package's name may put a build for the CPU, or for another torch, over the right one.
pub fn has_gpu_builds(name: &str) -> bool {
    is_of_torch(name) || ["dgl", "flashinfer-python", "mmcv", "onnxruntime", "paddlepaddle"].contains(&name)
}

/// Whether a package's release is chosen for the GPU, and so must not be moved with another.
pub fn follows_the_gpu(name: &str) -> bool {
    is_of_torch(name)
        || ["tensorflow", "jax", "jaxlib"].contains(&name)
        || name.starts_with("nvidia-")
        || name.starts_with("cuda-")
}
