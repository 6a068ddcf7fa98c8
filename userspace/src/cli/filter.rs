//! The filters that the commands share, spelt as `perf sched timehist` spells them.

use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::values;
use crate::format::side_band::Comm;
use crate::host::cgroup::recorded_paths;
use crate::host::cpus::CpuSet;
use crate::report::Filter;

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct ThreadArguments {
    /// Only these processes
    #[arg(short, long, value_name = "PIDS", value_delimiter = ',', value_parser = values::positive::<u32>)]
    pid: Vec<u32>,
    /// Only these threads
    #[arg(short, long, alias = "tids", value_name = "TIDS", value_delimiter = ',', value_parser = values::positive::<u32>)]
    tid: Vec<u32>,
    /// Only threads with one of these names
    #[arg(long, value_name = "NAMES", alias = "comms", short_alias = 'c')]
    comm: Vec<OsString>,
    /// Only threads in this cgroup and its descendants
    #[arg(short = 'G', long, value_name = "PATH")]
    pub cgroup: Vec<PathBuf>,
}

impl ThreadArguments {
    pub fn filter(&self) -> Filter {
        // A name may itself hold a comma.
        let lists = self.comm.iter().map(|list| list.as_bytes());
        let names = lists.flat_map(|list| list.split(|&byte| byte == b',').chain([list]));
        Filter {
            pids: self.pid.clone(),
            tids: self.tid.clone(),
            comms: names.map(|name| Comm::new(name).bytes().to_vec()).collect(),
            cgroups: self.cgroup.iter().flat_map(|name| recorded_paths(name)).collect(),
            ..Filter::default()
        }
    }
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
