//! Looks for a name in an extension module. One registers each of its names as a C string, which does not tell whose
//! name it is.

use super::reader::{Reader, is_compiled};

/// An extension that a package presents as its own lies no more `import *` away than this.
const DEPTH: usize = 2;
/// A module with more `import *` than this gathers a package's sources, and following them would download them all.
const MOST_STARS: usize = 8;

impl Reader<'_> {
    /// The compiled files that a module is, or takes all names from.
    fn compiled_files(&self, module: &str, depth: usize) -> Vec<String> {
        let Some(outline) = self.source_outline(module) else {
            return Vec::from_iter(self.any_file(module).filter(|file| is_compiled(file)));
        };
        let is_followed = depth > 0 && outline.stars.len() <= MOST_STARS;
        outline.stars.iter().filter(|_| is_followed).flat_map(|star| self.compiled_files(star, depth - 1)).collect()
    }

    /// A file that is too large to be read counts as one without the name.
    pub fn is_compiled_into(&self, module: &str, name: &str) -> bool {
        let string = format!("\0{name}\0");
        let holds = |file: &String| match self.files.read(file) {
            Err(error) if error.kind() == std::io::ErrorKind::FileTooLarge => false,
            read => memchr::memmem::find(&self.or_noted(read), string.as_bytes()).is_some(),
        };
        self.compiled_files(module, DEPTH).iter().any(holds)
    }
}
