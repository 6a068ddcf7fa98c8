//! Tests of the matcher on made-up reports of the probes. Times are in microseconds.

use perfweave_abi::slot::{self, Slot, socket};
use perfweave_abi::socket::step;

use super::SocketMatcher;
use crate::events::perf_data::record::TaskId;
use crate::events::perfweave_events::Fact;
use crate::events::{SocketDescription, TurnEnding};

const SERVER: u32 = 1;
const CLIENT: u32 = 2;
const GET: &[u8] = b"GET /a HTTP/1.1\r\nHost: shop.example\r\n\r\n";

/// Both ends of one TCP connection.
struct Wire {
    matcher: SocketMatcher,
    now_us: u64,
    has_labels: bool,
    /// For each end, the bytes that it has written and that it has read.
    written: [u32; 3],
    read: [u32; 3],
    facts: Vec<Fact>,
}

fn other(end: u32) -> u32 {
    SERVER + CLIENT - end
}

impl Wire {
    fn old() -> Self {
        let (written, read, facts) = Default::default();
        let mut wire = Self {
            matcher: SocketMatcher::new(64),
            now_us: 1000,
            has_labels: false,
            written,
            read,
            facts,
        };
        [SERVER, CLIENT].into_iter().for_each(|end| wire.describe(end));
        wire
    }

    fn new() -> Self {
        let mut wire = Self { matcher: SocketMatcher::new(64), ..Self::old() };
        wire.describe(CLIENT);
        wire.step(CLIENT, step::CONNECTING)
            .step(SERVER, step::OPENED)
            .step(CLIENT, step::CONNECTED)
            .describe(SERVER);
        wire
    }

    fn labelled(self) -> Self {
        Self { has_labels: true, ..self }
    }

    fn describe(&mut self, socket: u32) {
        let (task, address) = (TaskId::main_thread(socket), b"192.0.2.1:80"[..].into());
        let description = SocketDescription {
            socket,
            task,
            listener: 9,
            descriptor: None,
            is_server: socket != CLIENT,
            is_unix: false,
            local: std::sync::Arc::clone(&address),
            peer: address,
        };
        self.matcher.describe(&description, b"shop", self.now_us * 1000);
    }

    fn after(&mut self, us: u64) -> &mut Self {
        self.now_us += us;
        self.matcher.advance(self.now_us * 1000);
        self
    }

    fn report(&mut self, slot: Slot, payload: &[u8]) -> &mut Self {
        self.matcher.push(&slot, if self.has_labels { payload } else { &[] }, self.now_us * 1000);
        self.facts.extend(self.matcher.take_facts());
        self
    }

    fn slot(&self, kind: u64, end: u32, bytes: usize) -> Slot {
        let [read, written, arrived] = [
            self.read[end as usize],
            self.written[end as usize],
            self.written[other(end) as usize],
        ];
        Slot::new(kind, 0)
            .with(socket::ID, end.into())
            .with(slot::CURRENT_TID, end.into())
            .with(socket::BYTES, bytes as u64)
            .with(socket::READ_SEQUENCE, read.into())
            .with(socket::WRITE_SEQUENCE, written.into())
            .with(socket::HAS_UNREAD, (arrived != read).into())
    }

    fn step(&mut self, end: u32, step: u32) -> &mut Self {
        self.report(
            Slot::new(slot::SOCKET_STEP, 0)
                .with(socket::ID, end.into())
                .with(socket::WRITE_SEQUENCE, self.written[end as usize].into())
                .with(socket::STEP, step.into()),
            &[],
        )
    }

    /// Delivers bytes, and returns the report of their write, which comes later.
    fn deliver(&mut self, from: u32, bytes: usize) -> Slot {
        self.written[from as usize] += bytes as u32;
        let unread = self.written[from as usize] - self.read[other(from) as usize];
        self.report(self.slot(slot::SOCKET_ARRIVAL, other(from), unread as usize), &[]);
        self.slot(slot::SOCKET_WRITE, from, bytes)
    }

    fn write(&mut self, from: u32, bytes: &[u8]) -> &mut Self {
        let write = self.deliver(from, bytes.len());
        self.report(write, if from == CLIENT { bytes } else { &[] })
    }

    fn take(&mut self, end: u32, bytes: &[u8]) -> &mut Self {
        self.read[end as usize] += bytes.len() as u32;
        self.report(
            self.slot(slot::SOCKET_READ, end, bytes.len()),
            if end == SERVER { bytes } else { &[] },
        )
    }

    fn send(&mut self, from: u32, bytes: &[u8]) -> &mut Self {
        self.write(from, bytes).after(10).take(other(from), bytes).after(10)
    }

    /// Sends messages of these sizes. A negative size is the server's.
    fn talk(&mut self, sizes: &[i32]) -> &mut Self {
        for size in sizes {
            self.send(
                if *size > 0 { CLIENT } else { SERVER },
                &vec![0xee; size.unsigned_abs() as usize],
            );
        }
        self
    }

