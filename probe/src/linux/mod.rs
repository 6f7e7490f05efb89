//! All that the probe asks of Linux.

pub mod dynamic;
mod election;
pub(crate) mod environment;
pub(crate) mod memory;
pub mod os;
mod owner;
pub(crate) mod socket;

pub(crate) use election::elect;
pub use os::{monotonic_ns, warn};
pub(crate) use owner::{TABLE, close_in_forked_children};

/// Turns the `-1` of a C call into its error.
pub(crate) fn checked<T: PartialOrd + Default>(result: T) -> std::io::Result<T> {
    if result < T::default() { Err(std::io::Error::last_os_error()) } else { Ok(result) }
}
