//! Ports the copy that is about to be built.

use std::io;
use std::path::Path;

use cudamend_core::{CudaVersion, Version};
use cudamend_port::Audience;

use super::SourceTree;
use crate::port::{PortedCopy, port_in_place, versions_in};
use crate::site::Site;

/// An extension is ported whole. Of any other package only the build script is, and the rest once it has failed.
pub fn port(site: &Site, source: &SourceTree, cuda: Option<CudaVersion>, gcc: Option<u32>) -> io::Result<PortedCopy> {
    /// A host compiler that has yet to be chosen may be of any version.
    const NEWEST: u32 = u32::MAX;
    let mut versions = versions_in(site.fixer.host, site.python);
    versions.known.remove("cuda");
    if let Some(cuda) = cuda {
        versions.known.insert("cuda".to_owned(), Version::new(&[cuda.major, cuda.minor]));
        versions.known.insert("gcc".to_owned(), Version::new(&[gcc.unwrap_or(NEWEST)]));
    }
    // A kept wheel serves any NumPy, and the edits for releases after 2.0 do not run on older ones.
    versions.known.entry("numpy".to_owned()).and_modify(|numpy| *numpy = numpy.clone().min(Version::new(&[2])));
    let is_extension = source.has_cuda() || (source.uses_torch() && source.other_files > 0);
    let is_built = |path: &Path| path == Path::new("setup.py") || (is_extension && !super::source::is_aside(path));
    port_in_place(&source.folder, &is_built, &versions, Audience::Build)
}
