//! Many threads and processes, and markers in awkward places.

use std::fs;
use std::io::Read;
use std::os::unix::process::parent_id;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use kernspan::task;
use kernspan_tests::Program;

use super::{assert_no_orphan, flush, launch, mib, scaled, wait_until};
use crate::processes::forked;
use crate::{OPS, PHASES, in_session};

fn segments(pid: u32) -> usize {
    fs::read_to_string(format!("/proc/{pid}/maps")).unwrap().matches("memfd:kernspan ").count()
}

#[test]
fn a_fork_while_other_threads_write_neither_hangs_nor_repeats_a_span() {
    let program = in_session(|| {
        let (is_over, requests) = (AtomicBool::new(false), AtomicU64::new(0));
        // Each new thread and each new key takes the probe's lock.
        let write = || {
            let request = task!(PHASES, "request");
            request.record(&format!("key {}", requests.fetch_add(1, Ordering::SeqCst)), 1);
            (0..10).for_each(|_| drop(task!(OPS, "op")));
        };
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    while !is_over.load(Ordering::SeqCst) {
                        std::thread::scope(|scope| drop(scope.spawn(write)));
                        std::thread::sleep(Duration::from_micros(
                            requests.load(Ordering::SeqCst) / 4,
                        ));
                    }
                });
            }
            let _forking = task!(PHASES, "forking");
            (0..scaled(60, 1_000)).for_each(|_| forked(|| drop(task!(OPS, "child"))));
            is_over.store(true, Ordering::SeqCst);
        });
        println!("requests={}", requests.into_inner());
    });
    let program = program.env("KERNSPAN_SHUTDOWN_TIMEOUT", "2m");
    for outcome in [program.run_alone(), launch(&program, &[])] {
        let (trace, requests) = (outcome.trace(), outcome.printed("requests").parse().unwrap());
        assert_no_orphan(&trace);
        let counts = ["request", "op", "child"].map(|name| trace.named(name).count() as u64);
        assert_eq!(counts, [requests, 10 * requests, scaled(60, 1_000)]);
    }
}

#[test]
fn two_thousand_threads_at_once_lose_nothing() {
    let program = in_session(|| {
        let all_have_begun = Barrier::new(2_000);
        std::thread::scope(|scope| {
            for _ in 0..2_000 {
                let work = || {
                    let _request = task!(PHASES, "request");
                    all_have_begun.wait();
                    drop(task!(OPS, "op"));
                };
                std::thread::Builder::new()
                    .stack_size(128 << 10)
                    .spawn_scoped(scope, work)
                    .unwrap();
            }
        });
    });
    let trace = program.env("KERNSPAN_SHUTDOWN_TIMEOUT", "2m").run_alone().trace();
    assert_eq!(trace.shape(), ["request(op)"; 2_000].join(", "));
}

#[test]
fn short_processes_lose_nothing_and_their_segments_are_freed() {
    let workers = scaled(500, 5_000);
    let program = Program::new(|| {
        let (_all, launcher) = (task!(PHASES, "all"), parent_id());
        let descriptors = || fs::read_dir(format!("/proc/{launcher}/fd")).unwrap().count();
        flush();
        let before = descriptors();
        (0..workers).for_each(|_| forked(|| drop(task!(OPS, "worker"))));
        flush();
        wait_until("only our own segment is left", || {
            segments(launcher) == 1 && descriptors() == before
        });
        assert!(mib(launcher, "RssShmem") < 4 && mib(launcher, "VmHWM") < 256);
    });
    let trace = launch(&program, &[]).trace();
    assert_no_orphan(&trace);
    assert_eq!(trace.named("worker").count() as u64, workers);
}

#[test]
fn more_live_workers_than_the_limit_of_descriptors_are_traced_and_the_program_keeps_its_limit() {
    let program = Program::new(|| {
        assert!(
            fs::read_to_string("/proc/self/limits").unwrap().contains("open files            64 ")
        );
        let (mut gate, _never_written) = std::io::pipe().unwrap();
        let (mut done, mut says_done) = std::io::pipe().unwrap();
        for _ in 0..100 {
            // SAFETY: the child runs the test's own code, and leaves by `_exit`.
            unsafe {
                if libc::fork() == 0 {
                    drop((_never_written, task!(OPS, "worker")));
                    flush();
                    std::io::Write::write_all(&mut says_done, b"!").unwrap();
                    drop(says_done);
                    libc::_exit(gate.read(&mut [0]).unwrap() as i32);
                }
            }
        }
        drop(says_done);
        done.read_exact(&mut [0; 100]).unwrap();
    });
    let outcome = launch(&program, &["sh", "-c", r#"ulimit -Sn 64; exec "$@""#, "sh"]);
    outcome.succeeded().said_once("100 of 100 spans exported");
}

#[test]
fn later_sessions_take_the_places_of_old_segments() {
    let program = Program::new(|| {
        let ten_sessions = || {
            for _ in 0..10 {
                let _session = kernspan::init().unwrap();
                drop(task!(OPS, "op"));
            }
            segments(std::process::id())
        };
        let before = ten_sessions();
        std::thread::sleep(Duration::from_millis(5_100));
        assert_eq!(ten_sessions(), before);
    });
    assert_eq!(program.run_alone().trace().spans.len(), 20);
}

#[test]
fn a_threads_first_marker_may_be_in_a_destructor_after_opentelemetrys() {
    struct MarksOnDrop;
    impl Drop for MarksOnDrop {
        fn drop(&mut self) {
            drop(task!(OPS, "in a destructor"));
        }
    }
    thread_local!(static LAST: MarksOnDrop = const { MarksOnDrop });
    extern "C" fn mark_at_exit() {
        drop(task!(OPS, "at the exit"));
    }

    let program = Program::new(|| {
        std::panic::set_hook(Box::new(|_| std::process::abort()));
        let thread = || {
            LAST.with(|_| ());
            drop(opentelemetry::Context::current());
        };
        std::thread::spawn(thread).join().unwrap();
        drop(opentelemetry::Context::current());
        kernspan_probe::os::at_exit(mark_at_exit);
    });
    assert_eq!(launch(&program, &[]).trace().shape(), "in a destructor, at the exit");
}

#[test]
fn a_marker_leaves_errno_alone() {
    let program = Program::new(|| {
        fs::read("missing/file").unwrap_err();
        drop(task!(OPS, "op"));
        assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(libc::ENOENT));
    });
    assert_eq!(launch(&program, &[]).trace().shape(), "op");
    let address = format!("kernspan-v{}-nobody", kernspan_probe::WIRE_VERSION);
    program.env("KERNSPAN_ENGINE", address).run().succeeded().said_once("cannot join the engine");
}
