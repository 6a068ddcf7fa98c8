//! Plays a file into the model in one pass, for a report that needs no more.
//!
//! It trusts the round markers, and one thread reads and decodes while another models. A file that
//! turns out to have losses, disorder or no rounds is played again the thorough way.

use std::io;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, SyncSender};

use anyhow::{Context, Result};

use super::decoders::{Coverage, Decoded, Decoders, ForeignIds};
use super::index::FAKE_TIMES_NS;
use super::replay::Replay;
use super::{SavedFile, open_input, progress_bar, unreadable};
use crate::event::{Body, Change, Event};
use crate::format::read::Input;
use crate::format::record::{Origin, Record, TaskId, kind};
use crate::format::side_band::Comm;
use crate::pipeline::cpu_merge::{CpuMerge, Timed};
use crate::sched::{Model, Observer};

/// Small enough to stay in the processor's cache between the two threads.
const BATCH_EVENTS: usize = 1024;
const BATCHES_IN_FLIGHT: usize = 32;
const HELD_EVENTS_LIMIT: usize = 1 << 17;
const NAMES_REMEMBERED: usize = 1 << 10;

pub struct Played<O> {
    pub observer: O,
    pub coverage: Coverage,
    pub lost: u64,
}

struct Item {
    time_ns: u64,
    cpu: u32,
    decoded: Decoded,
}

impl Timed for Item {
    #[inline(always)]
    fn time_ns(&self) -> u64 {
        self.time_ns
    }
}

/// `Observer::event` may go uncalled.
pub fn play<O: Observer>(path: &Path, new_observer: impl Fn() -> O) -> Result<Played<O>> {
    let input = open_input(path).with_context(|| unreadable(path))?;
    let decoders = Decoders::of(input.contents());
    let is_timed =
        input.contents().events.first().is_some_and(|first| Origin::trailer_bytes(&first.attr) > 0);
    if decoders.coverage.has_switches
        && is_timed
        && let Some(observer) = play_rounds(&input, &decoders, new_observer())
    {
        return Ok(Played { observer, coverage: decoders.coverage, lost: 0 });
    }
    let file = SavedFile::index(path, input)?;
    let replay = Replay::new(&file)?;
    Ok(Played {
        observer: replay.play("Reading", new_observer())?,
        coverage: replay.coverage,
        lost: file.index.lost,
    })
}

fn play_rounds<O: Observer>(input: &Input, decoders: &Decoders, observer: O) -> Option<O> {
    let ((full, batches), (spend, spent)) =
        (mpsc::sync_channel(BATCHES_IN_FLIGHT), mpsc::channel());
    std::thread::scope(|scope| {
        let feeder = Feeder {
            merge: CpuMerge::default(),
            held: 0,
            newest_ns: 0,
            released_ns: 0,
            is_in_order: true,
            batch: Vec::new(),
            namer: Namer::new(),
            full,
            spent,
        };
        let reading = std::thread::Builder::new()
            .spawn_scoped(scope, || feeder.read(input, decoders))
            .ok()?;
        let mut model = Model::new(observer);
        for batch in batches {
            batch.iter().for_each(|event| model.push(event));
            let _ = spend.send(batch);
        }
        reading.join().ok()?.ok()?.then(|| model.finish())
    })
}

/// Turns the names in payloads into renames, where they are news. That halves what passes between
/// the threads.
struct Namer {
    /// The model has these names, by the tid's low bits.
    told: Box<[Option<(u32, Comm)>; NAMES_REMEMBERED]>,
    foreign_ids: ForeignIds,
}

impl Namer {
    fn new() -> Self {
        Self { told: Box::new([None; _]), foreign_ids: ForeignIds::default() }
    }

