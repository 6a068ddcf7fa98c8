//! `perfweave completions` and `perfweave man-pages`, which describe the command line for shells and for man.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;

use super::common::FINE;
use crate::text::Printable;

const EXAMPLES: &str = "\
Examples:
  source <(perfweave completions bash)
  perfweave completions fish >~/.config/fish/completions/perfweave.fish";

/// Print a shell's completions for perfweave
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn run(self, mut command: Command) -> Result<u8> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "perfweave", &mut script);
        io::stdout().write_all(&script)?;
        Ok(FINE)
    }
}

/// Write the man pages into a folder
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  perfweave man-pages ~/.local/share/man/man1")]
pub struct ManPages {
    folder: PathBuf,
}

impl ManPages {
    pub fn run(self, command: Command) -> Result<u8> {
        std::fs::create_dir_all(&self.folder)
            .and_then(|()| clap_mangen::generate_to(command, &self.folder))
            .with_context(|| {
                format!("cannot write man pages to {}", Printable::path(&self.folder))
            })?;
        Ok(FINE)
    }
}
