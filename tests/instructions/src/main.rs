//! Counts instructions with callgrind, and fails if a count is over its ceiling. Unlike a time, a count
//! does not depend on what else the machine is doing.
//!
//! `cargo run --release -p kernspan-instructions`

use std::hint::black_box;
use std::process::{Command, ExitCode};

kernspan::domain!(PHASES = "bench::phases");
kernspan::domain!(OPS = "bench::op");

const REQUESTS: u64 = 2_000;
const CHILDREN: u64 = 100;

struct Case {
    title: &'static str,
    /// Makes about [`CHILDREN`] markers.
    markers: fn(),
    /// Whether all the process counts, or only [`counted`].
    is_delivery: bool,
    /// For Rust 1.95 on x86-64, with a margin for other versions.
    ceiling: f64,
}

const CASES: [Case; 4] = [
    Case { title: "a marker", markers: plain, is_delivery: false, ceiling: 98.0 },
    Case { title: "a marker with two fields", markers: fields, is_delivery: false, ceiling: 380.0 },
    Case {
        title: "a marker in a nest of four",
        markers: nested,
        is_delivery: false,
        ceiling: 100.0,
    },
    Case {
        title: "a span, recorded and delivered",
        markers: plain,
        is_delivery: true,
        ceiling: 450.0,
    },
];

fn plain() {
    for _ in 0..CHILDREN {
        let _child = kernspan::task!(OPS, "matmul");
    }
}

fn fields() {
    for index in 0..CHILDREN as u32 {
        let _child = kernspan::task!(OPS, "matmul", dtype = "f16", index = black_box(index));
    }
}

fn nested() {
    for _ in 0..CHILDREN / 4 {
        let _block = kernspan::task!(OPS, "block");
        let _attention = kernspan::task!(OPS, "attention");
        let _projection = kernspan::task!(OPS, "projection");
        let _matmul = kernspan::task!(OPS, "matmul");
    }
}

#[inline(never)]
fn counted(markers: fn()) {
    markers();
    // No tail call, which callgrind would take for a return.
    black_box(());
}

/// What runs under callgrind.
fn record(case: &Case, requests: u64) {
    let session = kernspan::init().expect("kernspan did not start");
    for _ in 0..requests {
        let _root = kernspan::task!(PHASES, "request");
        counted(black_box(case.markers));
    }
    assert_eq!(session.shutdown().exported, requests * (CHILDREN + 1), "spans were lost");
}

fn instructions(index: usize, requests: u64, endpoint: &str) -> f64 {
    let folder = tempfile::tempdir().expect("cannot make a temporary folder");
    let profile = folder.path().join("callgrind.out");
    let output = Command::new("valgrind")
        .args([
            "--tool=callgrind",
            "--quiet",
            &format!("--callgrind-out-file={}", profile.display()),
        ])
        .args((!CASES[index].is_delivery).then_some("--toggle-collect=*::counted"))
        .arg(std::env::current_exe().expect("the program has a path"))
        .args([index.to_string(), requests.to_string()])
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .envs([("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint), ("OTEL_LOG_LEVEL", "warn")])
        // Valgrind is slow enough to look like a stall, and to run out of the usual time to shut down.
        .envs([("KERNSPAN_STALLS", "off"), ("KERNSPAN_SHUTDOWN_TIMEOUT", "600000")])
        // A rate that is never reached, so that the limit's bookkeeping counts too.
        .env("KERNSPAN_DETAIL_RATE", "1000000000")
        .output()
        .expect("cannot run valgrind");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let profile = std::fs::read_to_string(profile).expect("callgrind wrote no profile");
    let total = profile.lines().find_map(|line| line.strip_prefix("totals: ")?.parse().ok());
    total.filter(|total| *total > 0.0).expect("callgrind counted nothing")
}

/// An OTLP/HTTP receiver on loopback that accepts everything. Gives its URL.
fn start_receiver() -> String {
    let server = tiny_http::Server::http("127.0.0.1:0").expect("cannot listen on loopback");
    let url = format!("http://{}", server.server_addr());
    std::thread::spawn(move || {
        for mut request in server.incoming_requests() {
            std::io::copy(request.as_reader(), &mut std::io::sink())?;
            request.respond(tiny_http::Response::empty(200))?;
        }
        std::io::Result::Ok(())
    });
    url
}

fn main() -> ExitCode {
    if let [case, requests] = &Vec::from_iter(std::env::args().skip(1))[..] {
        let case: usize = case.parse().expect("the number of a case");
        record(&CASES[case], requests.parse().expect("a number of requests"));
        return ExitCode::SUCCESS;
    }
    if cfg!(debug_assertions) {
        eprintln!("the ceilings are for an optimised build; use --release");
        return ExitCode::FAILURE;
    }
    let (endpoint, mut status) = (start_receiver(), ExitCode::SUCCESS);
    println!("| Instructions | Counted | Ceiling |\n|---|--:|--:|");
    for (index, Case { title, is_delivery, ceiling, .. }) in CASES.iter().enumerate() {
        // The difference between two runs leaves out the start and the shutdown.
        let [short, long] = [1, 1 + REQUESTS].map(|it| instructions(index, it, &endpoint));
        let count = (long - short) / (REQUESTS * (CHILDREN + u64::from(*is_delivery))) as f64;
        println!("| {title} | {count:.0} | {ceiling} |");
        if count > *ceiling {
            eprintln!(
                "{title} takes {count:.0} instructions, which is over the ceiling of {ceiling}"
            );
            status = ExitCode::FAILURE;
        }
    }
    status
}
