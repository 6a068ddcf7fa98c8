//! Puts one socket's arrivals, reads and writes into the order in which its messages were really sent.
//!
//! The probes report a write when its system call ends. By then the peer may have answered, and another thread may have
//! read the answer. So a write that an earlier event gives away, by a TCP sequence number or by its arrival at a Unix
//! peer, is handled before the read that follows it. In the same way, bytes that are gone without a reported read are
//! handled before the write that follows them.

use perfweave_abi::slot::{self, socket};
use perfweave_abi::socket::step;

use super::facts::Facts;
use super::shape::Sizes;
use super::turns::{Transfer, Turns};
use crate::events::perf_data::record::TaskId;
use crate::events::perfweave_events::TurnStart;
use crate::events::{RequestId, SocketActivity, TurnEnding, TurnKind};

/// Bytes that have arrived and have not been read.
#[derive(Clone, Copy)]
struct Unread {
    since_ns: u64,
    /// The size of the first arrival. It is zero for a Unix socket, and for what a read has left.
    bytes: u64,
    /// Whether a read has taken a part of the message.
    is_begun: bool,
    /// Whether this end had written something since its last read when the bytes arrived.
    follows_write: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum EarlyWrite {
    None,
    /// Another event has given away a write at this time.
    Seen(u64),
    /// The write has been handled, and its own report is still to come.
    Handled,
}

pub struct Connection {
    /// `None` until the probes have described the socket, which they do only if a target uses it.
    pub turns: Option<Box<Turns>>,
    /// The task that last used the socket.
    pub task: TaskId,
    pub last_event_ns: u64,
    /// The listener's number, if the connection's start was seen at its server.
    pub listener: Option<u32>,
    /// When the connection entered the accept queue.
    opened_ns: Option<u64>,
    /// The id and the start of the turn that stands for connecting.
    connecting: Option<(RequestId, u64)>,
    unread: Option<Unread>,
    last_arrival_ns: u64,
    has_written: bool,
    early_write: EarlyWrite,
    /// TCP's sequence numbers after the last read and the last write that were handled.
    sequences: Option<[u32; 2]>,
    /// The key of the latest message that arrived, which a Unix socket has in place of sequence numbers.
    pub arrival_key: u64,
    peer_shut_ns: Option<u64>,
    is_shut: bool,
}

fn task_of(activity: &SocketActivity) -> TaskId {
    TaskId {
        pid: activity.get(slot::CURRENT_PID) as u32,
        tid: activity.get(slot::CURRENT_TID) as u32,
    }
}

fn sequences_of(activity: &SocketActivity) -> Option<[u32; 2]> {
    (activity.get(socket::IS_UNIX) == 0).then(|| {
        [socket::READ_SEQUENCE, socket::WRITE_SEQUENCE].map(|field| activity.get(field) as u32)
    })
}

/// Returns how far a sequence number has moved, or zero if it has not moved forward.
fn advance(from: u32, to: u32) -> u64 {
    (to.wrapping_sub(from) as i32).max(0) as u64
}

impl Connection {
    pub fn new() -> Self {
        Self {
            turns: None,
            task: TaskId::IDLE,
            last_event_ns: 0,
            listener: None,
            opened_ns: None,
            connecting: None,
            unread: None,
            last_arrival_ns: 0,
            has_written: false,
            early_write: EarlyWrite::None,
            sequences: None,
            arrival_key: 0,
            peer_shut_ns: None,
            is_shut: false,
        }
    }

    /// Returns when the oldest unread bytes arrived, unless a read has begun on them.
    pub fn unread_since_ns(&self) -> Option<u64> {
        self.unread.filter(|unread| !unread.is_begun).map(|unread| unread.since_ns)
    }

    /// Returns the key for a turn that begins now: the client's sequence number, and then the server's. Address
    /// translation changes neither.
    fn key(&self) -> u64 {
        let is_server = self.turns.as_ref().is_none_or(|turns| turns.is_server);
        self.sequences.map_or(self.arrival_key, |[read, written]| {
            let (clients, servers) = if is_server { (read, written) } else { (written, read) };
            u64::from(clients) << 32 | u64::from(servers)
        })
    }

