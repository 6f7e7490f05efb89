//! The end-to-end tests. Each traces a process of its own. They are one binary, which links once.

mod asynchronous;
mod batches;
mod c_api;
mod c_programs;
mod c_session;
mod cards;
mod ctl;
mod cuda;
mod cuda_layouts;
mod cuda_recording;
mod cuda_steps;
mod cuda_windows;
mod dashboard;
mod device_calls;
mod doctor;
mod explain;
mod fetch;
mod fields;
mod handoff;
mod harm;
mod help;
mod imports;
mod itt_api;
mod itt_in;
mod itt_out;
mod itt_python;
mod itt_tools;
mod keep;
mod launcher;
mod level_zero;
mod level_zero_start;
mod limits;
mod markers;
mod nvtx;
mod opencl;
mod openvino;
mod otlp;
mod outside;
mod parents;
mod perfetto;
mod processes;
mod profile;
mod ranks;
mod reading;
mod report;
mod server_layer;
mod session;
mod stable_names;
mod switches;
mod tempo;
mod tracing_layer;
mod viewing;

use std::time::{Duration, Instant};

kernspan::domain!(PHASES = "test::phases");
kernspan::domain!(OPS = "test::op");

const PATIENT: Duration = Duration::from_secs(60);

const TRACEPARENT: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
const UNSAMPLED_TRACEPARENT: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-00";
const REMOTE_TRACE: u128 = 0x4bf9_2f35_77b3_4da6_a3ce_929d_0e0e_4736;
const REMOTE_SPAN: u64 = 0x00f0_67aa_0ba9_02b7;

/// A program that runs `main` between `init()` and a `shutdown()` that loses nothing.
fn in_session(main: impl FnOnce()) -> kernspan_tests::Program {
    kernspan_tests::Program::new(|| {
        let session = kernspan::init().unwrap();
        main();
        let totals = session.shutdown();
        assert!(totals.complete && totals.dropped == 0, "{totals}");
    })
}

#[track_caller]
fn wait_within(limit: Duration, what: &str, is_so: impl Fn() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(started.elapsed() < limit, "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Waits until the launcher has delivered all that this process has recorded.
fn flush_launcher() -> kernspan::Totals {
    kernspan::builder().shutdown_timeout(PATIENT).init().unwrap().shutdown()
}

/// Runs `body` while the launcher is stopped, so that nothing is drained.
fn with_launcher_stopped(body: impl FnOnce()) {
    let launcher = std::os::unix::process::parent_id();
    // SAFETY: the call takes no pointers.
    let send = |signal| assert_eq!(unsafe { libc::kill(launcher as libc::pid_t, signal) }, 0);
    let is_stopped = |thread: std::io::Result<std::fs::DirEntry>| {
        std::fs::read_to_string(thread.unwrap().path().join("stat")).unwrap().contains(") T ")
    };
    send(libc::SIGSTOP);
    while !std::fs::read_dir(format!("/proc/{launcher}/task")).unwrap().all(is_stopped) {
        std::thread::yield_now();
    }
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body));
    send(libc::SIGCONT);
    assert!(outcome.is_ok());
}

/// Starts the running program once more.
fn this_test_again() -> std::process::Command {
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    command.args(std::env::args_os().skip(1));
    command
}
