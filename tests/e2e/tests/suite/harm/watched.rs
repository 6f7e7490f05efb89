//! A program whose threads are sampled, whose stacks are read, whose card is sampled and whose windows
//! open and close, all at once.

use std::fs;
use std::os::unix::process::{CommandExt, ExitStatusExt, parent_id};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use kernspan::task;
use kernspan_tests::{Outcome, Program};

use super::{FILE, TO_FILE, count_signal, flush, in_namespaces, scaled, send, wait_until};
use crate::c_programs::{compile_library, function, program};
use crate::cuda_steps::MS;
use crate::cuda_windows::{beside, capture, request, start, with_windows};
use crate::processes::forked;
use crate::{OPS, PHASES, in_session, with_launcher_stopped};

const ERRNO: u32 = libc::SECCOMP_RET_ERRNO | libc::EPERM as u32;

fn with_stalls(traced: Program) -> Program {
    compile_library(&[program("plugin.c")], &traced.folder().join("original.so"));
    traced.env("KERNSPAN_STALLS", "on").env("KERNSPAN_SHUTDOWN_TIMEOUT", "2m")
}

fn with_everything(traced: Program) -> Program {
    let traced = with_windows(with_stalls(traced), "steps");
    compile_library(&[program("nvml.c")], &traced.folder().join("lib/libnvidia-ml.so.1"));
    traced
}

/// The command with its own `init()`, and under the launcher. `wrapper` starts either.
fn both_ways(program: &Program, wrapper: &[&str]) -> [Command; 2] {
    let mut alone = program.command(&Vec::from_iter(wrapper.iter().map(AsRef::as_ref)));
    alone.env("KERNSPAN_OUTPUT", FILE);
    [alone, program.launcher(wrapper, &TO_FILE)]
}

fn is_alone() -> bool {
    std::env::var_os("KERNSPAN_OUTPUT").is_some()
}

fn has_read_a_stack() -> bool {
    let engine = if is_alone() { std::process::id() } else { parent_id() };
    let threads = fs::read_dir(format!("/proc/{engine}/task")).unwrap().flatten();
    let mut names = threads.filter_map(|it| fs::read_to_string(it.path().join("comm")).ok());
    names.any(|name| name == "kernspan-stacks\n")
}

/// Loads the plugin, and stalls in it once. Its file is cut short or deleted as soon as it is unloaded,
/// when its stacks are still being read.
fn stall() {
    fs::copy("original.so", "plugin.so").unwrap();
    // SAFETY: the function has this type, and is not used after its library is closed.
    unsafe {
        let library = libc::dlopen(c"./plugin.so".as_ptr(), libc::RTLD_NOW);
        let work: extern "C" fn(i32) -> i32 =
            std::mem::transmute(libc::dlsym(library, c"work".as_ptr()));
        for ms in [[2; 12].as_slice(), &[200]].concat() {
            let _call = task!(PHASES, "plugin");
            assert_eq!(work(ms), 0, "its sleep was interrupted");
        }
        assert_eq!(libc::dlclose(library), 0);
    }
    if fastrand::bool() { fs::write("plugin.so", "") } else { fs::remove_file("plugin.so") }
        .unwrap();
}

fn while_watched(body: impl FnOnce()) {
    let _ = fs::remove_file("opened");
    start();
    beside(&[&|| request(MS), &stall], || {
        wait_until("it is watched", || has_read_a_stack() && fs::exists("opened").unwrap());
        body();
    });
}

/// Has the command, and all that it starts, get `action` for these system calls.
fn refuse(command: &mut Command, calls: &[libc::c_long], action: u32) {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = vec![step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for call in calls {
        steps.push(step(libc::BPF_JMP | libc::BPF_JEQ, 1, *call as u32));
        steps.push(step(libc::BPF_RET, 0, action));
    }
    steps.push(step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW));
    let install = move || {
        let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        // SAFETY: the filter is live, and of the stated length.
        let failed = unsafe {
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1u64, 0u64, 0u64, 0u64) != 0
                || libc::prctl(libc::PR_SET_SECCOMP, 2u64, &filter) != 0
        };
        if failed { Err(std::io::Error::last_os_error()) } else { Ok(()) }
    };
    // SAFETY: it only makes system calls.
    unsafe { command.pre_exec(install) };
}

