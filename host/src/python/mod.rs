//! Reads a CPython interpreter from outside, while it runs.

mod code;
mod interpreter;
mod layout;
mod lines;
mod locate;

pub use interpreter::Interpreter;
pub use locate::locate;
