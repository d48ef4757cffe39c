//! `setup.py` and `setup.cfg`.

use cudamend_core::Location;

use super::{Outcome, Reader, joined};
use crate::model::Step;

impl Reader<'_> {
    pub(super) fn calls_setup(&self, folder: &str) -> bool {
        self.peek(&joined(folder, "setup.py")).is_some_and(|source| source.text.contains("setup("))
    }

    pub(super) fn name_in_setup(&self, _folder: &str) -> Option<String> {
        None
    }

    pub(super) fn may_have_extensions(&self, _folder: &str) -> bool {
        true
    }

    pub(super) fn setup_files(&mut self, folder: &str, _extras: &[String], _step: &mut Step) -> Outcome {
        for file in ["setup.py", "setup.cfg"].map(|name| joined(folder, name)) {
            let text = self.peek(&file).map(|source| source.text).unwrap_or_default();
            if let Some(index) = text.lines().position(|line| line.contains("install_requires")) {
                self.lose(&Location { file, line: index as u32 + 1 }, "`install_requires` is known only to its build");
            }
        }
        Ok(())
    }
}
