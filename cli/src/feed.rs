//! Reads trace files into a sink.

use std::time::Duration;

use kernspan_formats::read::{Input, ReadError};
use kernspan_model::{Counts, Sink};

/// Reads at the sink's pace and flushes it. The caller shuts it down.
pub fn feed(input: &mut Input, sink: &mut dyn Sink) -> Result<Counts, ReadError> {
    let counts = input.read(&mut |resource, spans| {
        while sink.status().has_backpressure {
            std::thread::sleep(Duration::from_micros(500));
        }
        sink.export(resource, spans);
    });
    sink.tick(counts.as_ref().unwrap_or(&Counts::default()), true);
    counts
}
