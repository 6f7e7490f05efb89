//! Settings by their variables' names: from code or flags first, and the environment second.

use kernspan_exporter::{Setting, SettingsError};
use kernspan_probe::{os, setting};

/// What follows `OTEL_EXPORTER_OTLP_`, with or without a signal's name.
const OTLP_OPTIONS: [&str; 9] = [
    "ENDPOINT",
    "PROTOCOL",
    "HEADERS",
    "TIMEOUT",
    "COMPRESSION",
    "INSECURE",
    "CERTIFICATE",
    "CLIENT_CERTIFICATE",
    "CLIENT_KEY",
];

const OTHERS: &[&str] = &[
    "KERNSPAN_API_CALLS",
    "KERNSPAN_DETAIL_RATE",
    "KERNSPAN_GPU",
    "KERNSPAN_GPU_BUDGET",
    "KERNSPAN_GPU_SAMPLING",
    "KERNSPAN_KEEP",
    "KERNSPAN_KEEP_BASELINE",
    "KERNSPAN_KEEP_MIB",
    "KERNSPAN_METRICS",
    "KERNSPAN_OUTPUT_MIB",
    "KERNSPAN_PERFETTO_GPU",
    "KERNSPAN_QUEUE_MIB",
    "KERNSPAN_SHUTDOWN_TIMEOUT",
    "KERNSPAN_SIZE_FIELD",
    "KERNSPAN_SLOW_OVER",
    "KERNSPAN_STALLS",
    "KERNSPAN_TRACE_SPANS",
    "OTEL_ATTRIBUTE_COUNT_LIMIT",
    "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT",
    "OTEL_BSP_EXPORT_TIMEOUT",
    "OTEL_BSP_MAX_EXPORT_BATCH_SIZE",
    "OTEL_BSP_MAX_QUEUE_SIZE",
    "OTEL_BSP_SCHEDULE_DELAY",
    "OTEL_EVENT_ATTRIBUTE_COUNT_LIMIT",
    "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE",
    "OTEL_LINK_ATTRIBUTE_COUNT_LIMIT",
    "OTEL_LOG_LEVEL",
    "OTEL_METRIC_EXPORT_INTERVAL",
    "OTEL_METRICS_EXPORTER",
    "OTEL_RESOURCE_ATTRIBUTES",
    "OTEL_SERVICE_NAME",
    "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT",
    "OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT",
    "OTEL_SPAN_EVENT_COUNT_LIMIT",
    "OTEL_SPAN_LINK_COUNT_LIMIT",
    "OTEL_TRACES_EXPORTER",
];

#[derive(Clone, Copy)]
pub(crate) struct Variables<'a> {
    chosen: &'a [(String, String)],
    is_strict: bool,
}

impl<'a> Variables<'a> {
    /// Later ones of `chosen` win.
    pub fn new(chosen: &'a [(String, String)]) -> Result<Self, SettingsError> {
        match chosen.iter().find(|(name, _)| !can_be_chosen(name)) {
            Some((name, _)) => Err(SettingsError::new(format!(
                "\"{}\" is not a setting that code can choose; see the reference",
                // A name and its value may have been given as one.
                name.split(['=', ' ', ':']).next().unwrap_or_default()
            ))),
            None => Ok(Self { chosen, is_strict: false }),
        }
    }

    /// Makes no setting lenient, for a command whose only job is the receiver.
    pub fn strict(self) -> Self {
        Self { is_strict: true, ..self }
    }

    /// The first of `names` that code has chosen, or else the first in the environment.
    pub fn first(&self, names: &[&str]) -> Option<Setting> {
        let chosen = |name: &str| {
            let (_, value) = self.chosen.iter().rfind(|(known, _)| known == name)?;
            setting::trimmed(value).map(str::to_owned)
        };
        let found = |look_up: &dyn Fn(&str) -> Option<String>, is_environment| {
            names.iter().find_map(|name| {
                let is_lenient = is_environment && !self.is_strict && name.starts_with("OTEL_");
                Some(Setting { value: look_up(name)?, name: (*name).to_owned(), is_lenient })
            })
        };
        found(&chosen, false).or_else(|| found(&os::variable, true))
    }

    pub fn get(&self, name: &str) -> Option<Setting> {
        self.first(&[name])
    }

    /// See [`Setting::tuning`].
    pub fn tuning<T>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        self.get(name)?.tuning(parse)
    }
}

fn can_be_chosen(name: &str) -> bool {
    let option = name.strip_prefix("OTEL_EXPORTER_OTLP_").map(|option| {
        option.strip_prefix("TRACES_").or(option.strip_prefix("METRICS_")).unwrap_or(option)
    });
    OTHERS.contains(&name) || option.is_some_and(|option| OTLP_OPTIONS.contains(&option))
}

/// A parser for a value that is one of some words, in any case.
pub(crate) fn one_of<T: Copy>(words: &[(&str, T)]) -> impl FnOnce(&str) -> Result<T, String> {
    move |text| {
        let found = words.iter().find(|(word, _)| text.eq_ignore_ascii_case(word));
        found.map(|(_, value)| *value).ok_or_else(|| {
            let words = Vec::from_iter(words.iter().map(|(word, _)| *word));
            format!("{} or {}", words[..words.len() - 1].join(", "), words[words.len() - 1])
        })
    }
}