/// All that it said, but for the launcher's last line and that of an earlier run's file.
fn complaints(outcome: &Outcome) -> Vec<&str> {
    outcome
        .stderr
        .lines()
        .filter(|line| !line.contains("spans exported") && !line.contains("held is kept as"))
        .collect()
}

#[test]
fn forks_signals_and_a_filter_that_kills_for_perf_or_ptrace_change_nothing() {
    let rounds = scaled(4, 100) as u32;
    let program = with_everything(in_session(|| {
        let signals = count_signal(libc::SIGUSR1);
        // Not in a child: glibc's list of libraries may be torn there, since the plugin comes and goes.
        // SAFETY: this is its type.
        let hold_lock = unsafe { function::<extern "C" fn()>(c"libnvidia-ml.so.1", c"hold_lock") };
        while_watched(|| {
            for round in 1..=rounds {
                capture("0.05").unwrap();
                sleep(Duration::from_millis(fastrand::u64(..100)));
                forked(|| {
                    // SAFETY: it takes no pointers.
                    unsafe { libc::alarm(60) };
                    drop(task!(OPS, "child"));
                    hold_lock();
                });
                // The harness's main thread takes it.
                send(std::process::id(), libc::SIGUSR1);
                wait_until("the signal has come", || signals() == round);
            }
        });
    }));
    for is_filtered in [false, true] {
        for mut command in both_ways(&program, &[]) {
            if is_filtered {
                let calls =
                    [libc::SYS_perf_event_open, libc::SYS_ptrace, libc::SYS_process_vm_readv];
                refuse(&mut command, &calls, libc::SECCOMP_RET_KILL_PROCESS);
            }
            let outcome = program.finish(&mut command, FILE);
            let trace = outcome.trace();
            assert_eq!(complaints(&outcome), [""; 0]);
            assert_eq!(trace.named("child").count(), rounds as usize);
            for name in ["window", "blocked", "hw.power"] {
                assert!(trace.named(name).count() > 0, "no {name}");
            }
        }
    }
}

#[test]
fn a_kill_or_a_stop_at_any_moment_harms_nobody_else() {
    let program = with_everything(Program::new(|| {
        let (_session, launcher) = (kernspan::init().unwrap(), parent_id());
        let go_on = || {
            (0..20).for_each(|_| request(MS));
            forked(|| drop(task!(OPS, "child")));
        };
        while_watched(|| {
            drop(task!(OPS, "early"));
            flush();
            capture("0.1").unwrap();
            sleep(Duration::from_millis(fastrand::u64(..200)));
            match &*std::env::var("WAY").unwrap() {
                "stopped launcher" => with_launcher_stopped(go_on),
                "killed launcher" => (send(launcher, libc::SIGKILL), go_on()).1,
                signal => {
                    (send(std::process::id(), signal.parse().unwrap()), sleep(Duration::MAX)).1
                }
            }
        });
        println!("\nfinished=yes");
    }));
    // The way, whether it is under the launcher, and the signal that ends the command.
    let ways = [
        ("9", true, Some(9)),
        ("15", false, Some(15)),
        ("stopped launcher", true, None),
        ("killed launcher", true, Some(9)),
        ("9", false, Some(9)),
        ("15", true, Some(15)),
    ];
    for (way, is_launched, signal) in ways.into_iter().cycle().take(scaled(4, 60) as usize) {
        let command = &mut both_ways(&program, &[])[usize::from(is_launched)];
        let outcome = program.finish(command.env("WAY", way), FILE);
        let status = outcome.status.into_raw();
        assert_eq!(status, signal.unwrap_or(0), "{way}: {}", outcome.stderr);
        outcome.trace_so_far().one("early");
        assert!(!outcome.stderr.contains("panicked"), "{way}: {}", outcome.stderr);
        if way.ends_with("launcher") {
            assert_eq!(outcome.printed("finished"), "yes");
        }
    }
}

