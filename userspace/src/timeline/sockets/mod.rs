//! Makes requests of the turns on sockets: gives them their activations, their queueing and their calls.
//!
//! ```text
//!            arrival    read      write of a call   reply read    last write
//! request    ├─ queued ─┼─ activation ─┼──── call ────┼─ activation ─┤
//! ```
//!
//! The kernel does not know which request a thread is working on. It is inferred afterwards from the sockets that the
//! thread used before and after, by the rules in `stretches.rs`, or where a runtime has tasks
//! of its own by those in `tasks.rs`. Time that they give to no request is unknown.

mod calls;
mod ledger;
mod stretches;
mod tasks;
mod worker;

use std::sync::Arc;

use calls::Calls;
pub use ledger::Scene;
use ledger::{Account, Ledger};
use stretches::Use;

use super::requests::{Activation, Server};
use super::thread::Thread;
use crate::events::perf_data::record::TaskId;
use crate::events::perfweave_events::{Fact, TurnEnd, TurnProgress, TurnStart};
use crate::events::{Ending, RequestId, TurnKind};

#[derive(Clone, Default)]
pub struct SocketRequests {
    ledger: Ledger,
    calls: Calls,
}

impl SocketRequests {
    /// Takes a fact about a turn, or about a runtime's task. The thread that the fact names must be in the table.
    pub fn push(&mut self, fact: &Fact, scene: &mut Scene) -> Option<()> {
        let thread_of = |tid| Some(scene.threads.entries.get(tid)?.thread.clone());
        match fact {
            // Only a damaged file starts one turn twice.
            Fact::TurnStart(start)
                if scene.tracker.is_taken(start.id) || self.calls.has(start.id) =>
            {
                None
            }
            Fact::TurnStart(start) if start.kind == TurnKind::Request => {
                self.begin(start, thread_of(start.tid)?, scene)
            }
            Fact::TurnStart(start) => {
                self.calls.begin(start, thread_of(start.tid)?, &mut self.ledger, scene)
            }
            Fact::TurnProgress(io) if io.kind == TurnKind::Request => {
                self.progress(io, thread_of(io.tid)?, scene)
            }
            Fact::TurnProgress(io) => {
                self.calls.progress(io, thread_of(io.tid)?, &mut self.ledger, scene)
            }
            Fact::TurnEnd(end) if end.kind == TurnKind::Request => self.end(end, scene),
            Fact::TurnEnd(end) => self.calls.end(end, &mut self.ledger, scene),
            Fact::RunningTask(found) => {
                self.ledger.on_running_task(found, &thread_of(found.tid)?, scene);
                Some(())
            }
            Fact::ParkedTask(found) => self.ledger.on_parked_task(found, scene),
            _ => None,
        }
    }

    fn begin(&mut self, start: &TurnStart, thread: Arc<Thread>, scene: &mut Scene) -> Option<()> {
        let &TurnStart { id, pid, tid, is_unread, .. } = start;
        let start_ns = scene.now_ns.saturating_sub(start.elapsed_ns);
        let server = Server {
            process: scene.threads.process_name(TaskId { pid, tid }),
            address: start.address.clone(),
        };
        let mut request = ledger::new_request(
            id,
            server,
            start_ns,
            Activation { thread: thread.clone(), span: 0..0, cpu: scene.cpu },
        );
        (request.label, request.parent_id) =
            (start.label.clone(), self.calls.caller_of(start.key, &self.ledger));
        request.socket.as_mut()?.key = start.key;
        scene.tracker.begin(request);
        scene.tracker.note_server(pid);
        self.ledger.accounts.insert(
            id,
            Account { settled_ns: start_ns, tid, is_unread: true, ..Account::default() },
        );
        if !is_unread {
            // A request that is repeated at the start of a file was read before now.
            let now_ns = scene.now_ns;
            scene.now_ns = start_ns.saturating_add(start.queued_ns).min(now_ns);
            scene.now_ns = scene.now_ns.max(self.ledger.worker(&thread).since_ns);
            self.read(id, &thread, start_ns, scene);
        }
        Some(())
    }

    fn read(
        &mut self,
        id: RequestId,
        thread: &Arc<Thread>,
        arrival_ns: u64,
        scene: &mut Scene,
    ) -> Option<()> {
        if self.ledger.accounts.get(&id)?.is_unread {
            let span = scene.now_ns..scene.now_ns;
            scene.tracker.get_mut(id)?.activations[0] =
                Activation { thread: thread.clone(), span, cpu: scene.cpu };
        }
        self.calls.drop_stand_in(thread, &mut self.ledger, scene);
        self.ledger.bind_task(id, thread);
        self.ledger.on_use(
            thread,
            Some(id),
            Use::Read { arrival_ns },
            self.calls.awaited_by(id, &self.ledger),
            scene,
        );
        Some(())
    }

