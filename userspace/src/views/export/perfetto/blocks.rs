//! `--blocked` in a Perfetto trace: a track of blocks for each thread, and an arrow from each waker.

use std::io::Write;

use super::packets::Packets;
use super::proto::{self, TrackEvent};
use super::thread_tracks::ThreadTracks;
use crate::analysis::Filter;
use crate::timeline::{Cause, Interval, Kind, Verdict, describe};

pub struct Blocks {
    tracks: ThreadTracks,
    arrows: u64,
}

impl Blocks {
    pub fn new() -> Self {
        Self { tracks: ThreadTracks::new("blocked"), arrows: 0 }
    }

    /// Draws the interval if it is a block, time in direct reclaim or stolen time, and ignores any other interval.
    pub fn add(&mut self, interval: &Interval, filter: &Filter, packets: &mut Packets<impl Write>) {
        let (Some(_), [segment]) = (filter.select(interval), interval.outline()) else { return };
        let resource = segment.resource.as_ref();
        let (category, name) = match (&interval.kind, &segment.cause) {
            (Kind::Block(block), _) => (
                if block.verdict == Verdict::Stall { "stall" } else { "idle" },
                resource.map_or("blocked".to_owned(), |_| describe::short_resource(resource)),
            ),
            (_, Cause::Reclaim) => {
                ("running", format!("direct {}", describe::short_resource(resource)))
            }
            (_, Cause::Steal) => ("running", describe::cause(&segment.cause)),
            _ => return,
        };
        let (track_uuid, span) =
            (self.tracks.uuid_of(interval.thread, packets), filter.clip(segment.span.clone()));
        let (category, name) = (Some(category.to_owned()), Some(name));
        packets.put_span(
            span.clone(),
            TrackEvent { track_uuid, category, name, ..TrackEvent::default() },
        );

        let Some(waker) = segment.cause.culprit().filter(|_| span.end == segment.span.end) else {
            return;
        };
        self.arrows += 1;
        let instant = |track_uuid, name| TrackEvent {
            kind: proto::INSTANT,
            track_uuid,
            category: Some("wakeup".to_owned()),
            name: Some(name),
            ..TrackEvent::default()
        };
        let from = instant(
            self.tracks.uuid_of(waker, packets),
            format!("wakes {}", describe::thread(interval.thread)),
        );
        let to = instant(track_uuid, format!("woken by {}", describe::thread(waker)));
        packets.put_track_event(span.end, TrackEvent { flow_id: Some(self.arrows), ..from });
        packets.put_track_event(
            span.end + 1,
            TrackEvent { terminating_flow_id: Some(self.arrows), ..to },
        );
    }
}
