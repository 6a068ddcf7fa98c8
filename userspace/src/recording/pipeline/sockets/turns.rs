//! Cuts one connection's messages into turns.
//!
//! ```text
//! client's bytes   ██ ██                    ███
//! server's bytes            ███   ██                ████
//! turns            ├───────────────┤        ├───────────┤
//! ```
//!
//! A turn begins with the client's first bytes after a reply, and ends with the last reply before the next such bytes.
//! Both ends of a connection see the same turns, so this module does not care whether it is at the server or at the
//! client, except in what it calls them.

use std::sync::Arc;

use perfweave_abi::socket::PAYLOAD_BYTES;

use super::facts::Facts;
use super::shape::{Shape, Sizes, is_tls_alert};
use crate::events::perf_data::record::TaskId;
use crate::events::perfweave_events::{Fact, TurnStart};
use crate::events::{
    Address, NO_REQUEST, NoteKind, RequestId, SocketId, StreamKind, TurnEnding, TurnKind, port_of,
};
use crate::programs::protocols::{Conversation, Message};

/// `HTTP/1.1 100 Continue`, with its line ends.
const CONTINUE_BYTES: u64 = 25;
/// OpenSSL reads the header of a record by itself, unless it is told to read ahead.
const TLS_HEADER_BYTES: u64 = 5;
/// A message of this size or less that gets no reply is taken to need none, as a goodbye or the closing of a prepared
/// statement does not, if the client goes on or leaves without waiting for one.
const ONE_WAY_LIMIT_BYTES: u64 = 31;
/// The message that closes a prepared statement of MySQL, bare and under each version of TLS.
const CLOSE_STATEMENT_BYTES: [u64; 3] = [9, 31, 38];
/// The five bytes with which a database's client leaves, under each kind of TLS and followed by its alert.
const ENCRYPTED_GOODBYE_BYTES: [u64; 3] = [49, 51, 65];
/// The two parts of one short message lie less far apart than this.
const SAME_MESSAGE_NS: u64 = 10_000_000;
/// A client that closes this soon after its message has not waited for a reply.
const GOODBYE_NS: u64 = 100_000_000;
/// Bytes that come this long after the rest of a reply may be a goodbye.
const LATE_REPLY_NS: u64 = 1_000_000;
/// An end that sends again after this long a silence of both has spoken out of turn.
const SILENCE_NS: u64 = 1_000_000_000;

/// One read or write.
pub struct Transfer<'a> {
    pub task: TaskId,
    /// When it was done.
    pub time_ns: u64,
    /// When its bytes arrived, for a read. For a write this is `time_ns`.
    pub sent_ns: u64,
    pub bytes: u64,
    /// The size of the whole message that begins with these bytes, or zero if they continue one. Only a server can read
    /// a message in parts.
    pub message_bytes: u64,
    pub payload: &'a [u8],
    /// The key for a turn that begins with these bytes.
    pub key: u64,
}

struct Turn {
    /// [`NO_REQUEST`] if the turn is not reported.
    id: RequestId,
    start_ns: u64,
    /// When the turn's last bytes were sent or, for a call's reply, read.
    last_ns: u64,
    sizes: Sizes,
    is_answered: bool,
    /// What a payload has shown the turn to be, if it is no request.
    verdict: Option<TurnEnding>,
    /// The turn's payload so far, while the label needs more of it.
    prefix: Option<Vec<u8>>,
    /// Whether a payload has shown the turn to be a request.
    is_labelled: bool,
    expects_continue: bool,
    has_been_silent: bool,
    /// The time and the size of bytes from the server that are part of the reply unless the connection closes next.
    late_reply: Option<(u64, u64)>,
}

pub struct Turns {
    pub socket: SocketId,
    pub address: Address,
    pub is_server: bool,
    pub shape: Shape,
    pub conversation: Conversation,
    pub stream: Option<StreamKind>,
    turn: Option<Turn>,
    has_replied: bool,
    /// The answered turns whose ends are held back while the connection may yet prove to be a stream, each with its id and
    /// its duration.
    unproven: Vec<(RequestId, u64, Sizes)>,
    /// The id and the start of a request that was announced while it was unread.
    queued: Option<(RequestId, u64)>,
    /// The key for the first turn after a TLS handshake. The two ends see that turn and the server's session tickets in
    /// different orders, so it takes the server's sequence number from before both.
    key_after_handshake: Option<u64>,
}

