//! For fuzzing: the engine's work on one segment, on the caller's thread and at its pace.

use kernspan_probe::reader::{Reader, Run};

use crate::Sink;
use crate::outlet::Outlet;
use crate::process::Process;
use crate::resource::Defaults;
use crate::timeline::Timeline;
use kernspan_model::Counts;

/// Reads `reader` into `sink`, once after each call of `write`. That gives the monotonic time of the
/// pass, or `None` for the last.
pub fn step_through(
    reader: Reader,
    sink: Box<dyn Sink>,
    mut write: impl FnMut() -> Option<u64>,
) -> Counts {
    let (timeline, mut run) = (Timeline::start(), Run::default());
    let (mut process, mut outlet) =
        (Process::new(reader, &Defaults::default(), &mut []), Outlet::new(vec![sink], None));
    while let Some(began_ns) = write() {
        process.note_flush_request();
        process.drain(began_ns, &mut run, &timeline, &mut outlet);
        process.serve_flush(&mut outlet);
    }
    let counts = process.finish(&mut run, &timeline, &mut outlet);
    outlet.sinks.settle(counts)
}
