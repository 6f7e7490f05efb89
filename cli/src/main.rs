//! The `kernspan` command.

#![forbid(unsafe_code)]

fn main() -> std::process::ExitCode {
    kernspan_cli::main(std::env::args_os()).into()
}
