//! `perfweave export`: converts a recording for another tool, or draws it.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;

use super::common::{FINE, Input, SymbolArguments, say_notes, say_omissions};
use super::filter::{FilterArguments, warn_if_unmatched};
use super::output::{explain_full_disk, refuse_to_replace};
use crate::analysis::profiles::ProfileKind;
use crate::events::perf_data::features::unix_offset_ns;
use crate::recording::write::destination::Destination;
use crate::text::{Printable, path_word, say};
use crate::timeline::replay::Replay;
use crate::views::export;
use crate::views::export::{ExportOptions, Format, Table};
use crate::views::text::not_shown;

const EXAMPLES: &str = "\
Examples:
  perfweave export -o report.html                             one page to attach to a ticket
  perfweave export -o trace.pftrace                           for the Perfetto UI
  perfweave export -o cpu.pprof
  perfweave export -o web-1.parquet                           for DuckDB or Spark
  perfweave export -o web-1.parquet --table requests          each request and call
  perfweave export -o wait.svg --profile wait --comm nginx    who had the CPU while nginx waited
  perfweave export -o wall.svg --profile wall -p 1234         where all of its time went";

/// Convert a recording for another tool, or draw it
///
/// Reads perfweave's files and perf's. The extension chooses the format: .html, .pftrace, .pprof or
/// .pb.gz, .folded, .svg, .parquet.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    /// The file to write, or - for standard output; one that exists becomes FILE.old
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// What to write, where the extension does not tell
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// What pprof, folded and flamegraph weigh stacks by [default: cpu]
    #[arg(long, value_enum)]
    profile: Option<ProfileKind>,
    /// What the rows of Parquet are [default: segments]
    #[arg(long, value_enum)]
    table: Option<Table>,
    /// In the Perfetto trace, show blocks with their resources and wakers; the HTML report shows stalls anyway
    #[arg(long)]
    blocked: bool,
    /// The event whose samples show what ran [default: the first that has any]
    #[arg(short, long)]
    event: Option<String>,
    #[command(flatten)]
    symbols: SymbolArguments,
    #[command(flatten)]
    filter: FilterArguments,
}

fn format_of(path: &Path) -> Option<Format> {
    let name = path.file_name()?.to_string_lossy().to_ascii_lowercase();
    let (plain, is_gzip) = name.strip_suffix(".gz").map_or((&*name, false), |plain| (plain, true));
    match (plain.rsplit_once('.')?.1, is_gzip) {
        ("pprof" | "prof", _) | ("pb", true) => Some(Format::Pprof),
        ("pftrace" | "perfetto-trace" | "perfetto", false) => Some(Format::Perfetto),
        ("folded" | "collapsed", false) => Some(Format::Folded),
        ("svg", false) => Some(Format::Flamegraph),
        ("parquet", false) => Some(Format::Parquet),
        ("html" | "htm", false) => Some(Format::Html),
        _ => None,
    }
}

impl Arguments {
    pub fn run(self) -> Result<u8> {
        let name = Printable::path(&self.output);
        let format = self.format.or_else(|| format_of(&self.output)).with_context(|| {
            format!("'{name}' does not tell the format; end it in .html, .pftrace, .pprof, .folded, .svg or .parquet, or give --format")
        })?;
        let has_timeline = matches!(format, Format::Perfetto | Format::Html | Format::Parquet);
        ensure!(
            self.profile.is_none() || !has_timeline,
            "--profile is for pprof, folded and flamegraph; this format has all that it can show, so leave it out"
        );
        ensure!(
            !self.blocked || has_timeline,
            "--blocked is for Perfetto and HTML; in this format, --profile wall shows blocked time"
        );
        ensure!(
            self.table.is_none() || format == Format::Parquet,
            "--table is for Parquet; leave it out, or end the name in .parquet"
        );
        refuse_to_replace(&self.output, self.input.path())?;
        let mut destination = Destination::open_for_whole_file(&self.output)?;
        if matches!(format, Format::Perfetto | Format::Pprof | Format::Parquet) {
            destination = destination.refuse_terminal("give -o a file name, or pipe it on")?;
        }
        let (file, mut symbols) = self.symbols.open(self.input.path())?;
        let profile = self.profile.unwrap_or(ProfileKind::Cpu);
        say_omissions(&file.index.omissions);
        let coverage = Replay::new(&file).coverage;
        let not_shown = not_shown::lines(
            &export::blind_spots(coverage, format, profile, self.blocked),
            coverage,
        );
        let options = ExportOptions {
            file: &file,
            format,
            profile,
            table: self.table.unwrap_or_default(),
            closing_notes: &not_shown,
            event_name: self.event.as_deref(),
            filter: self.filter.filter(),
            shows_blocks: self.blocked,
        };
        warn_if_unmatched(&file, &options.filter)?;
        let mut out = BufWriter::with_capacity(128 << 10, destination.file()?);
        export::write(&options, &mut symbols, &mut out)
            .and_then(|()| Ok(out.flush()?))
            .map_err(|error| explain_full_disk(error, &self.output))?;
        // The HTML page already holds the notes about missing symbols.
        if format != Format::Html {
            say_notes(symbols.missing());
        }
        if format == Format::Parquet && unix_offset_ns(&file.index.contents.features).is_none() {
            say!(
                "Not shown: unix_ns, since the file has no wall-clock time (use perf record -k mono)"
            );
        }
        if destination.is_regular_file() {
            destination.put_in_place()?;
            let next = match format {
                Format::Perfetto => "; open it in the Perfetto UI".to_owned(),
                Format::Pprof => format!("; next: pprof -top {}", path_word(&self.output)),
                Format::Flamegraph | Format::Html => "; open it in a browser".to_owned(),
                Format::Parquet => "; query it with DuckDB or Spark".to_owned(),
                Format::Folded => String::new(),
            };
            say!("Wrote {name} ({}){next}", HumanBytes(out.get_ref().metadata()?.len()));
        }
        if format != Format::Html {
            not_shown.iter().for_each(|line| say!("{line}"));
        }
        Ok(FINE)
    }
}
