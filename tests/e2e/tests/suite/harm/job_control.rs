//! The launcher as a shell's job.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::FromRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};
use std::ptr;

use kernspan::task;
use kernspan_tests::Program;

use super::{FILE, TO_FILE, count_signal, send, start_until_ready, wait_until};
use crate::OPS;

/// Gives the command a terminal of its own, and returns its keyboard.
pub fn with_terminal(command: &mut Command) -> File {
    let (mut keyboard, mut terminal) = (0, 0);
    // SAFETY: the pointers are null or to live locals, and the descriptors are new. The hook makes
    // only system calls.
    unsafe {
        assert_eq!(
            libc::openpty(&mut keyboard, &mut terminal, ptr::null_mut(), ptr::null(), ptr::null()),
            0
        );
        command.stdin(File::from_raw_fd(terminal)).pre_exec(|| {
            libc::signal(libc::SIGINT, libc::SIG_DFL);
            libc::signal(libc::SIGTSTP, libc::SIG_DFL);
            libc::setsid();
            libc::ioctl(0, libc::TIOCSCTTY, 0);
            Ok(())
        });
        File::from_raw_fd(keyboard)
    }
}

fn is_stopped(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") T ")
}

#[test]
fn ctrl_c_ends_a_shells_loop() {
    let program = Program::external(["sh", "-c", "echo ready; exec sleep 600"]);
    let shell = ["bash", "-c", r#"for round in 1; do "$@"; done; echo went on"#, "bash"];
    let mut command = program.launcher(&shell, &TO_FILE);
    let mut keyboard = with_terminal(&mut command);
    let shell = start_until_ready(&mut command);
    keyboard.write_all(b"\x03").unwrap();
    let outcome = program.outcome(shell.wait_with_output().unwrap(), FILE);
    assert_eq!((outcome.status.signal(), &outcome.stdout[..]), (Some(libc::SIGINT), ""));
}

#[test]
fn the_shell_gets_its_terminal_back_just_when_the_program_stops() {
    let program = Program::new(|| {
        let manner = std::env::var("MANNER").unwrap();
        let continued = count_signal(libc::SIGCONT);
        let asked = (manner == "does not stop").then(|| count_signal(libc::SIGTSTP));
        println!("ready");
        if manner == "stops itself" {
            send(std::process::id(), libc::SIGTSTP);
        }
        wait_until("it is to go on", || asked.as_ref().map_or_else(&continued, |it| it()) > 0);
        drop(task!(OPS, "afterwards"));
    });
    // Bash takes its terminal from stderr.
    let script = r#"exec 3>&2 2>&0; set -m; "$@" 2>&3; echo "first=$?"; fg; echo "second=$?""#;
    let stopped = (128 + libc::SIGTSTP).to_string();
    for (manner, first) in
        [("stops", &stopped[..]), ("stops itself", &stopped), ("does not stop", "0")]
    {
        let mut command = program.launcher(&["bash", "-c", script, "bash"], &TO_FILE);
        let mut keyboard = with_terminal(command.env("MANNER", manner));
        let shell = start_until_ready(&mut command);
        if manner != "stops itself" {
            keyboard.write_all(b"\x1a").unwrap();
        }
        let outcome = program.outcome(shell.wait_with_output().unwrap(), FILE);
        assert_eq!(outcome.printed("first"), first, "{manner}");
        assert_eq!(outcome.printed("second"), if first == "0" { "1" } else { "0" }, "{manner}");
        assert_eq!(outcome.trace().shape(), "afterwards");
    }
}

#[test]
fn a_program_that_makes_its_own_group_gets_the_terminal() {
    let program =
        Program::external(["timeout", "60", "sh", "-c", "echo ready; read it; echo typed=$it"]);
    let script = r#"exec 3>&2 2>&0; set -m; "$@" 2>&3; echo "status=$?""#;
    let mut command = program.launcher(&["bash", "-c", script, "bash"], &TO_FILE);
    let mut keyboard = with_terminal(&mut command);
    let shell = start_until_ready(&mut command);
    keyboard.write_all(b"this\n").unwrap();
    let outcome = program.outcome(shell.wait_with_output().unwrap(), FILE);
    assert_eq!([outcome.printed("typed"), outcome.printed("status")], ["this", "0"]);
}

#[test]
fn ctrl_c_after_the_programs_end_counts_too() {
    let program = Program::new(|| drop(task!(OPS, "op"))).env("OTEL_BSP_SCHEDULE_DELAY", "10m");
    let program = program.env("KERNSPAN_SHUTDOWN_TIMEOUT", "3s");
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    let mut command = program.launcher(&[], &["--endpoint", &url]);
    let mut keyboard = with_terminal(&mut command);
    let mut launcher = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let _delivery = silent.accept().unwrap();
    keyboard.write_all(b"\x03").unwrap();
    assert_eq!(launcher.wait().unwrap().signal(), Some(libc::SIGINT));
}

#[test]
fn a_stopped_program_and_its_launcher_go_on_together_whichever_is_signalled() {
    let program =
        Program::external(["sh", "-c", "echo $$ > pid; echo ready; kill -STOP $$; exit 3"]);
    let ways = [(true, libc::SIGCONT, 3 << 8), (false, libc::SIGCONT, 3 << 8), (false, 9, 9)];
    for (is_for_launcher, signal, status) in ways {
        let mut launcher = start_until_ready(program.launcher(&[], &TO_FILE).stdin(Stdio::null()));
        wait_until("the launcher stops too", || is_stopped(launcher.id()));
        let pid = fs::read_to_string(program.folder().join("pid")).unwrap();
        send(if is_for_launcher { launcher.id() } else { pid.trim().parse().unwrap() }, signal);
        assert_eq!(launcher.wait().unwrap().into_raw(), status);
    }
}
