//! Stacks of other threads, taken without stopping them.
//!
//! A [`StackReader`] only copies, which is quick. A [`Symbolizer`] unwinds and names later.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod binary;
mod call;
mod capture;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod maps;
mod paged;
mod sample;
mod symbolizer;
mod unwind;
#[cfg(not(target_arch = "aarch64"))]
mod x86_64;

pub use capture::{Capture, StackReader};
pub use symbolizer::Symbolizer;

#[cfg(target_arch = "aarch64")]
use aarch64 as cpu;
#[cfg(not(target_arch = "aarch64"))]
use x86_64 as cpu;
