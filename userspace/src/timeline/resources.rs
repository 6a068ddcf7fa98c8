//! Handles the facts that say more about a block or a run: the names of resources, reclaim and steal.

use std::sync::Arc;

use super::causes::{Outcome, close};
use super::model::Model;
use super::observer::Observer;
use super::segments::{Cause, Resource, ResourceDetails, Segment, State, Thread};
use super::stalls::Sleep;
use super::thread_state::{Entry, Status};
use crate::events::perf_data::record::TaskId;
use crate::events::perf_data::side_band::Comm;
use crate::events::perfweave_events::{Reclaim, ResourceName, Stalled};
use crate::events::{BlockClass, Purpose};

impl<O: Observer> Model<O> {
    pub(super) fn on_resource_name(&mut self, named: &ResourceName) {
        let &ResourceName { tid, call, disk, holder_tid, holder_comm, .. } = named;
        let holder = (holder_tid != 0).then(|| {
            if holder_comm != Comm::default() {
                self.threads.set_name(holder_tid, holder_comm, &mut self.cpus);
            }
            self.identify(TaskId { pid: TaskId::NO_ID, tid: holder_tid }, None).thread.clone()
        });
        if let Some(entry @ Entry { status: Status::Blocked(_), .. }) =
            self.threads.entries.get_mut(tid)
        {
            let disk_users = match disk.bytes() {
                [] => Vec::new(),
                _ => self.disk_uses.largest_users(disk, entry.since_ns),
            };
            let name = named.name.clone();
            entry.block_details =
                Some(Arc::new(ResourceDetails { name, call, disk, holder, disk_users }));
        }
    }

    pub(super) fn on_stalled(&mut self, &Stalled { tid, kind }: &Stalled) {
        let (now_ns, entry) =
            (self.now_ns, self.identify(TaskId { pid: TaskId::NO_ID, tid }, None));
        if matches!(entry.status, Status::Unfollowed) {
            let sleep = Sleep::of_class(BlockClass::of_stall(kind));
            (entry.status, entry.since_ns) = (Status::Blocked(sleep), now_ns);
        }
    }

    pub(super) fn on_reclaim(&mut self, reclaim: &Reclaim, cpu: u32) {
        let (now_ns, lossy_until_ns) = (self.now_ns, self.cpus.lossy_until_ns(cpu));
        let Some(entry) = self.threads.entries.get_mut(reclaim.tid) else { return };
        if entry.is_running_on(cpu) && entry.since_ns >= lossy_until_ns {
            close(entry, now_ns, Outcome::Ran { cpu }, None, &mut self.outlet);
        }
        entry.is_reclaiming = !reclaim.is_end;
        if entry.is_reclaiming {
            let name = match reclaim.cgroup_id {
                0 => b"the whole machine",
                _ => &reclaim.path[..],
            };
            if entry.last_reclaim.as_ref().is_none_or(|last| last.name != name) {
                let details = ResourceDetails { name: name.into(), ..ResourceDetails::default() };
                entry.last_reclaim = Some(Arc::new(details));
            }
        }
    }

    /// Marks the last `stolen_ns` of the CPU's current run as stolen. The kernel says only that the time was taken
    /// since it last read the steal clock, so the model puts the stolen time at the end.
    pub(super) fn on_steal(&mut self, stolen_ns: u64, cpu: u32) {
        let (now_ns, history) = (self.now_ns, self.cpus.of(cpu));
        let entry = history.current_tid.and_then(|tid| self.threads.entries.get_mut(tid));
        let is_sure = |entry: &&mut Entry| {
            entry.is_running_on(cpu) && entry.since_ns >= history.lossy_until_ns
        };
        if let Some(entry) = entry.filter(is_sure) {
            let start_ns = now_ns.saturating_sub(stolen_ns).max(entry.since_ns);
            close(entry, start_ns, Outcome::Ran { cpu }, None, &mut self.outlet);
            close(entry, now_ns, Outcome::Stolen { cpu }, None, &mut self.outlet);
        }
    }

    /// Returns the stalls on a resource that the probes have found in progress, and that have not ended by `time_ns`.
    /// Each segment spans all the tries of its wait.
    pub fn ongoing_stalls(&self, time_ns: u64) -> impl Iterator<Item = (&Arc<Thread>, Segment)> {
        self.threads.entries.values().filter_map(move |entry| {
            let (Status::Blocked(sleep), Some(details)) = (entry.status, &entry.block_details)
            else {
                return None;
            };
            let span = entry.blocks.first_try_ns(sleep.class, entry.since_ns)..time_ns;
            let resource =
                Some(Resource { kind: sleep.class.kind()?, details: Some(details.clone()) });
            let segment =
                Segment { resource, ..Segment::new(span, State::Blocked, Cause::Unknown, None) };
            (sleep.class.purpose() == Purpose::Resource && self.is_whole(entry))
                .then_some((&entry.thread, segment))
        })
    }
}
