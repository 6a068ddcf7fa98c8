//! Which tasks a recording is about.

use anyhow::{Context, Result, bail};

use crate::host::cgroup::pids_within;
use crate::host::cgroup_target::Cgroup;
use crate::host::process::Proc;
use crate::host::sys::descriptor_path;
use crate::programs::uprobes::Scope;

pub enum Target {
    Everything,
    /// These processes and their descendants, both those that are running and those yet to start.
    Processes(Vec<u32>),
    Threads(Vec<u32>),
    /// This cgroup and its descendants.
    Cgroup(Cgroup),
    /// The command that perfweave launches, with the processes that it starts.
    Command,
}

impl Target {
    pub fn processes(pids: Vec<u32>) -> Result<Self> {
        for &pid in &pids {
            let found = Proc::mounted()
                .task(pid)
                .with_context(|| format!("there is no process {pid}; `ps -e` lists them"))?;
            if found.pid != pid {
                bail!(
                    "{pid} is a thread of process {}; use -t {pid} or -p {}",
                    found.pid,
                    found.pid
                );
            }
        }
        Ok(Self::Processes(pids))
    }

    pub fn threads(tids: Vec<u32>) -> Result<Self> {
        match tids.iter().find(|&&tid| Proc::mounted().task(tid).is_none()) {
            Some(tid) => bail!("there is no thread {tid}; `ps -eL` lists them"),
            None => Ok(Self::Threads(tids)),
        }
    }

    /// Returns whether every process or thread that was named has ended. Other targets never end.
    pub fn has_ended(&self) -> bool {
        let proc = Proc::mounted();
        match self {
            Self::Processes(pids) => !pids.iter().any(|&pid| proc.is_process_alive(pid)),
            Self::Threads(tids) => !tids.iter().any(|&tid| proc.is_thread_alive(tid)),
            _ => false,
        }
    }

    /// Returns the processes whose binaries `--request` looks at.
    pub fn scope(&self) -> Scope {
        match self {
            Self::Everything | Self::Command => {
                Scope { pids: Proc::mounted().pids(), is_chosen: false }
            }
            Self::Cgroup(cgroup) => {
                let pids = pids_within(&descriptor_path(&cgroup.folder));
                Scope { is_chosen: !pids.is_empty(), pids }
            }
            Self::Processes(_) | Self::Threads(_) => {
                Scope { pids: self.running_pids(), is_chosen: true }
            }
        }
    }

    /// Returns the processes that are running now and may be sampled.
    pub fn running_pids(&self) -> Vec<u32> {
        let proc = Proc::mounted();
        match self {
            Self::Everything | Self::Cgroup(_) => proc.pids(),
            Self::Processes(pids) => proc.with_descendants(pids),
            Self::Threads(tids) => {
                tids.iter().filter_map(|&tid| Some(proc.task(tid)?.pid)).collect()
            }
            Self::Command => Vec::new(),
        }
    }
}
