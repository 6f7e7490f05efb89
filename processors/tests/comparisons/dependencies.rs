//! The critical path across streams, with and without the program's own events.

use crate::explain::summary;
use crate::simulator::{CALL, Simulator};

fn event_call(it: &mut Simulator, name: &str, is_recorded: bool) {
    it.call(name, "other", it.now + CALL);
    if is_recorded {
        it.set("gpu.context.id", 1_u64.into());
        it.set("gpu.stream.id", (it.stream as u64).into());
        it.set("gpu.event.id", 7_u64.into());
    }
}

/// A kernel on stream 1 starts `gap_us` after one on stream 0 has ended, which is slow in the last request.
fn explained(gap_us: u64, waits: bool, is_recorded: bool) -> String {
    let mut it = Simulator::default();
    let mut request = |producer_us| {
        it.root("request", |it| {
            it.stream = 0;
            it.kernel("produce", producer_us);
            event_call(it, "cudaEventRecord", is_recorded);
            it.stream = 1;
            waits.then(|| event_call(it, "cudaStreamWaitEvent", is_recorded));
            it.done[1] = it.done[0] + gap_us;
            it.kernel("consume", 100);
            it.synchronize();
        })
    };
    (0..20).for_each(|_| _ = request(1000));
    let slow = request(6000);
    summary(&it.explain(&slow))
}

#[test]
fn a_recorded_wait_counts_at_any_distance_and_nearness_only_without_records() {
    let (found, unknown) = ("kernel produce 5.0", "queue unknown work 5.0");
    assert_eq!([explained(400, true, true), explained(400, true, false)], [found, unknown]);
    assert_eq!([explained(100, false, true), explained(100, false, false)], [unknown, found]);
}
