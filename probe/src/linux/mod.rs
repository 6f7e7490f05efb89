//! All that the probe asks of Linux.

pub mod dynamic;
mod election;
mod ending;
pub(crate) mod environment;
pub mod got_patch;
mod held;
mod listen_socket;
pub(crate) mod memory;
pub mod os;
mod owner;
mod peer;
mod setenv;
pub(crate) mod socket;
pub mod sudden_exit;

pub(crate) use election::elect;
pub use ending::thread_is_ending;
pub use os::{keeping_errno, monotonic_ns, warn};
pub(crate) use owner::TABLE;

/// Turns the `-1` of a C call into its error.
pub(crate) fn checked<T: PartialOrd + Default>(result: T) -> std::io::Result<T> {
    if result < T::default() { Err(std::io::Error::last_os_error()) } else { Ok(result) }
}
