//! Signals, for the program and inside it.

use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt, parent_id};
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{mem, ptr};

use kernspan::task;
use kernspan_tests::Program;

use super::job_control::with_terminal;
use super::{
    FILE, TO_FILE, assert_no_orphan, children_of, count_signal, flush, launch, send,
    start_until_ready, wait_until,
};
use crate::processes::forked;
use crate::{OPS, PHASES, flush_launcher};

#[test]
fn ctrl_c_reaches_the_program_once_and_costs_no_span() {
    let program = Program::new(|| {
        let manner = std::env::var("MANNER").unwrap();
        let interrupts = (manner != "dies").then(|| count_signal(libc::SIGINT));
        let end = count_signal(libc::SIGTERM);
        if manner == "leaves the group" {
            // SAFETY: the call takes no pointers.
            assert_eq!(unsafe { libc::setpgid(0, 0) }, 0);
        }
        let _request = task!(PHASES, "request");
        drop(task!(OPS, "op"));
        println!("ready");
        wait_until("Ctrl-C comes", || interrupts.as_ref().is_some_and(|count| count() > 0));
        // The launcher forwards in order, so a second SIGINT would come before this.
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill {}", parent_id())])
                .status()
                .unwrap()
                .success()
        );
        wait_until("SIGTERM comes", || end() > 0);
        assert_eq!(interrupts.unwrap()(), 1);
    });
    for (manner, status) in [("dies", libc::SIGINT), ("handles it", 0), ("leaves the group", 0)] {
        let mut command = program.launcher(&[], &TO_FILE);
        let mut keyboard = with_terminal(command.env("MANNER", manner));
        let launcher = start_until_ready(&mut command);
        keyboard.write_all(b"\x03").unwrap();
        let outcome = program.outcome(launcher.wait_with_output().unwrap(), FILE);
        assert_eq!(outcome.status.into_raw(), status, "{manner}: {}", outcome.stderr);
        assert_eq!(outcome.trace_so_far().shape(), "request(op)");
    }
}

#[test]
fn the_signals_that_servers_are_run_with_are_forwarded_but_not_the_programs_own() {
    use libc::{SIGABRT, SIGALRM, SIGHUP, SIGPWR, SIGQUIT, SIGTTIN, SIGUSR2, SIGWINCH};
    let signals = [
        SIGHUP,
        SIGQUIT,
        SIGUSR2,
        SIGALRM,
        SIGABRT,
        SIGPWR,
        SIGWINCH,
        SIGTTIN,
        libc::SIGRTMIN() + 3,
    ];
    let program = Program::new(|| {
        let (own, counts) = (count_signal(libc::SIGUSR1), signals.map(count_signal));
        send(parent_id(), libc::SIGUSR1);
        drop(task!(OPS, "op"));
        flush();
        println!("ready");
        wait_until("all have come", || counts.iter().all(|count| count() == 1));
        assert_eq!(own(), 0);
    });
    let launcher = start_until_ready(&mut program.launcher(&[], &TO_FILE));
    signals.into_iter().for_each(|signal| send(launcher.id(), signal));
    program.outcome(launcher.wait_with_output().unwrap(), FILE).succeeded();
}

#[test]
fn a_signal_arrives_once_however_it_is_sent() {
    // Signals of this kind are queued, so none can hide behind another.
    let (counted, last) = (libc::SIGRTMIN(), libc::SIGRTMIN() + 1);
    let program = Program::new(|| {
        let (count, end) = (count_signal(counted), count_signal(last));
        if std::env::var("LEAVES").unwrap() == "true" {
            // SAFETY: the call takes no pointers.
            assert_ne!(unsafe { libc::setsid() }, -1);
        }
        println!("ready");
        wait_until("the last signal comes", || end() > 0);
        println!("count={}", count());
    });
    let to_group = |launcher: u32| send(launcher.wrapping_neg(), counted);
    let to_children = |launcher| children_of(launcher).into_iter().for_each(|it| send(it, counted));
    type Sender<'a> = &'a dyn Fn(u32);
    let ways: [(&str, Sender, &str); 5] = [
        ("to the launcher", &|launcher| send(launcher, counted), "1"),
        ("to the group", &to_group, "1"),
        ("twice to the group", &|launcher| (0..2).for_each(|_| to_group(launcher)), "2"),
        ("to the group, and to the launcher", &|it| (to_group(it), send(it, counted)).0, "2"),
        // With the launcher stopped, a test that is slow to go round looks like one that is quick.
        (
            "to each process",
            &|launcher| {
                [libc::SIGSTOP, counted].into_iter().for_each(|signal| send(launcher, signal));
                to_children(launcher);
                send(launcher, libc::SIGCONT);
            },
            "1",
        ),
    ];
    for (way, signal, count) in ways {
        for leaves in ["false", "true"] {
            let mut command = program.launcher(&[], &TO_FILE);
            let launcher = start_until_ready(command.env("LEAVES", leaves).process_group(0));
            signal(launcher.id());
            send(launcher.id(), last);
            let outcome = program.outcome(launcher.wait_with_output().unwrap(), FILE);
            assert_eq!(outcome.succeeded().printed("count"), count, "{way}; it leaves: {leaves}");
        }
    }
}

