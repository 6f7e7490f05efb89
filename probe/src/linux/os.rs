//! The operating system's services that other crates use, under one name.

pub use super::environment::launcher_address;
pub use super::guarded_fd::GuardedFd;
pub use super::listen_socket::{Connection, ListenSocket};
pub use super::peer::{ancestors, descends_from, is_same_user, trusted_engine};
pub use super::setenv::{add_variable, set_variable};
pub use crate::setting::variable;
pub use crate::sys::*;
