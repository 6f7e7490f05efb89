//! Servers that give up their privileges or detach, and processes that are not ours.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::os::unix::process::{CommandExt, parent_id};
use std::process::{Command, Stdio};

use kernspan::task;
use kernspan_tests::Program;

use super::{FILE, TO_FILE, launch, say_not_run, start_until_ready, wait_until};
use crate::processes::forked;
use crate::{OPS, in_session};

/// A user who has no account, and so owns nothing.
const STRANGER: u32 = 64_321;

fn is_root() -> bool {
    let is_root = kernspan_probe::os::user_id() == 0;
    if !is_root {
        say_not_run("only root can start a process of another user");
    }
    is_root
}

fn become_stranger() {
    // SAFETY: the call takes no pointers.
    assert_eq!(unsafe { libc::setresuid(STRANGER, STRANGER, STRANGER) }, 0);
}

/// How many bytes the engine's control socket answers a request with.
fn answer_to(engine: &str, request: &str) -> usize {
    let address = SocketAddr::from_abstract_name(format!("{engine}/ctl")).unwrap();
    let mut stream = UnixStream::connect_addr(&address).unwrap();
    let _ = stream.write_all(format!("{request}\n").as_bytes());
    stream.read(&mut [0]).unwrap_or(0)
}

#[test]
fn workers_that_drop_their_privileges_are_traced_however_short_they_live() {
    let program = in_session(|| {
        for _ in 0..10 {
            forked(|| {
                become_stranger();
                drop(task!(OPS, "worker"));
            });
        }
        drop(task!(OPS, "before"));
        become_stranger();
        forked(|| drop(task!(OPS, "worker")));
        drop(task!(OPS, "after"));
    });
    if is_root() {
        for outcome in program.run_both() {
            let trace = outcome.trace();
            assert_eq!((trace.named("worker").count(), trace.spans.len()), (11, 13));
        }
    }
}

#[test]
fn a_session_goes_on_in_a_process_that_drops_its_privileges_at_once() {
    let program = in_session(|| {
        become_stranger();
        assert_eq!(kernspan::profile(|| drop(task!(OPS, "profiled"))).1.spans, 1);
    });
    if is_root() {
        assert_eq!(program.run_alone().trace().shape(), "profiled");
    }
}

#[test]
fn a_descendant_of_another_user_may_take_a_profile_but_not_pause_the_others() {
    let program = Program::new(|| {
        become_stranger();
        assert_eq!(kernspan::profile(|| drop(task!(OPS, "profiled"))).1.spans, 1);
        assert_eq!(answer_to(&std::env::var("KERNSPAN_ENGINE").unwrap(), "pause"), 0);
        drop(task!(OPS, "not paused"));
    });
    if is_root() {
        assert_eq!(launch(&program, &[]).trace().shape(), "profiled, not paused");
    }
}

#[test]
fn the_library_loads_for_any_user_though_roots_home_is_closed() {
    let program = Program::new(|| {
        if kernspan_probe::os::user_id() == 0 {
            // As gosu does. The path of the test itself may be closed to the user.
            let mut again = Command::new("/proc/self/exe");
            panic!("{}", again.args(std::env::args_os().skip(1)).uid(STRANGER).exec());
        }
        let domain = ittapi::Domain::new("rust::op");
        drop(ittapi::Task::begin(&domain, "through the library"));
        assert!(Command::new("true").status().unwrap().success());
    });
    if !is_root() {
        return;
    }
    let (home, temporary) = (program.folder().join("cache"), program.folder().join("temporary"));
    for (folder, mode) in [(program.folder(), 0o755), (&home, 0o700), (&temporary, 0o1777)] {
        fs::create_dir_all(folder).unwrap();
        fs::set_permissions(folder, Permissions::from_mode(mode)).unwrap();
    }
    let outcome =
        launch(&program.env("TMPDIR", temporary), &["sh", "-c", r#"umask 077; exec "$@""#, "sh"]);
    assert_eq!(outcome.trace().shape(), "through the library");
    assert_eq!(outcome.stderr, "kernspan: t.otlp: 1 of 1 spans exported\n");
}

#[test]
fn a_stranger_who_knows_the_address_is_turned_away_at_every_socket_and_runs_on() {
    let stranger = Program::new(|| {
        become_stranger();
        drop(task!(OPS, "theirs"));
        for request in ["pause", "profile"] {
            assert_eq!(answer_to(&std::env::var("KERNSPAN_ENGINE").unwrap(), request), 0);
        }
    });
    if !is_root() {
        return;
    }
    let program =
        Program::external(["sh", "-c", "printf %s $KERNSPAN_ENGINE > at; echo ready; cat"]);
    let launcher = start_until_ready(program.launcher(&[], &TO_FILE).stdin(Stdio::piped()));
    let engine = fs::read_to_string(program.folder().join("at")).unwrap();
    let outcome = stranger.env("KERNSPAN_ENGINE", engine).run();
    outcome.succeeded().said_once("cannot join the engine, and is not traced: Permission denied");
    program
        .outcome(launcher.wait_with_output().unwrap(), FILE)
        .said_once("a process is not traced: it runs as another user")
        .said_once("0 of 0 spans exported; processes that were not traced: 1");
}

/// Runs `work` in a process that has detached as a daemon does.
fn daemon(work: impl FnOnce()) {
    forked(|| {
        let first_parent = std::process::id();
        // SAFETY: the new process runs the test's own code, and both then leave by `_exit`.
        if unsafe { libc::setsid() != -1 && libc::fork() == 0 } {
            wait_until("it is an orphan", || parent_id() != first_parent);
            work();
        }
    });
}

#[test]
fn a_daemon_of_another_user_is_traced_while_the_program_runs() {
    let program = Program::new(|| {
        let (mut done, open) = std::io::pipe().unwrap();
        daemon(|| {
            become_stranger();
            drop(task!(OPS, "daemon"));
        });
        drop(open);
        assert_eq!(done.read(&mut [0]).unwrap(), 0);
    });
    if is_root() {
        assert_eq!(launch(&program, &[]).trace().shape(), "daemon");
    }
}

#[test]
fn a_daemon_that_outlives_the_program_is_told_of_with_the_cure() {
    let program = Program::new(|| {
        let launcher = parent_id();
        daemon(|| {
            wait_until("the launcher is gone", || parent_id() != launcher);
            let session = kernspan::builder().output("own.otlp").init().unwrap();
            drop(task!(OPS, "on its own"));
            println!("exported={}", session.shutdown().exported);
        });
    });
    // An entrypoint's own helper is no daemon of the program's, and hides none.
    let entrypoint = ["sh", "-c", r#"sleep 2 >&- 2>&- & exec "$@""#, "sh"];
    let plain = launch(&Program::external(["true"]), &entrypoint);
    assert!(!plain.succeeded().stderr.contains("left running"));
    let outcome = launch(&program, &entrypoint);
    outcome
        .succeeded()
        .said_once("left running are no longer traced; keep a daemon in the foreground");
    assert_eq!(outcome.printed("exported"), "1");
}
