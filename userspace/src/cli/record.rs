//! The arguments of `perfweave record`, and how they become the options of a recording.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::common::{CacheArguments, block_on};
use super::perf_options::{AlwaysRecorded, ScopeArguments};
use super::request_options::RequestArguments;
use super::target::TargetArguments;
use super::values;
use crate::live::capture::sampling::{CallGraph, DEFAULT_HERTZ, Rate};
use crate::live::capture::target::Target;
use crate::live::record;
use crate::live::record::{Limit, Options, Policy};
use crate::live::session::{Capture, NAMING_MIN};
use crate::programs::runtimes::RUNTIMES;

const EXAMPLES: &str = "\
Examples:
  perfweave record --duration 3s            the whole machine, for three seconds
  perfweave record --full -p 1234           whole stacks of a stock binary, running and blocked
  perfweave record --full --request-label auto -p 1234
                                            each request of a server, for `perfweave requests`
  perfweave record -g -- make -j8           a command and its children, with call chains
  perfweave record -C 0 -- sleep 3          every task that runs on CPU 0, for three seconds
  perfweave record -p 1234 --only-target    one process, and only the switches it is part of
  perfweave record -e 'block:*' -e cycles   other tracepoints beside the scheduler's
  perfweave record --switch-output=1m --switch-max-files 10";

/// Record scheduler events and CPU samples to a perf.data file
///
/// Records until Ctrl-C, or until the duration, the command or the target ends. A target narrows
/// the samples; scheduler events stay machine-wide unless --only-target is given.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group(clap::ArgGroup::new("rotation").multiple(true)))]
pub struct Arguments {
    /// The file to write, or - for a pipe; one that exists becomes FILE.old
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    output: PathBuf,
    /// Compress with zstd
    #[arg(short = 'z', long)]
    compress: bool,
    #[arg(long, hide = true, value_name = "LEVEL", value_parser = clap::value_parser!(u8).range(..=22))]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "1")]
    compression_level: Option<u8>,
    /// Stop after this long, as in 500ms or 3s
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    duration: Option<Duration>,
    /// Print neither progress nor a summary
    #[arg(short, long)]
    quiet: bool,

    #[command(flatten)]
    target: TargetArguments,

    /// Record all that the reports can use: --call-graph unwind, --runtimes, --off-cpu, --irq and --sockets
    #[arg(long, conflicts_with = "no_sched", help_heading = "Events")]
    full: bool,
    /// Sample this event instead of cycles: a name of perf's, or subsystem:tracepoint with globs
    #[arg(short, long, value_delimiter = ',', help_heading = "Events")]
    event: Vec<String>,
    /// Samples a second on each CPU, or max; tracepoints stay unsampled
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = DEFAULT_HERTZ)]
    #[arg(value_parser = values::hertz, help_heading = "Events")]
    freq: u64,
    /// Take a sample every N events instead
    #[arg(short, long, value_name = "N", value_parser = values::positive::<u64>)]
    #[arg(conflicts_with = "freq", help_heading = "Events")]
    count: Option<u64>,
    /// Record call chains; the same as --call-graph fp
    #[arg(short = 'g', help_heading = "Events")]
    frame_pointers: bool,
    /// Record call chains by fp, fp,defer, unwind[,BYTES] or dwarf[,BYTES]; unwind needs no frame pointers
    #[arg(long, value_name = "METHOD", value_parser = values::call_graph, help_heading = "Events")]
    call_graph: Option<(CallGraph, u16)>,
    #[arg(long, help = runtimes_help(), help_heading = "Events")]
    runtimes: bool,
    /// Record the time of each hard and soft interrupt
    #[arg(long, conflicts_with = "no_sched", help_heading = "Events")]
    irq: bool,
    /// Record the stacks of blocks longer than MIN, and of their wakers [default: 1ms]
    #[arg(long, value_name = "MIN", value_parser = values::duration, conflicts_with = "no_sched")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "1ms", help_heading = "Events")]
    off_cpu: Option<Duration>,
    #[arg(long, hide = true, value_name = "MS", value_parser = values::milliseconds, requires = "off_cpu")]
    off_cpu_thresh: Option<Duration>,
    #[arg(long, hide = true, conflicts_with = "no_sched")]
    switch_events: bool,
    #[command(flatten)]
    scope: ScopeArguments,
    #[command(flatten)]
    _perfs: AlwaysRecorded,
    /// Take no CPU samples
    #[arg(short = 'n', long, help_heading = "Events")]
    no_samples: bool,
    /// Record no scheduler events
    #[arg(long, conflicts_with_all = ["request", "sockets", "request_label"], help_heading = "Events")]
    no_sched: bool,
    /// The size of each data ring on each CPU, in pages or as in 16M
    #[arg(short, long, value_name = "PAGES", value_parser = values::ring_bytes, help_heading = "Events")]
    mmap_pages: Option<usize>,

    #[command(flatten)]
    requests: RequestArguments,

    /// Begin a new file at SIGUSR2, or also after a size such as 100M or a time such as 30s
    #[arg(long, value_name = "signal|SIZE|TIME", value_parser = values::switch_limit, group = "rotation")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "signal", help_heading = "Rotation")]
    switch_output: Option<Limit>,
    /// Begin a new file when this event happens
    #[arg(
        long,
        value_name = "EVENT",
        value_delimiter = ',',
        group = "rotation",
        help_heading = "Rotation"
    )]
    switch_output_event: Vec<String>,
    /// Keep only the newest N finished files
    #[arg(long, value_name = "N", value_parser = values::positive::<usize>, requires = "rotation", help_heading = "Rotation")]
    switch_max_files: Option<usize>,

    /// A command to run and record; its exit status becomes perfweave's
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,

    #[command(flatten)]
    cache: CacheArguments,
}

