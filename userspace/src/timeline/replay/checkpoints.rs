//! Keeps copies of the model from a first pass over a file, so that later passes can resume from the copies.
//!
//! The checkpoints cut the recording into *parts*. Explaining a delay takes several passes, one for each step back
//! along the delay's chain of wakers, but each pass concerns a few threads in a short time. Such a pass replays only
//! the parts in which the model describes what those threads did in that time:
//!
//! ```text
//! checkpoints      0         1         2         3         4         5
//! parts            ├─────────┼─────────┼─────────┼─────────┼─────────┼──────┤
//! wanted                        ├──┤
//! the thread             ├─ run ─┼──────────── block ─────────────┼─ run ─┤
//! replayed                   ├─────────┤                   ├─────────┤
//! ```
//!
//! An interval is described when it ends, so the part in which the block ends is replayed too.

use std::ops::Range;

use crate::timeline::model::Model;
use crate::timeline::observer::Observer;
use crate::timeline::requests::Request;
use crate::timeline::thread::Thread;
use crate::timeline::thread_state::Status;

/// What a later pass is about.
pub enum Focus<'a> {
    Thread(&'a Thread, Range<u64>),
    /// Whichever threads were running in the span.
    Running(Range<u64>),
    /// The end of the request on a socket that has this key, and that began in the span.
    Request {
        key: u64,
        span: Range<u64>,
    },
}

pub struct Checkpoint {
    /// The time of the checkpoint. The model has had every event before this time, and no other event.
    pub time_ns: u64,
    pub model: Model<()>,
    pub has_foreign_ids: bool,
    bytes: usize,
}

pub struct Checkpoints {
    /// The checkpoints in order of time. Part N begins at checkpoint N - 1, and part 0 begins at the start of the file.
    all: Vec<Checkpoint>,
    bytes_limit: usize,
    /// The least number of events between two checkpoints. It doubles whenever the checkpoints pass `bytes_limit`.
    spacing: u64,
    events_left: u64,
    last_event_ns: u64,
}

/// The start times of two things that the model has yet to describe for a thread: the open interval, and the tries of a
/// wait that may be begun again. While both times stay the same, the model gives no interval of the thread.
type Undescribed = [u64; 2];

impl Checkpoints {
    /// Returns a set that never takes a checkpoint, so that the whole file is one part.
    pub fn none() -> Self {
        Self::new(u64::MAX, 0)
    }

    pub fn new(spacing: u64, bytes_limit: usize) -> Self {
        Self { all: Vec::new(), bytes_limit, spacing, events_left: spacing, last_event_ns: 0 }
    }

    /// Takes a checkpoint if one is due. Call this before the model gets each event.
    #[inline(always)]
    pub fn before_event(
        &mut self,
        time_ns: u64,
        model: &mut Model<impl Observer>,
        has_foreign_ids: bool,
    ) {
        match self.events_left.checked_sub(1) {
            Some(left) => self.events_left = left,
            None if time_ns > self.last_event_ns => self.add(time_ns, model, has_foreign_ids),
            None => {}
        }
        self.last_event_ns = time_ns;
    }

    #[cold]
    fn add(&mut self, time_ns: u64, model: &mut Model<impl Observer>, has_foreign_ids: bool) {
        // Interrupts pile up between two prunings, and would make the copies large and so few.
        model.forget_old_turns();
        let bytes = model.bytes();
        if bytes <= self.bytes_limit / 2 {
            self.all.push(Checkpoint {
                time_ns,
                model: model.copy_for(()),
                has_foreign_ids,
                bytes,
            });
        }
        while self.all.iter().map(|checkpoint| checkpoint.bytes).sum::<usize>() > self.bytes_limit {
            let mut places = 0..;
            self.all.retain(|_| places.next().is_some_and(|place| place % 2 == 1));
            self.spacing = self.spacing.saturating_mul(2);
        }
        // A large model is copied seldom enough that the copies cost little beside the events.
        self.events_left = self.spacing.max(bytes as u64 / 16);
    }

