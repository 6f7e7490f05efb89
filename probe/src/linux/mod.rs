//! All that the probe asks of Linux.

pub mod dynamic;
mod election;
mod ending;
pub(crate) mod environment;
pub mod got_patch;
mod guarded_fd;
mod listen_socket;
pub(crate) mod memory;
pub mod os;
mod owner;
mod peer;
mod setenv;
pub(crate) mod snapshot;
mod snapshot_thread;
pub(crate) mod socket;
pub mod sudden_exit;

pub(crate) use election::elect;
pub use ending::thread_is_ending;
