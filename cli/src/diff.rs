//! `kernspan diff`: what changed between two runs.

use std::io;
use std::num::NonZero;
use std::path::{Path, PathBuf};

use kernspan_analysis::{Run, Style};
use kernspan_formats::read::{Input, Purpose};
use kernspan_probe::warn;

use crate::{Failure, terminal};

/// Show what changed between two trace files, by marker and kernel
///
/// A change counts only if it is beyond the noise that the two runs show within themselves.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kernspan diff before.otlp after.otlp
  kernspan diff main.otlp branch.otlp --fail-over 10")]
pub struct Diff {
    /// The trace file from before
    a: PathBuf,

    /// The trace file from after
    b: PathBuf,

    /// Exit with 1 if something is slower beyond the noise, and by more than this
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    fail_over: Option<f64>,

    /// Show every row, also those that have not changed
    #[arg(long)]
    all: bool,

    /// Print JSON with every row, and times in nanoseconds
    #[arg(long)]
    json: bool,

    /// Show so many changes of each list
    #[arg(long, value_name = "ROWS", default_value = "15")]
    top: NonZero<usize>,
}

impl Diff {
    /// Gives the status to exit with.
    pub fn execute(self) -> Result<u8, Failure> {
        let ((a, a_notes), (b, b_notes)) = (read(&self.a)?, read(&self.b)?);
        let mut diff = kernspan_analysis::Diff::new(&a, &b);
        diff.notes.extend(a_notes.into_iter().chain(b_notes));
        let style = Style { rows: self.top.get(), ..terminal::style(io::stdout()) };
        terminal::print(|out| match self.json {
            true => terminal::write_json(out, &diff),
            false => write!(out, "{}", diff.render(&style, self.all)),
        })?;

        let Some(limit) = self.fail_over else { return Ok(0) };
        if diff.rows.iter().all(|row| row.noise_percent.is_none()) {
            return Err(
                "--fail-over has nothing to judge: no name has enough calls in both files".into()
            );
        }
        let over: Vec<_> = diff.over(limit).collect();
        for row in over.iter().take(self.top.get()) {
            let change = row.change_percent.unwrap_or_default();
            // The name of a copy says what it is.
            let kind = if row.kind == "copy" { String::new() } else { format!("{} ", row.kind) };
            warn(format_args!(
                "{kind}{} is {change:.1}% slower, over the limit of {limit}%",
                row.title()
            ));
        }
        Ok(u8::from(!over.is_empty()))
    }
}

fn read(path: &Path) -> Result<(Run, Vec<String>), String> {
    let mut input = Input::open(&[path.to_owned()], Purpose::Analysis, terminal::progress)?;
    let run = input.run(|input| Run::read(&mut |visit| Ok(input.read(visit).map(drop)?)))?;
    match run.is_empty() {
        true => Err(format!("{} has no markers and no device work", path.display())),
        false => Ok((run, input.notes())),
    }
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse::<f64>().ok();
    number
        .filter(|it| it.is_finite() && *it >= 0.0)
        .ok_or("give a number that is 0 or more, such as 10")
}
