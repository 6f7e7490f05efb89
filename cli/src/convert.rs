//! `kernspan convert` and `kernspan view`: a trace file in another format.

use std::path::{Path, PathBuf};
use std::time::Instant;

use kernspan_formats::read::{Input, Purpose};
use kernspan_formats::uncompressed_name;
use kernspan_model::{TraceId, from_hex, hex};
use kernspan_pipeline::Settings;
use kernspan_probe::setting::FOREVER;
use kernspan_probe::{printable, warn};

use crate::draft::Draft;
use crate::feed::feed;
use crate::{Failure, fetch, terminal};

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
        let (mut input, trace) = open(&[self.input], &self.backend, purpose)?;
        let spans = input.run(|input| convert(input, &self.output, &settings, trace))?;
        warn(format_args!("{}: {spans} spans written", self.output.display()));
        Ok(0)
    }
}

/// Make a web page of trace files, and print its path
///
/// The page needs no other file and no network. It has the requests' latencies, waterfalls of the
/// slowest ones, and the profile.
#[derive(clap::Args)]
#[command(override_usage = "kernspan view [OPTIONS] <FILE>...
       kernspan view [OPTIONS] <--tempo <URL>|--jaeger <URL>> <TRACE_ID>")]
#[command(after_help = "Examples:
  xdg-open \"$(kernspan view trace.otlp)\"
  kernspan view --jaeger http://localhost:16686 4bf92f3577b34da6a3ce929d0e0e4736")]
pub struct View {
    /// The trace files, which are read as one. With a backend: the id of the trace to open on
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// The page to write; the default is the first file's name, or the trace id, with .html
    #[arg(short, long, value_name = "PAGE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    backend: fetch::Options,
}

impl View {
    /// Gives the status to exit with.
    pub fn execute(self) -> Result<u8, Failure> {
        let (mut input, trace) = open(&self.files, &self.backend, Purpose::Analysis)?;
        let first = match trace {
            Some(trace) => hex(trace).into(),
            None => uncompressed_name(input.first_path().unwrap_or(&self.files[0])),
        };
        let page = self.output.unwrap_or_else(|| first.with_extension("html"));
        if !has_extension(&page, "html") {
            return Err(format!(
                "cannot write {}: a page's name must end in .html",
                page.display()
            )
            .into());
        }
        input.run(|input| convert(input, &page, &Settings::default(), trace))?;
        terminal::print(|out| writeln!(out, "{}", printable(&page.to_string_lossy())))?;
        Ok(0)
    }
}

/// The files that `words` name, or else what a backend has on the trace that they name, and its id.
fn open(
    words: &[PathBuf],
    backend: &fetch::Options,
    purpose: Purpose,
) -> Result<(Input, Option<TraceId>), Failure> {
    let Some(fetched) = backend.fetch(words, None, purpose)? else {
        return Ok((Input::open(words, purpose, terminal::progress)?, None));
    };
    fetched.notes.iter().for_each(warn);
    Ok((fetched.input, Some(fetched.trace)))
}

fn has_extension(path: &Path, extension: &str) -> bool {
    uncompressed_name(path).extension().is_some_and(|it| it.eq_ignore_ascii_case(extension))
}

/// Gives how many spans were written. An earlier `output` stays until the new one is whole.
fn convert(
    input: &mut Input,
    output: &Path,
    settings: &Settings,
    focus: Option<TraceId>,
) -> Result<u64, Failure> {
    let cannot = |why: &dyn std::fmt::Display| format!("cannot write {}: {why}", output.display());
    if input.contains(output) {
        return Err(cannot(&"it is the file that is being read").into());
    }
    let draft = Draft::of(output).map_err(|error| cannot(&error))?;
    let handle = draft.file().try_clone().map_err(|error| cannot(&error))?;
    let origin = focus.and_then(|id| from_hex(&input.origin_of_part(&hex(id))?));
    let mut sink = settings.open_conversion(output, handle, origin.or(focus))?;

    let counts = feed(input, &mut *sink)?;
    sink.shutdown(&counts, Instant::now() + FOREVER);
    if sink.status().lost > 0 {
        return Err(cannot(&"not all spans could be written").into());
    }
    draft.finish().map_err(|error| cannot(&error))?;
    Ok(counts.exported - sink.status().folded)
}
