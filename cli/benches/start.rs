//! Measures what the launcher adds to a program that does nothing.
//!
//! `cargo bench -p kernspan-cli --bench start`. docs/reference/performance.md has the method.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

const ROUNDS: usize = 101;
const MAX_MILLISECONDS: f64 = 20.0;
const MAX_LIBRARY_BYTES: u64 = 1_000_000;

fn milliseconds(words: &[&str], folder: &Path, cache: &Path) -> f64 {
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).current_dir(folder).stderr(Stdio::null());
    command.env_clear().env("PATH", "/usr/bin:/bin").env("XDG_CACHE_HOME", cache);
    let began = Instant::now();
    assert!(command.status().unwrap().success(), "{words:?} failed");
    began.elapsed().as_secs_f64() * 1e3
}

fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "MISSED" }
}

fn main() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, launched) = (folder.path(), [env!("CARGO_BIN_EXE_kernspan"), "run", "--", "true"]);
    let mut times = [const { Vec::new() }; 3];
    for round in 0..ROUNDS {
        let cache = folder.join(round.to_string());
        for (times, words) in times.iter_mut().zip([&["true"][..], &launched, &launched]) {
            times.push(milliseconds(words, folder, &cache));
        }
    }
    let [alone, first, later] = times.map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[ROUNDS / 2]
    });

    println!("| Figure | Measured | Target | |\n|---|--:|--:|---|");
    println!("| `true` alone, ms | {alone:.1} | | |");
    for (title, ms) in [("`kernspan run -- true`", later), ("the same with an empty cache", first)]
    {
        let verdict = verdict(ms <= MAX_MILLISECONDS);
        println!("| {title}, ms | {ms:.1} | ≤ {MAX_MILLISECONDS} | {verdict} |");
    }
    let bytes = Path::new(env!("LIBRARY_FILE")).metadata().unwrap().len();
    let [kb, most] = [bytes, MAX_LIBRARY_BYTES].map(|bytes| bytes / 1000);
    let verdict = verdict(bytes <= MAX_LIBRARY_BYTES);
    println!("| the injected library, stripped, kB | {kb} | ≤ {most} | {verdict} |");
}