    /// Returns the stretches of the recording to replay, in order. Each stretch has the checkpoint that it starts from,
    /// which is `None` at the start of the file, and the time at which it stops, which is `None` at the end of the
    /// file.
    pub fn parts_for<'a>(
        &self,
        foci: impl Iterator<Item = Focus<'a>>,
    ) -> Vec<(Option<&Checkpoint>, Option<u64>)> {
        let mut is_needed = vec![false; self.all.len() + 1];
        for focus in foci {
            let (Focus::Thread(_, span) | Focus::Running(span) | Focus::Request { span, .. }) =
                &focus;
            let [first, last] =
                [span.start, span.end].map(|ns| self.all.partition_point(|of| of.time_ns <= ns));
            is_needed[first..=last.max(first)].fill(true);
            let mut need = |part| is_needed[part] = true;
            match (&focus, self.all.get(last)) {
                (_, None) => {}
                (&Focus::Request { key, .. }, Some(_)) => {
                    let has_key = |request: &Request| {
                        request.socket.as_ref().is_some_and(|socket| socket.key == key)
                    };
                    need(self.part_where(last, |of| !of.model.outlet.requests.open().any(has_key)))
                }
                (&Focus::Thread(thread, _), Some(after)) => {
                    self.later_parts(thread, span.end, last + 1).for_each(&mut need);
                    let served = after
                        .model
                        .outlet
                        .requests
                        .open()
                        .filter(|request| request.was_served_by(thread));
                    served.for_each(|request| {
                        need(self.part_where(last, |of| !of.model.is_request_open(request.id)))
                    });
                }
                (Focus::Running(_), Some(after)) => {
                    for entry in
                        after.model.threads.entries.values().filter(|entry| entry.is_running())
                    {
                        self.later_parts(&entry.thread, span.end, last + 1).for_each(&mut need);
                    }
                    // A run is found only when a switch shows who has had the CPU.
                    let cpus = self.all.last().map_or(0..0, |latest| latest.model.cpus.numbers());
                    let unknown = cpus.filter(|&cpu| !after.knows_holder_of(cpu));
                    unknown
                        .for_each(|cpu| need(self.part_where(last, |of| of.knows_holder_of(cpu))));
                    need(self.all.len());
                }
            }
        }
        let (mut stretches, mut part) = (Vec::new(), 0_usize);
        for parts in is_needed.chunk_by(|a, b| a == b) {
            let from = part.checked_sub(1).map(|before| &self.all[before]);
            part += parts.len();
            stretches
                .extend(parts[0].then(|| (from, self.all.get(part - 1).map(|next| next.time_ns))));
        }
        stretches
    }

    /// Returns the first part from `first` on that ends at a checkpoint where `has_happened` holds, or else the last
    /// part.
    fn part_where(&self, first: usize, has_happened: impl Fn(&Checkpoint) -> bool) -> usize {
        self.all[first..]
            .iter()
            .position(has_happened)
            .map_or(self.all.len(), |later| first + later)
    }

    /// Returns the parts from `first` on in which the model may describe some of the thread's time before `end_ns`.
    fn later_parts(
        &self,
        thread: &Thread,
        end_ns: u64,
        first: usize,
    ) -> impl Iterator<Item = usize> {
        let at_start_of = move |part: usize| self.all.get(part - 1)?.undescribed(thread);
        let reaches_back = move |&part: &usize| {
            at_start_of(part).is_some_and(|since| since.iter().any(|&ns| ns < end_ns))
        };
        (first..)
            .take_while(reaches_back)
            .filter(move |&part| at_start_of(part) != at_start_of(part + 1))
    }
}

impl Checkpoint {
    /// Returns what the model has yet to describe of the thread at this checkpoint, or `None` if the thread is gone.
    fn undescribed(&self, thread: &Thread) -> Option<Undescribed> {
        // The first interval of a thread that has not been followed yet can reach back to the start of the recording.
        const NOT_FOLLOWED: Undescribed = [0; 2];
        let threads = &self.model.threads;
        match threads.entries.get(thread.tid).filter(|entry| entry.thread.serial == thread.serial) {
            None => (thread.serial > threads.last_serial).then_some(NOT_FOLLOWED),
            Some(entry) if matches!(entry.status, Status::Unfollowed) => Some(NOT_FOLLOWED),
            Some(entry) => {
                Some([entry.since_ns, entry.blocks.tried_since_ns().unwrap_or(u64::MAX)])
            }
        }
    }

    /// Returns whether the model knows which task has the CPU.
    fn knows_holder_of(&self, cpu: u32) -> bool {
        self.model
            .cpus
            .get(cpu)
            .is_some_and(|history| history.current_tid.is_some() && !history.is_after_loss())
    }
}
