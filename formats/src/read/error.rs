//! Why reading ends early.

use std::path::Path;
use std::{fmt, io};

/// Why a file cannot be read. The message has the file, the place and the cause.
#[derive(Debug)]
pub struct ReadError(pub(super) String);

impl ReadError {
    pub(super) fn new(path: &Path, why: impl fmt::Display) -> Self {
        Self(format!("cannot read {}: {why}", path.display()))
    }
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&kernspan_probe::printable(&self.0))
    }
}

impl std::error::Error for ReadError {}

impl From<ReadError> for String {
    fn from(error: ReadError) -> Self {
        error.to_string()
    }
}

/// Why a file did not give all of its spans.
pub(super) enum Stop {
    /// It ends in the middle of a message.
    CutShort,
    /// It is a backend's answer which says that spans are missing, with this reason.
    Partial(String),
    /// It is a backend's answer that is well formed and has no spans.
    EmptyAnswer,
    /// The place and the cause.
    Invalid(String),
}

pub(super) const EMPTY_ANSWER: &str = "an answer of Tempo or Jaeger that found no trace";

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::CutShort,
            _ => Self::Invalid(error.to_string()),
        }
    }
}
