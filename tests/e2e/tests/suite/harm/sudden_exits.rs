//! A program with a session of its own ends by a signal or by `_exit`.

use std::os::unix::process::ExitStatusExt;
use std::{mem, ptr};

use kernspan::task;
use kernspan_tests::{Outcome, Program, Trace};
use libc::{SIG_DFL, SIGHUP, SIGINT, SIGPIPE, SIGTERM, SIGUSR1};

use super::{FILE, count_signal, in_namespaces, scaled, send, start_until_ready, wait_until};
use crate::processes::forked;
use crate::{OPS, PHASES};

fn start_session() -> kernspan::Session {
    let builder = kernspan::builder().output(FILE).output("t.html");
    let session = builder.shutdown_timeout(crate::PATIENT).init().unwrap();
    let _request = task!(PHASES, "the request");
    drop(task!(OPS, "op"));
    session
}

#[track_caller]
fn assert_saved(program: &Program, outcome: &Outcome, status: i32) {
    assert_eq!(outcome.status.into_raw(), status, "{}", outcome.stderr);
    assert_eq!(outcome.trace_so_far().shape(), "the request(op)");
    assert!(
        std::fs::read_to_string(program.folder().join("t.html")).unwrap().contains("the request")
    );
}

fn handler_of(signal: libc::c_int) -> libc::sighandler_t {
    // SAFETY: zero is valid for all its fields, and with no new action the call only fills it.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action.sa_sigaction
    }
}

fn caught_signals() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.lines().find(|line| line.starts_with("SigCgt")).unwrap().to_owned()
}

#[test]
fn a_signal_from_outside_kills_it_as_ever_and_costs_no_span() {
    let program = Program::new(|| {
        let _session = start_session();
        // SAFETY: the call takes no pointers. Whoever runs the tests may have had it ignored.
        [SIGINT, SIGHUP].into_iter().for_each(|it| _ = unsafe { libc::signal(it, SIG_DFL) });
        println!("ready");
        wait_until("it is killed", || false);
    });
    for signal in [SIGTERM, SIGINT, SIGHUP, SIGUSR1] {
        let child = start_until_ready(&mut program.command(&[]));
        send(child.id(), signal);
        assert_saved(&program, &program.outcome(child.wait_with_output().unwrap(), FILE), signal);
    }
}

#[test]
fn so_it_is_with_each_way_in_which_it_ends_itself() {
    let program = Program::new(|| {
        let _session = start_session();
        // SAFETY: the calls take no pointers, and end the process as is meant.
        unsafe {
            match &std::env::var("WAY").unwrap()[..] {
                "_exit" => libc::_exit(7),
                "daemon" if libc::daemon(1, 1) == 0 => libc::_exit(0),
                "has it reset" => {
                    extern "C" fn raise_again(signal: libc::c_int) {
                        // SAFETY: the call takes no pointers.
                        unsafe { libc::raise(signal) };
                    }
                    let mut action: libc::sigaction = mem::zeroed();
                    action.sa_sigaction = raise_again as *const () as usize;
                    action.sa_flags = libc::SA_RESETHAND;
                    libc::sigaction(SIGTERM, &action, ptr::null_mut());
                    libc::raise(SIGTERM);
                }
                "raises it again" => {
                    let count = count_signal(SIGTERM);
                    libc::raise(SIGTERM);
                    assert_eq!(count(), 1);
                    libc::signal(SIGTERM, SIG_DFL);
                    libc::raise(SIGTERM);
                }
                _ => {
                    libc::signal(SIGPIPE, SIG_DFL);
                    let _ =
                        std::io::Write::write(&mut std::io::pipe().map(|it| it.1).unwrap(), b"x");
                }
            }
        }
        println!("went on");
    });
    for (way, status) in [
        ("_exit", 7 << 8),
        ("daemon", 0),
        ("has it reset", SIGTERM),
        ("raises it again", SIGTERM),
        ("broken pipe", SIGPIPE),
    ] {
        let outcome = program.finish(program.command(&[]).env("WAY", way), FILE);
        assert_saved(&program, &outcome, status);
        assert!(!outcome.stdout.contains("went on"), "{way}");
    }
}

