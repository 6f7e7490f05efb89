//! `kernspan explain` and `kernspan diff`.

mod commands;
mod faults;
mod planted;
mod recorded;

use std::path::Path;

use serde_json::Value;

use crate::viewing::kernspan;

/// What `kernspan explain --json` prints.
pub fn json_explanation(folder: &Path, arguments: &[&str]) -> Value {
    let outcome = kernspan(folder, &[&["explain", "--json"], arguments].concat());
    serde_json::from_str(&outcome.succeeded().stdout).unwrap()
}

/// What `kernspan explain` prints, on one line.
pub fn text_explanation(folder: &Path, arguments: &[&str]) -> String {
    let outcome = kernspan(folder, &[&["explain"], arguments].concat());
    Vec::from_iter(outcome.succeeded().stdout.split_whitespace()).join(" ")
}

/// The first cause, as `kernspan.slow.cause` has it.
pub fn top_cause(explanation: &Value) -> String {
    let [kind, name] =
        ["kind", "name"].map(|key| explanation["causes"][0][key].as_str().unwrap_or("none"));
    format!("{kind}: {name}")
}
