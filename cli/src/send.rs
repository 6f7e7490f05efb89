//! `kernspan send`: recorded files go to a receiver.

use std::path::PathBuf;
use std::time::Instant;

use kernspan_formats::read::{Input, Purpose};
use kernspan_pipeline::Settings;
use kernspan_probe::setting::FOREVER;
use kernspan_probe::warn;

use crate::feed::feed;
use crate::{Failure, terminal};

/// Upload trace files to an OTLP receiver
///
/// The OTEL_EXPORTER_OTLP_* variables give the protocol, headers and certificates. The status is 1
/// if any span did not arrive.
#[derive(clap::Args)]
#[command(after_help = "Example:
  kernspan send trace.otlp --endpoint http://localhost:4318")]
pub struct Send {
    /// The trace files, which are read as one
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// The receiver; port 4317 means gRPC [env: OTEL_EXPORTER_OTLP_ENDPOINT]
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
}

impl Send {
    /// Gives the status to exit with.
    pub fn execute(self) -> Result<u8, Failure> {
        let mut input = Input::open(&self.files, Purpose::Copy, terminal::progress)?;
        let upload = Settings { endpoint: self.endpoint, ..Settings::default() }.open_upload()?;
        let (name, mut sink) =
            upload.ok_or("name a receiver with --endpoint or OTEL_EXPORTER_OTLP_ENDPOINT")?;
        // What has been sent cannot be taken back.
        input.prepare();
        let read = feed(&mut input, &mut *sink);
        // What came before a fault in the file is delivered whole.
        sink.shutdown(&Default::default(), Instant::now() + FOREVER);
        let (read, left_out, lost) = (read?.exported, sink.status().folded, sink.status().lost);
        let why = "API calls or counter samples left out (KERNSPAN_API_CALLS=true sends the calls)";
        let rest = if left_out > 0 { format!("; {left_out} {why}") } else { String::new() };
        warn(format_args!("{name}: {} of {read} spans sent{rest}", read - left_out - lost));
        Ok(u8::from(lost > 0))
    }
}
