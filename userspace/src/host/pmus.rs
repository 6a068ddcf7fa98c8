//! Finds the processor's own performance monitoring units (PMUs). A hybrid processor has one PMU for each kind of core.

use std::path::Path;
use std::sync::LazyLock;

use super::{entries_of, read_text};
use crate::events::cpus::CpuSet;
use crate::events::perf_data::attr::{Attr, kind};

const DEVICES: &str = "/sys/bus/event_source/devices";

pub struct Pmus {
    /// The PMUs that serve only some CPUs, each as its event type and the CPUs that it serves.
    partial: Vec<(u32, CpuSet)>,
    /// Whether the processor has any PMU. Most virtual machines have none.
    pub exist: bool,
}

impl Pmus {
    pub fn of_this_machine() -> &'static Self {
        static PMUS: LazyLock<Pmus> = LazyLock::new(|| Pmus::under(DEVICES.as_ref()));
        &PMUS
    }

    /// Reads the PMUs in the folder `devices`. PMUs outside the cores are skipped, because they have a `cpumask` file
    /// and no `cpus` file.
    fn under(devices: &Path) -> Self {
        let read = |folder: &Path| {
            let event_type = read_text(folder.join("type"))?.parse().ok()?;
            Some((event_type, read_text(folder.join("cpus"))?.parse().ok()?))
        };
        let partial: Vec<_> =
            entries_of(devices).filter_map(|folder| read(&folder.path())).collect();
        Self { exist: !partial.is_empty() || devices.join("cpu").exists(), partial }
    }

    pub fn is_hybrid(&self) -> bool {
        self.partial.len() > 1
    }

    /// Returns the attr with which to open an event on `cpu`. On a hybrid processor, the kernel picks a named event's
    /// PMU by the CPU, but gives every raw event to the first PMU. So a raw event gets the type of the PMU that serves
    /// `cpu`.
    pub fn attr_for(&self, attr: Attr, cpu: u32) -> Attr {
        let own = self.partial.iter().find(|(_, cpus)| cpus.0.contains(&cpu));
        match own.filter(|_| attr.kind == kind::RAW && self.is_hybrid()) {
            Some(&(kind, _)) => Attr { kind, ..attr },
            None => attr,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_raw_event_goes_to_the_unit_of_its_cpu() {
        let devices = tempfile::tempdir().unwrap();
        assert!(!Pmus::under(devices.path()).exist);
        for (name, event_type, list, cpus) in [
            ("cpu_core", "4", "cpus", "0-15"),
            ("cpu_atom", "10", "cpus", "16-23"),
            ("power", "21", "cpumask", "16"),
        ] {
            let folder = devices.path().join(name);
            std::fs::create_dir(&folder).unwrap();
            std::fs::write(folder.join("type"), event_type).unwrap();
            std::fs::write(folder.join(list), cpus).unwrap();
        }
        let pmus = Pmus::under(devices.path());
        let kinds = |kind| [0, 16].map(|cpu| pmus.attr_for(Attr::new(kind, 0xc0), cpu).kind);
        assert_eq!([kinds(kind::RAW), kinds(kind::HARDWARE)], [[4, 10], [0, 0]]);
        assert!(pmus.exist);
    }
}
