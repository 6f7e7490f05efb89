//! The measurements. Each runs in a process of its own, and prints its figures on one line.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::{Duration, Instant};

use kernspan_probe::{
    CallRole, DeviceApi, DeviceCall, DeviceWork, KernelShape, Name, clock, os, process, writer,
};

use crate::subjects::{self, SPANS_PER_REQUEST};

const REQUESTS_PER_BATCH: u64 = 100;
const BATCHES: u64 = 100;
const WARM_UP_BATCHES: u64 = 20;
pub const STEADY_SPANS: u64 = BATCHES * REQUESTS_PER_BATCH * SPANS_PER_REQUEST;
/// Batches wait until the process has used no more than this share of a core, so that each
/// exporter keeps up and drops nothing.
const MAX_LOAD: f64 = 0.7;
const REST: Duration = Duration::from_millis(3);

const BURST_REQUESTS: u64 = 1_000_000u64.div_ceil(SPANS_PER_REQUEST);
pub const BURST_SPANS: u64 = BURST_REQUESTS * SPANS_PER_REQUEST;

struct CountingAllocator;

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

// SAFETY: every call goes to the system allocator unchanged.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise is the same.
        unsafe { System.realloc(pointer, layout, size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The CPU time of all threads, living and dead.
pub fn process_cpu_ns() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
}

fn timed(requests: u64, request: impl Fn()) -> Duration {
    let start = Instant::now();
    (0..requests).for_each(|_| request());
    start.elapsed()
}

/// Gives, for one span: the calling thread's time, its allocations, and the whole process's CPU
/// time from set-up to the end of the shutdown.
pub fn steady(subject: &str, fields: bool) -> Vec<f64> {
    let (started, cpu_before) = (Instant::now(), process_cpu_ns());
    let subject = subjects::start(subject, fields);
    let spans_per_batch = (REQUESTS_PER_BATCH * SPANS_PER_REQUEST) as f64;
    let (mut times, mut allocations) = (Vec::with_capacity(BATCHES as usize), 0);
    for batch in 0..BATCHES {
        let allocations_before = ALLOCATIONS.get();
        let busy = timed(REQUESTS_PER_BATCH, &subject.request);
        if batch >= WARM_UP_BATCHES {
            allocations += ALLOCATIONS.get() - allocations_before;
            times.push(busy.as_nanos() as f64 / spans_per_batch);
        }
        std::thread::sleep(REST);
        while process_cpu_ns() - cpu_before > MAX_LOAD * started.elapsed().as_nanos() as f64 {
            std::thread::sleep(REST);
        }
    }
    (subject.shut_down)();
    let cpu = (process_cpu_ns() - cpu_before) / STEADY_SPANS as f64;
    let allocations = allocations as f64 / (times.len() as f64 * spans_per_batch);
    vec![median(times), allocations, cpu]
}

/// Records as fast as it can right after `init()`. Gives the first marker's time, the mean time of
/// a span on pages that have never been used, and the peak resident memory in MiB.
pub fn burst() -> Vec<f64> {
    kernspan::domain!(COLD = "bench::cold");
    let session = kernspan::init().expect("kernspan did not start");
    let first = timed(1, || drop(kernspan::task!(COLD, "first")));
    let burst = timed(BURST_REQUESTS, || subjects::kernspan_request(false));
    drop(session);
    vec![first.as_nanos() as f64, burst.as_nanos() as f64 / BURST_SPANS as f64, peak_mib()]
}

/// The most memory that this process has had resident.
pub fn peak_mib() -> f64 {
    status_mib("VmHWM:")
}

/// A size in this process's status.
pub fn status_mib(key: &str) -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("/proc is mounted");
    let size = status
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_suffix("kB")?.trim().parse::<f64>().ok());
    size.expect("Linux reports it") / 1024.0
}

/// Writes the records of CUDA launches, a marker, a call and a kernel each, in the bursts in which
/// CUPTI delivers them. Gives the CPU time of the whole process for one launch.
pub fn launches() -> Vec<f64> {
    const BURSTS: u32 = 40;
    const LAUNCHES_PER_BURST: u32 = 20_000;
    kernspan::domain!(GPU = "bench::op::gpu");
    let cpu_before = process_cpu_ns();
    let session = kernspan::init().expect("kernspan did not start");
    process::expect_device_work();
    let (thread, symbol) = (os::thread_id(), Name::intern(b"_ZN4demo5emptyEv"));
    let device_names = [&b"NVIDIA H200"[..], &[b'0'; 40]].map(|text| Name::intern(text).id);
    let shape = KernelShape { grid: [1; 3], block: [1; 3], registers: 16, shared_memory: 0 };
    let kernel = DeviceWork { api: DeviceApi::Cuda, device_names, shape, ..DeviceWork::default() };
    for burst in 0..BURSTS {
        let launch = |_| (kernspan::task!(GPU, "launch"), clock::monotonic_ns()).1;
        let times: Vec<u64> = (0..LAUNCHES_PER_BURST).map(launch).collect();
        for (correlation, ns) in (burst * LAUNCHES_PER_BURST..).zip(times) {
            writer::device_work(
                &DeviceWork { correlation, start_ns: ns, end_ns: ns, ..kernel },
                symbol,
            );
            let call = DeviceCall {
                api: DeviceApi::Cuda,
                role: CallRole::Launch,
                thread,
                correlation,
                start_ns: ns,
                end_ns: ns,
                ..DeviceCall::default()
            };
            writer::device_call(&call, symbol);
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    // These launches take no time, so one may fall just outside its marker and add a root.
    let totals = session.shutdown();
    assert!(totals.dropped == 0 && totals.exported >= u64::from(2 * BURSTS * LAUNCHES_PER_BURST));
    vec![(process_cpu_ns() - cpu_before) / f64::from(BURSTS * LAUNCHES_PER_BURST)]
}
