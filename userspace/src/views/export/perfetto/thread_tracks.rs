//! Declares an extra track under each thread, for the thread's blocks or its requests.

use std::io::Write;

use rustc_hash::FxHashMap;

use super::packets::Packets;
use super::proto::TrackDescriptor;
use crate::timeline::{Thread, describe};

pub struct ThreadTracks {
    /// The word that follows the thread's name in the name of its track.
    title: &'static str,
    /// The uuid of each thread's track, keyed by the thread's serial.
    uuids: FxHashMap<u64, u64>,
}

impl ThreadTracks {
    pub fn new(title: &'static str) -> Self {
        Self { title, uuids: FxHashMap::default() }
    }

    pub fn uuid_of(&mut self, thread: &Thread, packets: &mut Packets<impl Write>) -> u64 {
        *self.uuids.entry(thread.serial).or_insert_with(|| {
            let parent_uuid =
                Some(packets.thread_track(thread.pid.unwrap_or(thread.tid), thread.tid));
            let name = Some(format!("{} {}", describe::thread(thread), self.title));
            packets.add_track(TrackDescriptor { parent_uuid, name, ..Default::default() })
        })
    }
}