#[test]
fn the_program_sees_and_keeps_its_own_handling_of_signals() {
    let program = Program::new(|| {
        // The C library catches a signal of its own from the first thread on.
        std::thread::spawn(|| ()).join().unwrap();
        let (hangups, before) = (count_signal(SIGHUP), caught_signals());
        let session = start_session();
        assert_eq!((handler_of(SIGTERM), handler_of(SIGPIPE)), (SIG_DFL, libc::SIG_IGN));
        send(std::process::id(), SIGHUP);
        wait_until("its handler has run", || hangups() == 1);
        drop(session);
        assert_eq!(caught_signals(), before);

        // tokio's handler calls the one that was there before it.
        let _session = kernspan::builder().output("second.otlp").init().unwrap();
        tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap().block_on(
            async {
                use tokio::signal::unix::{SignalKind, signal};
                let mut terminations = signal(SignalKind::terminate()).unwrap();
                send(std::process::id(), SIGTERM);
                terminations.recv().await;
            },
        );
        drop(task!(OPS, "graceful shutdown"));
    });
    program.run().succeeded();
    assert_eq!(Trace::read(&program.folder().join("second.otlp")).shape(), "graceful shutdown");
}

#[test]
fn it_can_be_switched_off() {
    let program = Program::new(|| {
        std::thread::spawn(|| ()).join().unwrap();
        let before = caught_signals();
        let _session = start_session();
        assert_eq!(caught_signals(), before);
    });
    program.env("KERNSPAN_SAVE_AT_EXIT", "false").run().succeeded();
}

#[test]
fn a_childs_sudden_exit_leaves_the_parents_session_running() {
    let program = Program::new(|| {
        let _session = start_session();
        forked(|| ());
        // SAFETY: the child only signals itself, and the pointer is to a live local.
        unsafe {
            let (child, mut status) = (libc::fork(), 0);
            if child == 0 {
                libc::raise(SIGTERM);
                libc::_exit(1);
            }
            libc::waitpid(child, &mut status, 0);
            assert_eq!(status, SIGTERM);
        }
        drop(task!(OPS, "later"));
    });
    let outcome = program.finish(&mut program.command(&[]), FILE);
    assert_eq!(outcome.trace().shape(), "the request(op), later");
}

#[test]
fn a_signal_that_lands_inside_malloc_or_the_shutdown_costs_no_span() {
    let program = Program::new(|| {
        // In a fork, whose first thread gets the signal.
        // SAFETY: the child runs the test's own code until it is killed, and the parent only waits.
        unsafe {
            let (child, mut status) = (libc::fork(), 0);
            if child != 0 {
                libc::waitpid(child, &mut status, 0);
                return assert_eq!(status, SIGTERM);
            }
        }
        let mut session = Some(start_session());
        let mut killer = std::process::Command::new("sh");
        let _killer = killer.args(["-c", "kill $PPID"]).spawn();
        session.take_if(|_| std::env::var("SHUTS_DOWN").unwrap() == "true");
        loop {
            drop(std::hint::black_box(Vec::<u8>::with_capacity(5_000)));
        }
    });
    // All threads then share one lock.
    let program = program.env("MALLOC_ARENA_MAX", "1");
    for round in 0..scaled(6, 100) {
        let mut command = program.command(&[]);
        let outcome = program.finish(command.env("SHUTS_DOWN", (round % 3 == 0).to_string()), FILE);
        assert_saved(&program, &outcome, 0);
    }
}

#[test]
fn the_first_process_of_a_container_still_does_not_die_by_sigterm() {
    let program = Program::new(|| {
        let _session = start_session();
        // SAFETY: the call takes no pointers.
        unsafe { libc::raise(SIGTERM) };
        drop(task!(OPS, "later"));
    });
    let Some(words) = in_namespaces(&["--pid", "--fork", "--mount-proc"], "") else { return };
    let words: Vec<_> = words.into_iter().map(std::ffi::OsStr::new).collect();
    let outcome = program.finish(&mut program.command(&words), FILE);
    assert_eq!(outcome.trace().shape(), "the request(op), later");
}
