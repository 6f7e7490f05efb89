//! What must hold of our parsers for any input. Each check panics if it does not. `scripts/fuzz`
//! searches for such inputs, and this crate's test replays those in `tests/fuzz/cases`.
//! Some checks return what they found, so that a test can tell that a seed gets far.

#![forbid(unsafe_code)]

mod backend;
mod consumers;
mod dice;
mod files;
mod host;
mod markers;
mod payload;
mod requests;
mod segment;
mod settings;

/// Takes any bytes.
pub type Check = fn(&[u8]);

/// Each check, by the name of its fuzz target.
pub const CHECKS: [(&str, Check); 12] = [
    ("backend", |input| _ = backend(input)),
    ("binary", binary),
    ("elf", |input| _ = elf(input)),
    ("kernel", |input| _ = kernel(input)),
    ("lock", lock),
    ("payload", |input| _ = payload(input)),
    ("python", |input| _ = python(input)),
    ("requests", |input| _ = requests(input)),
    ("segment", segment),
    ("settings", settings),
    ("spans", spans),
    ("trace_file", trace_file),
];

pub use backend::backend;
pub use files::{spans, trace_file};
pub use host::{elf, kernel, python};
pub use markers::{binary, lock};
pub use payload::payload;
pub use requests::requests;
pub use segment::segment;
pub use settings::settings;
