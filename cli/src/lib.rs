//! The `kernspan` command, as a library so that the Python wheel can carry it too.
//!
//! This crate is internal and has no stable interface.

#![deny(unsafe_code)]

mod completions;
mod convert;
mod ctl;
mod diff;
mod doctor;
mod draft;
mod explain;
mod feed;
mod fetch;
mod foreground;
mod install_c;
mod integrations;
mod library;
mod markers;
mod notify;
mod program;
mod report;
mod run;
mod send;
mod signals;
mod terminal;
mod tools;
mod trace_id;
mod view;
mod witness;

use std::ffi::OsString;

use clap::{Parser, Subcommand};
pub use program::note_inherited_state;

/// Traces a program's markers, ITT tasks and GPU work as OpenTelemetry spans
#[derive(Parser)]
#[command(name = "kernspan", version)]
#[command(after_help = "Examples:
  kernspan run -o trace.otlp -- python infer.py
  kernspan report trace.otlp
  kernspan help run")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Run),
    Report(report::Report),
    Explain(explain::Explain),
    Diff(diff::Diff),
    View(view::View),
    Convert(convert::Convert),
    Send(send::Send),
    Ctl(ctl::Ctl),
    Doctor(doctor::Doctor),
    Markers(markers::Markers),
    InstallC(install_c::InstallC),
    Completions(completions::Completions),
}

/// Ends the command with a message.
struct Failure {
    message: String,
    status: u8,
}

impl<E: std::fmt::Display> From<E> for Failure {
    /// 125 is what `env` and `timeout` give for a fault of their own, rather than the program's.
    fn from(error: E) -> Self {
        Self { message: error.to_string(), status: 125 }
    }
}

/// Runs the command with these words, of which the first is its name. Gives the status to exit with.
pub fn main(words: impl IntoIterator<Item = OsString>) -> u8 {
    let outcome = match Arguments::parse_from(words).command {
        Command::Run(run) => run.execute(),
        Command::Report(report) => report.execute(),
        Command::Explain(explain) => explain.execute(),
        Command::Diff(diff) => diff.execute(),
        Command::View(view) => view.execute(),
        Command::Convert(convert) => convert.execute(),
        Command::Send(send) => send.execute(),
        Command::Ctl(ctl) => ctl.execute(),
        Command::Doctor(doctor) => doctor.execute(),
        Command::Markers(markers) => markers.execute(),
        Command::InstallC(install) => install.execute(),
        Command::Completions(completions) => completions.execute(),
    };
    outcome.unwrap_or_else(|Failure { message, status }| {
        kernspan_probe::warn(message);
        status
    })
}
