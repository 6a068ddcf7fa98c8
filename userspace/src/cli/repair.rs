//! `perfweave repair`: writes a mended copy of a perf.data.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::common::{FINE, Input, SearchArguments, say_omissions};
use super::output::{explain_full_disk, refuse_to_replace};
use crate::events::perf_data::writer::Style;
use crate::recording::read::SavedFile;
use crate::recording::repair::{RepairOptions, repair};
use crate::recording::write::destination::Destination;
use crate::views::text;

const EXAMPLES: &str = "\
Examples:
  perfweave repair -i killed.data -o whole.data
  perfweave repair -i perf.data.2 --from perf.data.1 -o named.data
  perfweave repair -i dwarf.data --unwind -o small.data
  perfweave repair --live -o named.data";

/// Write a mended copy of a perf.data, which perf 6.1 and later open
///
/// Rebuilds the header, drops what is damaged, orders the records, merges deferred call chains and
/// adds the names and mappings that there is evidence for. The input is never changed.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    /// The file to write, or - for a pipe; one that exists becomes FILE.old
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Take names, mappings and formats from this recording of the same boot
    #[arg(long, value_name = "DONOR")]
    from: Vec<PathBuf>,
    /// Take names and mappings from /proc, for processes that are provably the same
    #[arg(long)]
    live: bool,
    /// Replace the stacks of --call-graph dwarf with call chains, which makes the file far smaller
    #[arg(long)]
    unwind: bool,
    #[command(flatten)]
    search: SearchArguments,
    /// Compress with zstd
    #[arg(short = 'z', long)]
    compress: bool,
}

impl Arguments {
    pub fn run(self) -> Result<u8> {
        for source in [self.input.path()].into_iter().chain(self.from.iter().map(PathBuf::as_path))
        {
            refuse_to_replace(&self.output, source)?;
        }
        let destination = Destination::open_for_whole_file(&self.output)?
            .refuse_terminal("pipe it into `perf script -i -`")?;
        let file = SavedFile::open_with(self.input.path(), self.search.search()?)?;
        say_omissions(&file.index.omissions);
        let donors =
            self.from.iter().map(|donor| SavedFile::open(donor)).collect::<Result<Vec<_>>>()?;
        let has_aux = file.index.has_aux_payloads;
        ensure!(
            !(self.compress && has_aux),
            "perf cannot read hardware traces from a compressed file; leave out -z"
        );

        let style = Style {
            is_pipe: destination.is_pipe,
            compression_level: self.compress.then_some(1),
            writes_behind: true,
            ..Style::default()
        };
        let options = RepairOptions {
            file: &file,
            donors: &donors,
            is_live: self.live,
            asks_kernel: true,
            unwinds: self.unwind,
            style,
        };
        let repaired = repair(&options, destination.file()?)
            .map_err(|error| explain_full_disk(error, &self.output))?;
        destination.put_in_place()?;
        text::repair::say_summary(&self.output, self.unwind, &file, &repaired);
        Ok(FINE)
    }
}
