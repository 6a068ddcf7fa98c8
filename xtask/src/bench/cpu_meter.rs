//! Counts the CPU time of scripts and all that they start, dead or alive, in a cgroup of their own.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

pub struct CpuMeter {
    pub cgroup: PathBuf,
}

impl CpuMeter {
    pub fn new(name: &str) -> Result<Self> {
        let mounts = fs::read_to_string("/proc/mounts")?;
        let root =
            mounts.lines().find_map(|line| line.split_once(" cgroup2 ")?.0.split(' ').nth(1));
        let cgroup = PathBuf::from(root.context("the benchmarks need cgroup v2 mounted")?)
            .join(format!("perfweave-bench-{}-{name}", std::process::id()));
        fs::create_dir(&cgroup).with_context(|| format!("cannot make {}", cgroup.display()))?;
        Ok(Self { cgroup })
    }

    /// The script, made to count here.
    pub fn metered(&self, script: &str) -> String {
        format!("echo $$ >{}/cgroup.procs\n{script}", self.cgroup.display())
    }

    pub fn total_us(&self) -> Result<f64> {
        let stat = fs::read_to_string(self.cgroup.join("cpu.stat"))?;
        let usage = stat.lines().find_map(|line| line.strip_prefix("usage_usec "));
        Ok(usage.context("cpu.stat has no usage")?.parse()?)
    }
}

impl Drop for CpuMeter {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir(&self.cgroup) {
            eprintln!("cannot remove {}: {error}", self.cgroup.display());
        }
    }
}
