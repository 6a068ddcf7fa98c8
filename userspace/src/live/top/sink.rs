//! The sink of `top`. It feeds the scheduler model, and hands each period to the output thread once the period has
//! passed.

use std::sync::mpsc::SyncSender;

use ratatui::crossterm::event::KeyEvent;

use super::period::{Options, Period, PeriodSummer};
use super::process_names::ProcessNames;
use crate::events::{Body, Event, TaskEvent};
use crate::host::process::Proc;
use crate::host::sys;
use crate::live::session::LiveSink;
use crate::live::session::descendants::Family;
use crate::live::session::marked_sockets::SocketMarker;
use crate::recording::pipeline::task_table::TaskTable;
use crate::recording::pipeline::{Curiosity, SchedEvent, SchedEventKind, Sink};
use crate::timeline::Model;

const CPU_HISTORY_BYTES: usize = 4 << 20;

/// A message to the output thread.
pub enum Message {
    Period(Box<Period>),
    Key(KeyEvent),
    Resize,
    Suspend,
    Quit,
}

pub struct PeriodSink {
    model: Model<PeriodSummer>,
    options: Options,
    /// The processes that `-p` names and their descendants. This is `None` without `-p`.
    family: Option<Family>,
    /// This is present if only the sockets of the filter's threads are followed.
    marker: Option<SocketMarker>,
    output: SyncSender<Message>,
    process_names: ProcessNames,
    lost: u64,
    skipped: u64,
}

impl PeriodSink {
    pub fn new(
        mut options: Options,
        marker: Option<SocketMarker>,
        start_ns: u64,
        output: SyncSender<Message>,
    ) -> Self {
        let family = Family::gather(&mut options.filter.pids);
        let window = start_ns..start_ns.saturating_add(sys::duration_ns(options.interval));
        let mut model = Model::new(PeriodSummer::new(&options, window));
        model.counts_switches = true;
        model.make_live(CPU_HISTORY_BYTES);
        Self {
            model,
            options,
            family,
            marker,
            output,
            process_names: ProcessNames::default(),
            lost: 0,
            skipped: 0,
        }
    }

    #[inline(always)]
    fn advance_to(&mut self, time_ns: u64) {
        while time_ns >= self.model.observer().window.end {
            self.finish_period();
        }
    }

    #[cold]
    fn finish_period(&mut self) {
        let span = self.model.observer().window.clone();
        self.model.show_open_intervals(span.clone(), |tid| Proc::mounted().state(tid) == Some('R'));
        self.family
            .iter_mut()
            .for_each(|family| family.forget_before(span.start, &mut self.options.filter.pids));
        let next = PeriodSummer::new(&self.options, span.end..span.end + (span.end - span.start));
        let (lost, skipped) = (std::mem::take(&mut self.lost), self.skipped);
        let mut sums = std::mem::replace(self.model.observer_mut(), next)
            .finish(self.options.coverage(), lost);
        self.process_names.renew(sums.threads(), |tid| Some(self.model.thread(tid)?.comm));
        let process_names = self.process_names.clone();
        for row in sums.latency.iter_mut().flat_map(|report| &mut report.rows) {
            row.thread = process_names.naming_thread(&row.thread, self.options.grouping);
        }
        let unix_ns = sys::wall_ns().saturating_sub(sys::monotonic_ns().saturating_sub(span.end));
        let sent = self.output.try_send(Message::Period(Box::new(Period {
            span,
            unix_ns,
            lost,
            skipped,
            sums,
            process_names,
        })));
        self.skipped = if sent.is_ok() { 0 } else { skipped + 1 };
    }
}

impl Sink for PeriodSink {
    fn accept(&mut self, event: Event, _: &TaskTable) {
        self.advance_to(event.time_ns);
        if let Body::Gap(gap) = &event.body {
            self.lost += gap.lost;
        }
        if let Some(family) = &mut self.family {
            family.follow(&event, &mut self.options.filter.pids);
            if let Body::TaskEvent(TaskEvent { task, .. }) = event.body
                && self.options.filter.pids.contains(&task.pid)
            {
                self.model.observer_mut().admit_process(task.pid);
            }
        }
        self.model.push(&event);
        if let Some(marker) = &self.marker {
            marker.follow(&event, &self.options.filter, |tid| self.model.thread(tid));
        }
    }

    fn curiosity(&self, tid: u32) -> Curiosity {
        let is_admitted =
            self.model.thread(tid).is_some_and(|thread| self.options.filter.admits(thread));
        if is_admitted { Curiosity::Locks } else { Curiosity::None }
    }

    #[inline(always)]
    fn accept_sched(&mut self, SchedEvent { time_ns, cpu, kind }: SchedEvent, _: &TaskTable) {
        self.advance_to(time_ns);
        match kind {
            SchedEventKind::Switch(switch, _) => self.model.push_switch(time_ns, cpu, switch),
            SchedEventKind::Enqueue(enqueue, _) => self.model.push_enqueue(time_ns, cpu, enqueue),
        }
    }
}

impl LiveSink for PeriodSink {
    fn shrink(&mut self) {
        self.model.shrink();
    }

    fn catch_up(&mut self, time_ns: u64, _: &TaskTable) {
        self.advance_to(time_ns);
    }
}
