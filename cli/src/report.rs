//! `kernspan report`: the profile of trace files, as tables or as JSON.

use std::io::{self, Write};
use std::num::NonZero;
use std::path::PathBuf;

use kernspan_analysis::{EventList, Events, Profiler, SlowRequests, Style};
use kernspan_formats::read::{Input, Purpose};
use kernspan_formats::with_profile;
use serde::Serialize;

use crate::{Failure, terminal};

/// Show where the time went in trace files
///
/// It reads OTLP as JSON or protobuf, and what Tempo and Jaeger answer, also in gzip or zstd.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kernspan report trace.otlp
  kernspan report rank-*.otlp.zst
  kernspan report --trace trace.otlp | less
  kernspan report --json trace.jsonl | jq '.devices[0].busy_ns'")]
pub struct Report {
    /// The trace files, which are read as one
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// List the events in time order, with their correlation ids, in place of the tables
    #[arg(long)]
    trace: bool,

    /// Also show the calls that poll a device
    #[arg(long)]
    raw: bool,

    /// Print JSON with every row, and times in nanoseconds
    #[arg(long)]
    json: bool,

    /// Show so many rows of each list
    #[arg(long, value_name = "ROWS", default_value = "15")]
    top: NonZero<usize>,
}

#[derive(Serialize)]
struct Findings {
    #[serde(flatten)]
    report: kernspan_analysis::Report,
    #[serde(flatten)]
    slow: SlowRequests,
    #[serde(flatten)]
    events: Option<EventList>,
}

impl Report {
    /// Gives the status to exit with.
    pub fn execute(self) -> Result<u8, Failure> {
        let mut input = Input::open(&self.files, Purpose::Analysis, terminal::progress)?;
        let findings = input.run(|input| self.read(input))?;
        terminal::print(|out| self.write(out, findings))?;
        Ok(0)
    }

    fn read(&self, input: &mut Input) -> Result<Findings, String> {
        let mut events = self.trace.then(|| Events::new(self.raw));
        let (slow, mut profiler) = with_profile(
            input,
            &mut |resource, spans| {
                events.iter_mut().for_each(|it| it.add(resource, spans.iter().map(|span| &**span)))
            },
            |read| match self.trace && !self.json {
                true => read(&mut |_, _| {}).map(|()| SlowRequests::default()),
                false => SlowRequests::read(read),
            },
        )?;
        let mut report = profiler.report(self.raw);
        report.notes.extend(input.notes_on_ranks());
        Ok(Findings { report, slow, events: events.map(Events::finish) })
    }

    fn write(&self, out: &mut dyn Write, findings: Findings) -> io::Result<()> {
        let style = Style { rows: self.top.get(), ..terminal::style(io::stdout()) };
        if self.json {
            return terminal::write_json(out, &findings);
        }
        let Findings { report, slow, events } = findings;
        match (events, terminal::width(io::stdout())) {
            (None, _) => {
                let (head, tables) = (report.render_head(&style), report.render_tables(&style));
                write!(out, "{head}{}{tables}", slow.render(&style))
            }
            (Some(events), None) => write!(out, "{}\n{events}", report.render_head(&style)),
            (Some(events), Some(width)) => {
                let width = width.min(u16::MAX.into());
                write!(out, "{}\n{events:width$}", report.render_head(&style))
            }
        }
    }
}

/// Ends `kernspan run`, on stderr. A program that recorded nothing has no profile.
#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "it is for `run`"))]
pub fn print_at_end(mut profiler: Profiler) {
    let report = profiler.report(false);
    if report.spans > 0 {
        let text = format!("\n{}\n", report.render(&terminal::style(io::stderr())));
        // The program's exit status matters more than a closed stderr.
        let _ = io::stderr().write_all(text.as_bytes());
    }
}
