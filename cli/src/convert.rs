//! `kernspan convert`: a trace file in another format.

use std::path::{Path, PathBuf};
use std::time::Instant;

use kernspan_formats::read::{Input, Purpose};
use kernspan_pipeline::Settings;
use kernspan_probe::setting::FOREVER;
use kernspan_probe::warn;

use crate::draft::{cannot_write, replace};
use crate::feed::feed;
use crate::view::{Source, has_extension};
use crate::{Failure, fetch};

/// Write a trace file in another format
///
/// It reads OTLP as JSON or protobuf, and what Tempo and Jaeger answer, also in gzip or zstd.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kernspan convert trace.otlp trace.pftrace
  kernspan convert --tempo http://localhost:3200 4bf92f3577b34da6a3ce929d0e0e4736 slow.otlp")]
pub struct Convert {
    /// The trace file, or with a backend the trace id
    #[arg(value_name = "IN")]
    input: PathBuf,

    /// The file to write: .pftrace, .html, .otlp or .jsonl, perhaps with .gz or .zst
    #[arg(value_name = "OUT")]
    output: PathBuf,

    #[command(flatten)]
    perfetto: PerfettoOptions,

    #[command(flatten)]
    backend: fetch::Options,
}

#[derive(clap::Args)]
pub struct PerfettoOptions {
    /// Put device work on plain tracks (the default), or write GPU slices for Perfetto's
    /// GpuByProcess plugin [env: KERNSPAN_PERFETTO_GPU]
    #[arg(long, value_name = "LAYOUT", value_parser = ["tracks", "slices"])]
    perfetto_gpu: Option<String>,
}

impl PerfettoOptions {
    pub fn apply(self, settings: &mut Settings) {
        settings.variables.extend(self.perfetto_gpu.map(|it| ("KERNSPAN_PERFETTO_GPU".into(), it)));
    }
}

impl Convert {
    /// Gives the status to exit with.
    pub fn execute(self) -> Result<u8, Failure> {
        let mut settings = Settings::default();
        self.perfetto.apply(&mut settings);
        let is_drawn = ["html", "pftrace"].iter().any(|it| has_extension(&self.output, it));
        let purpose = if is_drawn { Purpose::Analysis } else { Purpose::Copy };
        let mut source = Source::open(&[self.input], &self.backend, purpose)?;
        let spans = match has_extension(&self.output, "html") {
            true => source.write_page(&self.output)?,
            false => source.input.run(|input| convert(input, &self.output, &settings))?,
        };
        warn(format_args!("{}: {spans} spans written", self.output.display()));
        Ok(0)
    }
}

/// Gives how many spans were written.
fn convert(input: &mut Input, output: &Path, settings: &Settings) -> Result<u64, Failure> {
    replace(output, input, |input, file| {
        let handle = file.try_clone().map_err(|error| cannot_write(output, error))?;
        let mut sink = settings.open_conversion(output, handle)?;
        let counts = feed(input, &mut *sink)?;
        sink.shutdown(&counts, Instant::now() + FOREVER);
        match sink.status().lost {
            0 => Ok(counts.exported - sink.status().folded),
            _ => Err(cannot_write(output, "not all spans could be written")),
        }
    })
}
