//! The sinks that need no engine: those that the command feeds from a trace file.

use std::fmt::Display;
use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

use kernspan_exporter::{Endpoint, Protocol, SettingsError, file};
use kernspan_formats::otlp::receiver_sink;
use kernspan_formats::{FileFormat, FileOptions};
use kernspan_model::{Destination, Sink, SinkInput};

use crate::settings::Settings;
use crate::settings::tuning::Tuning;

/// Somebody is waiting for an upload, so it gives up sooner than a server would.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(30);

impl Settings {
    /// The endpoint alone, for uploading a file: no detail is folded, and nothing is dropped for
    /// lack of room. Gives its name and its sink, or `None` if none is set.
    #[expect(clippy::type_complexity, reason = "it is a pair")]
    pub fn open_upload(&self) -> Result<Option<(String, Box<dyn Sink>)>, SettingsError> {
        let Some(endpoint) = self.strict_endpoint()? else { return Ok(None) };
        let mut tuning = Tuning::read(self.variables()?);
        (tuning.chain.detail_rate, tuning.queue.is_upload) = (None, true);
        if self.variables()?.get("OTEL_BSP_EXPORT_TIMEOUT").is_none() {
            tuning.queue.give_up_after = UPLOAD_TIMEOUT;
        }
        Ok(Some((endpoint.to_string(), receiver(endpoint, tuning).map_err(cannot_start)?.sink)))
    }

    /// A sink that writes `file` in the format that `path` names, with no cap and no limits.
    pub fn open_conversion(&self, path: &Path, file: File) -> Result<Box<dyn Sink>, SettingsError> {
        let device_layout = Tuning::read(self.variables()?).file.device_layout;
        let options = FileOptions { device_layout, ..FileOptions::default() };
        let format = FileFormat::of(path).map_err(|why| cannot_write(path, why))?;
        file::conversion(path, file, format, options).map_err(cannot_start)
    }
}

pub(crate) fn receiver(endpoint: Endpoint, tuning: Tuning) -> io::Result<Destination> {
    let (name, is_json) = (Some(endpoint.to_string()), endpoint.protocol == Protocol::HttpJson);
    let sink = receiver_sink(is_json, endpoint.start(tuning.queue)?, tuning.chain, tuning.batching);
    Ok(Destination { name, input: SinkInput::Sampled, sink })
}

pub(crate) fn cannot_write(path: &Path, why: impl Display) -> SettingsError {
    SettingsError::new(format!("cannot write {}: {why}", path.display()))
}

pub(crate) fn cannot_start(error: io::Error) -> SettingsError {
    SettingsError::new(format!("cannot start exporting: {error}"))
}
