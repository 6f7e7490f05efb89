//! Destinations whose settings have been checked, and the opening of them.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, io};

use kernspan_engine::{Retention, Sink};
use kernspan_probe::warn;
use kernspan_processors::{SamplingPolicy, TailSampler};

use super::SettingsError;
use super::tuning::Tuning;
use crate::Adapter;
use crate::file::{self, FileFormat};
use crate::metrics::{Metrics, Schedule};
use crate::network::Endpoint;

/// Somebody is waiting for an upload, so it gives up sooner than a server would.
const UPLOAD_PATIENCE: Duration = Duration::from_secs(30);

/// A sink, after the name that it has in messages.
pub type Named = (String, Box<dyn Sink>);

/// All destinations, ready to be opened.
pub struct Plan {
    /// The trace files.
    pub files: Vec<PathBuf>,
    pub(super) traces: Option<Endpoint>,
    pub(super) metrics: Option<(Endpoint, Schedule)>,
    pub(super) adapters: Vec<Adapter>,
    pub(super) keep: Option<SamplingPolicy>,
    pub(super) tuning: Tuning,
    pub(super) announces: bool,
    pub(super) why_empty: &'static str,
}

impl Plan {
    /// The names of the destinations, for messages.
    pub fn destinations(&self) -> Vec<String> {
        let files = self.files.iter().map(|path| path.display().to_string());
        let traces = self.traces.iter().map(Endpoint::to_string);
        let adapters = self.adapters.iter().map(|_| Adapter::NAME.to_owned());
        let metrics = self.metrics.iter().map(|(endpoint, _)| format!("metrics to {endpoint}"));
        files.chain(traces).chain(adapters).chain(metrics).collect()
    }

    /// What to do about having no destination.
    pub fn why_empty(&self) -> &'static str {
        self.why_empty
    }

    /// Gives what writes the line at the start, once it has the destinations' final names.
    pub fn announcer(&self) -> impl Fn(&[String]) + use<> {
        let mut clauses =
            vec![self.keep.as_ref().map_or("keep all".to_owned(), super::keep::describe)];
        let mut add = |cap: Option<usize>, unit: &str, variable: &str| {
            clauses.extend(cap.map(|cap| format!("at most {cap} {unit} ({variable})")));
        };
        add(
            self.keep.as_ref().and_then(|keep| keep.detail_rate),
            "detail spans/s kept",
            "KERNSPAN_DETAIL_RATE",
        );
        if !self.files.is_empty() {
            let mib = self.tuning.output_bytes.map(|bytes| (bytes >> 20) as usize);
            add(mib, "MiB a file", "KERNSPAN_OUTPUT_MIB");
        }
        if self.traces.is_some() || !self.adapters.is_empty() {
            add(self.tuning.shaping.detail_rate, "detail spans/s sent", "KERNSPAN_DETAIL_RATE");
            add(self.tuning.shaping.trace_spans, "spans a trace", "KERNSPAN_TRACE_SPANS");
        }
        let announces = self.announces;
        move |destinations| {
            if announces {
                warn(format_args!(
                    "tracing to {}; {}",
                    destinations.join(", "),
                    clauses.join("; ")
                ));
            }
        }
    }

    /// The policy of `--keep slow`, or `None` if all is kept.
    pub fn retention(&self) -> Option<Box<dyn Retention>> {
        self.keep.clone().map(|keep| Box::new(TailSampler::new(keep)) as _)
    }

    /// Opens the destinations. That alone leaves earlier traces as they are.
    pub fn open(self) -> Result<Vec<Box<dyn Sink>>, SettingsError> {
        let mut files = Vec::new();
        let mut seen = Vec::new();
        for path in &self.files {
            let fail = |why: &dyn fmt::Display| {
                SettingsError::new(format!("cannot write {}: {why}", path.display()))
            };
            let format = FileFormat::of(path).map_err(|why| fail(&why))?;
            // Two writers would overwrite each other's messages.
            if !seen.contains(&file::identity(path)) {
                files.push(file::Opened::new(path, format).map_err(|error| fail(&error))?);
                seen.push(file::identity(path));
            }
        }
        let Tuning { output_bytes, file_limits, device_layout, shaping, batching } = self.tuning;
        let files =
            files.into_iter().map(|file| file.into_sink(output_bytes, file_limits, device_layout));
        let traces = self.traces.into_iter().map(|endpoint| endpoint.into_sink(shaping, batching));
        let adapters =
            self.adapters.into_iter().map(|adapter| adapter.into_sink(shaping, batching));
        // Last, so that it hears what the others lost.
        let metrics = self.metrics.into_iter().map(|(to, schedule)| Metrics::start(to, schedule));
        let sinks: Result<_, _> = files.chain(traces).chain(adapters).chain(metrics).collect();
        sinks.map_err(cannot_start)
    }
}

pub(super) fn open_upload(
    endpoint: Endpoint,
    Tuning { mut shaping, mut batching, .. }: Tuning,
    has_own_patience: bool,
) -> Result<Named, SettingsError> {
    shaping.detail_rate = None;
    batching.delivery.is_upload = true;
    if !has_own_patience {
        batching.delivery.give_up_after = UPLOAD_PATIENCE;
    }
    Ok((endpoint.to_string(), endpoint.into_sink(shaping, batching).map_err(cannot_start)?))
}

pub(super) fn open_conversion(
    path: &Path,
    file: File,
    tuning: Tuning,
) -> Result<Box<dyn Sink>, SettingsError> {
    let format = FileFormat::of(path)
        .map_err(|why| SettingsError::new(format!("cannot write {}: {why}", path.display())))?;
    file::conversion(path, file, format, tuning.device_layout).map_err(cannot_start)
}

fn cannot_start(error: io::Error) -> SettingsError {
    SettingsError::new(format!("cannot start exporting: {error}"))
}