    fn close(&mut self) -> &mut Self {
        self.step(SERVER, step::PEER_SHUT).step(SERVER, step::CLOSED).step(CLIENT, step::CLOSED)
    }

    /// Returns the label, the sizes and the duration of each request or call at one end, and then the end's notes.
    fn seen_at(&mut self, end: u32) -> Vec<String> {
        self.matcher.finish();
        self.facts.extend(self.matcher.take_facts());
        let mut seen = Vec::new();
        for fact in &self.facts {
            let Fact::TurnStart(start) = fact else { continue };
            let (mut label, mut outcome) = (start.label.clone(), Some("ongoing".to_owned()));
            for later in &self.facts {
                match later {
                    Fact::TurnProgress(io) if io.id == start.id && !io.label.is_empty() => {
                        label = io.label.clone()
                    }
                    Fact::TurnEnd(end) if end.id == start.id => {
                        let mark = if end.ending == TurnEnding::Answered {
                            String::new()
                        } else {
                            format!(" {:?}", end.ending)
                        };
                        let text = format!(
                            "{}/{} in {}{mark}",
                            end.request_bytes,
                            end.reply_bytes,
                            end.duration_ns / 1000
                        );
                        outcome = end.ending.as_ending().map(|_| text);
                    }
                    _ => {}
                }
            }
            let outcome = outcome.filter(|_| start.socket == end);
            seen.extend(outcome.map(|outcome| {
                format!("{} {outcome}", String::from_utf8_lossy(&label)).trim().to_owned()
            }));
        }
        let notes = self
            .facts
            .iter()
            .filter_map(|fact| if let Fact::SocketNote(note) = fact { Some(note) } else { None });
        seen.extend(
            notes
                .filter(|note| note.is_server == (end == SERVER))
                .map(|note| note.kind.name().to_owned()),
        );
        seen
    }

    /// Returns the sizes of each turn, which both ends must agree on, as they must on each turn's key.
    #[track_caller]
    fn sizes(&mut self) -> Vec<String> {
        let [served, called] = [SERVER, CLIENT].map(|end| {
            Vec::from_iter(
                self.seen_at(end).iter().map(|turn| turn.split(" in ").next().unwrap().to_owned()),
            )
        });
        assert_eq!(served, called);
        let keys = |socket| {
            let is_answered = |id| {
                self.facts.iter().any(|fact| matches!(fact, Fact::TurnEnd(end) if end.id == id && end.ending == TurnEnding::Answered))
            };
            let starts = self.facts.iter().filter_map(|fact| {
                if let Fact::TurnStart(start) = fact { Some(start) } else { None }
            });
            Vec::from_iter(
                starts
                    .filter(|start| start.socket == socket && is_answered(start.id))
                    .map(|start| start.key),
            )
        };
        assert_eq!(keys(SERVER), keys(CLIENT));
        served
    }
}

#[test]
fn a_request_runs_from_its_first_bytes_to_the_last_write_before_the_next() {
    let mut wire = Wire::old().labelled();
    wire.send(SERVER, b"the end of an earlier reply");
    wire.write(CLIENT, GET).after(377_000).take(SERVER, &GET[..1]).take(SERVER, &GET[1..]);
    wire.talk(&[-100])
        .after(500_000)
        .talk(&[-900])
        .after(9_000_000)
        .send(CLIENT, GET)
        .talk(&[-50])
        .close();
    assert_eq!(wire.seen_at(SERVER), ["GET /a 39/1000 in 877020", "GET /a 39/50 in 20"]);
    assert_eq!(wire.seen_at(CLIENT), ["GET /a 39/1000 in 877030", "GET /a 39/50 in 30"]);
}

#[test]
fn a_request_that_is_never_read_or_never_answered_is_still_one() {
    let mut wire = Wire::old();
    assert_eq!(wire.write(CLIENT, GET).after(6000).seen_at(SERVER), ["ongoing"]);
    assert_eq!(wire.after(994_000).close().seen_at(SERVER), ["39/0 in 1000000 Unanswered"]);
    assert_eq!(
        Wire::old().talk(&[20]).after(999_980).close().seen_at(SERVER),
        ["20/0 in 1000000 Unanswered"]
    );
}

#[test]
fn a_reply_counts_if_the_clients_reset_comes_before_the_report_of_its_write() {
    let mut wire = Wire::old();
    let write = wire.send(CLIENT, GET).deliver(SERVER, 300);
    wire.after(10).step(SERVER, step::CLOSED).report(write, &[]);
    assert_eq!(wire.seen_at(SERVER), ["39/300 in 30"]);
}