#[test]
fn a_search_by_name_finds_the_witnesses_only_with_the_program() {
    let program = Program::external(["sh", "-c", "echo ready; read line"]);
    let mut command = program.launcher(&[], &TO_FILE);
    let launcher = start_until_ready(command.stdin(std::process::Stdio::piped()));
    let children = children_of(launcher.id());
    assert_eq!(children.len(), 3);
    for child in children {
        let read = |file| std::fs::read_to_string(format!("/proc/{child}/{file}")).unwrap();
        let executable = std::fs::read_link(format!("/proc/{child}/exe")).unwrap();
        let names =
            [read("comm"), read("cmdline"), executable.file_name().unwrap().display().to_string()];
        assert!(
            !names.concat().contains("kernspan") && names[1].contains("read line"),
            "{names:?}"
        );
    }
    launcher.wait_with_output().unwrap();
}

#[test]
fn what_a_service_manager_ignores_or_blocks_stays_so_and_does_not_hang_the_launcher() {
    let program = Program::external(["grep", "-E", "Sig(Ign|Blk)", "/proc/self/status"]);
    let masks = [program.command(&[]), program.launcher(&[], &TO_FILE)].map(|mut command| {
        // SAFETY: the hook makes only system calls, on a live local.
        unsafe {
            command.pre_exec(|| {
                let mut set = mem::zeroed();
                libc::sigaddset(&mut set, libc::SIGCHLD);
                libc::sigprocmask(libc::SIG_BLOCK, &set, ptr::null_mut());
                libc::signal(libc::SIGPIPE, libc::SIG_IGN);
                libc::signal(libc::SIGCHLD, libc::SIG_IGN);
                Ok(())
            });
        }
        program.finish(&mut command, FILE).succeeded().stdout.clone()
    });
    assert_eq!(masks[0], masks[1]);
}

#[test]
fn a_handler_that_interrupts_a_marker_is_counted_and_garbles_nothing() {
    static HANDLED: AtomicU64 = AtomicU64::new(0);
    extern "C" fn mark(_: libc::c_int) {
        drop(task!(OPS, "in the handler"));
        HANDLED.fetch_add(1, Ordering::SeqCst);
    }
    fn alarm_every(microseconds: i64) {
        let interval = libc::timeval { tv_sec: 0, tv_usec: microseconds };
        let timer = libc::itimerval { it_interval: interval, it_value: interval };
        // SAFETY: the handler has the right type, and the pointer is to a live local.
        unsafe {
            libc::signal(libc::SIGALRM, mark as extern "C" fn(_) as libc::sighandler_t);
            libc::setitimer(libc::ITIMER_REAL, &timer, ptr::null_mut());
        }
    }
    // In a fork, whose one thread gets all the signals.
    let program = Program::new(|| {
        forked(|| {
            let (outer, mut requests) = (task!(PHASES, "outer"), 0);
            alarm_every(100);
            while HANDLED.load(Ordering::SeqCst) < 200 {
                let _request = task!(PHASES, "request", text = "some text");
                drop(task!(OPS, "op"));
                requests += 1;
            }
            alarm_every(0);
            drop(outer);
            let totals = flush_launcher();
            assert_eq!(totals.recorded, 1 + 2 * requests + HANDLED.load(Ordering::SeqCst));
            assert_eq!(
                totals.dropped_by_cause().collect::<Vec<_>>(),
                [("interrupted", totals.dropped)]
            );
            println!("requests={requests}");
        });
    });
    let outcome = launch(&program, &[]);
    let trace = outcome.trace();
    assert_no_orphan(&trace);
    let whole =
        trace.named("op").filter(|op| trace.parent(op).unwrap().attributes["text"] == "some text");
    assert_eq!(whole.count().to_string(), outcome.printed("requests"));
    assert!(!outcome.stderr.contains("overwritten"), "{}", outcome.stderr);
}
