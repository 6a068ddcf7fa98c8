//! What can be known of a saved file's tasks beyond its own side-band. Each source answers only
//! for the program that was running at the time, and none makes a mapping up.

mod donor;
mod proc;
mod switch_names;

use std::io;

use anyhow::Result;

use super::SavedFile;
use super::scheduler_events::NamedSwitch;
use crate::event::{Event, MapListing, Provenance};
use crate::format::record::TaskId;
use crate::format::side_band::Comm;
use crate::pipeline::Sink;
use crate::pipeline::synthesize::{Mender, Witness};
use crate::pipeline::task_table::TaskTable;
use donor::{Donor, News};
use proc::LiveProcesses;
pub use proc::check_same_boot;
use switch_names::PayloadNames;

pub struct Evidence<'a> {
    payloads: Option<PayloadNames<'a>>,
    donors: Vec<Donor<'a>>,
    live: Option<LiveProcesses<'a>>,
}

impl<'a> Evidence<'a> {
    pub fn gather(file: &'a SavedFile, donors: &'a [SavedFile], is_live: bool) -> Result<Self> {
        Ok(Self {
            payloads: PayloadNames::of(file),
            donors: donors.iter().map(|donor| Donor::new(donor, file)).collect::<Result<_>>()?,
            live: is_live.then(|| LiveProcesses::new(file)).transpose()?,
        })
    }

    /// Brings the evidence up to the event's time, then mends it. Returns the switch that it is.
    #[inline]
    pub fn mend(
        mender: &mut Mender<Self, impl Sink>,
        event: Event,
    ) -> io::Result<Option<NamedSwitch>> {
        for index in 0..mender.witness.donors.len() {
            while let Some(news) = mender.witness.donors[index].next_news(event.time_ns)? {
                match news {
                    News::Name(tid, comm) => mender.correct_name(tid, comm),
                    News::Mappings(pid) => mender.doubt_mappings(pid),
                }
            }
        }
        let switch = mender.witness.payloads.as_mut().and_then(|payloads| payloads.note(&event));
        if let Some(named) = switch
            .as_ref()
            .filter(|_| mender.witness.payloads.as_ref().is_some_and(PayloadNames::is_trusted))
        {
            mender.correct_name(named.switch.prev.tid, named.prev_comm);
            mender.correct_name(named.switch.next_tid, named.next_comm);
        }
        mender.push(event);
        Ok(switch)
    }
}

impl Witness for Evidence<'_> {
    const INVITES_INFERENCE: bool = true;

    fn name(
        &mut self,
        task: TaskId,
        time_ns: u64,
        tasks: &TaskTable,
    ) -> Option<(TaskId, Comm, Provenance)> {
        let found = self.payloads.as_ref().and_then(|payloads| payloads.past(task.tid));
        let found =
            found.or_else(|| self.donors.iter().find_map(|donor| donor.name(task, time_ns, tasks)));
        let found = found.or_else(|| self.payloads.as_mut()?.future(task, time_ns));
        let (comm, provenance) = found.or_else(|| self.live.as_mut()?.name(task, time_ns))?;
        Some((task, comm, provenance))
    }

    fn mappings(
        &mut self,
        task: TaskId,
        time_ns: u64,
        tasks: &TaskTable,
    ) -> Option<(MapListing, Provenance)> {
        let donated = self.donors.iter().find_map(|donor| donor.mappings(task.pid, time_ns, tasks));
        let (mappings, provenance) =
            donated.or_else(|| self.live.as_mut()?.mappings(task, time_ns))?;
        Some((MapListing { mappings, read_ns: time_ns }, provenance))
    }
}
