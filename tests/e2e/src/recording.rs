//! The recordings of real GPU work, moved in time.

use std::time::Duration;

use serde_json::Value;
use tempfile::TempPath;

use crate::{Program, Trace, built, in_repository, unix_seconds};

/// A copy of a file of `recordings`, whose first span began `age` ago.
pub fn aged_recording(name: &str, age: Duration) -> TempPath {
    let source = in_repository(&format!("tests/e2e/recordings/{name}.otlp.zst"));
    let copy = tempfile::NamedTempFile::with_suffix(".jsonl").unwrap().into_temp_path();
    Program::external([&*built("kernspan"), "convert".as_ref(), &source, &copy]).run().succeeded();
    let wanted = (unix_seconds() - age.as_secs()) * 1_000_000_000;
    let shift = wanted.wrapping_sub(Trace::read(&copy).spans[0].start);
    let text = std::fs::read_to_string(&copy).unwrap();
    let lines = text.lines().map(|line| {
        let mut message = serde_json::from_str(line).unwrap();
        shift_times(&mut message, shift);
        format!("{message}\n")
    });
    std::fs::write(&copy, String::from_iter(lines)).unwrap();
    copy
}

fn shift_times(value: &mut Value, shift: u64) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| shift_times(item, shift)),
        Value::Object(fields) => {
            for (key, field) in fields {
                if key.ends_with("UnixNano") {
                    let time: u64 = field.as_str().unwrap().parse().unwrap();
                    *field = time.wrapping_add(shift).to_string().into();
                }
                shift_times(field, shift);
            }
        }
        _ => {}
    }
}
