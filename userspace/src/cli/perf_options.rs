//! The options of perf that perfweave accepts but hides from its help. `docs/coming-from-perf.md` lists them.

use std::ffi::OsString;

use clap::error::ErrorKind;

use crate::events::perf_data::attr::{CLOCK_MONOTONIC, flag};
use crate::live::capture::sampling::Scope;

/// Those of `perf record` that ask for what perfweave does anyway.
#[derive(clap::Args)]
pub struct AlwaysRecorded {
    #[arg(short = 'k', long, value_name = "CLOCK", value_parser = monotonic, hide = true)]
    clockid: Option<i32>,
    #[arg(long, hide = true, short_aliases = ['P', 'R', 'f'], short = 'T', aliases = [
        "period", "raw-samples", "sample-cpu", "sample-identifier", "timestamp-boundary",
        "buildid-all", "buildid-mmap", "all-cgroups", "force",
    ])]
    timestamp: bool,
}

#[derive(clap::Args)]
pub struct ScopeArguments {
    #[arg(long, hide = true)]
    all_user: bool,
    #[arg(long, hide = true, conflicts_with = "all_user")]
    all_kernel: bool,
    #[arg(long, hide = true)]
    user_callchains: bool,
    #[arg(long, hide = true, conflicts_with = "user_callchains")]
    kernel_callchains: bool,
}

impl ScopeArguments {
    pub fn scope(&self, frames_limit: u16) -> Scope {
        let flags = [
            (self.all_user, flag::EXCLUDE_KERNEL),
            (self.all_kernel, flag::EXCLUDE_USER),
            (self.user_callchains, flag::EXCLUDE_CALLCHAIN_KERNEL),
            (self.kernel_callchains, flag::EXCLUDE_CALLCHAIN_USER),
        ];
        let excluded = flags.iter().filter(|(is_given, _)| *is_given).map(|(_, flag)| flag).sum();
        Scope { excluded, frames_limit }
    }
}

/// Those of perf's readers that ask for what perfweave does anyway.
#[derive(clap::Args)]
pub struct AlwaysRead {
    #[arg(short, long, hide = true, alias = "stdio")]
    force: bool,
}

fn monotonic(text: &str) -> Result<i32, String> {
    match text.trim().to_ascii_lowercase().trim_start_matches("clock_") {
        "mono" | "monotonic" | "1" => Ok(CLOCK_MONOTONIC),
        _ => Err("the probes' clock is CLOCK_MONOTONIC; write mono, or leave it out".to_owned()),
    }
}

/// Parses the command line, and accepts a compression level straight after `-z`, as perf does. clap cannot do that for
/// an option whose value is optional. So words such as `-z3` are rewritten one at a time, and only for as long as clap
/// refuses the line, which leaves the words of a launched command alone.
pub fn parse_with_levels<P>(
    mut words: Vec<OsString>,
    parse: impl Fn(&[OsString]) -> Result<P, clap::Error>,
) -> Result<P, clap::Error> {
    let spelt_out = |word: &OsString| {
        let (flags, level) = word.to_str()?.strip_prefix('-')?.split_once('z')?;
        let level = format!("--compression-level={}", level.parse::<u8>().ok()?);
        flags
            .chars()
            .all(|flag| "agnqvNBTPRf".contains(flag))
            .then(|| [format!("-{flags}z"), level])
    };
    loop {
        let outcome = parse(&words);
        let is_refused =
            outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::UnknownArgument);
        let first = words.iter().enumerate().find_map(|(at, word)| Some((at, spelt_out(word)?)));
        let Some((at, two_words)) = first.filter(|_| is_refused) else { return outcome };
        words.splice(at..=at, two_words.map(OsString::from));
    }
}
