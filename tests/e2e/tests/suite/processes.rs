//! Threads, forks and sudden deaths.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;

use kernspan::{span, task};
use kernspan_tests::Program;

use crate::{OPS, in_session};

/// Runs `child` in a fork that leaves by `_exit`, and waits for it.
pub fn forked(child: impl FnOnce()) {
    // SAFETY: the child only runs the test's own code, and never returns into the harness.
    unsafe {
        let pid = libc::fork();
        if pid == 0 {
            let failed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child)).is_err();
            libc::_exit(failed.into());
        }
        let mut status = -1;
        libc::waitpid(pid, &mut status, 0);
        assert_eq!(status, 0);
    }
}

#[test]
fn a_fork_repeats_no_span_and_no_id() {
    let program = in_session(|| {
        (0..10).for_each(|_| drop(task!(OPS, "parent")));
        forked(|| (0..5).for_each(|_| drop(task!(OPS, "child"))));
    });
    for outcome in program.run_both() {
        let trace = outcome.trace();
        assert_eq!(
            (trace.named("parent").count(), trace.named("child").count(), trace.trace_count()),
            (10, 5, 15)
        );
        let pids: BTreeSet<_> =
            trace.spans.iter().map(|span| span.resource["process.pid"].as_i64()).collect();
        assert_eq!(pids.len(), 2);
    }
}

#[test]
fn spans_open_at_a_fork_are_parents_and_end_once() {
    let program = in_session(|| {
        let open = RefCell::new(Some((task!(OPS, "task"), span!(OPS, "span"))));
        forked(|| {
            drop(task!(OPS, "under task"));
            let (task, span) = open.take().unwrap();
            let entered = span.enter();
            drop(task!(OPS, "under span"));
            drop(entered);
            drop((task, span));
            drop(task!(OPS, "child's root"));
        });
    });
    for outcome in program.run_both() {
        assert_eq!(outcome.trace().shape(), "task(span(under span), under task), child's root");
    }
}

#[test]
fn a_forked_child_may_shut_down_or_exit_without_stopping_the_parent() {
    let program = Program::new(|| {
        let mut session = Some(kernspan::init().unwrap());
        forked(|| {
            drop(task!(OPS, "first child"));
            assert_eq!(session.take().unwrap().shutdown().exported, 1);
        });
        forked(|| {
            drop(task!(OPS, "second child"));
            std::process::exit(0);
        });
        drop(task!(OPS, "parent"));
    });
    assert_eq!(program.run_alone().trace().shape(), "first child, second child, parent");
}

#[test]
fn under_the_launcher_spans_survive_sigkill() {
    let program = Program::new(|| {
        let _request = task!(OPS, "request");
        (0..5_000).for_each(|_| drop(task!(OPS, "op")));
        // SAFETY: the call takes no pointers.
        unsafe { libc::raise(libc::SIGKILL) };
    });
    let outcome = program.run_launched();
    let trace = outcome.trace_so_far();
    assert_eq!((outcome.status.signal(), trace.named("op").count()), (Some(libc::SIGKILL), 5_000));
    assert_eq!(trace.one("request").attributes["kernspan.unfinished"], true);
    assert_eq!(trace.one("request").end, trace.spans.last().unwrap().end);
}

#[test]
fn short_threads_give_their_chunks_back() {
    let program = Program::new(|| {
        for _ in 0..12 {
            for _ in 0..25 {
                std::thread::spawn(|| drop(task!(OPS, "op"))).join().unwrap();
            }
            assert_eq!(crate::flush_launcher().dropped, 0);
        }
    });
    // The pool has 64 chunks.
    assert_eq!(program.env("KERNSPAN_POOL_MIB", "1").run_launched().trace().spans.len(), 300);
}

#[test]
fn markers_work_in_thread_local_destructors() {
    struct MarksOnDrop;
    impl Drop for MarksOnDrop {
        fn drop(&mut self) {
            drop(task!(OPS, "in destructor"));
        }
    }
    thread_local!(static LAST: MarksOnDrop = const { MarksOnDrop });

    let program = in_session(|| {
        let thread = || {
            // Made before OpenTelemetry's thread-local, so destroyed after it.
            LAST.with(|_| ());
            drop(task!(OPS, "in thread"));
        };
        std::thread::spawn(thread).join().unwrap();
    });
    let outcome = program.run_alone();
    assert_eq!(
        (outcome.trace().shape().as_str(), outcome.stderr.as_str()),
        ("in thread, in destructor", "")
    );
}

#[test]
fn a_child_that_outlives_its_parents_engine_says_so_and_can_start_its_own() {
    use std::io::{Read, Write};
    let program = Program::new(|| {
        let session = kernspan::init().unwrap();
        let (mut parent, mut child) = std::os::unix::net::UnixStream::pair().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                parent.read_exact(&mut [0]).unwrap();
                drop(session);
                parent.write_all(b"!").unwrap();
            });
            forked(|| {
                drop(task!(OPS, "in time"));
                child.write_all(b"!").unwrap();
                child.read_exact(&mut [0]).unwrap();
                let session = kernspan::builder().output("own.otlp").init().unwrap();
                drop(task!(OPS, "on its own"));
                assert_eq!(session.shutdown().exported, 1);
            });
        });
    });
    assert_eq!(program.run_alone().said_once("has outlived the engine").trace().shape(), "in time");
}
