//! Reads the sets of online and possible CPUs from sysfs.

use anyhow::{Context, Result, anyhow};

use crate::events::cpus::CpuSet;

impl CpuSet {
    pub fn online() -> Result<Self> {
        Self::from_sysfs("online")
    }

    /// Returns every CPU that could ever come online.
    pub fn possible() -> Result<Self> {
        Self::from_sysfs("possible")
    }

    fn from_sysfs(name: &str) -> Result<Self> {
        let path = format!("/sys/devices/system/cpu/{name}");
        let text = crate::host::read_text(&path)
            .with_context(|| format!("cannot read {path}; mount sysfs on /sys"))?;
        text.parse().map_err(|problem| anyhow!("{path}: {problem}"))
    }
}
