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

/// Whether a package's release is chosen for the GPU, and so must not be moved with another.
pub fn follows_the_gpu(name: &str) -> bool {
    ["torch", "torchvision", "torchaudio", "triton", "xformers", "tensorflow", "jax", "jaxlib"].contains(&name)
        || name.starts_with("nvidia-")
        || name.starts_with("cuda-")
}

/// Whether a package's limit on another goes into the line that installs it. The build of a framework is chosen for the
/// GPU, so its limit is only told. Keras 2 and its TensorFlow are one release.
pub fn is_installed_with(package: &str, limited: &str) -> bool {
    !follows_the_gpu(limited) || (package, limited) == ("keras", "tensorflow")
}