impl Turns {
    pub fn new(socket: SocketId, address: Address, is_server: bool) -> Self {
        let (shape, conversation, stream, turn, unproven, queued, key_after_handshake) =
            Default::default();
        Self {
            socket,
            address,
            is_server,
            shape,
            conversation,
            stream,
            turn,
            has_replied: false,
            unproven,
            queued,
            key_after_handshake,
        }
    }

    fn kind(&self) -> TurnKind {
        if self.is_server { TurnKind::Request } else { TurnKind::Call }
    }

    pub fn heap_bytes(&self) -> usize {
        let prefix = self.turn.as_ref().and_then(|turn| turn.prefix.as_ref());
        self.conversation.bytes() + prefix.map_or(0, Vec::capacity)
    }

    /// Returns whether a turn has begun and has had no reply.
    pub fn awaits_reply(&self) -> bool {
        self.turn.as_ref().is_some_and(|turn| !turn.is_answered)
    }

    pub fn note(&self, kind: NoteKind, task: TaskId, count: u64, facts: &mut Facts) {
        facts.note(kind, (self.address.clone(), self.is_server), task, count);
    }

    /// Returns the start of a turn that began at `start_ns`. It has no id and no label.
    pub fn start_of(
        &self,
        TaskId { pid, tid }: TaskId,
        start_ns: u64,
        key: u64,
        facts: &Facts,
    ) -> TurnStart {
        TurnStart {
            address: self.address.clone(),
            label: Arc::default(),
            pid,
            tid,
            id: NO_REQUEST,
            socket: self.socket,
            kind: self.kind(),
            is_unread: false,
            elapsed_ns: facts.now_ns.saturating_sub(start_ns),
            queued_ns: 0,
            key: self.key_after_handshake.unwrap_or(key),
            may_be_one_way: !self.has_replied
                && !facts.has_replied_at(&self.address)
                && !self.is_new_call(),
        }
    }

    /// Returns whether this end has just connected over TCP. Logs mostly go to Unix sockets, or over connections that last.
    fn is_new_call(&self) -> bool {
        !self.is_server && self.shape.is_opening() && port_of(&self.address).is_some()
    }

    /// Announces bytes that have long been unread as a request, since the server may never read them.
    pub fn announce_unread(&mut self, worker: TaskId, since_ns: u64, key: u64, facts: &mut Facts) {
        let is_expected =
            self.stream.is_none() && !self.awaits_reply() && !self.shape.is_in_handshake();
        if self.is_server && is_expected && self.queued.is_none() {
            let start =
                TurnStart { is_unread: true, ..self.start_of(worker, since_ns, key, facts) };
            self.queued = Some((facts.start(start), since_ns));
        }
    }

    /// Takes bytes from the client.
    pub fn on_request(&mut self, transfer: &Transfer, facts: &mut Facts) {
        let reported = facts.pending.len();
        if self.stream.is_none() {
            self.take_request(transfer, facts);
        }
        if !facts.pending[reported..]
            .iter()
            .any(|fact| matches!(fact, Fact::TurnStart(_) | Fact::TurnProgress(_)))
        {
            facts.progress((NO_REQUEST, self.kind()), transfer.task, false, 0, Arc::default());
        }
        if let Some((id, _)) = self.queued.take() {
            facts.end((id, TurnKind::Request), TurnEnding::Dismissed, 0, Sizes::default());
        }
    }

    fn take_request(&mut self, transfer: &Transfer, facts: &mut Facts) {
        if self.continues_turn(transfer) {
            return self.continue_turn(transfer, facts);
        }
        let message = self.read_payload(transfer.payload, transfer.bytes);
        // A server may answer before it has read the whole of a request, and then read the rest only to discard it.
        if let Some(turn) = &mut self.turn
            && transfer.message_bytes == 0
            && matches!(
                message,
                Message::Continuation
                    | Message::Unknown
                    | Message::Malformed
                    | Message::NeedsMore
                    | Message::Encrypted
            )
        {
            return turn.sizes.request += transfer.bytes;
        }
        if message == Message::Continuation && self.turn.is_some() {
            return self.continue_turn(transfer, facts);
        }
        // A readable request shows that the turn before it was no ClientHello, whatever their sizes.
        if matches!(message, Message::Request { .. }) {
            self.shape.rule_out_tls();
        }
        // Only the first read of a message shows its size.
        self.end_turn(transfer.message_bytes, facts);
        let finished_bytes = self.shape.take_finished(transfer.bytes);
        if finished_bytes > 0 {
            self.key_after_handshake = Some(transfer.key.wrapping_add(finished_bytes << 32));
        }
        if finished_bytes < transfer.bytes {
            self.begin_turn(transfer, transfer.bytes - finished_bytes, message, facts);
        }
    }

