//! `--tempo` and `--jaeger`, on recordings of what the real backends answered.

mod broken;
mod faults;
mod jaeger;
pub mod recording;
mod replayed;
pub mod two_engines;
pub mod unlinked;

use kernspan_tests::{Outcome, Program, built};
use serde_json::Value;

use crate::explain::top_cause;

/// The command with these words, in a folder of its own.
pub fn command(words: &[&str]) -> Program {
    Program::external(
        [built("kernspan").into_os_string()].into_iter().chain(words.iter().map(Into::into)),
    )
}

/// `kernspan explain --json`, with the options that name a backend.
pub fn explain(backend: &[&str], trace: &str) -> Program {
    command(&[&["explain", "--json"], backend, &[trace]].concat())
}

/// The request, its first cause, and the trace that this blames.
#[track_caller]
pub fn verdict(outcome: &Outcome) -> (Value, String, Value) {
    let answer: Value = serde_json::from_str(&outcome.succeeded().stdout).unwrap();
    (answer["trace_id"].clone(), top_cause(&answer), answer["causes"][0]["trace_id"].clone())
}
