//! The operating system's services that other crates use, under one name.

pub use super::door::Door;
pub use super::environment::{launcher_address, variable};
pub use super::guarded_fd::GuardedFd;
pub use super::peer::{Admission, ancestors, descends_from, is_same_user, trusted_engine};
pub use super::setenv::{add_variable, set_variable};
pub use super::socket::await_admission;
pub use crate::sys::*;
