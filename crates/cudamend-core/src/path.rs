//! Paths as the machine being judged names them.

use std::borrow::Cow;
use std::collections::HashSet;
use std::convert::Infallible;
use std::ffi::OsStr;
use std::fmt;
use std::ops::Deref;
use std::path::{Component, MAIN_SEPARATOR_STR, Path, PathBuf};
use std::str::FromStr;

/// A path on a [`Host`](crate::Host), which alone can open it: in an image, `/usr` is not this machine's.
///
/// It keeps every byte in memory. Printed or stored, bytes that are not UTF-8 become U+FFFD.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostPath(PathBuf);

crate::stored_as_text!(HostPath);

impl HostPath {
    /// Appends `tail`, whose parts are separated by `/` on every system.
    pub fn join(&self, tail: impl AsRef<str>) -> Self {
        let tail = tail.as_ref();
        // With room for both parts, a path costs one allocation, and thousands are made.
        let mut path = PathBuf::with_capacity(self.0.as_os_str().len() + 1 + tail.len());
        path.push(&self.0);
        if cfg!(windows) {
            path.push(tail.replace('/', MAIN_SEPARATOR_STR))
        } else {
            path.push(tail)
        }
        Self(path)
    }

    /// Drops repeats, keeping the first of each, in linear time: a search path can have thousands of entries.
    pub fn distinct(paths: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut seen = HashSet::new();
        paths.into_iter().filter(|path| seen.insert(path.clone())).collect()
    }

    /// The folder that holds this path; a root is its own.
    pub fn folder(&self) -> Self {
        self.0.parent().unwrap_or(&self.0).into()
    }

    pub fn name(&self) -> Cow<'_, str> {
        self.0.file_name().unwrap_or_default().to_string_lossy()
    }

    /// Folds `..` without looking at the disk, so it is right only where no link comes before one.
    pub fn tidied(&self) -> Self {
        let mut tidy = PathBuf::new();
        for part in self.0.components() {
            match part {
                Component::ParentDir if tidy.file_name().is_some() => drop(tidy.pop()),
                Component::ParentDir if tidy.has_root() => {}
                _ => tidy.push(part),
            }
        }
        Self(tidy)
    }

    /// The way from the folder `base` to this path. Both must be tidy.
    pub fn relative_to(&self, base: &Path) -> PathBuf {
        let shared = self.components().zip(base.components()).take_while(|(ours, theirs)| ours == theirs).count();
        let up = base.components().skip(shared).map(|_| Component::ParentDir);
        up.chain(self.components().skip(shared)).collect()
    }
}

impl Deref for HostPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl AsRef<Path> for HostPath {
    fn as_ref(&self) -> &Path {
        &self.0
    }
}

impl<T: AsRef<OsStr> + ?Sized> From<&T> for HostPath {
    fn from(path: &T) -> Self {
        Self(path.into())
    }
}

impl From<PathBuf> for HostPath {
    fn from(path: PathBuf) -> Self {
        Self(path)
    }
}

impl FromStr for HostPath {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(text.into())
    }
}

impl fmt::Display for HostPath {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relative_path_leads_back_to_where_it_came_from() {
        let site = HostPath::from("/env/lib/site-packages");
        let target = HostPath::from("/env/store/lib64");
        let relative = target.relative_to(&site);
        assert_eq!(relative, Path::new("../../store/lib64"));
        assert_eq!(site.join(relative.to_str().unwrap()).tidied(), target);
    }
}
