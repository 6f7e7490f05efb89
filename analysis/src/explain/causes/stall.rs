//! The causes that are [stalls of the host](kernspan_model::stall), each under its reason.

use kernspan_model::stall::{QUOTA, StallKind};

use crate::explain::activity::{Activity, Blames, Difference, Finding, Kind, Measure};

macro_rules! stall {
    ($kind:ident) => {
        Activity {
            recognise: |it| {
                let stall = it.node.stall().filter(|stall| stall.kind == StallKind::$kind);
                stall.map(|stall| stall.reason.clone())
            },
            is_by_marker: false,
            measure: Measure::WallTime,
            // The same wait may be put down to another reason in each request.
            family: |_| Some(StallKind::$kind.name()),
            finding: |key, extra, detail| {
                key.finding(kind(StallKind::$kind, &key.name), extra, detail)
            },
            explain,
        }
    };
}

pub(in crate::explain) static PROFILER: Activity = stall!(Profiler);
pub(in crate::explain) static GC: Activity = stall!(Gc);
pub(in crate::explain) static COMPILE: Activity = stall!(Compile);
pub(in crate::explain) static EVENT_LOOP: Activity = stall!(EventLoop);
pub(in crate::explain) static GIL: Activity = stall!(Gil);
pub(in crate::explain) static CPU_WAIT: Activity = stall!(CpuWait);
pub(in crate::explain) static PAGE_FAULTS: Activity = stall!(PageFaults);
pub(in crate::explain) static BLOCKED: Activity = stall!(Blocked);

fn explain(all: &[Difference<'_>]) -> Vec<Finding> {
    all.iter().map(|it| it.finding(it.extra, it.time())).collect()
}

pub(in crate::explain) fn kind(stall: StallKind, reason: &str) -> Kind {
    let (title, hint) = match stall {
        StallKind::Profiler => (
            "kernspan's own window",
            "This is not the program's doing. Lower KERNSPAN_GPU_BUDGET, or use --gpu steps.",
        ),
        StallKind::Gc => (
            "Garbage collection",
            "Call gc.freeze() after warm-up, or raise the thresholds with gc.set_threshold().",
        ),
        StallKind::Compile => (
            "Compiling",
            "Warm up with every shape before serving, or mark the sizes that vary as dynamic.",
        ),
        StallKind::EventLoop => (
            "Event loop held",
            "Move that task's blocking work off the loop, as with asyncio.to_thread().",
        ),
        StallKind::Gil => (
            "Waiting for the GIL",
            "Move the holder's work to another process, or into code that releases the GIL.",
        ),
        StallKind::CpuWait if reason == QUOTA => (
            "Waiting for a core",
            "Run fewer threads than the quota has cores (OMP_NUM_THREADS), or raise the CPU limit.",
        ),
        StallKind::CpuWait => (
            "Waiting for a core",
            "Run fewer busy threads than there are cores, or keep the neighbour to other cores.",
        ),
        StallKind::PageFaults => {
            ("Page faults", "Reuse buffers, and touch memory and mapped files before serving.")
        }
        StallKind::Blocked | StallKind::Running => ("Blocked", cure_for_sleep(reason)),
    };
    Kind { name: stall.name(), title, blames: Blames::Nobody, hint }
}

fn cure_for_sleep(reason: &str) -> &'static str {
    match reason {
        "file" => "Read or write that file ahead of time, or on another thread.",
        "socket" | "pipe" => "See why the other end was slow, and give the call a timeout.",
        "lock" => {
            "Hold the lock for less time, or see what the thread that it waits for was doing."
        }
        "timer" => "Look for a sleep, a retry with back-off, or a polling loop.",
        _ => "Take the wait out of the request's path.",
    }
}
