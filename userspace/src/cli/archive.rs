//! `perfweave archive`: packs a recording with the binaries and symbols that it needs.

use std::io::BufWriter;
use std::path::PathBuf;

use anyhow::Result;
use indicatif::HumanBytes;

use super::common::{FINE, Input, SearchArguments, say_notes, say_omissions};
use super::output::{explain_full_disk, refuse_to_replace};
use crate::analysis::files_to_archive::name_every_frame;
use crate::programs::binaries::finder::Search;
use crate::recording::read::SavedFile;
use crate::recording::read::archive::Archive;
use crate::recording::write::destination::Destination;
use crate::text::{Printable, count, path_word, say, sudo};

const EXAMPLES: &str = "\
Examples:
  sudo perfweave archive -o slow.tar.zst
  sudo perfweave archive -i incidents/perf.data.2026010112000000 -o incident.tar.zst
  perfweave explain -i incident.tar.zst    on any machine, as any user";

/// Pack a recording with the binaries and symbols that it needs
///
/// Every command reads the archive in place of the recording. It holds the programs that were
/// sampled and the kernel's addresses, so send it only to those who may see them.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    /// The archive to write, or - for standard output; one that exists becomes FILE.old
    #[arg(short, long, value_name = "FILE.tar.zst")]
    output: PathBuf,
    #[command(flatten)]
    search: SearchArguments,
}

impl Arguments {
    pub fn run(self) -> Result<u8> {
        refuse_to_replace(&self.output, self.input.path())?;
        let destination = Destination::open_for_whole_file(&self.output)?
            .refuse_terminal("give -o a file name, or pipe it on")?;
        let search = Search { keeps_found: true, ..self.search.search()? };
        let file = SavedFile::open_with(self.input.path(), search)?;
        say_omissions(&file.index.omissions);
        let (recording, report) = (file.recording()?, file.incident_report());
        let symbols = name_every_frame(&file)?;
        let archive = Archive { recording, report, stored: file.finder.take_found() };
        let bytes = archive
            .pack(BufWriter::new(destination.file()?))
            .map_err(|error| explain_full_disk(error, &self.output))?;
        let is_named = destination.is_regular_file();
        destination.put_in_place()?;
        if is_named {
            say!(
                "Wrote {} ({}) with {} of code and symbols; next: {}perfweave explain -i {}",
                Printable::path(&self.output),
                HumanBytes(bytes),
                count(archive.stored.len() as u64, "file"),
                sudo(),
                path_word(&self.output)
            );
        }
        say_notes(symbols.missing());
        Ok(FINE)
    }
}
