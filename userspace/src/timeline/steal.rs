//! Handles the time that the hypervisor takes from a running thread.

use super::causes::{Outcome, close};
use super::model::Model;
use super::observer::Observer;
use super::thread_state::Entry;

impl<O: Observer> Model<O> {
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
}
