//! kernspan must not hurt the program, whatever happens to either.
//!
//! `scripts/test-robustness` runs these at their full size.

mod deaths;
mod descriptors;
mod first_process;
mod job_control;
mod known_faults;
mod memory;
mod patches;
mod pod;
mod signals;
mod sudden_exits;
mod surroundings;
mod threads;
mod users;
mod watched;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use kernspan_tests::{Outcome, Program, Trace};

const FILE: &str = "t.otlp";
const TO_FILE: [&str; 3] = ["--no-report", "-o", FILE];

/// The size of a test: `full` if `FULL_SCALE` is set.
pub fn scaled(quick: u64, full: u64) -> u64 {
    if std::env::var_os("FULL_SCALE").is_some() { full } else { quick }
}

/// A line of a process's status that is a size.
pub fn mib(pid: u32, key: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(key)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() >> 10
}

#[track_caller]
pub fn wait_until(what: &str, is_so: impl Fn() -> bool) {
    crate::wait_within(Duration::from_secs(120), what, is_so);
}

/// Waits until the engine, wherever it is, has delivered all that this process has recorded.
fn flush() {
    kernspan_probe::process::request_flush(Duration::from_secs(120)).unwrap();
}

/// Runs it under a launcher that has all the time it needs, and that `wrapper` starts.
fn launch(program: &Program, wrapper: &[&str]) -> Outcome {
    program.finish(program.launcher(wrapper, &TO_FILE).env("KERNSPAN_SHUTDOWN_TIMEOUT", "2m"), FILE)
}

/// Starts a command, and waits until it prints `ready`.
fn start_until_ready(command: &mut Command) -> Child {
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // One byte at a time, so that what follows stays in the pipe.
    let lines = BufReader::with_capacity(1, child.stdout.as_mut().unwrap()).lines();
    if !lines.map_while(Result::ok).any(|line| line.ends_with("ready")) {
        panic!("it never got ready: {:?}", child.wait_with_output());
    }
    child
}

/// The id of each process that can be seen, and its parent's.
fn parents() -> Vec<(u32, u32)> {
    let pids = std::fs::read_dir("/proc").unwrap().flatten();
    let pids = pids.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.map(|pid| (pid, kernspan_probe::os::ancestors(pid).next().unwrap_or(0))).collect()
}

fn children_of(pid: u32) -> Vec<u32> {
    parents().into_iter().filter(|(_, parent)| *parent == pid).map(|(child, _)| child).collect()
}

fn send(pid: u32, signal: libc::c_int) {
    // SAFETY: the call takes no pointers.
    assert_eq!(unsafe { libc::kill(pid as libc::pid_t, signal) }, 0);
}

/// From now on the process counts this signal.
fn count_signal(signal: libc::c_int) -> impl Fn() -> u32 {
    static COUNTS: [AtomicU32; 65] = [const { AtomicU32::new(0) }; 65];
    extern "C" fn count(signal: libc::c_int) {
        COUNTS[signal as usize].fetch_add(1, Ordering::SeqCst);
    }
    // SAFETY: the handler only adds to an atomic.
    unsafe { libc::signal(signal, count as extern "C" fn(_) as libc::sighandler_t) };
    move || COUNTS[signal as usize].load(Ordering::SeqCst)
}

#[track_caller]
fn assert_no_orphan(trace: &Trace) {
    let orphan = trace.spans.iter().find(|span| span.parent != 0 && trace.parent(span).is_none());
    assert_eq!(orphan, None);
}

/// Past the harness, which would keep it to itself in a test that passes.
fn say_not_run(reason: &str) {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    std::io::stderr().write_all(format!("\nNOT RUN: {test}: {reason}\n").as_bytes()).unwrap();
}

/// The words that run a command in new namespaces with mounts of its own, after the shell commands
/// in `prepare`. `None`, and a message, if this machine does not allow that.
fn in_namespaces<'a>(flags: &[&'a str], prepare: &'a str) -> Option<Vec<&'a str>> {
    let shell = ["sh", "-ec", r#"eval "$0"; exec "$@""#];
    let ways = [&[][..], &["--user", "--map-root-user"]].map(|user| {
        [&["unshare", "--mount", "--propagation=private"], user, flags, &shell].concat()
    });
    let works = |words: &Vec<&str>| {
        let folder = tempfile::tempdir().unwrap();
        let mut trial = Command::new(words[0]);
        trial.args(&words[1..]).args(["mount -t tmpfs none .", "true"]).current_dir(&folder);
        trial.output().is_ok_and(|output| output.status.success())
    };
    let words = ways.into_iter().find(works);
    if words.is_none() {
        say_not_run("`unshare` may not make namespaces here");
    }
    Some([words?, vec![prepare]].concat())
}
