//! The system calls on systems other than Linux, where nothing is recorded.

use std::io::Write;

/// Runs `work`.
pub fn keeping_errno<R>(work: impl FnOnce() -> R) -> R {
    work()
}

/// Nothing is recorded here, so no time is needed.
pub fn monotonic_ns() -> u64 {
    0
}

/// Writes one line to stderr.
pub fn warn(message: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "kernspan: {}", crate::printable(&message.to_string()));
}
