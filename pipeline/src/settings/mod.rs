//! Where spans go and what they are called, from code or flags first and the environment second.

mod address;
mod endpoint;
pub(crate) mod keep;
mod pairs;
pub(crate) mod query;
pub(crate) mod tuning;
mod variables;

use std::path::PathBuf;
use std::time::Duration;

use kernspan_exporter::{Adapter, Endpoint, Setting, SettingsError, Signal};
use kernspan_probe::setting::{self, GpuMode};
use variables::Variables;

const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);
const NO_DESTINATION: &str =
    "set KERNSPAN_OUTPUT or OTEL_EXPORTER_OTLP_ENDPOINT, or use `kernspan run`";
const UNUSABLE: &str = "the receiver's settings are wrong, and KERNSPAN_OUTPUT is not set";

/// A receiver, or else why there is none.
type Receiver = Result<Endpoint, &'static str>;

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
    pub(crate) fn variables(&self) -> Result<Variables<'_>, SettingsError> {
        Variables::new(&self.variables)
    }

    /// The resource attributes, in rising order of precedence.
    #[cfg(target_os = "linux")]
    pub fn resource(&self) -> Result<Vec<(String, String)>, SettingsError> {
        let variables = self.variables()?;
        let listed = variables.get("OTEL_RESOURCE_ATTRIBUTES").map(|text| pairs::resource(&text));
        let service = (variables.get("OTEL_SERVICE_NAME")).map(|name| {
            Ok(vec![(kernspan_model::keys::SERVICE_NAME.to_owned(), name.text()?.to_owned())])
        });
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

    /// The mode that code or the environment has chosen, if either has.
    pub fn gpu_mode(&self) -> Result<Option<GpuMode>, SettingsError> {
        self.variables()?.get(setting::GPU_VARIABLE).map(|it| it.parse(GpuMode::parse)).transpose()
    }

    pub(crate) fn traces_endpoint(&self) -> Result<Receiver, SettingsError> {
        let names = self.variables()?.get("OTEL_TRACES_EXPORTER");
        // The program's own exporter reads the same variables, and would deliver each span again.
        let is_wanted = self.endpoint.is_some()
            || self.adapters.is_empty() && names.is_none_or(|names| names_otlp(&names));
        if !is_wanted {
            return Ok(Err("OTEL_TRACES_EXPORTER is not otlp, and KERNSPAN_OUTPUT is not set"));
        }
        self.receiver(Signal::Traces, Ok(Err(NO_DESTINATION)))
    }

    /// Whether `OTEL_LOG_LEVEL` allows the line at the start.
    pub(crate) fn announces(&self) -> Result<bool, SettingsError> {
        Ok(self.variables()?.tuning("OTEL_LOG_LEVEL", shows_info).unwrap_or(true))
    }

    /// Sends the endpoint a request with no spans. Gives its name, with what went wrong if anything
    /// did, or `None` if none is set.
    pub fn check_endpoint(&self) -> Result<Option<(String, Option<String>)>, SettingsError> {
        let endpoint = self.strict_endpoint()?;
        Ok(endpoint.map(|endpoint| (endpoint.to_string(), endpoint.check().err())))
    }

    pub(crate) fn files(&self) -> Vec<PathBuf> {
        if !self.outputs.is_empty() {
            return self.outputs.clone();
        }
        let paths = std::env::var_os("KERNSPAN_OUTPUT").unwrap_or_default();
        std::env::split_paths(&paths).filter(|path| !path.as_os_str().is_empty()).collect()
    }

    pub(crate) fn strict_endpoint(&self) -> Result<Option<Endpoint>, SettingsError> {
        endpoint::read(self.variables()?.strict(), Signal::Traces, self.endpoint.as_deref())
    }

    /// No default stands in for a bad address or certificate: that would send spans to another host,
    /// or with less protection.
    fn receiver(
        &self,
        signal: Signal,
        if_unset: Result<Receiver, SettingsError>,
    ) -> Result<Receiver, SettingsError> {
        match endpoint::read(self.variables()?, signal, self.endpoint.as_deref()) {
            Ok(endpoint) => endpoint.map_or(if_unset, |endpoint| Ok(Ok(endpoint))),
            Err(error) => error.go_on("nothing is sent to that receiver").map(|()| Err(UNUSABLE)),
        }
    }

    pub(crate) fn metrics_endpoint(&self) -> Result<Option<Endpoint>, SettingsError> {
        let variables = self.variables()?;
        let flag =
            variables.get("KERNSPAN_METRICS").map(|it| it.parse(setting::flag)).transpose()?;
        // Other exporters, such as Prometheus, are meant for the program's own SDK.
        let names_otlp = || variables.get("OTEL_METRICS_EXPORTER").is_some_and(|it| has_otlp(&it));
        if !flag.unwrap_or_else(names_otlp) {
            return Ok(None);
        }
        let cure = "metrics need a receiver: set OTEL_EXPORTER_OTLP_ENDPOINT or OTEL_EXPORTER_OTLP_METRICS_ENDPOINT";
        let if_unset = flag.map_or(Ok(Err(cure)), |_| Err(SettingsError::new(cure.to_owned())));
        Ok(self.receiver(Signal::Metrics, if_unset)?.ok())
    }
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
