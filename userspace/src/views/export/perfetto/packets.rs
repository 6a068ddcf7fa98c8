//! Writes the packets of a Perfetto trace. Perfetto sorts packets, so they may be written in any order of time.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::proto::{
    self, FtraceBundle, FtraceEvent, Packet, ThreadDescriptor, TrackDescriptor, TrackEvent,
};

const BUNDLE_EVENTS: usize = 256;

pub struct Packets<W> {
    out: W,
    buffer: Vec<u8>,
    /// The first error in writing. Nothing is written after it.
    failure: Option<io::Error>,
    /// The ftrace events of each CPU that have not been written yet.
    bundles: BTreeMap<u32, Vec<FtraceEvent>>,
    tracks: u64,
    named_tracks: BTreeMap<String, u64>,
    /// The uuid of each thread's track, keyed by tid.
    thread_tracks: FxHashMap<u32, u64>,
}

impl<W: Write> Packets<W> {
    pub fn new(out: W) -> Self {
        let (buffer, failure, bundles, tracks, named_tracks, thread_tracks) = Default::default();
        let mut packets =
            Self { out, buffer, failure, bundles, tracks, named_tracks, thread_tracks };
        packets.put(Packet { sequence_flags: Some(proto::STATE_CLEARED), ..Packet::default() });
        packets
    }

    pub fn put(&mut self, packet: Packet) {
        if self.failure.is_none() {
            self.buffer.clear();
            prost::encoding::message::encode(
                1,
                &Packet { sequence_id: Some(1), ..packet },
                &mut self.buffer,
            );
            self.failure = self.out.write_all(&self.buffer).err();
        }
    }

    pub fn put_ftrace(&mut self, cpu: u32, event: FtraceEvent) {
        let bundle = self.bundles.entry(cpu).or_default();
        bundle.push(event);
        if bundle.len() == BUNDLE_EVENTS {
            let events = std::mem::replace(bundle, Vec::with_capacity(BUNDLE_EVENTS));
            self.put(Packet { ftrace: Some(FtraceBundle { cpu, events }), ..Packet::default() });
        }
    }

    /// Declares a track, and returns its uuid.
    pub fn add_track(&mut self, track: TrackDescriptor) -> u64 {
        self.tracks += 1;
        self.put(Packet {
            track: Some(TrackDescriptor { uuid: self.tracks, ..track }),
            ..Packet::default()
        });
        self.tracks
    }

    /// Returns the uuid of the thread's track, and declares the track if it is new. A thread must have only one,
    /// because Perfetto takes a second for a new thread with the same tid.
    pub fn thread_track(&mut self, pid: u32, tid: u32) -> u64 {
        self.thread_tracks.get(&tid).copied().unwrap_or_else(|| {
            let thread = Some(ThreadDescriptor { pid, tid });
            let uuid = self.add_track(TrackDescriptor { thread, ..Default::default() });
            *self.thread_tracks.entry(tid).or_insert(uuid)
        })
    }

    pub fn forget_thread(&mut self, tid: u32) {
        self.thread_tracks.remove(&tid);
    }

    pub fn put_track_event(&mut self, time_ns: u64, event: TrackEvent) {
        let sequence_flags = event.name_id.map(|_| proto::NEEDS_STATE);
        self.put(Packet {
            time_ns: Some(time_ns),
            track_event: Some(event),
            sequence_flags,
            ..Packet::default()
        });
    }

    /// Writes a slice on the track called `track_name`, which belongs to no thread.
    pub fn put_slice(&mut self, track_name: String, name: String, span: Range<u64>) {
        let track_uuid = self.named_tracks.get(&track_name).copied().unwrap_or_else(|| {
            let uuid = self.add_track(TrackDescriptor {
                name: Some(track_name.clone()),
                ..Default::default()
            });
            *self.named_tracks.entry(track_name).or_insert(uuid)
        });
        self.put_span(span, TrackEvent { track_uuid, name: Some(name), ..TrackEvent::default() });
    }

    /// Writes the beginning and the end of a slice. `slice` supplies the track, the name and any category.
    pub fn put_span(&mut self, span: Range<u64>, slice: TrackEvent) {
        let end = TrackEvent {
            kind: proto::SLICE_END,
            track_uuid: slice.track_uuid,
            ..TrackEvent::default()
        };
        self.put_track_event(span.start, TrackEvent { kind: proto::SLICE_BEGIN, ..slice });
        self.put_track_event(span.end, end);
    }

    pub fn finish(mut self) -> io::Result<()> {
        for (cpu, events) in std::mem::take(&mut self.bundles) {
            self.put(Packet { ftrace: Some(FtraceBundle { cpu, events }), ..Packet::default() });
        }
        self.failure.map_or(Ok(()), Err)
    }
}
