//! Serves requests, of which some meet a real stall that has no marker. It does as `stalling.py` does.
//!
//! `kernspan-stalling KIND CASES SEED` prints a line for each request: its trace, and the reason that its
//! stall should be given, or `-`.
//! `kernspan-stalling load THREADS LENGTH` serves a turn of requests for each line of input.

use std::hint::black_box;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Barrier, Mutex};
use std::time::{Duration, Instant};
use std::{env, thread};

use kernspan::task;

kernspan::domain!(PHASES = "server::phases");
kernspan::domain!(OPS = "server::op");

const WARM_UP: usize = 25;
const ORDINARY_BETWEEN: usize = 6;

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[inline(always)]
fn churn(rounds: u64) {
    let mut sum = 0u64;
    for number in 0..rounds {
        sum = black_box(sum.wrapping_mul(31) ^ number);
    }
}

#[inline(always)]
fn work(length: Duration) {
    let end = cpu_time() + length;
    while cpu_time() < end {
        churn(20_000);
    }
}

#[inline(never)]
fn slow_function(length: Duration) {
    work(length);
}

fn pin_to_this_core() {
    // SAFETY: a zeroed set is valid, and the pointer is to it.
    unsafe {
        let mut cores: libc::cpu_set_t = std::mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut cores);
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&cores), &cores), 0);
    }
}

/// Runs `body` beside busy threads.
fn crowded(body: impl FnOnce()) {
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..6 {
            let spin = || {
                while !is_over.load(Ordering::Relaxed) {
                    std::hint::spin_loop()
                }
            };
            thread::Builder::new().name("hog".into()).spawn_scoped(scope, spin).unwrap();
        }
        body();
        is_over.store(true, Ordering::Relaxed);
    });
}

#[inline(never)]
fn wait_for_other_end(mut reader: impl Read, mut writer: impl Write + Send, length: Duration) {
    thread::scope(|scope| {
        scope.spawn(move || {
            thread::sleep(length);
            writer.write_all(b"x").unwrap();
        });
        reader.read_exact(&mut [0]).unwrap();
    });
}

#[inline(never)]
fn wait_for_lock(length: Duration) {
    let (lock, taken) = (Mutex::new(()), Barrier::new(2));
    thread::scope(|scope| {
        scope.spawn(|| {
            let _held = lock.lock();
            taken.wait();
            thread::sleep(length);
        });
        taken.wait();
        drop(lock.lock());
    });
}

fn touch_new_memory(length: Duration) {
    let end = cpu_time() + length;
    while cpu_time() < end {
        let mut memory = memmap2::MmapMut::map_anon(16 << 20).unwrap();
        memory.iter_mut().step_by(4096).for_each(|byte| *byte = black_box(1));
    }
}

/// Stalls the calling thread, and says what for.
fn stall(kind: &str, case: usize, length: Duration) -> &'static str {
    match (kind, case % 4) {
        ("blocked", 0) => {
            let (reader, writer) = UnixStream::pair().unwrap();
            wait_for_other_end(reader, writer, length);
            "socket"
        }
        ("blocked", 1) => {
            let (reader, writer) = io::pipe().unwrap();
            wait_for_other_end(reader, writer, length);
            "pipe"
        }
        ("blocked", 2) => {
            wait_for_lock(length);
            "lock"
        }
        ("blocked", _) => {
            thread::sleep(length);
            "timer"
        }
        ("page_faults", _) => {
            touch_new_memory(length);
            "new memory"
        }
        ("slow_code", _) => {
            slow_function(length);
            "slow_function"
        }
        ("neighbour", _) => "thread hog",
        ("quota", _) => "cgroup quota",
        _ => panic!("there is no kind {kind}"),
    }
}

fn request(plant: impl FnOnce() -> &'static str) {
    let root = task!(PHASES, "request");
    {
        // Every request has this wait.
        let _fetch = task!(PHASES, "fetch");
        thread::sleep(ms(12));
    }
    let decode = task!(PHASES, "decode");
    work(ms(6));
    let reason = plant();
    work(ms(6));
    drop(decode);
    let traceparent = root.context().unwrap().to_string();
    drop(root);
    println!("{} {reason}", &traceparent[3..35]);
}

fn serve(kind: &str, cases: usize, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let ordinary = |count| {
        for _ in 0..count {
            request(|| "-");
            thread::sleep(ms(15));
        }
    };
    if kind == "neighbour" {
        pin_to_this_core();
    }
    ordinary(WARM_UP);
    for case in 0..cases {
        let length = ms(random.u64(50..150));
        let planted = || request(|| stall(kind, case, length));
        if ["neighbour", "quota"].contains(&kind) {
            crowded(planted);
            // Until the quota is there again.
            thread::sleep(ms(100));
        } else {
            planted();
        }
        ordinary(ORDINARY_BETWEEN);
    }
}

/// One thread computes requests of about `request_ms`. The others wait in spans 100 times as long.
fn load(threads: usize, request_ms: u64) {
    for _ in 1..threads {
        thread::spawn(move || {
            loop {
                let _request = task!(PHASES, "waiting request");
                churn(1_000);
                thread::sleep(ms(fastrand::u64(50 * request_ms..150 * request_ms)));
            }
        });
    }
    for line in io::stdin().lines() {
        let started = Instant::now();
        for _ in 0..line.unwrap().parse().unwrap() {
            let _request = task!(PHASES, "request");
            for _ in 0..20 {
                let _op = task!(OPS, "op");
                churn(50_000 * request_ms);
            }
        }
        println!("{}", started.elapsed().as_secs_f64());
    }
}

fn main() {
    let _session = env::var_os("KERNSPAN_OUTPUT").map(|_| kernspan::init().unwrap());
    match &Vec::from_iter(env::args().skip(1))[..] {
        [load_it, threads, length] if load_it == "load" => {
            load(threads.parse().unwrap(), length.parse().unwrap())
        }
        [kind, cases, seed] => serve(kind, cases.parse().unwrap(), seed.parse().unwrap()),
        _ => panic!("give KIND CASES SEED, or load THREADS LENGTH"),
    }
}
