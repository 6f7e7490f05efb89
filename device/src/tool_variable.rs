//! The environment variables through which a vendor's runtime loads a tool.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use kernspan_probe::dynamic::is_our_collector;

/// A variable that names a tool's library.
#[derive(Clone, Copy)]
pub enum ToolVariable {
    /// It has a list with colons, which ours can always join.
    List(&'static str),
    /// It has one library.
    Single {
        /// The variable.
        name: &'static str,
        /// What it lets us trace, as the start of a sentence: "CUDA work is".
        subject: &'static str,
        /// Why it must stay unset though it is free, given the program about to be started, if any.
        conflict: fn(Option<&Path>) -> Option<&'static str>,
    },
}

impl ToolVariable {
    /// The variable's name.
    pub fn name(self) -> &'static str {
        let (Self::List(name) | Self::Single { name, .. }) = self;
        name
    }

    /// The value that has the runtime load `ours`, or else a warning that says why it cannot.
    pub fn value(self, ours: &Path, program: Option<&Path>) -> Result<OsString, String> {
        let Self::Single { name, subject, conflict } = self else {
            return Ok(with_ours_last(self.name(), b":", ours));
        };
        // Only the launcher, which passes a program, takes an empty value for an unset one.
        let is_free = |tool: &OsStr| is_our_collector(tool) || tool.is_empty() && program.is_some();
        let other = env::var_os(name).filter(|tool| !is_free(tool));
        let other = other.map(|tool| format!("{name} names another tool, \"{}\"", tool.display()));
        let reason = other.as_deref().or(conflict(program));
        reason.map_or_else(|| Ok(ours.into()), |it| Err(format!("{subject} not traced: {it}")))
    }
}

/// A variable's list of libraries, with `ours` in place of any that an outer kernspan put there.
pub fn with_ours_last(variable: &str, separators: &[u8], ours: &Path) -> OsString {
    let given = env::var_os(variable).unwrap_or_default();
    let others = given.as_bytes().split(|byte| separators.contains(byte)).map(OsStr::from_bytes);
    let others = others.filter(|library| !library.is_empty() && !is_our_collector(library));
    others.chain([ours.as_os_str()]).collect::<Vec<_>>().join(OsStr::new(":"))
}
