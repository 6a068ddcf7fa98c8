//! What several commands share: exit statuses, options, and ways to print.

use std::io;
use std::path::{Path, PathBuf};

use super::perf_options::AlwaysRead;
use crate::host::limits;
use crate::programs::binaries::cache::BuildIdCache;
use crate::programs::binaries::debuginfod::Debuginfod;
use crate::programs::binaries::finder::Search;
use crate::programs::symbols::{Detail, Missing, Symbols};
use crate::recording::read::{Omissions, SavedFile};
use crate::text::{say, terminal};
use crate::views::text::omissions;

pub const FINE: u8 = 0;
pub const FINDINGS: u8 = 1;
pub const ERROR: u8 = 2;

#[derive(clap::Args)]
pub struct Input {
    /// The recording or archive to read, or - for standard input
    #[arg(value_name = "FILE", conflicts_with = "input")]
    file: Option<PathBuf>,
    /// The same, as perf takes it
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    input: PathBuf,
    #[command(flatten)]
    _perfs: AlwaysRead,
}

impl Input {
    pub fn path(&self) -> &Path {
        self.file.as_ref().unwrap_or(&self.input)
    }
}

#[derive(clap::Args)]
pub struct SearchArguments {
    /// Where the recording's binaries were copied [default: ~/.debug]
    #[arg(long, value_name = "DIR")]
    buildid_dir: Option<PathBuf>,
}

impl SearchArguments {
    pub fn search(&self) -> anyhow::Result<Search> {
        // The limit on open files is raised, because each binary that is read stays open.
        limits::raise();
        let cache_root = Some(self.buildid_dir.clone().unwrap_or_else(BuildIdCache::default_root));
        Ok(Search { cache_root, debuginfod: Debuginfod::from_environment()?, keeps_found: false })
    }
}

#[derive(clap::Args)]
pub struct SymbolArguments {
    #[command(flatten)]
    search: SearchArguments,
    /// Leave out inlined frames, files and lines, and so read no DWARF
    #[arg(long, overrides_with = "inline")]
    no_inline: bool,
    #[arg(long, hide = true)]
    inline: bool,
}

impl SymbolArguments {
    pub fn buildid_dir(&self) -> Option<&Path> {
        self.search.buildid_dir.as_deref()
    }

    pub fn open(&self, input: &Path) -> anyhow::Result<(SavedFile, Symbols)> {
        let file = SavedFile::open_with(input, self.search.search()?)?;
        let detail = if self.no_inline { Detail::Functions } else { Detail::Lines };
        let symbols = Symbols::new(&file.index.kernel, file.finder.clone(), detail);
        Ok((file, symbols))
    }
}

/// Prints what a file lacks, and then runs `report`. A JSON report holds the omissions under a key of its own, so with
/// `is_json` they are printed only if the report fails.
pub fn after_omissions<T>(
    omissions: &Omissions,
    is_json: bool,
    report: impl FnOnce() -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    if is_json {
        return report().inspect_err(|_| say_omissions(omissions));
    }
    omissions::print(&mut io::stdout(), omissions)?;
    report()
}

/// Says on standard error what the file lacks, for a command whose output is not text for people.
pub fn say_omissions(omissions: &Omissions) {
    omissions.sentence().iter().for_each(|sentence| say!("{}", terminal::wrapped(sentence)));
}

/// Says which files lack symbols, on standard error.
pub fn say_notes(missing: &Missing) {
    missing.notes().iter().for_each(|note| say!("{}", terminal::wrapped(note)));
}

#[derive(clap::Args)]
#[command(next_help_heading = "Symbols")]
pub struct CacheArguments {
    /// Where to copy the binaries that samples hit [default: ~/.debug]
    #[arg(long, value_name = "DIR")]
    buildid_dir: Option<PathBuf>,
    /// Copy no binaries
    #[arg(
        short = 'N',
        long,
        short_alias = 'B',
        alias = "no-buildid",
        conflicts_with = "buildid_dir"
    )]
    no_buildid_cache: bool,
}

impl CacheArguments {
    pub fn root(self) -> Option<PathBuf> {
        (!self.no_buildid_cache)
            .then(|| self.buildid_dir.unwrap_or_else(BuildIdCache::default_root))
    }
}

pub fn block_on(command: impl Future<Output = anyhow::Result<u8>>) -> anyhow::Result<u8> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}

pub fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    Ok(print_text(|out| {
        serde_json::to_writer_pretty(&mut *out, value)?;
        io::Write::write_all(out, b"\n")
    })?)
}

/// Prints a report on standard output.
pub fn print_text(write: impl FnOnce(&mut Stdout) -> io::Result<()>) -> io::Result<()> {
    let mut out = io::BufWriter::with_capacity(64 << 10, io::stdout().lock());
    write(&mut out).and_then(|()| io::Write::flush(&mut out))
}

type Stdout = io::BufWriter<io::StdoutLock<'static>>;
