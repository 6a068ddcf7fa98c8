//! The arguments of `perfweave watch`, which saves the recent past when a thread waits too long.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::common::{CacheArguments, FINE, block_on};
use super::filter::{ThreadArguments, with_descendants};
use super::perf_options::AlwaysRecorded;
use super::request_options::RequestArguments;
use super::values;
use crate::host::sys::duration_ns;
use crate::live::capture::sampling::CallGraph;
use crate::live::capture::sockets::SocketOptions;
use crate::live::live_filter::scope_of;
use crate::live::watch;
use crate::live::watch::{Options, Rules};

const EXAMPLES: &str = "\
Examples:
  perfweave watch --dir incidents                          any wait of 50 ms or more
  perfweave watch --dir incidents --comm nginx --threshold 10ms
  perfweave watch --dir incidents --comm nginx --blocked 100ms
  perfweave watch --dir incidents --full -G shop --request-label auto --slow-request 200ms
  perfweave watch --dir incidents -G /system.slice --listen 9464";

/// Keep the recent past in memory, and save it when a thread waits too long
///
/// Writes nothing while all is well. An incident is a perf.data of the whole machine, with the
/// output of `explain --json` beside it. SIGUSR2 saves one too. The filters choose whose waits count.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("pid", with_descendants))]
pub struct Arguments {
    /// The folder for incidents; it is made if it is missing
    #[arg(long, value_name = "DIR")]
    dir: PathBuf,
    /// A wait for a CPU that is an incident
    #[arg(long, value_name = "TIME", default_value = "50ms", value_parser = values::duration)]
    threshold: Duration,
    /// A stall on a lock, a disk or another task that is an incident too, ended or not; this turns --sockets on
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    blocked: Option<Duration>,
    /// How much to save from before the wait passed the threshold
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = values::duration_or_zero)]
    before: Duration,
    /// How much to save from after it
    #[arg(long, value_name = "TIME", default_value = "500ms", value_parser = values::duration_or_zero)]
    after: Duration,
    /// How long after an incident further waits are only counted
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = values::duration_or_zero)]
    cooldown: Duration,
    /// The most that incidents take; the oldest are deleted
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = values::bytes)]
    max_disk: u64,
    /// The most memory to use, the kernel's rings included
    #[arg(long, value_name = "SIZE", default_value = "128MiB", value_parser = values::bytes)]
    max_memory: u64,
    /// Serve OpenMetrics at /metrics; a bare port is on loopback
    #[arg(long, value_name = "ADDR", value_parser = values::address)]
    listen: Option<SocketAddr>,
    /// Keep all that the reports can use: unwound stacks with runtimes' frames, the names and stacks of blocks, and interrupts
    #[arg(long)]
    full: bool,
    /// Stack samples a second on each CPU
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 199, value_parser = values::hertz)]
    freq: u64,
    /// Take stacks by fp, or by unwind[,BYTES], which needs no frame pointers
    #[arg(long, value_name = "METHOD", default_value = "fp", value_parser = values::call_graph_to_watch)]
    #[arg(default_value_if("full", "true", "unwind"))]
    call_graph: CallGraph,
    /// Record the time of each hard and soft interrupt
    #[arg(long)]
    irq: bool,
    /// Stop after this long, as in 90s or 1h
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    requests: RequestArguments,
    /// A request that is an incident too, ended or not; without --request, this turns --sockets on
    #[arg(long, value_name = "TIME", value_parser = values::duration, help_heading = "Requests")]
    slow_request: Option<Duration>,
    #[arg(short, long, hide = true, short_alias = 'g')]
    all_cpus: bool,
    #[command(flatten)]
    _perfs: AlwaysRecorded,
    #[command(flatten)]
    threads: ThreadArguments,
    #[command(flatten)]
    cache: CacheArguments,
}

impl Arguments {
    pub fn run(self) -> Result<u8> {
        let filter = self.threads.live_filter()?;
        let uprobes = self.requests.uprobes(|| scope_of(&filter), None)?;
        let is_implied = self.full
            || self.blocked.is_some()
            || (self.slow_request.is_some() && uprobes.is_none());
        let sockets = self.requests.sockets(is_implied);
        let sockets = sockets
            .map(|sockets| SocketOptions { needs_marks: filter.has_thread_filter(), ..sockets });
        let rules = Rules {
            filter,
            threshold_ns: duration_ns(self.threshold),
            blocked_ns: self.blocked.map(duration_ns),
            slow_request_ns: self.slow_request.map(duration_ns),
            before_ns: duration_ns(self.before),
            after_ns: duration_ns(self.after),
            cooldown_ns: duration_ns(self.cooldown),
        };
        let options = Options {
            rules,
            folder: self.dir,
            max_disk_bytes: self.max_disk,
            max_memory_bytes: self.max_memory,
            listen: self.listen,
            hertz: self.freq,
            call_graph: self.call_graph,
            times_interrupts: self.irq,
            is_full: self.full,
            marks_requests: uprobes.is_some(),
            sockets,
            duration: self.duration,
            build_id_cache: self.cache.root(),
        };
        block_on(async { watch::run(&options, uprobes).await.map(|()| FINE) })
    }
}
