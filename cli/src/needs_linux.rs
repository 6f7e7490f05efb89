//! Stands for the commands that deal with running programs, on systems other than Linux.

use std::ffi::OsString;

use crate::Failure;

/// Needs Linux
#[derive(clap::Args)]
pub struct NeedsLinux {
    #[arg(hide = true, trailing_var_arg = true, allow_hyphen_values = true)]
    _words: Vec<OsString>,
}

impl NeedsLinux {
    pub fn execute(self) -> Result<u8, Failure> {
        Err("this command needs Linux; on this system kernspan only reads trace files".into())
    }
}
