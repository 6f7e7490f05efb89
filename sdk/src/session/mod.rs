//! Starting and stopping the recording.

#[cfg_attr(not(target_os = "linux"), path = "unsupported.rs")]
mod running;
mod totals;

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

pub use totals::Totals;

/// Starts recording, to the destinations that the environment names. Call it first in `main`.
///
/// It reads `KERNSPAN_OUTPUT`, `OTEL_EXPORTER_OTLP_[TRACES_]ENDPOINT`, `OTEL_SERVICE_NAME` and
/// `OTEL_RESOURCE_ATTRIBUTES`. Under `kernspan run` it joins the launcher, whose destinations win.
/// It is sound with other threads running, so also inside `#[tokio::main]`.
///
/// # Errors
///
/// If a setting is invalid, a file cannot be written, or a session is running already.
pub fn init() -> Result<Session, Error> {
    builder().init()
}

/// Like [`init`], with settings from code. Each replaces its environment variable.
///
/// ```no_run
/// let session = kernspan::builder().service_name("embedder").output("trace.jsonl").init()?;
/// # Ok::<(), kernspan::Error>(())
/// ```
pub fn builder() -> Builder {
    Builder {
        outputs: Vec::new(),
        endpoint: None,
        resource: Vec::new(),
        shutdown_timeout: Duration::from_secs(5),
    }
}

/// The settings of a [`Session`].
#[derive(Clone)]
#[must_use = "nothing starts until `init` is called"]
pub struct Builder {
    outputs: Vec<PathBuf>,
    endpoint: Option<String>,
    resource: Vec<(String, String)>,
    shutdown_timeout: Duration,
}

impl Builder {
    /// Adds a trace file. Its extension, `.otlp` or `.jsonl`, gives the format.
    pub fn output(mut self, path: impl Into<PathBuf>) -> Self {
        self.outputs.push(path.into());
        self
    }

    /// Sends spans to the OTLP/HTTP receiver at this base URL, such as `http://localhost:4318`.
    pub fn endpoint(mut self, url: impl Into<String>) -> Self {
        self.endpoint = Some(url.into());
        self
    }

    /// Sets `service.name`. The default is the executable's name.
    pub fn service_name(self, name: impl Into<String>) -> Self {
        self.resource_attribute("service.name", name)
    }

    /// Sets an attribute of the process.
    pub fn resource_attribute(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.resource.push((key.into(), value.into()));
        self
    }

    /// Sets how long a shutdown waits for the destinations. The default is 5 seconds.
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Self {
        // Keeps the sum of any instant and the timeout from overflowing.
        self.shutdown_timeout = timeout.min(Duration::from_secs(u32::MAX.into()));
        self
    }

    /// Starts recording.
    ///
    /// # Errors
    ///
    /// As for [`init`].
    pub fn init(self) -> Result<Session, Error> {
        running::Handle::start(self).map(|handle| Session(Some(handle))).map_err(Error)
    }
}

impl fmt::Debug for Builder {
    /// Leaves out the endpoint, which may hold a password.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("outputs", &self.outputs).finish_non_exhaustive()
    }
}

/// A recording. It is shut down when it is dropped, or else when the process exits.
#[derive(Debug)]
#[must_use = "recording stops as soon as this is dropped"]
pub struct Session(Option<running::Handle>);

impl Session {
    /// Stops recording, delivers what is left within the shutdown timeout, and says what became of
    /// every span. Afterwards another session may be started.
    ///
    /// Under `kernspan run` and in a forked child, the engine is another process's and goes on
    /// recording. The totals are then those of this whole process so far.
    pub fn shutdown(mut self) -> Totals {
        self.0.take().map(running::Handle::shutdown).unwrap_or_default()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(handle) = self.0.take() {
            handle.abandon();
        }
    }
}

/// Says why a session could not start.
#[derive(Clone)]
pub struct Error(String);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for Error {
    /// `main` and `unwrap` show this one to the user.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kernspan: {self}")
    }
}

impl std::error::Error for Error {}
