//! The options that choose which tasks `record` samples. They combine as in `perf record`, except where
//! `docs/coming-from-perf.md` says otherwise.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::values;
use crate::events::cpus::CpuSet;
use crate::host::cgroup_target::Cgroup;
use crate::live::capture::target::Target;
use crate::text::say;

#[derive(clap::Args)]
pub struct TargetArguments {
    /// Sample every task, even when a command is given
    #[arg(short, long, help_heading = "Target")]
    all_cpus: bool,
    /// Sample these processes and their descendants, running or yet to start
    #[arg(short, long, value_name = "PIDS", value_delimiter = ',', value_parser = values::id)]
    #[arg(group = "tasks", help_heading = "Target")]
    pid: Vec<u32>,
    /// Sample these threads
    #[arg(short, long, value_name = "TIDS", value_delimiter = ',', value_parser = values::id)]
    #[arg(group = "tasks", help_heading = "Target")]
    tid: Vec<u32>,
    /// Sample this cgroup and its descendants: a path, or a pod, container or unit
    #[arg(short = 'G', long, value_name = "PATH", group = "tasks", help_heading = "Target")]
    cgroup: Option<PathBuf>,
    /// Sample on these CPUs only, as in 0-3,8; without -p, -t or -G, every task there
    #[arg(short = 'C', long, value_name = "CPUS", help_heading = "Target")]
    pub cpu: Option<CpuSet>,
    /// Drop the scheduler events that involve no target task; with -C, the command stays the target
    #[arg(long, help_heading = "Target")]
    pub only_target: bool,
}

impl TargetArguments {
    /// Returns the target that the options choose. A command that is not the target only sets the length of the
    /// recording.
    pub fn resolve(&self, has_command: bool) -> Result<Target> {
        if let Some(path) = &self.cgroup {
            return Ok(Target::Cgroup(Cgroup::find(path)?));
        }
        let (target, option) = match (&self.pid[..], &self.tid[..]) {
            ([], []) => return self.command_or_everything(has_command),
            (pids, []) => (Target::processes(pids.to_vec())?, "-p"),
            (_, tids) => (Target::threads(tids.to_vec())?, "-t"),
        };
        if self.all_cpus {
            say!("perfweave: {option} overrides -a, as in perf");
        }
        Ok(target)
    }

    fn command_or_everything(&self, has_command: bool) -> Result<Target> {
        if has_command && !self.all_cpus && (self.cpu.is_none() || self.only_target) {
            return Ok(Target::Command);
        }
        ensure!(
            !self.only_target,
            "--only-target needs a target; add -p, -t or -G, or a command without -a"
        );
        Ok(Target::Everything)
    }
}
