//! Follows a request by its task, where a runtime moves tasks of its own from thread to thread.
//!
//! The task that reads a request owns it. A switch between tasks never reaches the kernel, so the recording has only
//! *sightings*: a task on a thread, at samples and at sockets, and a task that is parked.
//!
//! | Two sightings in a row on a thread are of | The time between them belongs to |
//! |---|---|
//! | One request's task | That request |
//! | Two tasks, with a pause between | The first until the pause, and the second after it |
//! | Two tasks, with no pause | Each for half, or the second if the first has no request to answer |
//!
//! A request's time on no thread has the reason of the nearest sighting of its parked task. It is its call's if it awaits one
//! and has no other reason, and otherwise it is unknown.

use std::sync::Arc;

use super::ledger::{Account, Ledger, Scene};
use super::stretches::Caller;
use super::worker::LastUse;
use crate::events::perfweave_events::{ParkedTask, RunningTask};
use crate::events::{RequestId, TaskWaitKind};
use crate::timeline::requests::{Doing, Parking, WaitReason};
use crate::timeline::thread::Thread;

/// A request keeps this many reasons apart. Time with any further reason is unknown.
const PARKINGS_LIMIT: usize = 16;
/// A sighting looks at this many of its process's other requests, those of its oldest tasks.
const OTHERS_LIMIT: usize = 64;

impl Ledger {
    /// Makes the thread's present task the owner of a request that the thread reads.
    pub fn bind_task(&mut self, id: RequestId, thread: &Thread) -> Option<()> {
        let task = (thread.pid?, self.workers.get(&thread.tid)?.task_id.filter(|&task| task != 0)?);
        self.unbind_task(id);
        self.accounts.get_mut(&id)?.task = Some(task);
        self.workers.get_mut(&thread.tid)?.last_owner = Some(id);
        self.tasks.insert(task, id).map(drop)
    }

    pub fn unbind_task(&mut self, id: RequestId) -> Option<()> {
        let task = self.accounts.get(&id)?.task.filter(|task| self.tasks.get(task) == Some(&id))?;
        self.tasks.remove(&task).map(drop)
    }

    /// Returns the request that a task owns, until that has been answered.
    fn request_of(&self, pid: u32, task_id: u64) -> Option<RequestId> {
        self.tasks.get(&(pid, task_id)).copied().filter(|&id| self.is_unanswered(id))
    }

    pub fn on_running_task(
        &mut self,
        found: &RunningTask,
        thread: &Arc<Thread>,
        scene: &mut Scene,
    ) {
        let (stretch, now_ns) = (self.stretch_of(thread, scene), scene.now_ns);
        let (former, owned) = (
            stretch.begun().filter(|&id| self.is_unanswered(id)),
            self.request_of(found.pid, found.task),
        );
        // The event of the socket says more of a request that awaits a reply.
        let is_calling = |id: &RequestId| {
            found.is_at_socket && self.accounts.get(id).is_some_and(|it| !it.awaited.is_empty())
        };
        let present = owned.filter(|id| !is_calling(id));
        if let Some(id) = present.filter(|_| present == former) {
            self.work(id, thread, stretch.since_ns..now_ns, scene);
        } else {
            let switch_ns = former.map_or(stretch.since_ns, |id| self.leave_thread(id, scene));
            let start_ns = stretch.pauses.map_or(switch_ns, |(_, until_ns)| until_ns);
            present.inspect(|&id| self.take_up(id, thread, start_ns, scene));
        }
        if let Some(entry) = scene.threads.entries.get_mut(thread.tid) {
            entry.blocks.first_pause_ns = None;
        }
        let worker = self.worker(thread);
        worker.last_owner = owned.or(worker.last_owner.filter(|_| stretch.pauses.is_none()));
        (worker.task_id, worker.has_read_other) = (Some(found.task), false);
        (worker.since_ns, worker.last) = (now_ns, present.map(|id| (id, LastUse::Read)));
        scene.tracker.restart(thread.tid, now_ns, present);
    }

    /// Gives a request the work that its task did on the thread where it was last seen, which it has left by now. Returns
    /// when it is taken to have left.
    fn leave_thread(&mut self, id: RequestId, scene: &mut Scene) -> u64 {
        let Some(account) = self.accounts.get(&id) else { return 0 };
        let (settled_ns, entry) = (account.settled_ns, scene.threads.entries.get(account.tid));
        let Some(thread) = entry.map(|entry| entry.thread.clone()) else { return settled_ns };
        let stretch = self.stretch_of(&thread, scene);
        if stretch.begun() != Some(id) {
            return settled_ns;
        }
        let end_ns = stretch
            .pauses
            .map_or(stretch.since_ns.midpoint(scene.now_ns), |(first_ns, _)| first_ns);
        self.work(id, &thread, stretch.since_ns..end_ns, scene);
        let worker = self.worker(&thread);
        (worker.since_ns, worker.last) = (worker.since_ns.max(end_ns), None);
        end_ns
    }

