//! Where spans go and what they are called, from code or flags first and the environment second.

mod address;
mod endpoint;
mod keep;
mod pairs;
mod plan;
mod tuning;
mod variables;

use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use kernspan_engine::Sink;
use kernspan_probe::{setting, warn};

use crate::Adapter;
use crate::network::{Endpoint, Signal};
pub use plan::Plan;
use tuning::Tuning;
pub(crate) use variables::Setting;
use variables::Variables;

const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// A setting that cannot work. The message names it and says why.
#[derive(Debug)]
pub struct SettingsError(String);

impl fmt::Display for SettingsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&kernspan_probe::printable(&self.0))
    }
}

impl std::error::Error for SettingsError {}

/// What the caller has chosen. What it leaves empty comes from the environment.
#[derive(Default)]
pub struct Settings {
    /// Trace files.
    pub outputs: Vec<PathBuf>,
    /// The base URL of an OTLP receiver.
    pub endpoint: Option<String>,
    /// Exporters of the program's own.
    pub adapters: Vec<Adapter>,
    /// Resource attributes. Later ones win.
    pub resource: Vec<(String, String)>,
    /// Names of variables, and values that replace theirs. Later ones win.
    pub variables: Vec<(String, String)>,
}

impl Settings {
    fn variables(&self) -> Result<Variables<'_>, SettingsError> {
        Variables::new(&self.variables)
    }

    /// The resource attributes, in rising order of precedence.
    pub fn resource(&self) -> Result<Vec<(String, String)>, SettingsError> {
        let variables = self.variables()?;
        let listed = variables.get("OTEL_RESOURCE_ATTRIBUTES").map(|text| pairs::resource(&text));
        let mut resource = listed.transpose()?.unwrap_or_default();
        let service = variables.get("OTEL_SERVICE_NAME");
        resource.extend(service.map(|name| ("service.name".to_owned(), name.value)));
        resource.extend(self.resource.iter().cloned());
        Ok(resource)
    }

    /// How long a shutdown may take.
    pub fn shutdown_timeout(&self) -> Result<Duration, SettingsError> {
        let timeout = self.variables()?.tuning("KERNSPAN_SHUTDOWN_TIMEOUT", setting::duration);
        Ok(timeout.unwrap_or(SHUTDOWN_TIMEOUT))
    }

    /// Checks all settings, and gives the destinations. Nothing is opened yet.
    pub fn plan(self) -> Result<Plan, SettingsError> {
        let variables = self.variables()?;
        let names_otlp =
            || variables.get("OTEL_TRACES_EXPORTER").is_none_or(|names| names_otlp(&names));
        // The program's own exporter reads the same variables, and would deliver each span again.
        let wants_traces = self.endpoint.is_some() || self.adapters.is_empty() && names_otlp();
        let is_hushed = |level: Setting| {
            ["warn", "warning", "error", "fatal", "off", "none"]
                .contains(&&*level.value.to_lowercase())
        };
        let mut tuning = Tuning::read(variables);
        let keep = keep::read(variables, tuning.shaping.detail_rate)?;
        if keep.is_some() {
            // The policy applies the rate to whole requests, and what it keeps must arrive whole.
            tuning.shaping.detail_rate = None;
        }
        Ok(Plan {
            keep,
            traces: if wants_traces { self.endpoint_of(Signal::Traces)? } else { None },
            metrics: self.metrics_endpoint()?.map(|to| (to, tuning::metrics_schedule(variables))),
            tuning,
            announces: !variables.get("OTEL_LOG_LEVEL").is_some_and(is_hushed),
            wants_traces,
            files: self.files(),
            adapters: self.adapters,
        })
    }

    /// The endpoint alone, for uploading a file: no detail is folded, and nothing is dropped for
    /// lack of room. Gives its name and its sink, or `None` if none is set.
    pub fn open_upload(&self) -> Result<Option<plan::Named>, SettingsError> {
        let Some(endpoint) = self.endpoint_of(Signal::Traces)? else { return Ok(None) };
        let variables = self.variables()?;
        let has_own_patience = variables.get("OTEL_BSP_EXPORT_TIMEOUT").is_some();
        plan::open_upload(endpoint, Tuning::read(variables), has_own_patience).map(Some)
    }

    /// A sink that writes `file` in the format that `path` names, with no cap and no limits.
    pub fn open_conversion(&self, path: &Path, file: File) -> Result<Box<dyn Sink>, SettingsError> {
        plan::open_conversion(path, file, Tuning::read(self.variables()?))
    }

    /// Sends the endpoint a request with no spans. Gives its name, with what went wrong if anything
    /// did, or `None` if none is set.
    pub fn check_endpoint(&self) -> Result<Option<(String, Option<String>)>, SettingsError> {
        let endpoint = self.endpoint_of(Signal::Traces)?;
        Ok(endpoint.map(|endpoint| (endpoint.to_string(), endpoint.check().err())))
    }

    fn files(&self) -> Vec<PathBuf> {
        if !self.outputs.is_empty() {
            return self.outputs.clone();
        }
        let paths = std::env::var_os("KERNSPAN_OUTPUT").unwrap_or_default();
        std::env::split_paths(&paths).filter(|path| !path.as_os_str().is_empty()).collect()
    }

    fn endpoint_of(&self, signal: Signal) -> Result<Option<Endpoint>, SettingsError> {
        endpoint::read(self.variables()?, signal, self.endpoint.as_deref())
    }

    fn metrics_endpoint(&self) -> Result<Option<Endpoint>, SettingsError> {
        let variables = self.variables()?;
        let Some(flag) = variables.get("KERNSPAN_METRICS") else {
            // Other exporters, such as Prometheus, are meant for the program's own SDK.
            let is_wanted =
                variables.get("OTEL_METRICS_EXPORTER").is_some_and(|names| has_otlp(&names));
            return if is_wanted { self.endpoint_of(Signal::Metrics) } else { Ok(None) };
        };
        if !flag.parse(setting::flag)? {
            return Ok(None);
        }
        let missing = "metrics need a receiver: set OTEL_EXPORTER_OTLP_ENDPOINT or OTEL_EXPORTER_OTLP_METRICS_ENDPOINT";
        self.endpoint_of(Signal::Metrics)?
            .map(Some)
            .ok_or_else(|| SettingsError(missing.to_owned()))
    }
}

fn has_otlp(names: &Setting) -> bool {
    names.value.split(',').any(|name| name.trim().to_ascii_lowercase().starts_with("otlp"))
}

/// Reads `OTEL_TRACES_EXPORTER`.
fn names_otlp(names: &Setting) -> bool {
    if !has_otlp(names) && !names.value.eq_ignore_ascii_case("none") {
        warn(names.error(format_args!(
            "is \"{}\", but kernspan knows only otlp and none; no spans are sent to an endpoint",
            names.value
        )));
    }
    has_otlp(names)
}
