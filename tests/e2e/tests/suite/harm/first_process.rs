//! The launcher as the first process of a container.

use std::fs;
use std::os::unix::process::parent_id;
use std::process::Command;
use std::time::Duration;

use kernspan::task;
use kernspan_tests::Program;

use super::{
    FILE, TO_FILE, children_of, count_signal, flush, in_namespaces, launch, send,
    start_until_ready, wait_until,
};
use crate::processes::forked;
use crate::{OPS, PHASES};

fn container() -> Option<Vec<&'static str>> {
    in_namespaces(&["--pid", "--fork", "--kill-child", "--mount-proc"], "")
}

/// Runs `work` in a process whose parent is gone.
fn orphan(work: impl FnOnce()) {
    forked(|| {
        // SAFETY: the new process runs the test's own code, and both then leave by `_exit`.
        if unsafe { libc::fork() } == 0 {
            wait_until("it is an orphan", || parent_id() == 1);
            work();
        }
    });
}

#[test]
fn it_reaps_orphans() {
    let program = Program::new(|| {
        assert_eq!(parent_id(), 1);
        let before = children_of(1);
        (0..20).for_each(|_| orphan(|| drop(task!(OPS, "orphan"))));
        wait_until("none is left", || children_of(1) == before);
    });
    let Some(container) = container() else { return };
    assert_eq!(launch(&program, &container).trace().named("orphan").count(), 20);
}

#[test]
fn it_forwards_sigterm_once_and_drains_until_the_program_exits() {
    let program = Program::new(|| {
        let terminations = count_signal(libc::SIGTERM);
        println!("ready");
        wait_until("SIGTERM comes", || terminations() > 0);
        // Longer than a shutdown may take, and more than the pool holds.
        for _ in 0..12 {
            let text = "x".repeat(4_000);
            (0..100).for_each(|_| drop(task!(OPS, "last request", text)));
            flush();
            std::thread::sleep(Duration::from_millis(100));
        }
        assert_eq!(terminations(), 1);
        std::process::exit(3);
    });
    let Some(container) = container() else { return };
    let program = program.env("KERNSPAN_POOL_MIB", "1").env("KERNSPAN_SHUTDOWN_TIMEOUT", "1s");
    let unshare = start_until_ready(&mut program.launcher(&container, &TO_FILE));
    send(children_of(unshare.id())[0], libc::SIGTERM);
    let outcome = program.outcome(unshare.wait_with_output().unwrap(), FILE);
    assert_eq!(outcome.status.code(), Some(3), "{}", outcome.stderr);
    assert_eq!(outcome.trace_so_far().spans.len(), 1_200);
}

#[test]
fn it_ends_with_a_killed_program_though_workers_linger_and_multiply() {
    let program = Program::new(|| {
        for worker in 0..3 {
            orphan(|| {
                let _open = task!(PHASES, "worker");
                fs::write(format!("started-{worker}"), "").unwrap();
                loop {
                    forked(|| drop(task!(OPS, "job")));
                    std::thread::sleep(Duration::from_millis(1));
                }
            });
        }
        wait_until("all have started", || {
            (0..3).all(|it| fs::exists(format!("started-{it}")).unwrap())
        });
        drop(task!(OPS, "last"));
        send(std::process::id(), libc::SIGKILL);
        std::thread::park();
    });
    let Some(container) = container() else { return };
    // Had it waited for its deadline, the workers' open spans would have come too late.
    let outcome = launch(&program, &container);
    let trace = outcome.trace_so_far();
    assert_eq!((outcome.status.code(), trace.named("worker").count()), (Some(137), 3));
    assert!(trace.named("worker").all(|span| span.attributes["kernspan.unfinished"] == true));
    trace.one("last");
}

#[test]
fn it_needs_no_proc_of_its_own_namespace() {
    let program = Program::new(|| {
        drop(task!(OPS, "op"));
        assert!(Command::new("true").status().unwrap().success());
    });
    let Some(container) = in_namespaces(&["--pid", "--fork", "--kill-child"], "") else { return };
    assert_eq!(launch(&program, &container).trace().shape(), "op");
}