    fn continues_turn(&self, transfer: &Transfer) -> bool {
        self.turn.as_ref().is_some_and(|turn| match turn.is_answered {
            true => turn.expects_continue && turn.sizes.reply == CONTINUE_BYTES,
            false => {
                let is_later_message = transfer.message_bytes > 0
                    && transfer.sent_ns.saturating_sub(turn.last_ns) > SAME_MESSAGE_NS;
                !(is_later_message
                    && !turn.is_labelled
                    && turn.sizes.request <= ONE_WAY_LIMIT_BYTES)
            }
        })
    }

    fn read_payload(&mut self, prefix: &[u8], sent_bytes: u64) -> Message {
        if prefix.is_empty() {
            Message::Unknown
        } else {
            self.conversation.read(prefix, sent_bytes as usize)
        }
    }

    fn begin_turn(&mut self, transfer: &Transfer, bytes: u64, message: Message, facts: &mut Facts) {
        let is_header_alone =
            bytes == TLS_HEADER_BYTES && transfer.message_bytes > ONE_WAY_LIMIT_BYTES;
        if is_header_alone && self.shape.may_be_tls_hello() && transfer.payload.is_empty() {
            self.shape.note_tls_hello();
        }
        self.turn = Some(Turn {
            id: NO_REQUEST,
            start_ns: self.queued.map_or(transfer.sent_ns, |(_, start_ns)| start_ns),
            last_ns: transfer.sent_ns,
            sizes: Sizes { request: bytes, reply: 0 },
            is_answered: false,
            verdict: None,
            prefix: (message == Message::NeedsMore).then(|| transfer.payload.to_vec()),
            is_labelled: false,
            expects_continue: false,
            has_been_silent: false,
            late_reply: None,
        });
        let label = self.apply(message, transfer, facts);
        let Some(Turn { verdict, start_ns, .. }) = self.turn else { return };
        // A client's handshake is reported, because it takes the time of the request that needs the connection.
        let is_handshake = verdict == Some(TurnEnding::Handshake) || self.shape.is_in_handshake();
        let id = if verdict == Some(TurnEnding::Dismissed) || (is_handshake && self.is_server) {
            NO_REQUEST
        } else if let Some((id, _)) = self.queued.take() {
            facts.progress(
                (id, self.kind()),
                transfer.task,
                false,
                transfer.time_ns.saturating_sub(start_ns),
                label,
            );
            id
        } else {
            let queued_ns = transfer.time_ns.saturating_sub(start_ns);
            let start = self.start_of(transfer.task, start_ns, transfer.key, facts);
            let may_be_one_way = label.is_empty()
                && (start.may_be_one_way
                    || CLOSE_STATEMENT_BYTES.contains(&transfer.message_bytes));
            facts.start(TurnStart { label, queued_ns, may_be_one_way, ..start })
        };
        self.key_after_handshake = None;
        self.turn.iter_mut().for_each(|turn| turn.id = id);
    }

    fn continue_turn(&mut self, transfer: &Transfer, facts: &mut Facts) {
        let Some(turn) = &mut self.turn else { return };
        let was_silent =
            !turn.is_answered && transfer.sent_ns.saturating_sub(turn.last_ns) > SILENCE_NS;
        let is_out_of_turn = was_silent && turn.verdict.is_none();
        (turn.is_answered, turn.expects_continue) =
            (false, turn.expects_continue && !turn.is_answered);
        turn.sizes.request += transfer.bytes;
        turn.last_ns = turn.last_ns.max(transfer.sent_ns);
        let (id, sent_bytes, mut message) = (turn.id, turn.sizes.request, Message::Unknown);
        if let Some(mut prefix) = turn.prefix.take() {
            prefix.extend(transfer.payload.iter().take(PAYLOAD_BYTES.saturating_sub(prefix.len())));
            message = self.read_payload(&prefix, sent_bytes);
            let kept = (message == Message::NeedsMore).then_some(prefix);
            self.turn.iter_mut().zip(kept).for_each(|(turn, kept)| turn.prefix = Some(kept));
        }
        let label = self.apply(message, transfer, facts);
        if is_out_of_turn {
            self.note_out_of_turn(transfer.task, facts);
        }
        if self.turn.is_some() {
            let unread_ns = transfer.time_ns.saturating_sub(transfer.sent_ns);
            facts.progress((id, self.kind()), transfer.task, !self.is_server, unread_ns, label);
        }
    }

