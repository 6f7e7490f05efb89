//! The `kernspan` command.

/// The loader calls it before Rust's runtime starts.
#[cfg(target_os = "linux")]
#[used]
// SAFETY: the section holds pointers to such functions, and this one only reads settings.
#[unsafe(link_section = ".init_array")]
static BEFORE_THE_RUNTIME: extern "C" fn() = kernspan_cli::note_inherited_state;

fn main() -> std::process::ExitCode {
    kernspan_cli::main(std::env::args_os()).into()
}
