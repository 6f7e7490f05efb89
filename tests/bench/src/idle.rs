//! What a session costs while the program records nothing.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::{count, subjects};

const SETTLING: Duration = Duration::from_secs(3);
const LENGTH: Duration = Duration::from_secs(60);

fn cpu_seconds(pid: u32) -> f64 {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: the pointers are to live locals.
    unsafe {
        assert_eq!(libc::clock_getcpuclockid(pid as libc::pid_t, &mut clock), 0);
        libc::clock_gettime(clock, &mut time);
    }
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// Records one request, and sleeps. Gives the percentage of a core that this process takes meanwhile,
/// with its launcher if it has one.
pub fn sit() -> Vec<f64> {
    let _session = kernspan::init().expect("kernspan did not start");
    let launcher =
        kernspan_probe::os::launcher_address().map(|_| std::os::unix::process::parent_id());
    let cpu = || launcher.into_iter().chain([std::process::id()]).map(cpu_seconds).sum::<f64>();
    subjects::kernspan_request(false);
    std::thread::sleep(SETTLING);
    let (started, before) = (Instant::now(), cpu());
    std::thread::sleep(LENGTH);
    vec![100.0 * (cpu() - before) / started.elapsed().as_secs_f64()]
}

/// The cases run side by side.
pub fn report() {
    let this = std::env::current_exe().expect("the benchmark has a path");
    let (url, _) = count::over_http(count::Manner::default());
    let folder = tempfile::tempdir().expect("cannot make a temporary folder");
    let cases = [
        ("`init()`", false, "all"),
        ("`kernspan run`", true, "all"),
        ("`kernspan run --keep slow`", true, "slow"),
    ];
    let children = cases.map(|(title, is_launched, keep)| {
        let mut command =
            Command::new(if is_launched { this.with_file_name("kernspan") } else { this.clone() });
        if is_launched {
            command.arg("run").arg(&this);
        }
        let file = folder.path().join(format!("{is_launched}-{keep}.otlp"));
        command.arg("idling").env_clear().env("KERNSPAN_OUTPUT", file).env("KERNSPAN_KEEP", keep);
        command
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", &url)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        (title, command.spawn().expect("first run `cargo build --release -p kernspan-cli`"))
    });
    println!("| Idle, with a file and a receiver | Of a core | Target | |\n|---|--:|--:|---|");
    for (title, child) in children {
        let output = child.wait_with_output().expect("the measurement was lost");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let share: f64 = String::from_utf8_lossy(&output.stdout).trim().parse().expect("a number");
        println!(
            "| {title} | {share:.3}% | < 0.1% | {} |",
            if share < 0.1 { "met" } else { "MISSED" }
        );
    }
}
