//! The `kernspan` command.

#![forbid(unsafe_code)]

mod library;
mod run;
mod signals;
mod tools;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Traces a program's markers, ITT tasks and GPU work as OpenTelemetry spans
#[derive(Parser)]
#[command(name = "kernspan", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Run),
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

fn main() -> ExitCode {
    let Command::Run(run) = Arguments::parse().command;
    ExitCode::from(run.execute().unwrap_or_else(|Failure { message, status }| {
        kernspan_probe::warn(message);
        status
    }))
}
