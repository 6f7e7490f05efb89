//! `kernspan send`: recorded files go to a receiver.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use kernspan_analysis::duration;
use kernspan_formats::read::{Input, Purpose};
use kernspan_model::{Counts, Resource, Sink, SinkStatus, Span};
use kernspan_pipeline::Settings;
use kernspan_probe::clock::wall_ns;
use kernspan_probe::setting::FOREVER;
use kernspan_probe::warn;

use crate::feed::feed;
use crate::{Failure, terminal};

/// Tempo's default for how old a trace may be on arrival, if search is to find it.
const TEMPO_SLACK_NS: u64 = 120_000_000_000;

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
        let (name, receiver) =
            upload.ok_or("name a receiver with --endpoint or OTEL_EXPORTER_OTLP_ENDPOINT")?;
        let mut sink = Dated { receiver, earliest_end: u64::MAX };
        // What has been sent cannot be taken back.
        input.prepare();
        let read = feed(&mut input, &mut sink);
        // What came before a fault in the file is delivered whole.
        sink.shutdown(&Default::default(), Instant::now() + FOREVER);
        let (read, left_out, lost) = (read?.exported, sink.status().folded, sink.status().lost);
        let why = "API calls or counter samples left out (KERNSPAN_API_CALLS=true sends the calls)";
        let rest = if left_out > 0 { format!("; {left_out} {why}") } else { String::new() };
        let sent = read - left_out - lost;
        warn(format_args!("{name}: {sent} of {read} spans sent{rest}"));
        let age = wall_ns().saturating_sub(sink.earliest_end);
        if sent > 0 && age > TEMPO_SLACK_NS {
            warn(format_args!(
                "the recording is {} old, so search that far back; Tempo's search misses it there \
                 unless its ingestion_time_range_slack (2 min by default) is longer than that",
                duration(age)
            ));
        }
        Ok(u8::from(lost > 0))
    }
}

/// Passes spans on, and notes how old they are.
struct Dated {
    receiver: Box<dyn Sink>,
    earliest_end: u64,
}

impl Sink for Dated {
    fn export(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        // Another SDK's span may have no times at all.
        let ends = spans.iter().map(|span| span.end).filter(|end| *end > 0);
        self.earliest_end = ends.fold(self.earliest_end, u64::min);
        self.receiver.export(resource, spans);
    }

    fn tick(&mut self, counts: &Counts, flush: bool) {
        self.receiver.tick(counts, flush);
    }

    fn status(&self) -> SinkStatus {
        self.receiver.status()
    }

    fn shutdown(&mut self, counts: &Counts, deadline: Instant) {
        self.receiver.shutdown(counts, deadline);
    }
}
