//! Tracks which thread has each CPU and which threads wait for it, so that a file that begins mid-stream can say so.

use crate::events::perfweave_events::{Presence, Unreported};
use crate::events::{Enqueue, EnqueueKind, Switch, TaskState, TidMap};

#[derive(Clone, Default)]
struct Cpu {
    /// The thread that has the CPU, or `None` if that is not known.
    holder: Option<Presence>,
    /// The number of times that switches of this CPU were missed. Any of its waiters may have got the CPU in such a
    /// break.
    breaks: u64,
}

#[derive(Clone, Default)]
pub struct RunQueues {
    cpus: Vec<Cpu>,
    /// Each waiting thread, with its CPU and the value of that CPU's `breaks` when the thread was queued. A thread that
    /// no longer waits keeps an empty entry until it exits, which is quicker than removing the entry.
    waiters: TidMap<Option<(Presence, u32, u64)>>,
}

impl RunQueues {
    #[inline(always)]
    fn cpu(&mut self, cpu: u32) -> &mut Cpu {
        if self.cpus.len() <= cpu as usize {
            self.cpus.resize(cpu as usize + 1, Cpu::default());
        }
        &mut self.cpus[cpu as usize]
    }

    #[inline(always)]
    pub fn note_presence(&mut self, presence: Presence, cpu: u32) {
        if presence.is_waiting {
            let breaks = self.cpu(cpu).breaks;
            let waiter = self.waiters.get_or_insert_with(presence.tid, || None);
            *waiter = Some((presence, cpu, breaks));
        } else {
            self.end_wait(presence.tid);
            self.cpu(cpu).holder = Some(presence);
        }
    }

    #[inline(always)]
    pub fn note_switch(&mut self, switch: &Switch, cpu: u32) {
        let prev_tid = switch.prev.tid;
        if self.cpu(cpu).holder.as_ref().is_some_and(|holder| holder.tid != prev_tid) {
            self.lose_track(cpu);
        }
        if switch.prev_state == TaskState::RUNNABLE && prev_tid != 0 && !switch.prev_is_bystander {
            self.note_presence(Presence::waiting(prev_tid, switch.prev_prio, switch.limit), cpu);
        } else {
            self.end_wait(prev_tid);
        }
        self.note_presence(Presence::running(switch.next_tid, switch.next_prio), cpu);
        self.cpu(cpu).holder.take_if(|_| switch.next_is_bystander);
    }

    #[inline(always)]
    pub fn note_enqueue(&mut self, &Enqueue { kind, tid, prio, cpu, .. }: &Enqueue) {
        if let EnqueueKind::Migration { destination_cpu } = kind {
            if let Some((waiter, ..)) = self.end_wait(tid) {
                self.note_presence(waiter, destination_cpu.into());
            }
        } else if self.cpu(cpu.into()).holder.as_ref().is_none_or(|holder| holder.tid != tid) {
            self.note_presence(Presence::waiting(tid, prio, None), cpu.into());
        }
    }

    pub fn note_unreported(&mut self, found: &Unreported, cpu: u32) {
        if found.switches > 1 {
            self.lose_track(cpu);
        }
        self.note_presence(Presence::running(found.tid, found.prio), cpu);
    }

    pub fn lose_track(&mut self, cpu: u32) {
        let cpu = self.cpu(cpu);
        (cpu.holder, cpu.breaks) = (None, cpu.breaks + 1);
    }

    /// Notes that events of `cpu` were lost. They may have moved any waiter to that CPU, so every waiter is forgotten
    /// unless `is_kept_off` says that its tid cannot run there.
    pub fn note_loss(&mut self, cpu: u32, is_kept_off: impl Fn(u32) -> bool) {
        self.lose_track(cpu);
        for waiter in self.waiters.values_mut() {
            waiter.take_if(|(presence, ..)| !is_kept_off(presence.tid));
        }
    }

    #[inline(always)]
    fn end_wait(&mut self, tid: u32) -> Option<(Presence, u32, u64)> {
        self.waiters.get_mut(tid)?.take()
    }

    pub fn forget(&mut self, tid: u32) {
        self.waiters.remove(tid);
    }

    /// Returns the known holders of CPUs, followed by the known waiters for those CPUs, each with its CPU.
    pub fn presences(&self) -> Vec<(u32, Presence)> {
        let holders = (0..).zip(&self.cpus).filter_map(|(cpu, of)| Some((cpu, of.holder.clone()?)));
        let waiters = self.waiters.values().flatten().filter(|&&(_, cpu, breaks)| {
            let cpu = &self.cpus[cpu as usize];
            cpu.holder.is_some() && cpu.breaks == breaks
        });
        let mut all: Vec<_> =
            holders.chain(waiters.map(|(waiter, cpu, _)| (*cpu, waiter.clone()))).collect();
        all.sort_by_key(|(cpu, presence)| (presence.is_waiting, *cpu, presence.tid));
        all
    }
}
