//! `kernspan convert` and `kernspan view`: a trace file in another format.

use std::path::{Path, PathBuf};
use std::time::Instant;

use kernspan_formats::read::TraceFile;
use kernspan_pipeline::Settings;
use kernspan_probe::setting::FOREVER;
use kernspan_probe::{printable, warn};

use crate::draft::Draft;
use crate::{Failure, terminal};

/// Write a trace file in another format
///
/// It reads OTLP as JSON or protobuf, also gzipped, whoever wrote it.
#[derive(clap::Args)]
#[command(after_help = "Example:
  kernspan convert trace.otlp trace.pftrace")]
pub struct Convert {
    /// The trace file
    #[arg(value_name = "IN")]
    input: PathBuf,

    /// The file to write: .pftrace, .html, .otlp or .jsonl
    #[arg(value_name = "OUT")]
    output: PathBuf,

    #[command(flatten)]
    perfetto: PerfettoOptions,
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
        let spans = convert(&self.input, &self.output, &settings)?;
        warn(format_args!("{}: {spans} spans written", self.output.display()));
        Ok(0)
    }
}

/// Make a web page of a trace file, and print its path
///
/// The page needs no other file and no network. It has the requests' latencies, waterfalls of the
/// slowest ones, and the profile.
#[derive(clap::Args)]
#[command(after_help = "Example:
  xdg-open \"$(kernspan view trace.otlp)\"")]
pub struct View {
    /// The trace file
    file: PathBuf,

    /// The page to write; the default is the file's name with .html
    #[arg(short, long, value_name = "PAGE")]
    output: Option<PathBuf>,
}

impl View {
    /// Gives the status to exit with.
    pub fn execute(self) -> Result<u8, Failure> {
        let has = |path: &Path, extension| {
            path.extension().is_some_and(|it| it.eq_ignore_ascii_case(extension))
        };
        let unzipped =
            if has(&self.file, "gz") { self.file.with_extension("") } else { self.file.clone() };
        let page = self.output.unwrap_or_else(|| unzipped.with_extension("html"));
        if !has(&page, "html") {
            return Err(format!(
                "cannot write {}: a page's name must end in .html",
                page.display()
            )
            .into());
        }
        convert(&self.file, &page, &Settings::default())?;
        terminal::print(|out| writeln!(out, "{}", printable(&page.to_string_lossy())))?;
        Ok(0)
    }
}

/// Gives how many spans were written. An earlier `output` stays until the new one is whole.
fn convert(input: &Path, output: &Path, settings: &Settings) -> Result<u64, Failure> {
    let cannot = |why: &dyn std::fmt::Display| format!("cannot write {}: {why}", output.display());
    let file = TraceFile::open(input)?;
    let target = output.canonicalize().ok();
    if target.is_some() && file.paths().any(|path| path.canonicalize().ok() == target) {
        return Err(cannot(&"it is the file that is being read").into());
    }
    let draft = Draft::of(output).map_err(|error| cannot(&error))?;
    let handle = draft.file().try_clone().map_err(|error| cannot(&error))?;
    let mut sink = settings.open_conversion(output, handle)?;

    let progress = terminal::progress(file.size());
    let contents = file
        .feed(std::slice::from_mut(&mut sink), move |position| progress.set_position(position))?;
    sink.shutdown(&contents.counts, Instant::now() + FOREVER);
    if sink.status().lost > 0 {
        return Err(cannot(&"not all spans could be written").into());
    }
    draft.finish().map_err(|error| cannot(&error))?;
    Ok(contents.counts.exported - sink.status().folded)
}
