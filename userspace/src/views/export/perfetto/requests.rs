//! Requests and calls in a Perfetto trace.
//!
//! Each activation is a slice under its thread. A request on a socket is also a slice on its server's track, with its
//! queueing and its waits for calls inside it, and each call is a slice on its peer's track.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::packets::Packets;
use super::proto::{self, TrackDescriptor, TrackEvent};
use super::thread_tracks::ThreadTracks;
use crate::analysis::Filter;
use crate::timeline::{Call, Request, WaitReason, describe};
use crate::views::text::parking;

/// The most lanes of one track that are remembered for reuse.
const LANES_LIMIT: usize = 4096;

pub struct Requests {
    activations: ThreadTracks,
    /// The lanes of each track by its name, each as the end of its last slice and its uuid. Slices that overlap need lanes
    /// of their own, and Perfetto shows the lanes that share a name as one track.
    lanes: FxHashMap<String, BTreeMap<u64, u64>>,
}

fn slice(track_uuid: u64, category: &str, name: String) -> TrackEvent {
    TrackEvent {
        track_uuid,
        category: Some(category.to_owned()),
        name: Some(name),
        ..TrackEvent::default()
    }
}

fn name_of(label: &[u8], otherwise: &str) -> String {
    if label.is_empty() { otherwise.to_owned() } else { describe::label(label) }
}

impl Requests {
    pub fn new() -> Self {
        Self { activations: ThreadTracks::new("requests"), lanes: FxHashMap::default() }
    }

    /// Returns the uuid of a lane of the track that is free for `span`.
    fn lane(&mut self, track: String, span: &Range<u64>, packets: &mut Packets<impl Write>) -> u64 {
        let lanes = self.lanes.entry(track.clone()).or_default();
        let free = lanes
            .range(..span.start)
            .next_back()
            .map(|(&end_ns, _)| end_ns)
            .and_then(|end_ns| lanes.remove(&end_ns));
        let uuid = free.unwrap_or_else(|| {
            packets.add_track(TrackDescriptor { name: Some(track), ..Default::default() })
        });
        lanes.insert(span.end, uuid);
        if lanes.len() > LANES_LIMIT {
            lanes.pop_first();
        }
        uuid
    }

    /// Draws a request. If its end is not known, its last activation has no length.
    pub fn add(&mut self, request: &Request, filter: &Filter, packets: &mut Packets<impl Write>) {
        let name = name_of(&request.label, "request") + describe::request_mark(request);
        let is_drawn = |span: &Range<u64>| !span.is_empty() || request.socket.is_none();
        for activation in &request.activations {
            let Some(span) = filter.overlap(activation.span.clone()).filter(is_drawn) else {
                continue;
            };
            let track_uuid = self.activations.uuid_of(&activation.thread, packets);
            let has_end = request.ending.has_duration() || activation.span.end < request.span.end;
            packets.put_span(
                span.start..if has_end { span.end } else { span.start },
                slice(track_uuid, "request", name.clone()),
            );
        }
        let (Some(socket), span) = (&request.socket, filter.clip(request.span.clone())) else {
            return;
        };
        let track_uuid =
            self.lane(format!("Requests to {}", describe::server(&request.server)), &span, packets);
        packets.put_track_event(
            span.start,
            TrackEvent { kind: proto::SLICE_BEGIN, ..slice(track_uuid, "served", name) },
        );
        for wait in &socket.waits {
            let name = match &wait.reason {
                WaitReason::Queue(thread) => format!("queued for {}", describe::thread(thread)),
                WaitReason::Call(index) if let Some(group) = socket.calls.get(*index) => {
                    format!(
                        "awaits {}{}",
                        describe::peer(&group.peer),
                        describe::label_clause(&group.label)
                    )
                }
                WaitReason::Parked(index) if let Some(parked) = socket.parkings.get(*index) => {
                    parking::reason(parked)
                }
                _ => continue,
            };
            if let Some(span) = filter.overlap(wait.span.clone()) {
                packets.put_span(span, slice(track_uuid, "wait", name));
            }
        }
        packets.put_track_event(
            span.end,
            TrackEvent { kind: proto::SLICE_END, track_uuid, ..TrackEvent::default() },
        );
    }

    pub fn add_call(&mut self, call: &Call, filter: &Filter, packets: &mut Packets<impl Write>) {
        let span = filter.clip(call.span.clone());
        let track_uuid =
            self.lane(format!("Calls to {}", describe::peer(&call.peer)), &span, packets);
        packets.put_span(span, slice(track_uuid, "call", name_of(&call.label, "call")));
    }
}