    pub fn note_early_write(&mut self, now_ns: u64) {
        if self.early_write == EarlyWrite::None && !self.is_shut {
            self.early_write = EarlyWrite::Seen(now_ns);
        }
    }

    /// Compares the write sequence of an arrival, a read or a close with the writes that have been handled.
    fn check_writes(&mut self, sequences: Option<[u32; 2]>, now_ns: u64) -> u64 {
        let bytes =
            self.sequences.zip(sequences).map_or(0, |([_, known], [_, now])| advance(known, now));
        if bytes > 0 && !self.is_shut && !matches!(self.early_write, EarlyWrite::Seen(_)) {
            self.early_write = EarlyWrite::Seen(now_ns);
        }
        bytes
    }

    /// Handles a write that has been given away, and whose own report is still to come.
    fn handle_early_write(&mut self, sequences: Option<[u32; 2]>, facts: &mut Facts) {
        let bytes = self.check_writes(sequences, facts.now_ns);
        if let EarlyWrite::Seen(time_ns) = self.early_write {
            self.write(time_ns, bytes, &[], sequences, facts);
            self.early_write = EarlyWrite::Handled;
        }
    }

    /// Returns whether the bytes are the first that are unread.
    pub fn on_arrival(&mut self, activity: &SocketActivity, now_ns: u64) -> bool {
        let sequences = sequences_of(activity);
        self.sequences = self.sequences.or(sequences);
        self.check_writes(sequences, now_ns);
        if activity.get(socket::HAS_UNREAD) == 0 {
            return false;
        }
        self.last_arrival_ns = now_ns;
        if self.unread.is_some() {
            return false;
        }
        let is_unaccepted = activity.get(socket::IS_UNACCEPTED) == 1;
        if is_unaccepted && sequences.is_none() {
            self.listener = Some(activity.get(socket::LISTENER) as u32);
        }
        self.arrival_key = activity.get(socket::ID) << 32 | now_ns & u64::from(u32::MAX);
        self.unread = Some(Unread {
            since_ns: self.opened_ns.take().filter(|_| is_unaccepted).unwrap_or(now_ns),
            bytes: activity.get(socket::BYTES),
            is_begun: false,
            follows_write: self.has_written || self.early_write != EarlyWrite::None,
        });
        true
    }

    pub fn announce_unread(&mut self, facts: &mut Facts) {
        let (since_ns, key) = (self.unread_since_ns(), self.key());
        if let Some((turns, since_ns)) = self.turns.as_mut().zip(since_ns).filter(|_| !self.is_shut)
        {
            turns.announce_unread(self.task, since_ns, key, facts);
        }
    }

    pub fn on_read(&mut self, activity: &SocketActivity, payload: &[u8], facts: &mut Facts) {
        // A server that can write no more only discards what it reads.
        if self.is_shut && self.turns.as_ref().is_some_and(|turns| turns.is_server) {
            return;
        }
        let (now_ns, sequences) = (facts.now_ns, sequences_of(activity));
        let mut bytes = activity.get(socket::BYTES);
        if bytes == 0 {
            return self.on_end_of_stream(facts);
        }
        if let Some(([known, _], [read, _])) = self.sequences.zip(sequences) {
            match advance(known, read) {
                // The kernel's TLS can serve several reads from one record. Otherwise this read has been handled.
                0 if payload.is_empty() => return,
                moved if bytes == u64::from(socket::UNCOUNTED) => bytes = moved,
                _ => {}
            }
        } else if bytes == u64::from(socket::UNCOUNTED) {
            bytes = 1;
        }
        self.sequences = self
            .sequences
            .or(sequences.map(|[read, written]| [read.wrapping_sub(bytes as u32), written]));
        self.handle_early_write(sequences, facts);
        self.task = task_of(activity);
        self.read(now_ns, bytes, payload, sequences, facts);
        if activity.get(socket::HAS_UNREAD) == 1 {
            self.unread =
                Some(Unread { since_ns: now_ns, bytes: 0, is_begun: true, follows_write: false });
        }
    }

