//! The `kernspan` command, as a library so that the Python wheel can carry it too.
//!
//! This crate is internal and has no stable interface.

#![deny(unsafe_code)]

mod completions;
mod convert;
mod diff;
mod draft;
mod explain;
mod feed;
mod fetch;
mod markers;
mod report;
mod send;
mod terminal;
mod trace_id;
mod view;

#[cfg(target_os = "linux")]
mod ctl;
#[cfg(target_os = "linux")]
mod doctor;
#[cfg(target_os = "linux")]
mod foreground;
#[cfg(target_os = "linux")]
mod install_c;
#[cfg(target_os = "linux")]
mod integrations;
#[cfg(target_os = "linux")]
mod library;
#[cfg(not(target_os = "linux"))]
mod needs_linux;
#[cfg(target_os = "linux")]
mod notify;
#[cfg(target_os = "linux")]
mod program;
#[cfg(target_os = "linux")]
mod run;
#[cfg(target_os = "linux")]
mod signals;
#[cfg(target_os = "linux")]
mod tools;
#[cfg(target_os = "linux")]
mod witness;

use std::ffi::OsString;

use clap::{Parser, Subcommand};
#[cfg(not(target_os = "linux"))]
use needs_linux::{
    NeedsLinux as Ctl, NeedsLinux as Doctor, NeedsLinux as InstallC, NeedsLinux as Run,
};
#[cfg(target_os = "linux")]
pub use program::note_inherited_state;
#[cfg(target_os = "linux")]
use {ctl::Ctl, doctor::Doctor, install_c::InstallC, run::Run};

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
    Run(Run),
    Report(report::Report),
    Explain(explain::Explain),
    Diff(diff::Diff),
    View(view::View),
    Convert(convert::Convert),
    Send(send::Send),
    Ctl(Ctl),
    Doctor(Doctor),
    Markers(markers::Markers),
    InstallC(InstallC),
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
