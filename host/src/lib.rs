//! What a traced thread was doing while it stalled, seen from outside that thread, and the state of the GPUs.
//!
//! This crate is internal and has no stable interface. Programs use the `kernspan` crate.

#![cfg(target_os = "linux")]

pub mod cards;
mod executable;
mod frame;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod memory;
mod monitor;
pub mod perf;
pub mod python;
mod sample;
mod schedule;
mod stack;
mod switches;

pub use executable::crate_versions;
pub use frame::Frame;
pub use monitor::{Monitor, Observation, Order, Subject, Watch, check};
pub use python::Interpreter;
pub use sample::{Sample, Sleep};
pub use schedule::{Schedule, Window};
pub use stack::{Capture, StackReader, Symbolizer};
pub use switches::{State, Switch, Switches};