#[test]
fn handshakes_greetings_and_goodbyes_are_no_requests() {
    for (protocol, opening, closing) in [
        ("TLS 1.3", &[517, -2000, 80, -500][..], &[24, -24][..]),
        ("TLS 1.2", &[200, -1400, 93, -258], &[31]),
        ("resumed TLS 1.2", &[400, -141, 51], &[]),
        ("MySQL", &[-78, 120, -11], &[5]),
        ("MySQL with another method", &[-78, 120, -48, 24, -11], &[9]),
        ("PostgreSQL with SCRAM", &[8, -1, 80, -24, 55, -93, 109, -480], &[5]),
        ("PostgreSQL with TLS", &[8, -1, 300, -2000, 80, 102, -480], &[27, 24]),
    ] {
        let sizes =
            Wire::new().talk(opening).talk(&[100, -300, 101, -301]).talk(closing).close().sizes();
        assert_eq!(sizes, ["100/300", "101/301"], "{protocol}");
    }
}

#[test]
fn session_tickets_that_cross_the_first_request_change_no_key() {
    let mut wire = Wire::new();
    wire.talk(&[517, -2000, 80])
        .write(CLIENT, &[0; 100])
        .write(SERVER, &[0; 500])
        .take(SERVER, &[0; 100]);
    wire.write(SERVER, &[0; 300]).take(CLIENT, &[0; 800]).close();
    let keys = wire
        .facts
        .iter()
        .filter_map(|fact| if let Fact::TurnStart(start) = fact { Some(start.key) } else { None });
    assert_eq!(Vec::from_iter(keys.rev().take(2)), [597 << 32 | 2000; 2]);
}

#[test]
fn a_goodbye_long_after_a_reply_does_not_lengthen_it() {
    assert_eq!(
        Wire::old().talk(&[100, -300]).after(9_000_000).talk(&[-24]).close().seen_at(SERVER),
        ["100/300 in 20"]
    );
    let mut database = Wire::new();
    database.talk(&[-78, 120, -11, 100, -300]).after(9_000_000).talk(&[-150]).close();
    assert_eq!(database.seen_at(SERVER), ["100/300 in 20"]);
}

#[test]
fn a_message_that_needs_no_reply_does_not_begin_the_next_request() {
    assert_eq!(
        Wire::old().talk(&[9]).after(5_000_000).talk(&[100, -300]).seen_at(SERVER),
        ["100/300 in 20"]
    );
}

#[test]
fn an_interim_reply_and_an_early_one_do_not_split_a_request() {
    let head = b"PUT /a HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 900\r\n\r\n";
    assert_eq!(
        Wire::old().labelled().send(CLIENT, head).talk(&[-25, 900, -60]).sizes(),
        ["PUT /a 962/85"]
    );
    let mut early = Wire::old();
    early
        .write(CLIENT, &[0; 900])
        .take(SERVER, &[0; 100])
        .talk(&[-60])
        .take(SERVER, &[0; 800])
        .after(500_000)
        .close();
    assert_eq!(early.sizes(), ["900/60"]);
}

#[test]
fn a_write_that_is_reported_after_the_next_read_keeps_its_place() {
    let mut wire = Wire::old();
    for _ in 0..20 {
        wire.talk(&[100]);
        let late = wire.deliver(SERVER, 300);
        wire.take(CLIENT, &[0; 300]).talk(&[101]).report(late, &[]).talk(&[-301]);
    }
    assert_eq!(wire.sizes(), ["100/300", "101/301"].repeat(20));
}

#[test]
fn ends_that_do_not_take_turns_are_a_stream_from_their_start() {
    let mut crossing = Wire::old();
    for _ in 0..9 {
        crossing
            .talk(&[100])
            .write(CLIENT, &[0; 100])
            .write(SERVER, &[0; 300])
            .take(CLIENT, &[0; 300])
            .take(SERVER, &[0; 100])
            .talk(&[-300]);
    }
    assert_eq!(crossing.seen_at(SERVER), ["interleaved"]);
    assert_eq!(
        Wire::new().talk(&[517, -2000, 80, 86, -62, 70, -200, 31, 70, -200]).sizes(),
        ["http2"]
    );
    let mut pushing = Wire::old();
    (0..9).for_each(|_| _ = pushing.talk(&[40]).after(2_000_000));
    assert_eq!(pushing.sizes(), ["interleaved"]);
}

#[test]
fn a_loss_ends_the_open_turn_and_joins_no_two() {
    let mut wire = Wire::old();
    wire.talk(&[100, -300, 101]).matcher.lose_until(1_060_000, 2_000_000);
    wire.talk(&[-301, 102]).after(2000).talk(&[-302, 103, -303]);
    assert_eq!(wire.seen_at(SERVER), ["100/300 in 20", "101/0 in 0 Lost", "103/303 in 20"]);
}

#[test]
fn a_million_connections_take_bounded_memory_and_are_counted() {
    let mut wire = Wire::old();
    for socket in 3..1_000_003 {
        wire.now_us += 1;
        wire.describe(socket);
    }
    let forgotten = wire
        .matcher
        .take_facts()
        .map(|fact| if let Fact::SocketNote(note) = fact { note.count } else { 0 });
    assert_eq!(forgotten.sum::<u64>() + wire.matcher.connections.len() as u64, 1_000_002);
    assert!(wire.matcher.connections.len() <= 64);
}
