//! Collectives, from NCCL's ranges and made-up kernels. `explain::recorded` has those of real NCCL.

use std::ffi::{CStr, c_char};
use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread::sleep;
use std::time::Duration;

use kernspan::task;
use kernspan_probe::clock::monotonic_ns;
use kernspan_tests::{Program, Span, Trace};
use serde_json::{Value, json};

use crate::c_programs::{compile_library, function, program};
use crate::device_calls::write_kernel;
use crate::explain::json_explanation;
use crate::viewing::json_report;
use crate::{OPS, PHASES, in_session, this_test_again};

const LIBRARY: &CStr = c"./libnccl.so";
const KERNEL: &str = "ncclDevKernel_AllReduce_Sum_f32_RING_LL";
const TRANSFER_NS: u64 = 200_000;
const STEPS: usize = 60;
const LATE_STEP: usize = 50;

fn with_nccl(traced: Program) -> Program {
    compile_library(&[program("nccl_ranges.c")], &traced.folder().join("libnccl.so"));
    traced
}

fn manage(name: &CStr, communicator: u64, size: i32, rank: i32) {
    type Manage = extern "C" fn(*const c_char, u64, i32, i32);
    // SAFETY: this is its type.
    unsafe { function::<Manage>(LIBRARY, c"manage")(name.as_ptr(), communicator, size, rank) }
}

fn create(communicator: u64, size: i32, rank: i32) {
    kernspan_probe::process::expect_device_work();
    manage(c"ncclCommInitRankConfig", communicator, size, rank);
}

/// Gives a time inside the call.
fn call(name: &CStr, communicator: u64) -> u64 {
    // SAFETY: these are their types.
    unsafe {
        function::<extern "C" fn(*const c_char, u64)>(LIBRARY, c"push")(
            name.as_ptr(),
            communicator,
        );
        sleep(Duration::from_micros(100));
        let launch = monotonic_ns();
        sleep(Duration::from_micros(100));
        function::<extern "C" fn()>(LIBRARY, c"pop")();
        launch
    }
}

fn launch(name: &CStr, communicator: u64) {
    let launch = call(name, communicator);
    write_kernel(KERNEL, "GPU-0", launch, [launch + 1000, launch + 2000]);
}

fn collective(span: &Span, keys: &[&str]) -> Value {
    keys.iter().map(|key| span.attributes[format!("gpu.collective.{key}")].clone()).collect()
}

#[test]
fn a_kernel_gets_the_number_of_the_call_that_launched_it_on_its_own_communicator() {
    let program = with_nccl(in_session(|| {
        let _request = task!(PHASES, "request");
        let group = |calls: &[(&CStr, u64)]| {
            call(c"ncclGroupStart", 0);
            calls.iter().for_each(|(name, communicator)| _ = call(name, *communicator));
            launch(c"ncclGroupEnd", 0);
        };
        for aborted in 100..400 {
            create(aborted, 2, 0);
            manage(c"ncclCommAbort", aborted, 2, 0);
        }
        create(0xa, 4, 3);
        create(u64::MAX, 2, 0);
        launch(c"ncclAllReduce", 0xa);
        launch(c"ncclBroadcast", u64::MAX);
        launch(c"ncclSend", 0xa);
        group(&[(c"ncclAllGather", 0xa), (c"ncclAllGather", 0xa)]);
        group(&[(c"ncclAllGather", 0xa), (c"ncclAllGather", u64::MAX)]);
        kernspan::pause();
        call(c"ncclAllReduce", 0xa);
        kernspan::resume();
        let _resumed = task!(PHASES, "resumed");
        launch(c"ncclAllReduce", 0xa);
        // One process with two ranks.
        create(0xa, 4, 2);
        launch(c"ncclAllReduce", 0xa);
    }));
    for outcome in program.run_both() {
        let trace = outcome.trace();
        let keys = ["communicator", "rank", "size", "operation", "sequence"];
        let found: Value = trace.named(KERNEL).map(|it| collective(it, &keys)).collect();
        let (a, nothing) = ("000000000000000a", [(); 5]);
        let expected = json!([
            [a, 3, 4, "all_reduce", 0],
            ["ffffffffffffffff", 0, 2, "broadcast", 0],
            nothing,
            [a, 3, 4, "all_gather", 2],
            nothing,
            [a, 3, 4, "all_reduce", 5],
            nothing,
        ]);
        assert_eq!(found, expected);
    }
}