    fn progress(
        &mut self,
        io: &TurnProgress,
        thread: Arc<Thread>,
        scene: &mut Scene,
    ) -> Option<()> {
        let Some(request) = scene.tracker.get_mut(io.id).filter(|_| self.ledger.is_request(io.id))
        else {
            // The bytes are in no request, or in one that is older than the file. The thread has still left its last one.
            let usage =
                if io.is_write { Use::Answer } else { Use::Read { arrival_ns: scene.now_ns } };
            self.ledger.on_use(&thread, None, usage, None, scene);
            return None;
        };
        if !io.label.is_empty() {
            request.label = io.label.clone();
        }
        if !io.is_write {
            return self.read(io.id, &thread, scene.now_ns.saturating_sub(io.unread_ns), scene);
        }
        // The client's write can be reported after the server's read.
        request.parent_id =
            request.parent_id.or(self.calls.caller_of(request.socket.as_ref()?.key, &self.ledger));
        self.calls.adopt_stand_in(io.id, &thread, &mut self.ledger, scene);
        self.ledger.on_use(
            &thread,
            Some(io.id),
            Use::Answer,
            self.calls.awaited_by(io.id, &self.ledger),
            scene,
        );
        Some(())
    }

    fn end(&mut self, end: &TurnEnd, scene: &mut Scene) -> Option<()> {
        let request = scene.tracker.get_mut(end.id).filter(|_| self.ledger.is_request(end.id))?;
        let (end_ns, socket) =
            (request.span.start.saturating_add(end.duration_ns), request.socket.as_mut()?);
        (socket.request_bytes, socket.reply_bytes) = (end.request_bytes, end.reply_bytes);
        let Some(ending) = end.ending.as_ending() else {
            self.ledger.unbind_task(end.id);
            self.ledger.accounts.remove(&end.id);
            return scene.tracker.discard(end.id).map(drop);
        };
        self.end_as(end.id, ending, end_ns.min(scene.now_ns), scene)
    }

    fn end_as(
        &mut self,
        id: RequestId,
        ending: Ending,
        end_ns: u64,
        scene: &mut Scene,
    ) -> Option<()> {
        if matches!(ending, Ending::Unanswered | Ending::Ongoing) {
            self.ledger.close(id, self.calls.awaited_by(id, &self.ledger), scene);
        }
        self.ledger.unbind_task(id);
        let account = self.ledger.accounts.remove(&id)?;
        let end_ns = end_ns.max(account.settled_ns);
        self.calls.count_until(&account.awaited, end_ns, scene);
        scene.tracker.end(id, (ending, end_ns), scene.lossy_until_ns, |request| {
            scene.observer.request_ended(request)
        });
        Some(())
    }

    /// Returns until when a request is known to have lasted at `time_ns`, or `None` if the id is no request's.
    pub fn known_end_ns(&self, id: RequestId, time_ns: u64) -> Option<u64> {
        let account = self.ledger.accounts.get(&id).filter(|account| account.stand_in.is_none())?;
        Some(account.answered_ns.unwrap_or(time_ns))
    }

    /// Ends every turn, because the recording has ended. A request that has had a reply counts as finished.
    pub fn finish(&mut self, scene: &mut Scene) {
        let mut open = Vec::from_iter(
            self.ledger.accounts.iter().map(|(&id, account)| (id, account.answered_ns)),
        );
        open.sort_unstable();
        for (id, answered_ns) in open {
            match answered_ns {
                _ if !self.ledger.is_request(id) => {
                    self.calls.release(id, None, &mut self.ledger, scene)
                }
                Some(end_ns) => self.end_as(id, Ending::Finished, end_ns, scene),
                None => self.end_as(id, Ending::Ongoing, scene.now_ns, scene),
            };
        }
        self.calls.finish(scene);
    }

    pub fn forget_gone_threads(&mut self, scene: &mut Scene) {
        let gone =
            self.ledger.workers.extract_if(|&tid, _| scene.threads.entries.get(tid).is_none());
        for id in Vec::from_iter(gone.filter_map(|(_, worker)| worker.stand_in)) {
            self.calls.release(id, None, &mut self.ledger, scene);
        }
    }

    /// Returns about how much memory a copy takes.
    pub fn bytes(&self) -> usize {
        2 * (self.ledger.accounts.len() * size_of::<Account>()
            + self.ledger.workers.len() * size_of::<worker::Worker>())
            + self.calls.bytes()
    }
}