    /// Accounts for a request's time until now, when its task is seen on a thread that it came to at `start_ns` or later.
    fn take_up(&mut self, id: RequestId, thread: &Arc<Thread>, start_ns: u64, scene: &mut Scene) {
        self.leave_thread(id, scene);
        self.end_parking(id, start_ns, scene);
        self.work(id, thread, start_ns..scene.now_ns, scene);
        self.accounts.entry(id).and_modify(|account| account.tid = thread.tid);
    }

    pub fn on_parked_task(&mut self, found: &ParkedTask, scene: &mut Scene) -> Option<()> {
        let id = self.request_of(found.pid, found.task)?;
        self.leave_thread(id, scene);
        let (settled_ns, is_calling) =
            self.accounts.get(&id).map(|it| (it.settled_ns, !it.awaited.is_empty()))?;
        if is_calling && matches!(found.kind, TaskWaitKind::Network | TaskWaitKind::Task) {
            return self.end_parking(id, settled_ns.midpoint(scene.now_ns), scene);
        }
        let others = self.others_than(id, found.pid, scene);
        let parkings = &mut scene.tracker.get_mut(id)?.socket.as_mut()?.parkings;
        let place =
            parkings.iter().position(|known| known.reason == found.reason).or_else(|| {
                let &ParkedTask { pid, kind, task: task_id, ref reason } = found;
                (parkings.len() < PARKINGS_LIMIT).then_some(())?;
                parkings.push(Parking {
                    pid,
                    task_id,
                    kind,
                    reason: reason.clone(),
                    ns: 0,
                    looked_ns: 0,
                    others: Vec::new(),
                });
                Some(parkings.len() - 1)
            })?;
        parkings[place].note_others(others.into_iter(), scene.now_ns.saturating_sub(settled_ns));
        self.end_parking(id, settled_ns.midpoint(scene.now_ns), scene);
        self.accounts.get_mut(&id)?.parking = Some(place);
        self.wait(id, WaitReason::Parked(place), 0..scene.now_ns, scene)
    }

    /// Returns the requests that the process's tasks have yet to answer.
    fn unanswered_of(&self, pid: u32) -> impl Iterator<Item = (RequestId, &Account)> {
        let owned = self.tasks.range((pid, 0)..=(pid, u64::MAX));
        owned.filter_map(|(_, id)| {
            Some((*id, self.accounts.get(id).filter(|it| it.answered_ns.is_none())?))
        })
    }

    /// Returns the labels of the process's other requests, and what each is doing.
    fn others_than(&self, id: RequestId, pid: u32, scene: &mut Scene) -> Vec<(Arc<[u8]>, Doing)> {
        let parent_id = scene.tracker.get_mut(id).and_then(|request| request.parent_id);
        let others = self
            .unanswered_of(pid)
            .filter(|&(other, _)| other != id && Some(other) != parent_id)
            .take(OTHERS_LIMIT);
        let describe = |(other, account): (RequestId, &Account)| {
            let request = scene.tracker.get_mut(other)?;
            let doing = match account.parking {
                Some(place) => request.socket.as_ref()?.parkings.get(place)?.doing(),
                None if account.awaited.is_empty() => Doing::Working,
                None => Doing::Calling,
            };
            Some((request.label.clone(), doing))
        };
        others.filter_map(describe).collect()
    }

    /// Returns whose call it is if the thread makes one now, or `None` if the thread runs no tasks.
    ///
    /// A client library may leave the writing to a task of its own. A runtime runs a task that has just been woken on its
    /// waker's thread, so the call is then that of the last request there, or else of the only one that could make it.
    pub fn caller_by_task(&self, thread: &Thread) -> Option<Caller> {
        let (worker, pid) = (self.workers.get(&thread.tid)?, thread.pid?);
        let could_call =
            |account: &Account| account.answered_ns.is_none() && account.awaited.is_empty();
        let on_thread =
            || worker.last_owner.filter(|id| self.accounts.get(id).is_some_and(could_call));
        let only = || {
            let mut all = self.unanswered_of(pid).filter(|(_, account)| could_call(account));
            all.next().filter(|_| all.next().is_none()).map(|(id, _)| id)
        };
        let found = self.request_of(pid, worker.task_id?).or_else(on_thread).or_else(only);
        Some(found.map_or(Caller::InDoubt, Caller::Request))
    }
}