    #[inline(always)]
    fn pass(&mut self, Item { time_ns, cpu, decoded }: Item, out: &mut Vec<Event>) {
        if self.foreign_ids.spoil(&decoded) {
            return;
        }
        for (tid, comm) in decoded.names() {
            let told = &mut self.told[tid as usize % NAMES_REMEMBERED];
            if *told != Some((tid, comm)) {
                *told = Some((tid, comm));
                let task = TaskId { pid: TaskId::NO_ID, tid };
                let body = Body::Change(Change::Comm { task, comm, is_exec: false });
                out.push(Event { time_ns, cpu, body });
            }
        }
        let changed = match &decoded.body {
            Body::Change(change) => Some(change.to_record().task()),
            Body::Switch(switch) if switch.prev_state.is_dead() => Some(switch.prev),
            _ => None,
        };
        if let Some(task) = changed {
            self.told[task.tid as usize % NAMES_REMEMBERED] = None;
        }
        out.push(Event { time_ns, cpu, body: decoded.body });
    }
}

struct Feeder {
    merge: CpuMerge<Item>,
    held: usize,
    newest_ns: u64,
    released_ns: u64,
    is_in_order: bool,
    namer: Namer,
    batch: Vec<Event>,
    full: SyncSender<Vec<Event>>,
    spent: Receiver<Vec<Event>>,
}

impl Feeder {
    /// Returns whether the file was all that it had to be.
    fn read(mut self, input: &Input, decoders: &Decoders) -> io::Result<bool> {
        let (mut reader, progress) = (input.records()?, progress_bar("Reading", input));
        let mut next_release_ns = 0;
        while self.is_in_order && self.held < HELD_EVENTS_LIMIT {
            reader.visit_plain_samples(usize::MAX, |event, sample| {
                self.add(&sample.origin, decoders.decode_sample(sample, event))
            });
            let Some((record, origin)) = reader.next_record()? else {
                self.release(u64::MAX);
                return Ok(self.is_in_order && self.full.send(self.batch).is_ok());
            };
            self.add(&origin, decoders.decode(&record.bytes, record.event));
            if record.kind() == kind::FINISHED_ROUND {
                self.release(std::mem::replace(&mut next_release_ns, self.newest_ns));
                progress.set_position(reader.bytes_read());
            } else if tells_of_loss(&record) {
                break;
            }
        }
        Ok(false)
    }

    #[inline(always)]
    fn add(&mut self, &Origin { time_ns, cpu, .. }: &Origin, decoded: Option<Decoded>) {
        if time_ns < FAKE_TIMES_NS {
            self.newest_ns = self.newest_ns.max(time_ns);
            if let Some(decoded) = decoded {
                self.is_in_order &= time_ns >= self.released_ns;
                self.held += 1;
                self.merge.push(cpu, Item { time_ns, cpu, decoded });
            }
        }
    }

    fn release(&mut self, until_ns: u64) {
        self.merge.release(until_ns, |_, item| {
            self.namer.pass(item, &mut self.batch);
            if self.batch.len() >= BATCH_EVENTS {
                let mut empty = self.spent.try_recv().unwrap_or_default();
                empty.clear();
                let _ = self.full.send(std::mem::replace(&mut self.batch, empty));
            }
        });
        (self.released_ns, self.held) = (until_ns, self.merge.len());
    }
}

/// perf ends a recording with a count for each event, even if that is zero.
fn tells_of_loss(record: &Record) -> bool {
    record.kind() == kind::LOST
        || (record.kind() == kind::LOST_SAMPLES && record.body().u64() != Some(0))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::switch;

    #[test]
    fn a_name_is_told_once_and_again_for_the_next_task_with_its_tid() {
        let (mut namer, mut out) = (Namer::new(), Vec::new());
        let mut renames = |body, comm: Option<&str>| {
            let comms = [None, comm.map(|comm| Comm::new(comm.as_bytes()))];
            let decoded = Decoded { body, comms, has_foreign_ids: false };
            namer.pass(Item { time_ns: 0, cpu: 0, decoded }, &mut out);
            out.drain(..).count() - 1
        };
        let arrival = || switch(0, 0, 7).body;
        let names = ["a", "a", "b", "b"].map(|name| renames(arrival(), Some(name)));
        assert_eq!(names, [1, 0, 1, 0]);
        let exit = Change::Exit { task: TaskId::main_thread(7), parent: TaskId::IDLE };
        assert_eq!([renames(Body::Change(exit), None), renames(arrival(), Some("b"))], [0, 1]);
    }
}