    /// `peers_key` is the key under which a Unix socket's peer has received the bytes.
    pub fn on_write(
        &mut self,
        activity: &SocketActivity,
        payload: &[u8],
        peers_key: u64,
        facts: &mut Facts,
    ) {
        let (now_ns, sequences, bytes) =
            (facts.now_ns, sequences_of(activity), activity.get(socket::BYTES));
        self.task = task_of(activity);
        let is_handled = match self.sequences.zip(sequences) {
            Some(([_, known], [_, written])) => {
                advance(known, written) == 0 && self.early_write == EarlyWrite::Handled
            }
            None => self.early_write == EarlyWrite::Handled,
        };
        self.early_write = EarlyWrite::None;
        if is_handled {
            let transfer = self.transfer(now_ns, bytes, payload);
            let calls = self.turns.iter_mut().filter(|turns| !turns.is_server);
            return calls.for_each(|turns| turns.on_late_payload(&transfer, facts));
        }
        // An arrival that came during this write has the write's own sequence number.
        let is_first = self
            .sequences
            .zip(sequences)
            .is_none_or(|([_, known], [_, now])| advance(known, now) == 0);
        if let Some([read, written]) = sequences.filter(|_| is_first) {
            self.sequences = Some([
                self.sequences.map_or(read, |[known, _]| known),
                written.wrapping_sub(bytes as u32),
            ]);
            self.unread.iter_mut().for_each(|unread| unread.follows_write = true);
        }
        let has_unread = activity.get(socket::HAS_UNREAD) == 1;
        match self.unread {
            Some(Unread { follows_write: false, .. }) if has_unread => {
                self.turns.iter_mut().for_each(|turns| turns.note_out_of_turn(self.task, facts))
            }
            Some(unread) if !has_unread && !unread.is_begun && !self.awaits_own_write() => {
                self.read(self.last_arrival_ns, unread.bytes.max(1), &[], sequences, facts)
            }
            _ => {}
        }
        if sequences.is_none() && self.turns.as_ref().is_some_and(|turns| !turns.is_server) {
            self.arrival_key = peers_key;
        }
        self.write(now_ns, bytes, payload, sequences, facts);
    }

    /// Returns whether this end is due to write next. Bytes that vanish meanwhile were taken by another thread, whose
    /// report is still to come.
    fn awaits_own_write(&self) -> bool {
        self.turns.as_ref().is_some_and(|turns| turns.is_server == turns.awaits_reply())
            && self.unread.is_some_and(|unread| unread.follows_write)
    }

