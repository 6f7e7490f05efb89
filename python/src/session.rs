//! Sessions, profiles and the command.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use kernspan::{__private as sdk, profile};
use kernspan_probe::process;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::system;

fn take<T>(held: &Mutex<Option<T>>) -> Option<T> {
    held.lock().unwrap_or_else(PoisonError::into_inner).take()
}

type Counts = ([u64; 4], bool, Vec<(String, u64)>, String);

/// A recording. If it is never shut down, it runs until the process exits.
#[pyclass(frozen, module = "kernspan._core")]
pub struct Session(Mutex<Option<kernspan::Session>>);

#[pymethods]
impl Session {
    #[new]
    fn new(
        py: Python<'_>,
        outputs: Vec<PathBuf>,
        endpoint: Option<String>,
        resource: Vec<(String, String)>,
        settings: Vec<(String, String)>,
    ) -> PyResult<Self> {
        // To open a pipe waits for its reader, which may be a thread that needs the GIL.
        let pipes = outputs.iter().filter(|it| system::is_pipe(it));
        let _opened: Vec<_> =
            py.detach(|| pipes.map(|it| File::options().write(true).open(it)).collect());

        let mut builder = outputs.into_iter().fold(kernspan::builder(), |it, to| it.output(to));
        builder = endpoint.into_iter().fold(builder, |it, url| it.endpoint(url));
        for (key, value) in resource {
            builder = builder.resource_attribute(key, value);
        }
        builder = settings.into_iter().fold(builder, |it, (name, value)| it.setting(&name, value));
        // With the GIL held, so that no thread changes `os.environ` while the environment is read.
        let session = builder.init().map_err(|it| PyRuntimeError::new_err(it.to_string()))?;
        Ok(Self(Mutex::new(Some(session))))
    }

    /// Where child processes can join this process's engine, if it has one.
    #[staticmethod]
    fn address() -> Option<String> {
        sdk::engine_address()
    }

    fn shutdown(&self, py: Python<'_>) -> Option<Counts> {
        let session = take(&self.0)?;
        let totals = py.detach(|| session.shutdown());
        let causes = totals.dropped_by_cause().map(|(cause, count)| (cause.to_owned(), count));
        let counts = [totals.recorded, totals.exported, totals.folded, totals.dropped];
        Some((counts, totals.complete, causes.collect(), totals.to_string()))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        std::mem::forget(take(&self.0));
    }
}

/// A profile that has begun.
#[pyclass(frozen, module = "kernspan._core")]
pub struct Measurement(Mutex<Option<profile::Measurement>>);

#[pymethods]
impl Measurement {
    #[new]
    fn new(py: Python<'_>, external: Option<bool>, raw: bool) -> Self {
        let options = profile::Options::new().raw(raw);
        let options = external.map_or(options, |external| options.external(external));
        // It reads the environment, so it holds the GIL as `Session::new` does.
        let measurement = options.prepare();
        Self(Mutex::new(Some(py.detach(|| measurement.begin()))))
    }

    fn end(&self, py: Python<'_>) -> Option<Report> {
        let measurement = take(&self.0)?;
        Some(Report(py.detach(|| measurement.end())))
    }
}

/// A profile that has ended.
#[pyclass(frozen, module = "kernspan._core")]
pub struct Report(profile::Report);

#[pymethods]
impl Report {
    fn text(&self, width: u16) -> String {
        format!("{:1$}", self.0, width.into())
    }

    fn json(&self) -> PyResult<String> {
        serde_json::to_string(&self.0).map_err(|error| PyRuntimeError::new_err(error.to_string()))
    }
}

/// Whether markers go anywhere.
#[pyfunction]
pub fn is_on() -> bool {
    sdk::is_on()
}

/// Joins the engine of the launcher or of a parent process, if there is one.
#[pyfunction]
pub fn join() {
    if process::is_recording() {
        sdk::start_collectors();
    }
}

/// Takes the records that vendor libraries hold back, before an exit that runs no handlers.
#[pyfunction]
pub fn drain(py: Python<'_>) {
    py.detach(|| system::drain(Instant::now() + Duration::from_secs(2)));
}

/// Stops recording new markers, in the whole process, until `resume()`.
#[pyfunction]
pub fn pause() {
    kernspan::pause();
}

/// Ends a `pause()`.
#[pyfunction]
pub fn resume() {
    kernspan::resume();
}

/// Sets the attribute `thread.name` on the calling thread's outermost markers.
#[pyfunction]
#[pyo3(signature = (name, /))]
pub fn name_thread(name: &str) {
    kernspan::name_thread(name);
}

/// Runs the `kernspan` command, and returns its exit status.
#[pyfunction]
pub fn command(py: Python<'_>, words: Vec<OsString>) -> u8 {
    let status = py.detach(|| kernspan_cli::main(words));
    let _ = std::io::stdout().flush();
    status
}
