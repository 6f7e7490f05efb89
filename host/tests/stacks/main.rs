//! The crate against real threads and processes.

#![cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]

mod native;
mod python;
mod support;
mod switches;
#[allow(dead_code)]
#[path = "../subjects/work.rs"]
mod work;
