//! The arguments and exit status of `perfweave doctor`, which checks that this machine can record.

use anyhow::Result;

use super::common::{FINDINGS, FINE, print_json, print_text};
use crate::live::doctor::Diagnosis;

/// Check that this machine can record, and say how to fix what it lacks
///
/// Exits with 0 if all is well, and with 1 if a recording would fail or see less. A feature that
/// needs a newer kernel is listed, as is each known bug that this kernel may have. Neither changes the status.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  sudo perfweave doctor\n  perfweave doctor --json")]
pub struct Arguments {
    /// Print the checks as JSON
    #[arg(long)]
    json: bool,
}

impl Arguments {
    pub fn run(self) -> Result<u8> {
        let diagnosis = Diagnosis::of_this_machine();
        if self.json {
            print_json(&diagnosis)?;
        } else {
            print_text(|out| diagnosis.print(out))?;
        }
        Ok(if diagnosis.is_all_well() { FINE } else { FINDINGS })
    }
}