    /// Applies to the present turn what its payload and its size have shown, and returns its label if it has got one.
    fn apply(&mut self, message: Message, transfer: &Transfer, facts: &mut Facts) -> Arc<[u8]> {
        let (mut label, mut verdict) = (Arc::default(), None);
        match message {
            Message::Request { label: found, expects_continue } => {
                label = found;
                self.shape.note_request();
                self.turn.iter_mut().for_each(|turn| {
                    (turn.is_labelled, turn.expects_continue) = (true, expects_continue)
                });
            }
            Message::Handshake => verdict = Some(TurnEnding::Handshake),
            Message::TlsHello => self.shape.note_tls_hello(),
            Message::OneWay => self.drop_turn(TurnEnding::Dismissed, facts),
            Message::Continuation => verdict = Some(TurnEnding::Dismissed),
            Message::Malformed => self.note(NoteKind::Malformed, transfer.task, 1, facts),
            Message::Stream(StreamKind::Pipeline) => {
                verdict = Some(TurnEnding::Dismissed);
                self.note(NoteKind::Pipeline, transfer.task, 1, facts);
            }
            Message::Stream(kind) => self.become_stream(kind, transfer.task, facts),
            Message::NeedsMore | Message::Unknown | Message::Encrypted => {}
        }
        if transfer.message_bytes > 0
            && self.shape.shows_http_2(transfer.message_bytes)
            && self.stream.is_none()
        {
            self.become_stream(StreamKind::Http2, transfer.task, facts);
        }
        self.turn.iter_mut().for_each(|turn| turn.verdict = turn.verdict.or(verdict));
        label
    }

    /// Gives the present call the label from a write that was reported after its reply had been read.
    pub fn on_late_payload(&mut self, transfer: &Transfer, facts: &mut Facts) {
        if let Some(Turn { id, .. }) = self.turn
            && let Message::Request { label, .. } =
                self.read_payload(transfer.payload, transfer.bytes)
        {
            facts.progress((id, self.kind()), transfer.task, false, 0, label);
        }
    }

    /// Takes bytes from the server.
    pub fn on_reply(&mut self, transfer: &Transfer, facts: &mut Facts) {
        if !transfer.payload.is_empty() {
            self.conversation.note_reply(transfer.payload);
        }
        if self.turn.is_some() && !std::mem::replace(&mut self.has_replied, true) {
            facts.note_reply_at(&self.address);
        }
        let kind = self.kind();
        let Some(turn) = &mut self.turn else {
            facts.progress((NO_REQUEST, kind), transfer.task, true, 0, Arc::default());
            return self.shape.note_unprompted(transfer.bytes);
        };
        let pause_ns =
            if turn.is_answered { transfer.sent_ns.saturating_sub(turn.last_ns) } else { 0 };
        turn.sizes.reply += turn.late_reply.take().map_or(0, |(_, bytes)| bytes);
        let is_out_of_turn =
            pause_ns > SILENCE_NS && !std::mem::replace(&mut turn.has_been_silent, true);
        if pause_ns > LATE_REPLY_NS && self.shape.may_be_goodbye(transfer.bytes) {
            turn.late_reply = Some((transfer.time_ns, transfer.bytes));
        } else {
            (turn.is_answered, turn.last_ns, turn.prefix) = (true, transfer.time_ns, None);
            turn.sizes.reply += transfer.bytes;
            let unread_ns = transfer.time_ns.saturating_sub(transfer.sent_ns);
            facts.progress(
                (turn.id, kind),
                transfer.task,
                self.is_server,
                unread_ns,
                Arc::default(),
            );
        }
        if is_out_of_turn {
            self.note_out_of_turn(transfer.task, facts);
        }
    }

    pub fn note_out_of_turn(&mut self, task: TaskId, facts: &mut Facts) {
        if self.stream.is_none() && self.shape.note_out_of_turn() {
            self.become_stream(StreamKind::Interleaved, task, facts);
        }
    }

