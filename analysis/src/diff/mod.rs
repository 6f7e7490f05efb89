//! What changed between two runs, by marker and by kernel, with noise told apart.

mod blocks;
mod changes;
mod text;

pub use changes::{Calls, Change, Diff, Run, Verdict};
