//! What depends on whether a person is watching: width, colour and progress.

use std::io::{self, IsTerminal, Write};
#[cfg(unix)]
use std::os::fd::AsFd as Stream;
#[cfg(windows)]
use std::os::windows::io::AsHandle as Stream;

use anstyle_query::windows::enable_ansi_colors;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use kernspan_analysis::Style;
use kernspan_probe::os::variable;

use crate::Failure;

/// Less than this is read before anyone could wonder.
const LONG_WORK_BYTES: u64 = 16 << 20;

/// The columns that `stream` has, or `None` for a pipe or a file. `COLUMNS` overrides both.
pub fn width(stream: impl Stream) -> Option<usize> {
    let measured = || Some(terminal_size::terminal_size_of(stream)?.0.0.into());
    let chosen = variable("COLUMNS").and_then(|columns| columns.parse().ok());
    chosen.filter(|width| *width > 0).or_else(measured)
}

pub fn style(stream: impl Stream + IsTerminal) -> Style {
    let is_plain =
        variable("NO_COLOR").is_some() || variable("TERM").is_some_and(|it| it == "dumb");
    let colour = stream.is_terminal() && !is_plain && enable_ansi_colors() != Some(false);
    Style { width: width(stream).unwrap_or(120), colour, ..Style::default() }
}

/// A bar on stderr, if that is a terminal, which goes when it is dropped. A pipe's size is zero.
pub fn progress(bytes: u64) -> Box<dyn FnMut(u64)> {
    let (bar, template) = match bytes {
        0 => (ProgressBar::no_length(), "reading {decimal_bytes}"),
        1..LONG_WORK_BYTES => return Box::new(drop),
        _ => (ProgressBar::new(bytes), "reading {wide_bar} {percent}% of {decimal_total_bytes}"),
    };
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
    Box::new(move |position| bar.set_position(position))
}

/// Writes to stdout. A reader that has seen enough, such as `head`, is no failure.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Failure> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot write the output: {error}").into())
        }
        _ => Ok(()),
    }
}

pub fn write_json(out: &mut dyn Write, value: &impl serde::Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}
