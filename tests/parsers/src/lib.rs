//! What must hold of our parsers for any input. Each check panics if it does not. `scripts/fuzz`
//! searches for such inputs, and this crate's test replays those in `tests/fuzz/cases`.

#![forbid(unsafe_code)]

mod consumers;
mod dice;
mod files;
mod markers;
mod segment;
mod settings;

/// Takes any bytes.
pub type Check = fn(&[u8]);

/// Each check, by the name of its fuzz target.
pub const CHECKS: [(&str, Check); 6] = [
    ("binary", binary),
    ("lock", lock),
    ("segment", segment),
    ("settings", settings),
    ("spans", spans),
    ("trace_file", trace_file),
];

pub use files::{spans, trace_file};
pub use markers::{binary, lock};
pub use segment::segment;
pub use settings::settings;
