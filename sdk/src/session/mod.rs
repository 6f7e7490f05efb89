//! Starting and stopping the recording.

#[cfg(target_os = "linux")]
mod collectors;
#[cfg(target_os = "linux")]
mod lease;
#[cfg_attr(not(target_os = "linux"), path = "unsupported.rs")]
mod running;
mod totals;

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use kernspan_probe::setting::FOREVER;
use opentelemetry_sdk::trace::SpanExporter;

#[cfg(target_os = "linux")]
pub(crate) use lease::Lease;
#[cfg(not(target_os = "linux"))]
pub use running::{engine_address, start_collectors};
pub use totals::Totals;
#[cfg(target_os = "linux")]
pub use {collectors::start_collectors, lease::engine_address};

/// Starts recording, to the destinations that the environment names. Call it first in `main`.
///
/// `KERNSPAN_OUTPUT` names files and `OTEL_EXPORTER_OTLP_ENDPOINT` a receiver, and OpenTelemetry's
/// other variables apply. Under `kernspan run` it joins the launcher, whose destinations win.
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
    Builder(running::Settings::default())
}

/// The settings of a [`Session`].
#[must_use = "nothing starts until `init` is called"]
pub struct Builder(running::Settings);

impl Builder {
    /// Adds a trace file. Its extension, `.otlp`, `.jsonl`, `.pftrace` or `.html`, gives the format.
    /// With `.gz` after that, it is compressed.
    pub fn output(mut self, path: impl Into<PathBuf>) -> Self {
        self.0.outputs.push(path.into());
        self
    }

    /// Sends spans to the OTLP receiver at this base URL, such as `http://localhost:4318`. Port 4317
    /// means gRPC.
    pub fn endpoint(mut self, url: impl Into<String>) -> Self {
        self.0.endpoint = Some(url.into());
        self
    }

    /// Sets `service.name`. The default is the executable's name.
    pub fn service_name(self, name: impl Into<String>) -> Self {
        self.resource_attribute(kernspan_model::keys::SERVICE_NAME, name)
    }

    /// Sets an attribute of the process.
    pub fn resource_attribute(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.resource.push((key.into(), value.into()));
        self
    }

    /// Turns tail sampling on. All spans are kept only for requests that are slow, fail or are
    /// marked with [`keep`](crate::keep), and for a few others. The rest keep their root spans and
    /// phases.
    pub fn keep_slow(self) -> Self {
        self.setting("KERNSPAN_KEEP", "slow")
    }

    /// Sets how long a shutdown waits for the destinations. The default is 5 seconds.
    pub fn shutdown_timeout(self, timeout: Duration) -> Self {
        self.setting(
            "KERNSPAN_SHUTDOWN_TIMEOUT",
            format!("{}s", timeout.min(FOREVER).as_secs_f64()),
        )
    }

    /// Overrides the environment variable `name`. Only the variables that configure export can be
    /// set this way; [`init`](Self::init) fails for any other.
    ///
    /// ```no_run
    /// # let key = "";
    /// let session = kernspan::builder()
    ///     .endpoint("https://collector.example:4317")
    ///     .setting("OTEL_EXPORTER_OTLP_HEADERS", format!("api-key={key}"))
    ///     .init()?;
    /// # Ok::<(), kernspan::Error>(())
    /// ```
    pub fn setting(mut self, name: &str, value: impl Into<String>) -> Self {
        self.0.variables.push((name.to_owned(), value.into()));
        self
    }

    /// Hands spans to an exporter of `opentelemetry_sdk` 0.33, such as opentelemetry-otlp's, on a
    /// thread with no async runtime. An endpoint in the environment is then left to that exporter.
    pub fn span_exporter(mut self, exporter: impl SpanExporter + 'static) -> Self {
        self.0.adapters.push(running::Adapter::new(exporter));
        self
    }

    /// Starts recording.
    ///
    /// # Errors
    ///
    /// As for [`init`].
    pub fn init(self) -> Result<Session, Error> {
        running::Handle::start(self.0).map(|handle| Session(Some(handle))).map_err(Error)
    }
}

impl fmt::Debug for Builder {
    /// Leaves out the endpoint and the settings, which may hold secrets.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("outputs", &self.0.outputs).finish_non_exhaustive()
    }
}

/// A recording. It is shut down when it is dropped, or else when the process exits.
#[derive(Debug)]
#[must_use = "recording stops as soon as this is dropped"]
pub struct Session(Option<running::Handle>);

impl Session {
    /// Stops recording, flushes the remaining spans within the shutdown timeout, and returns how
    /// many were exported, folded and dropped. Afterwards another session may be started.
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
