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
use kernspan_model::keys;
use kernspan_probe::setting;

use crate::Adapter;
use crate::network::{Endpoint, Signal};
pub use plan::Plan;
use tuning::Tuning;
pub(crate) use variables::Setting;
use variables::Variables;

const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// A setting that cannot work. The message names it and says why.
#[derive(Debug)]
pub struct SettingsError {
    message: String,
    /// See [`Setting::is_lenient`].
    is_lenient: bool,
}

impl SettingsError {
    fn new(message: String) -> Self {
        Self { message, is_lenient: false }
    }

    /// Turns the error of a lenient setting into a warning, which ends with what happens `instead`.
    fn go_on(self, instead: &str) -> Result<(), Self> {
        if !self.is_lenient {
            return Err(self);
        }
        setting::complain(format_args!("{}; {instead}", self.message));
        Ok(())
    }
}

impl fmt::Display for SettingsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&kernspan_probe::printable(&self.message))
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
        let service = (variables.get("OTEL_SERVICE_NAME"))
            .map(|name| Ok(vec![(keys::SERVICE_NAME.to_owned(), name.text()?.to_owned())]));
        let mut resource = Vec::new();
        for pairs in listed.into_iter().chain(service) {
            match pairs {
                Ok(pairs) => resource.extend(pairs),
                Err(error) => error.go_on("the whole variable is ignored")?,
            }
        }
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
        let mut tuning = Tuning::read(variables);
        let keep = keep::read(variables, tuning.shaping.detail_rate)?;
        if keep.is_some() {
            // The policy applies the rate to whole requests, and what it keeps must arrive whole.
            tuning.shaping.detail_rate = None;
        }
        let (traces, why_empty) =
            match wants_traces.then(|| self.receiver(Signal::Traces)).transpose()? {
                Some(Receiver::Usable(endpoint)) => (Some(*endpoint), ""),
                Some(Receiver::Unusable) => {
                    (None, "the receiver's settings are wrong, and KERNSPAN_OUTPUT is not set")
                }
                Some(Receiver::Unset) => (
                    None,
                    "set KERNSPAN_OUTPUT or OTEL_EXPORTER_OTLP_ENDPOINT, or use `kernspan run`",
                ),
                None => (None, "OTEL_TRACES_EXPORTER is not otlp, and KERNSPAN_OUTPUT is not set"),
            };
        Ok(Plan {
            keep,
            traces,
            metrics: self.metrics_endpoint()?.map(|to| (to, tuning::metrics_schedule(variables))),
            tuning,
            announces: variables.tuning("OTEL_LOG_LEVEL", shows_info).unwrap_or(true),
            why_empty,
            files: self.files(),
            adapters: self.adapters,
        })
    }

    /// The endpoint alone, for uploading a file: no detail is folded, and nothing is dropped for
    /// lack of room. Gives its name and its sink, or `None` if none is set.
    pub fn open_upload(&self) -> Result<Option<plan::Named>, SettingsError> {
        let Some(endpoint) = self.strict_endpoint()? else { return Ok(None) };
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
        let endpoint = self.strict_endpoint()?;
        Ok(endpoint.map(|endpoint| (endpoint.to_string(), endpoint.check().err())))
    }

    fn files(&self) -> Vec<PathBuf> {
        if !self.outputs.is_empty() {
            return self.outputs.clone();
        }
        let paths = std::env::var_os("KERNSPAN_OUTPUT").unwrap_or_default();
        std::env::split_paths(&paths).filter(|path| !path.as_os_str().is_empty()).collect()
    }

    fn strict_endpoint(&self) -> Result<Option<Endpoint>, SettingsError> {
        endpoint::read(self.variables()?.strict(), Signal::Traces, self.endpoint.as_deref())
    }

    /// No default stands in for a bad address or certificate: that would send spans to another host,
    /// or with less protection.
    fn receiver(&self, signal: Signal) -> Result<Receiver, SettingsError> {
        match endpoint::read(self.variables()?, signal, self.endpoint.as_deref()) {
            Ok(endpoint) => Ok(endpoint.map_or(Receiver::Unset, |it| Receiver::Usable(it.into()))),
            Err(error) => {
                error.go_on("nothing is sent to that receiver").map(|()| Receiver::Unusable)
            }
        }
    }

    fn metrics_endpoint(&self) -> Result<Option<Endpoint>, SettingsError> {
        let variables = self.variables()?;
        let flag =
            variables.get("KERNSPAN_METRICS").map(|it| it.parse(setting::flag)).transpose()?;
        // Other exporters, such as Prometheus, are meant for the program's own SDK.
        let names_otlp = || variables.get("OTEL_METRICS_EXPORTER").is_some_and(|it| has_otlp(&it));
        if !flag.unwrap_or_else(names_otlp) {
            return Ok(None);
        }
        match self.receiver(Signal::Metrics)? {
            Receiver::Usable(endpoint) => Ok(Some(*endpoint)),
            Receiver::Unset if flag.is_some() => Err(SettingsError::new(
                "metrics need a receiver: set OTEL_EXPORTER_OTLP_ENDPOINT or OTEL_EXPORTER_OTLP_METRICS_ENDPOINT".to_owned(),
            )),
            Receiver::Unset | Receiver::Unusable => Ok(None),
        }
    }
}

enum Receiver {
    Usable(Box<Endpoint>),
    /// A lenient setting of it is bad, and a warning has said so.
    Unusable,
    Unset,
}

/// Reads `OTEL_LOG_LEVEL`.
fn shows_info(level: &str) -> Result<bool, String> {
    match level.to_ascii_lowercase().as_str() {
        "all" | "trace" | "verbose" | "debug" | "info" => Ok(true),
        "warn" | "warning" | "error" | "critical" | "fatal" | "off" | "none" => Ok(false),
        _ => Err("debug, info, warn, error or none".to_owned()),
    }
}

fn has_otlp(names: &Setting) -> bool {
    names.value.split(',').any(|name| name.trim().to_ascii_lowercase().starts_with("otlp"))
}

/// Reads `OTEL_TRACES_EXPORTER`.
fn names_otlp(names: &Setting) -> bool {
    if !has_otlp(names) && !names.value.eq_ignore_ascii_case("none") {
        setting::complain(names.error(format_args!(
            "is \"{}\", but kernspan knows only otlp and none; no spans are sent to an endpoint",
            names.value
        )));
    }
    has_otlp(names)
}
