use std::path::PathBuf;

use anyhow::{Result, ensure};
use indicatif::HumanBytes;

use super::common::{FINE, Input, SearchArguments, say_omissions};
use super::output::{explain_full_disk, refuse_to_replace};
use crate::events::perf_data::attr::Attr;
use crate::events::perf_data::writer::Style;
use crate::recording::check::of_structure;
use crate::recording::read::SavedFile;
use crate::recording::repair::{Repaired, Request, repair};
use crate::recording::write::destination::Destination;
use crate::text::{Printable, count, say};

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
        let request = Request {
            file: &file,
            donors: &donors,
            is_live: self.live,
            asks_kernel: true,
            unwinds: self.unwind,
            style,
        };
        let repaired = repair(&request, destination.file()?)
            .map_err(|error| explain_full_disk(error, &self.output))?;
        destination.put_in_place()?;
        self.summarise(&file, &repaired);
        Ok(FINE)
    }

    fn summarise(
        &self,
        file: &SavedFile,
        &Repaired { bytes, repairs, merges, ref formats, stacks }: &Repaired,
    ) {
        say!(
            "Wrote {} to {} ({})",
            count(file.index.samples, "sample"),
            Printable::path(&self.output),
            HumanBytes(bytes)
        );
        for finding in
            of_structure(&file.index).iter().filter(|finding| finding.kind != "missing_formats")
        {
            let verb =
                if matches!(finding.kind, "damaged_bytes" | "stray_bytes" | "damaged_records") {
                    "Dropped"
                } else {
                    "Mended"
                };
            say!("  {verb}: {}", finding.message);
        }
        let both = |names, mappings| {
            (names + mappings > 0)
                .then(|| format!("{} and {}", count(names, "name"), count(mappings, "mapping")))
        };
        let some =
            |number, noun, rest| (number > 0).then(|| format!("{}{rest}", count(number, noun)));
        let lines = [
            ("Restored", some(formats.from_donors, "tracepoint format", " from a donor")),
            (
                "Restored",
                some(formats.from_kernel, "tracepoint format", " from the running kernel"),
            ),
            (
                "Observed",
                both(
                    repairs.names - repairs.inferred_names,
                    repairs.mappings - repairs.inferred_mappings,
                ),
            ),
            ("Inferred", both(repairs.inferred_names, repairs.inferred_mappings)),
            ("Merged", some(merges.merged, "deferred call chain", "")),
            ("Kept", some(merges.unmatched_samples, "sample", " without user frames")),
            (
                "Left out for perf 6.1",
                Some(super::common::listed(&file.index.damage.foreign()))
                    .filter(|list| !list.is_empty()),
            ),
            (
                "Still unknown",
                some(
                    formats.unknown,
                    "tracepoint format",
                    "; run as root on the machine that recorded, or use --from",
                ),
            ),
            ("Still unknown", some(repairs.unnamed_samples, "sample", " without a name")),
            ("Still unknown", some(repairs.unmapped_samples, "sample", " without a mapping")),
        ];
        for (label, text) in lines.into_iter().filter_map(|(label, text)| Some((label, text?))) {
            say!("  {label}: {text}");
        }
        stacks.lines("").iter().for_each(|line| say!("{line}"));
        for path in file.finder.unfound_binaries() {
            say!(
                "  Not found, so its frames end the chains: {}; keep the input, and give --buildid-dir",
                Printable(&path)
            );
        }
        if !self.unwind && file.index.attrs().iter().any(Attr::carries_user_stack) {
            say!("  Kept: the samples' copies of stacks; --unwind turns them into call chains");
        }
    }
}