fn runtimes_help() -> String {
    let titles = RUNTIMES.map(|runtime| runtime.title).join(", ");
    format!("Record the functions and tasks of programs that a runtime runs: {titles}")
}

impl Arguments {
    pub fn run(self) -> Result<u8> {
        let limit = self.switch_output.or(self.switch_output_event.first().map(|_| Limit::None));
        let (call_graph, frames_limit) = self.call_graph.unzip();
        ensure!(
            !self.runtimes || matches!(call_graph, None | Some(CallGraph::Unwind { .. })),
            "--runtimes needs --call-graph unwind, which it implies; leave the other method out"
        );
        let target = self.target.resolve(!self.command.is_empty())?;
        let program = self
            .command
            .first()
            .filter(|_| matches!(target, Target::Command))
            .map(OsString::as_os_str);
        let mut capture = Capture {
            uprobes: self.requests.uprobes(|| target.scope(), program)?,
            target,
            only_target: self.target.only_target,
            cpus: self.target.cpu,
            event_names: self.event,
            trigger_names: self.switch_output_event,
            rate: self.count.map_or(Rate::Hertz(self.freq), Rate::Period),
            call_graph: call_graph
                .or(self.runtimes.then_some(CallGraph::UNWIND))
                .or((self.frame_pointers && !self.full).then_some(CallGraph::FramePointers)),
            scope: self.scope.scope(frames_limit.unwrap_or(0)),
            wants_samples: !self.no_samples,
            wants_scheduler: !self.no_sched,
            times_interrupts: self.irq,
            off_cpu_min: self.off_cpu_thresh.or(self.off_cpu),
            watched_block_min: None,
            ongoing_block_min: None,
            throttle_check_gap: None,
            is_full: false,
            reads_runtimes: false,
            sockets: None,
            ring_bytes: self.mmap_pages,
            budget: record::BUDGET,
            avoided: 0,
        };
        if self.full {
            capture.make_full(NAMING_MIN)?;
        } else if self.runtimes {
            capture.read_runtimes();
        }
        self.requests
            .sockets(self.full)
            .map(|options| capture.follow_sockets(options))
            .transpose()?;
        capture.avoid_kernel_bugs();
        block_on(record::run(&Options {
            capture,
            output: self.output,
            compression_level: self
                .compression_level
                .or(self.compress.then_some(1))
                .filter(|&level| level > 0),
            rotation: limit.map(|limit| Policy { limit, max_files: self.switch_max_files }),
            duration: self.duration,
            command: self.command,
            build_id_cache: self.cache.root(),
            is_quiet: self.quiet,
        }))
    }
}
