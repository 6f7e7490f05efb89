//! `kernspan completions`.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Arguments, Failure, terminal};

/// Print a script that completes kernspan's commands and options in a shell
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kernspan completions bash > ~/.local/share/bash-completion/completions/kernspan
  kernspan completions zsh > \"${fpath[1]}/_kernspan\"
  kernspan completions fish > ~/.config/fish/completions/kernspan.fish")]
pub struct Completions {
    /// The shell
    shell: Shell,
}

impl Completions {
    /// Gives the status to exit with.
    pub fn execute(self) -> Result<u8, Failure> {
        // The generator panics if it cannot write.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Arguments::command(), "kernspan", &mut script);
        terminal::print(|out| out.write_all(&script))?;
        Ok(0)
    }
}
