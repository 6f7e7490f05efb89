//! A third-party server on loopback, and a client for its HTTP interface.

use std::fs::File;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant, UNIX_EPOCH};

use serde::Deserialize;
use serde_json::Value;
use tempfile::TempDir;

use crate::{clean_command, in_repository};

/// Backends answer from blocks that they write and find on timers of their own.
const PATIENT: Duration = Duration::from_secs(300);

/// Ports of loopback that were free just now.
pub fn free_ports<const N: usize>() -> [u16; N] {
    [(); N]
        .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
        .map(|listener| listener.local_addr().unwrap().port())
}

/// Asks a backend once a second, until it has an answer.
///
/// # Panics
///
/// After five minutes, with the last reason.
#[track_caller]
pub fn eventually<T>(mut ask: impl FnMut() -> Result<T, String>) -> T {
    let started = Instant::now();
    loop {
        match ask() {
            Ok(answer) => return answer,
            Err(reason) => assert!(started.elapsed() < PATIENT, "waited in vain: {reason}"),
        }
        std::thread::sleep(Duration::from_secs(1));
    }
}

/// The seconds since the Unix epoch.
pub fn unix_seconds() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// The first document in a YAML or JSON file of the repository.
pub fn configuration(path: &str) -> Value {
    let mut documents =
        serde_yaml_ng::Deserializer::from_reader(File::open(in_repository(path)).unwrap());
    Value::deserialize(documents.next().unwrap()).unwrap()
}

/// The program that a variable names.
///
/// # Panics
///
/// If the variable is not set: a test must not pass without its server.
pub fn named_by(variable: &str) -> Command {
    let program = std::env::var_os(variable);
    clean_command(
        program.unwrap_or_else(|| panic!("{variable} must name the program to test with")),
    )
}

/// It runs until it is dropped. If the test has failed by then, the end of its log is printed.
pub struct Server {
    process: Child,
    folder: TempDir,
}

impl Server {
    /// Starts the command that `command` makes for a new, empty folder.
    pub fn start(command: impl FnOnce(&Path) -> Command) -> Self {
        let folder = TempDir::new().unwrap();
        let log = File::create(log_in(&folder)).unwrap();
        let mut command = command(folder.path());
        command.current_dir(&folder).stdout(log.try_clone().unwrap()).stderr(log);
        let process = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Self { process, folder }
    }

    /// Waits until `is_ready` says so.
    ///
    /// # Panics
    ///
    /// If the server exits first.
    pub fn when_ready<T>(mut self, is_ready: impl Fn() -> Result<T, String>) -> Self {
        eventually(|| {
            assert_eq!(self.process.try_wait().unwrap(), None, "the server has exited");
            is_ready()
        });
        self
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
        if std::thread::panicking() {
            let log = std::fs::read_to_string(log_in(&self.folder)).unwrap_or_default();
            let lines = Vec::from_iter(log.lines());
            eprintln!("{}", lines[lines.len().saturating_sub(20)..].join("\n"));
        }
    }
}

fn log_in(folder: &TempDir) -> PathBuf {
    folder.path().join("server.log")
}

/// The body of a successful answer, or else the status and the body.
pub fn http_get(
    url: &str,
    query: &[(&str, &str)],
    headers: &[(&str, &str)],
) -> Result<Vec<u8>, String> {
    let request = ureq::get(url).query_pairs(query.iter().copied());
    let request =
        headers.iter().fold(request, |request, (key, value)| request.header(*key, *value));
    let request = request.config().proxy(None).http_status_as_error(false).build();
    let mut answer = request.call().map_err(|error| format!("{url}: {error}"))?;
    let body = answer.body_mut().with_config().read_to_vec().map_err(|error| error.to_string())?;
    if answer.status().is_success() {
        return Ok(body);
    }
    Err(format!("{url} {query:?}: {}: {}", answer.status(), String::from_utf8_lossy(&body)))
}