    fn transfer<'a>(&self, time_ns: u64, bytes: u64, payload: &'a [u8]) -> Transfer<'a> {
        Transfer {
            task: self.task,
            time_ns,
            sent_ns: time_ns,
            bytes,
            message_bytes: bytes,
            payload,
            key: self.key(),
        }
    }

    fn read(
        &mut self,
        time_ns: u64,
        bytes: u64,
        payload: &[u8],
        sequences: Option<[u32; 2]>,
        facts: &mut Facts,
    ) {
        let mut transfer = self.transfer(time_ns, bytes, payload);
        if let Some(unread) = self.unread.take() {
            transfer.sent_ns = unread.since_ns.min(time_ns);
            transfer.message_bytes = if unread.is_begun {
                0
            } else if unread.bytes > 0 {
                unread.bytes
            } else {
                bytes
            };
        }
        (self.has_written, self.opened_ns) = (false, None);
        self.sequences =
            self.sequences.zip(sequences).map(|([_, written], [read, _])| [read, written]);
        match &mut self.turns {
            Some(turns) if turns.is_server => turns.on_request(&transfer, facts),
            Some(turns) => turns.on_reply(&transfer, facts),
            None => {}
        }
    }

    fn write(
        &mut self,
        time_ns: u64,
        bytes: u64,
        payload: &[u8],
        sequences: Option<[u32; 2]>,
        facts: &mut Facts,
    ) {
        self.end_connecting(TurnEnding::Handshake, facts);
        let transfer = self.transfer(time_ns, bytes, payload);
        (self.has_written, self.opened_ns) = (true, None);
        self.sequences =
            self.sequences.zip(sequences).map(|([read, _], [_, written])| [read, written]);
        match &mut self.turns {
            Some(turns) if turns.is_server => turns.on_reply(&transfer, facts),
            Some(turns) => turns.on_request(&transfer, facts),
            None => {}
        }
    }

    fn on_end_of_stream(&mut self, facts: &mut Facts) {
        self.peer_shut_ns.get_or_insert(facts.now_ns);
        self.unread = None;
        // A server may still answer a client that has shut only its writing side.
        if self.turns.as_ref().is_some_and(|turns| !turns.is_server) {
            self.close(facts);
        }
    }

    /// Returns whether the connection is over.
    pub fn on_step(&mut self, activity: &SocketActivity, facts: &mut Facts) -> bool {
        let (now_ns, is_client) =
            (facts.now_ns, self.turns.as_ref().is_some_and(|turns| !turns.is_server));
        match activity.get(socket::STEP) as u32 {
            step::OPENED => {
                (self.opened_ns, self.listener) =
                    (Some(now_ns), Some(activity.get(socket::LISTENER) as u32))
            }
            step::CONNECTING => {
                self.task = task_of(activity);
                if let Some(turns) = &mut self.turns {
                    turns.shape.note_opened();
                    let start = TurnStart {
                        kind: TurnKind::Connect,
                        ..turns.start_of(self.task, now_ns, 0, facts)
                    };
                    self.connecting = Some((facts.start(start), now_ns));
                }
            }
            step::CONNECTED => self.end_connecting(TurnEnding::Handshake, facts),
            step::PEER_SHUT => _ = self.peer_shut_ns.get_or_insert(now_ns),
            step::SHUT => {
                self.is_shut = true;
                if !is_client {
                    self.close(facts);
                }
            }
            // A client can still read what arrived before the close.
            step::CLOSED if is_client => return self.unread.is_none(),
            // A client can read its reply and reset the connection before the server's write has returned.
            step::CLOSED => {
                self.handle_early_write(sequences_of(activity), facts);
                return true;
            }
            _ => return self.turns.is_none(),
        }
        false
    }

    fn end_connecting(&mut self, ending: TurnEnding, facts: &mut Facts) {
        if let Some((id, start_ns)) = self.connecting.take() {
            facts.end(
                (id, TurnKind::Connect),
                ending,
                facts.now_ns.saturating_sub(start_ns),
                Sizes::default(),
            );
        }
    }

    /// Ends the connection's turns, because no more of a reply can come.
    pub fn close(&mut self, facts: &mut Facts) {
        self.end_connecting(TurnEnding::Unanswered, facts);
        // A process that exits, or that writes by a way that has no hook, leaves a write without a report.
        if let EarlyWrite::Seen(time_ns) =
            std::mem::replace(&mut self.early_write, EarlyWrite::None)
        {
            self.write(time_ns, 0, &[], self.sequences, facts);
        }
        let (left_ns, unread_bytes) =
            (self.peer_shut_ns.unwrap_or(facts.now_ns), self.unread.map_or(0, |of| of.bytes));
        self.turns.iter_mut().for_each(|turns| turns.close(left_ns, unread_bytes, facts));
    }

    /// Returns whether the peer has closed its end and has nothing more to be read.
    pub fn is_deserted(&self) -> bool {
        self.peer_shut_ns.is_some() && self.unread.is_none()
    }

    /// Ends the connection's turns and forgets its state, because some of its events are missing.
    pub fn lose_track(&mut self, facts: &mut Facts) {
        self.end_connecting(TurnEnding::Lost, facts);
        let mut turns = self.turns.take();
        turns.iter_mut().for_each(|turns| turns.drop_turns(TurnEnding::Lost, facts));
        *self = Self { turns, task: self.task, last_event_ns: self.last_event_ns, ..Self::new() };
    }
}