#[test]
fn a_driver_that_hangs_holds_up_one_fork_and_not_the_exit() {
    let program = with_everything(in_session(|| {
        while_watched(|| {
            fs::write("hang", "").unwrap();
            wait_until("the sampler hangs", || !fs::exists("hang").unwrap());
            let began = Instant::now();
            (0..30).for_each(|_| forked(|| {}));
            assert!(began.elapsed() < Duration::from_secs(30));
        });
    }));
    for mut command in both_ways(&program, &[]) {
        assert!(program.finish(&mut command, FILE).trace().named("request").count() > 0);
    }
}

/// Stalls until `line` is on stderr, which is the file `said`, and once more.
fn stall_until_said(line: &str) {
    wait_until("it is said", || (stall(), fs::read_to_string("said").unwrap().contains(line)).1);
    stall();
}

#[track_caller]
fn run_until_said(program: &Program, command: &mut Command, line: &str) -> Outcome {
    let said = program.folder().join("said");
    let mut outcome = program.finish(command.stderr(fs::File::create(&said).unwrap()), FILE);
    outcome.stderr = fs::read_to_string(said).unwrap();
    assert!(outcome.said_once(line).trace().named("plugin").count() >= 26);
    outcome
}

#[test]
fn without_proc_one_line_says_so_and_the_markers_are_recorded() {
    const LINE: &str = "stalls from the kernel are not recorded: /proc does not show this process";
    let program = with_stalls(in_session(|| stall_until_said(LINE)));
    let Some(container) = in_namespaces(&[], "mount -t tmpfs none /proc") else { return };
    for mut command in both_ways(&program, &container) {
        run_until_said(&program, &mut command, LINE);
    }
}

#[test]
fn without_the_right_to_trace_one_line_says_so_and_stalls_lack_only_their_stacks() {
    const LINE: &str = "stalls lack stacks: the memory of process";
    const CAP_SYS_PTRACE: libc::c_ulong = 19;
    let program = with_stalls(in_session(|| {
        // SAFETY: the only pointer is to a C string.
        unsafe {
            // Root could still read its own memory. For any other user the first two calls fail.
            libc::chown(c".".as_ptr(), 64_321, u32::MAX);
            libc::setresuid(64_321, 64_321, 64_321);
            libc::prctl(libc::PR_SET_DUMPABLE, 0u64);
        }
        stall_until_said(LINE);
    }));
    for mut command in both_ways(&program, &[]) {
        // SAFETY: it only makes a system call, which fails for those who lack the right anyway.
        unsafe { command.pre_exec(|| Ok(_ = libc::prctl(libc::PR_CAPBSET_DROP, CAP_SYS_PTRACE))) };
        let trace = run_until_said(&program, &mut command, LINE).trace();
        assert!(trace.named("blocked").count() > 0);
    }
}

#[test]
fn with_no_descriptor_table_of_its_own_the_monitor_stays_out_of_the_program_and_says_so() {
    const LINE: &str = "close_range and unshare are both refused";
    let program = with_stalls(in_session(|| match is_alone() {
        true => stall_until_said(LINE),
        false => wait_until("a stack is read", || (stall(), has_read_a_stack()).1),
    }));
    let [mut alone, mut launched] = both_ways(&program, &[]).map(|mut command| {
        refuse(&mut command, &[libc::SYS_close_range, libc::SYS_unshare], ERRNO);
        command
    });
    run_until_said(&program, &mut alone, LINE);
    assert_eq!(complaints(program.finish(&mut launched, FILE).succeeded()), [""; 0]);
}