/// Each rank has a card of its own. A kernel ends [`TRANSFER_NS`] after the later one starts.
fn run_rank(rank: i32, mut peer: UnixStream) {
    create(0xa, 2, rank);
    let mut exchange = |own: u64| {
        let mut theirs = [0; 8];
        peer.write_all(&own.to_ne_bytes()).and_then(|()| peer.read_exact(&mut theirs)).unwrap();
        own.max(u64::from_ne_bytes(theirs))
    };
    exchange(0);
    for step in 0..STEPS {
        let _step = task!(PHASES, "step");
        let prepare = task!(OPS, "prepare");
        sleep(Duration::from_millis(if (rank, step) == (1, LATE_STEP) { 400 } else { 2 }));
        drop(prepare);
        let launch = call(c"ncclAllReduce", 0xa);
        let end = exchange(launch) + 1000 + TRANSFER_NS;
        sleep(Duration::from_millis(1));
        write_kernel(KERNEL, &format!("GPU-{rank}"), launch, [launch + 1000, end]);
    }
}

fn two_ranks() -> Program {
    with_nccl(Program::new(|| {
        if std::env::var_os("RANK").is_some() {
            return run_rank(1, UnixStream::connect("peer").unwrap());
        }
        let listener = UnixListener::bind("peer").unwrap();
        let mut other = this_test_again().env("RANK", "1").spawn().unwrap();
        run_rank(0, listener.accept().unwrap().0);
        assert!(other.wait().unwrap().success());
    }))
}

fn kernels_of_step(trace: &Trace, step: usize) -> [&Span; 2] {
    [0, 1].map(|rank| {
        let is_it = |it: &&Span| collective(it, &["rank", "sequence"]) == json!([rank, step]);
        trace.named(KERNEL).find(is_it).unwrap()
    })
}

#[test]
fn a_collective_is_a_wait_for_the_last_rank_and_a_transfer() {
    let program = two_ranks();
    let trace = program.run_launched().trace();
    for step in 0..STEPS {
        let mut kernels = kernels_of_step(&trace, step);
        kernels.sort_by_key(|it| it.start);
        let [first, last] = kernels;
        let (rank, late_ns) = (&last.attributes["gpu.collective.rank"], last.start - first.start);
        let keys = ["last_rank", "wait_ns", "late_ns"];
        assert_eq!(collective(first, &keys), json!([rank, late_ns, 0]));
        assert_eq!(collective(last, &keys), json!([rank, 0, late_ns]));
        assert_eq!([first.links[0].1, last.links[0].1], [last.id, first.id]);
    }

    let [waiting, late] = kernels_of_step(&trace, LATE_STEP);
    let id = format!("{:032x}", waiting.trace_id);
    let cause = &json_explanation(program.folder(), &["launched.jsonl", &id])["causes"][0];
    assert_eq!([&cause["kind"], &cause["name"]], ["rank", "rank 1"], "{cause:#}");
    assert_eq!(cause["because"], json!({"kind": "host", "name": "prepare"}));
    assert_eq!(cause["trace_id"], format!("{:032x}", late.trace_id));

    let rows = &json_report(program.folder(), &["launched.jsonl"])["ranks"];
    assert_eq!(rows[1]["max_late_ns"], late.start - waiting.start);
    assert_eq!([&rows[0]["collectives"], &rows[1]["collectives"]], [STEPS; 2]);
    assert_eq!(rows[0]["wait_ns"], rows[1]["late_ns"]);
}

#[test]
fn keep_slow_keeps_a_late_ranks_step_that_was_not_slow_itself() {
    let program = with_nccl(Program::new(|| {
        let is_late = std::env::var_os("RANK").is_some();
        let path = "launch";
        create(0xa, 2, is_late.into());
        let _step = task!(PHASES, "step");
        let own = call(c"ncclAllReduce", 0xa);
        let last = if is_late {
            std::fs::write(path, own.to_string()).unwrap();
            own
        } else {
            sleep(Duration::from_millis(1500));
            assert!(this_test_again().env("RANK", "1").status().unwrap().success());
            std::fs::read_to_string(path).unwrap().parse().unwrap()
        };
        write_kernel(KERNEL, &format!("GPU-{is_late}"), own, [own + 1000, last + 2000]);
    }));
    let program = crate::keep::keeping_nothing(program).env("KERNSPAN_SLOW_OVER", "1s");
    let trace = program.run_launched().trace();
    let kept = trace.named("step").map(|it| &it.attributes["kernspan.kept"]);
    assert_eq!(Vec::from_iter(kept), ["slow", "rank"]);
    assert_eq!(trace.named(KERNEL).count(), 2);
}
