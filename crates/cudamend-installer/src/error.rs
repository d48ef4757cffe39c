//! Why uv or git gave no answer.

use cudamend_store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum InstallerError {
    /// The program ran and failed. `output` is the end of what it printed, with secrets masked.
    #[error("{program} failed:\n{output}")]
    Failed { program: &'static str, output: String },
    #[error("this needs uv {least} or later, which is not on PATH and could not be fetched: {cause}")]
    NoUv { least: &'static str, cause: String },
    #[error("{0} is in a git repository, and git is not on PATH")]
    NoGit(String),
    #[error("uv wrote a lock that cannot be read: {0}")]
    BadLock(String),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}
