//! What can go wrong.

use std::fmt;

use level_zero_sys::ze;

/// The result of a client call.
pub type Result<T = ()> = std::result::Result<T, Error>;

/// Why a client call failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// The loader, or one of its functions, is missing.
    Load(String),
    /// A Level Zero function failed.
    Call {
        /// The function's C name.
        function: &'static str,
        /// Its `ze_result_t`.
        status: ze::Status,
    },
    /// The client refused the request, without calling Level Zero.
    Invalid(String),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Load(reason) => write!(
                f,
                "cannot load Level Zero: {reason} (run scripts/components.py, and put \
                 .components/level-zero/lib on LD_LIBRARY_PATH)"
            ),
            Self::Call { function, status } => {
                let meaning = match *status {
                    ze::ERROR_UNINITIALIZED => " (no usable driver)",
                    ze::ERROR_INVALID_ARGUMENT => " (invalid argument)",
                    ze::ERROR_INVALID_SIZE | ze::ERROR_UNSUPPORTED_SIZE => " (bad size)",
                    _ => "",
                };
                write!(f, "{function} failed with {status:#x}{meaning}")
            }
            Self::Invalid(reason) => f.write_str(reason),
        }
    }
}

impl std::error::Error for Error {}
