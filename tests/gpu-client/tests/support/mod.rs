//! Runs a test in a process of its own, since Level Zero reads its variables only once.

use std::path::Path;
use std::process::Command;
use std::{env, fs, thread};

use kernspan_gpu_client::soft_gpu::{self, LogEntry};

const IN_CHILD: &str = "KERNSPAN_TEST_IN_CHILD";

/// Runs the calling test again on the software GPU with `variables` set, and `body` only there.
pub fn on_soft_gpu(variables: &[(&str, &str)], body: impl FnOnce()) {
    if env::var_os(IN_CHILD).is_some() {
        return body();
    }
    let test = thread::current().name().expect("the harness names a test's thread").to_owned();
    let log = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{test}-{}", std::process::id()));
    fs::write(&log, "").unwrap();
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", &test, "--nocapture"])
        .envs(soft_gpu::environment().unwrap_or_else(|error| panic!("{error}")))
        .env(IN_CHILD, "1")
        .env(soft_gpu::LOG_VARIABLE, &log)
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    fs::remove_file(log).unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && stdout.contains("1 passed"),
        "the child ended with {}\n{stdout}\n{stderr}",
        output.status
    );
}

/// What the driver has run so far in this child.
pub fn driver_log() -> Vec<LogEntry> {
    soft_gpu::read_log(env::var_os(soft_gpu::LOG_VARIABLE).unwrap()).unwrap()
}
