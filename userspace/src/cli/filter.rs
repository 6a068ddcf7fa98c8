//! The filters that the commands share, spelt as `perf sched timehist` spells them.

use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::Result;

use super::values;
use crate::analysis::{Filter, unmatched};
use crate::events::cpus::CpuSet;
use crate::events::name_pattern::CommPattern;
use crate::host::cgroup_target;
use crate::live::live_filter;
use crate::recording::read::SavedFile;
use crate::text::say;

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct ThreadArguments {
    /// Only these processes, without their children
    #[arg(short, long, value_name = "PIDS", value_delimiter = ',', value_parser = values::id)]
    pid: Vec<u32>,
    /// Only these threads
    #[arg(short, long, alias = "tids", value_name = "TIDS", value_delimiter = ',', value_parser = values::id)]
    tid: Vec<u32>,
    /// Only threads with one of these names, as in nginx,worker-*; the kernel keeps 15 bytes of a name
    #[arg(long, value_name = "NAMES", alias = "comms", short_alias = 'c')]
    comm: Vec<OsString>,
    /// Only threads in or below this cgroup: a path, or a namespace, pod, container or unit, as in shop/api-*
    #[arg(short = 'G', long, value_name = "PATH")]
    cgroup: Vec<PathBuf>,
}

/// Rewrites the help of `-p` for a live view, which follows a process's descendants. Reports cannot do that, because a
/// file does not say who is whose child.
pub fn with_descendants(pid: clap::Arg) -> clap::Arg {
    pid.help("Only these processes and their descendants")
}

impl ThreadArguments {
    pub fn filter(&self) -> Filter {
        Filter {
            pids: self.pid.iter().copied().collect(),
            tids: self.tid.clone(),
            comms: self.comm.iter().map(|list| CommPattern::new(list.as_bytes())).collect(),
            cgroups: self.cgroup.iter().map(|name| cgroup_target::pattern(name)).collect(),
            ..Filter::default()
        }
    }

    /// Returns the filter once it has been checked against this machine.
    pub fn live_filter(&self) -> Result<Filter> {
        let filter = self.filter();
        live_filter::check(&filter, &self.cgroup)?;
        Ok(filter)
    }
}

pub const WITHOUT_CHILDREN: &str =
    "here -p is that process without its children; for a server that forks, use --comm or -G";

/// Warns with the reason if the filter selects nothing in the file. Returns whether it warned.
pub fn warn_if_unmatched(file: &SavedFile, filter: &Filter) -> Result<bool> {
    Ok(unmatched::reason(file, filter)?.inspect(|reason| say!("perfweave: {reason}")).is_some())
}

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct FilterArguments {
    #[command(flatten)]
    threads: ThreadArguments,
    /// Only runs and waits on these CPUs, as in 0-3,8
    #[arg(short = 'C', long, aliases = ["CPU", "cpus"], value_name = "CPUS")]
    cpu: Option<CpuSet>,
    /// Only this span, in the recording's seconds; either end may be left out
    #[arg(long, value_name = "START,STOP", value_parser = values::time_span)]
    time: Option<Range<u64>>,
}

impl FilterArguments {
    pub fn filter(&self) -> Filter {
        let window = self.time.clone().unwrap_or(0..u64::MAX);
        Filter { cpus: self.cpu.clone(), window, ..self.threads.filter() }
    }
}
