//! Destinations whose settings have been checked, and the wiring of an engine to them.

use std::io;
use std::path::PathBuf;

use kernspan_engine::{Engine, Options};
use kernspan_exporter::{Adapter, Endpoint, Metrics, Schedule, SettingsError, file};
use kernspan_formats::FileFormat;
use kernspan_formats::otlp::receiver_sink;
use kernspan_model::{Destination, SinkInput};
use kernspan_probe::setting;
use kernspan_processors::{SamplingPolicy, TailSampler};

use crate::profile::ProfileSink;
use crate::settings::tuning::{self, Tuning};
use crate::settings::{Settings, keep};
use crate::sinks::{cannot_start, cannot_write, receiver};

const WINDOW_BUDGET: f64 = 0.005;

/// All destinations, ready to be opened.
pub struct Plan {
    /// The trace files.
    pub files: Vec<PathBuf>,
    /// The policy of `--keep slow`, or `None` if all is kept.
    pub keep: Option<SamplingPolicy>,
    /// The receiver of spans, or else what to do about having none.
    pub traces: Result<Endpoint, &'static str>,
    metrics: Option<(Endpoint, Schedule)>,
    adapters: Vec<Adapter>,
    resource: Vec<(String, String)>,
    tuning: Tuning,
    announces: bool,
    records_stalls: bool,
    samples_cards: bool,
    window_budget: f64,
}

impl Settings {
    /// Checks all settings, and gives the destinations. Nothing is opened yet.
    pub fn plan(self) -> Result<Plan, SettingsError> {
        let (resource, variables) = (self.resource()?, self.variables()?);
        self.gpu_mode()?;
        let mut tuning = Tuning::read(variables);
        let keep = keep::read(variables, tuning.chain.detail_rate)?;
        // A tail sampler applies the rate to whole requests, and what it keeps must arrive whole.
        tuning.chain.detail_rate.take_if(|_| keep.is_some());
        Ok(Plan {
            files: self.files(),
            keep,
            traces: self.traces_endpoint()?,
            metrics: self.metrics_endpoint()?.map(|to| (to, tuning::metrics_schedule(variables))),
            announces: self.announces()?,
            records_stalls: variables
                .tuning(setting::STALLS_VARIABLE, setting::flag)
                .unwrap_or(true),
            samples_cards: variables.tuning("KERNSPAN_GPU_SAMPLING", setting::flag).unwrap_or(true),
            window_budget: variables
                .tuning("KERNSPAN_GPU_BUDGET", keep::share)
                .unwrap_or(WINDOW_BUDGET),
            adapters: self.adapters,
            resource,
            tuning,
        })
    }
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

    /// The line that tells the user where spans go, unless the log level hides it.
    pub fn announcement(&self) -> Option<String> {
        let (chain, keep) = (self.tuning.chain, self.keep.as_ref());
        let mib = self.tuning.output_bytes.map(|bytes| (bytes >> 20) as usize);
        let is_sent = |_: &usize| self.traces.is_ok() || !self.adapters.is_empty();
        let caps = [
            (keep.and_then(|keep| keep.detail_rate), "detail spans/s kept (KERNSPAN_DETAIL_RATE)"),
            (mib.filter(|_| !self.files.is_empty()), "MiB a file (KERNSPAN_OUTPUT_MIB)"),
            (chain.detail_rate.filter(is_sent), "detail spans/s sent (KERNSPAN_DETAIL_RATE)"),
            (chain.trace_spans.filter(is_sent), "spans a trace (KERNSPAN_TRACE_SPANS)"),
        ];
        let caps =
            caps.iter().filter_map(|(cap, unit)| Some(format!("; at most {} {unit}", (*cap)?)));
        let (names, mode) = (self.destinations(), keep.map_or("keep all".into(), keep::describe));
        self.announces
            .then(|| format!("tracing to {}; {mode}{}", names.join(", "), String::from_iter(caps)))
    }

    /// Opens the destinations. That alone leaves earlier traces as they are.
    pub fn open(self) -> Result<Vec<Destination>, SettingsError> {
        let (tuning, mut files, mut seen) = (self.tuning, Vec::new(), Vec::new());
        for path in &self.files {
            let format = FileFormat::of(path).map_err(|why| cannot_write(path, why))?;
            // Two writers would overwrite each other's messages.
            if !seen.contains(&file::identity(path)) {
                files.push(file::Opened::new(path, format).map_err(|it| cannot_write(path, it))?);
                seen.push(file::identity(path));
            }
        }
        let files = files.into_iter().map(|file| file.start(tuning.output_bytes, tuning.file));
        let traces = self.traces.into_iter().map(|endpoint| receiver(endpoint, tuning));
        let adapters = self.adapters.into_iter().map(|adapter| {
            let sink =
                receiver_sink(false, adapter.start(tuning.queue)?, tuning.chain, tuning.batching);
            Ok(Destination {
                name: Some(Adapter::NAME.to_owned()),
                input: SinkInput::Sampled,
                sink,
            })
        });
        let metrics = self.metrics.into_iter().map(|(to, schedule)| Metrics::start(to, schedule));
        let all: io::Result<_> = files.chain(traces).chain(adapters).chain(metrics).collect();
        all.map_err(cannot_start)
    }

    /// Opens the destinations, and starts an engine that feeds them and `extra`.
    pub fn start(mut self, extra: Option<Destination>, is_paused: bool) -> Result<Engine, String> {
        let tail_sampler = self.keep.take().map(|keep| Box::new(TailSampler::new(keep)) as _);
        let (resource, records_stalls) = (std::mem::take(&mut self.resource), self.records_stalls);
        let (samples_cards, window_budget) = (self.samples_cards, self.window_budget);
        let mut destinations = self.open().map_err(|error| error.to_string())?;
        destinations.extend(extra);
        start(
            destinations,
            Options {
                tail_sampler,
                resource,
                is_paused,
                records_stalls,
                samples_cards,
                window_budget,
                profile_clients: None,
            },
        )
    }

    /// Starts an engine with no destinations, which only serves profiles.
    pub fn start_for_profiles() -> Result<Engine, String> {
        start(Vec::new(), Options::default())
    }
}

fn start(mut destinations: Vec<Destination>, options: Options) -> Result<Engine, String> {
    let (profiles, clients) = ProfileSink::new();
    destinations.push(Destination::observer(profiles));
    Engine::start(destinations, Options { profile_clients: Some(clients), ..options })
        .map_err(|error| format!("cannot start the engine: {error}"))
}
