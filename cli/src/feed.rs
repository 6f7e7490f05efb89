//! Reads trace files into a sink.

use std::time::Duration;

use kernspan_engine::Sink;
use kernspan_formats::read::{Input, ReadError};

/// Reads at the sink's pace, tells it the files' losses, and gives how many spans it was given.
/// The caller closes it.
pub fn feed(input: &mut Input, sink: &mut dyn Sink) -> Result<u64, ReadError> {
    let counts = input.read(&mut |resource, spans| {
        while sink.wants_pause() {
            std::thread::sleep(Duration::from_micros(500));
        }
        sink.export(resource, spans);
    });
    counts.iter().for_each(|counts| sink.observe_counts(counts));
    sink.tick(true);
    Ok(counts?.exported)
}
