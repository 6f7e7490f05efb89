//! Stacks of other threads, taken without stopping them.
//!
//! A [`StackReader`] only copies, which is quick. A [`Symbolizer`] unwinds and names later.

mod binary;
mod capture;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod maps;
mod paged;
mod sample;
mod symbolizer;
mod unwind;

pub use capture::{Capture, StackReader};
pub use symbolizer::Symbolizer;
