//! For fuzzing: the engine's work on one segment, on the caller's thread and at its pace.

use kernspan_model::{Counts, Destination, Sink, SinkInput};
use kernspan_probe::reader::{Reader, Run};

use crate::process::Process;
use crate::resource::Defaults;
use crate::sink_set::SinkSet;
use crate::timeline::Timeline;

/// Reads `reader` into `sink`, once after each call of `write`. That gives the monotonic time of the
/// pass, or `None` for the last.
pub fn step_through(
    reader: Reader,
    sink: Box<dyn Sink>,
    mut write: impl FnMut() -> Option<u64>,
) -> Counts {
    let (timeline, mut run) = (Timeline::start(), Run::default());
    let mut process = Process::new(reader, &Defaults::default(), &mut [], true);
    let sinks =
        SinkSet::new(vec![Destination { name: None, input: SinkInput::Sampled, sink }], None);
    while let Some(began_ns) = write() {
        process.note_flush_request();
        process.drain(began_ns, &mut run, &timeline, &sinks);
        process.serve_flush(&sinks);
    }
    let counts = process.finish(&mut run, &timeline, &sinks);
    sinks.settle(counts)
}