    fn become_stream(&mut self, kind: StreamKind, task: TaskId, facts: &mut Facts) {
        (self.stream, self.conversation) = (Some(kind), Conversation::default());
        self.end_unproven(TurnEnding::Dismissed, facts);
        self.drop_turns(TurnEnding::Dismissed, facts);
        self.note(kind.into(), task, 1, facts);
    }

    fn end_unproven(&mut self, ending: TurnEnding, facts: &mut Facts) {
        for (id, duration_ns, sizes) in std::mem::take(&mut self.unproven) {
            facts.end((id, self.kind()), ending, duration_ns, sizes);
        }
    }

    fn drop_turn(&mut self, ending: TurnEnding, facts: &mut Facts) {
        if let Some(turn) = self.turn.take() {
            facts.end(
                (turn.id, self.kind()),
                ending,
                turn.last_ns.saturating_sub(turn.start_ns),
                turn.sizes,
            );
        }
    }

    /// Ends the present turn and any queued request, with an ending that makes them count for nothing.
    pub fn drop_turns(&mut self, ending: TurnEnding, facts: &mut Facts) {
        self.drop_turn(ending, facts);
        if let Some((id, _)) = self.queued.take() {
            facts.end((id, TurnKind::Request), ending, 0, Sizes::default());
        }
    }

    /// Ends the present turn because a message of `next_bytes` follows it.
    fn end_turn(&mut self, next_bytes: u64, facts: &mut Facts) {
        let Some(turn) = &mut self.turn else { return };
        // The two ends of a TLS connection may exchange their alerts.
        let is_exchange = |&(_, bytes): &(u64, u64)| is_tls_alert(bytes) && next_bytes == bytes;
        if let Some((time_ns, bytes)) =
            turn.late_reply.filter(|late| next_bytes > 0 && !is_exchange(late))
        {
            (turn.last_ns, turn.sizes.reply) = (time_ns, turn.sizes.reply + bytes);
        }
        let by_shape = match self.shape.end_turn(turn.sizes, next_bytes) {
            true => TurnEnding::Handshake,
            false if turn.is_answered => TurnEnding::Answered,
            false => TurnEnding::Dismissed,
        };
        let ending = turn.verdict.unwrap_or(by_shape);
        if !self.shape.is_on_probation() {
            self.end_unproven(TurnEnding::Answered, facts);
        } else if ending == TurnEnding::Answered && next_bytes > 0 {
            self.unproven.push((turn.id, turn.last_ns.saturating_sub(turn.start_ns), turn.sizes));
            self.turn = None;
        }
        self.drop_turn(ending, facts);
    }

    /// Ends the present turn if it has had a reply, because the connection has long been quiet.
    pub fn settle(&mut self, facts: &mut Facts) {
        self.end_unproven(TurnEnding::Answered, facts);
        if !self.awaits_reply() {
            self.end_turn(0, facts);
        }
    }

    /// Ends every turn, because no more of a reply can come. `left_ns` is when the client closed its end, or else the
    /// present. `unread_bytes` is the size of a queued request.
    pub fn close(&mut self, left_ns: u64, unread_bytes: u64, facts: &mut Facts) {
        let is_goodbye = |bytes, sent_ns| {
            (bytes <= ONE_WAY_LIMIT_BYTES || ENCRYPTED_GOODBYE_BYTES.contains(&bytes))
                && left_ns.saturating_sub(sent_ns) < GOODBYE_NS
        };
        if let Some(turn) = &mut self.turn {
            let Sizes { request, reply } = turn.sizes;
            if !turn.is_labelled
                && is_goodbye(request, turn.start_ns)
                && (!turn.is_answered || (is_tls_alert(request) && reply == request))
            {
                turn.verdict = turn.verdict.or(Some(TurnEnding::Dismissed));
            } else if !turn.is_answered && !self.shape.is_in_handshake() {
                turn.verdict = turn.verdict.or(Some(TurnEnding::Unanswered));
                turn.last_ns = facts.now_ns;
            }
        }
        self.end_unproven(TurnEnding::Answered, facts);
        self.end_turn(0, facts);
        if let Some((id, start_ns)) = self.queued.take() {
            let ending = if is_goodbye(unread_bytes, start_ns) {
                TurnEnding::Dismissed
            } else {
                TurnEnding::Unanswered
            };
            facts.end(
                (id, TurnKind::Request),
                ending,
                facts.now_ns.saturating_sub(start_ns),
                Sizes { request: unread_bytes, reply: 0 },
            );
        }
    }
}
