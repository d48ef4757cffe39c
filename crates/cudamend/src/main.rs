//! cudamend's command line: arguments, one file per command, and rendering. It knows no CUDA fact.

mod cli;
mod commands;
mod consent;
mod constraints;
mod kernel;
mod machine;
mod progress;
#[cfg(all(test, target_os = "linux"))]
mod reference;
mod report;
mod target;
mod terminal;
mod verbose;

use std::process::ExitCode;

/// How a command that did its job ended. One that could not returns an error, and the status is 2.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Exit {
    NoError,
    Errors,
}

impl Exit {
    fn errors_if(has_errors: bool) -> Self {
        if has_errors { Self::Errors } else { Self::NoError }
    }
}

fn main() -> ExitCode {
    if let Some(status) = cudamend_repair::run_as_compiler() {
        return status;
    }
    match cli::Cli::from_arguments().run() {
        Ok(Exit::NoError) => ExitCode::SUCCESS,
        Ok(Exit::Errors) => ExitCode::from(1),
        Err(error) => {
            terminal::print_error(&error);
            ExitCode::from(2)
        }
    }
}
