//! Tells handshakes and streams from requests by the sizes and the order of their messages, which is all that is known
//! without payloads and under TLS.
//!
//! | Sign | Meaning |
//! |---|---|
//! | The server speaks first | The client's first turn is a login, as in MySQL |
//! | 8 bytes are answered by 1 | PostgreSQL's offer of encryption. Its login lasts until a long reply. |
//! | A first message has the size of a ClientHello, and the second that of a Finished | A TLS handshake |
//! | An early message has the size of HTTP/2's acknowledgement of settings | HTTP/2 |
//! | One end often sends while the other's bytes are unread, or after a long silence | No turns are taken |

/// A connection's set-up is over after this many turns.
const OPENING_TURNS: u32 = 8;

const LEAST_CLIENT_HELLO_BYTES: u64 = 150;
const LEAST_SERVER_HELLO_BYTES: u64 = 90;
/// A shorter reply to a ClientHello may ask for another.
const HELLO_RETRY_LIMIT_BYTES: u64 = 128;
/// TLS 1.3's Finished with either hash, with and without a ChangeCipherSpec before it.
const TLS_1_3_FINISHED_BYTES: [u64; 4] = [58, 64, 74, 80];
/// The Finished of a resumed session of TLS 1.2, with ChaCha20 or with AES-GCM.
const TLS_1_2_RESUMED_BYTES: [u64; 2] = [43, 51];
/// TLS 1.2's key exchange and Finished: X25519, P-256, P-384 or 2048-bit RSA, each with those two ciphers.
const TLS_1_2_EXCHANGE_BYTES: [u64; 8] = [85, 93, 118, 126, 150, 158, 310, 318];
/// A second message of TLS that is longer than this has the client's certificate.
const LEAST_CERTIFICATE_BYTES: u64 = 1000;
/// The bytes that encryption adds to a record: in TLS 1.3, and in TLS 1.2 with AES-GCM.
const TLS_1_3_OVERHEAD_BYTES: u64 = 22;
const TLS_1_2_OVERHEAD_BYTES: u64 = 29;
/// The alert that closes a TLS connection: ChaCha20 in TLS 1.2, TLS 1.3, and AES-GCM in TLS 1.2.
const TLS_ALERT_BYTES: [u64; 3] = [23, 24, 31];

const HTTP_2_ACKNOWLEDGEMENT_BYTES: u64 = 9;
/// HTTP/2's preface with an empty frame of settings.
const LEAST_HTTP_2_PREFACE_BYTES: u64 = 33;
/// The acknowledgement comes within this many turns of the start, or of the end of the TLS handshake.
const HTTP_2_OPENING_TURNS: u32 = 3;

const MYSQL_GREETING_BYTES: std::ops::RangeInclusive<u64> = 64..=160;
/// The replies by which MySQL asks for another step of a login.
const MYSQL_LOGIN_STEP_BYTES: [u64; 2] = [6, 48];
/// PostgreSQL ends a login by listing its settings.
const LEAST_POSTGRES_WELCOME_BYTES: u64 = 200;

/// A connection is a stream once it has spoken out of turn this often, and in one of this many turns.
const LEAST_OUT_OF_TURN: u32 = 3;
const TURNS_PER_OUT_OF_TURN: u32 = 8;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Login {
    #[default]
    Done,
    AfterGreeting,
    UntilLongReply,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Tls {
    /// The connection is older than the recording, or its opening has shown whether it has TLS.
    #[default]
    Settled,
    /// The next turn may be a ClientHello.
    Possible,
    /// The present turn is a ClientHello.
    Hello,
    /// The present turn is the client's second message of the handshake.
    Exchange,
}

/// The bytes of a turn so far.
#[derive(Clone, Copy, Default)]
pub struct Sizes {
    pub request: u64,
    pub reply: u64,
}

#[derive(Default)]
pub struct Shape {
    /// Whether the connection's start was seen, and its opening may still be going on.
    is_opening: bool,
    turns: u32,
    /// Whether a payload has shown that the connection carries requests.
    is_proven: bool,
    login: Login,
    tls: Tls,
    overhead_bytes: u64,
    /// The turns and the client's bytes since the connection began, or since its TLS handshake ended.
    early_turns: u32,
    early_bytes: u64,
    /// Whether the client's next bytes end a TLS handshake and get no reply, and how many they are.
    finished_bytes: u64,
    out_of_turn: u32,
    /// Whether the server is a database, which sends an error before it closes an idle connection.
    is_database: bool,
}

pub fn is_tls_alert(bytes: u64) -> bool {
    TLS_ALERT_BYTES.contains(&bytes)
}

impl Shape {
    pub fn note_opened(&mut self) {
        (self.is_opening, self.tls) = (true, Tls::Possible);
    }

    /// Notes that the server is known by its name to have PostgreSQL's login.
    pub fn note_postgres(&mut self) {
        self.is_database = true;
        if self.is_opening && self.turns == 0 {
            self.login = Login::UntilLongReply;
        }
    }

    /// Notes bytes from the server that are in no turn.
    pub fn note_unprompted(&mut self, bytes: u64) {
        if self.is_opening && self.turns == 0 && self.login == Login::Done {
            self.login = Login::AfterGreeting;
            self.is_database |= MYSQL_GREETING_BYTES.contains(&bytes);
        }
    }

    /// Notes that a payload, or a read of just a record's header, has shown the present turn to be a ClientHello.
    pub fn note_tls_hello(&mut self) {
        (self.is_opening, self.tls) = (true, Tls::Hello);
    }

    pub fn is_opening(&self) -> bool {
        self.is_opening
    }

    pub fn rule_out_tls(&mut self) {
        self.tls = Tls::Settled;
    }

    pub fn may_be_tls_hello(&self) -> bool {
        self.tls == Tls::Possible
    }

    /// Notes that a payload has shown the present turn to be a request, which overrules all signs.
    pub fn note_request(&mut self) {
        self.is_proven = true;
        self.end_opening();
    }

    /// Returns whether the connection has had too few turns to show that it is no stream.
    pub fn is_on_probation(&self) -> bool {
        !self.is_proven && !self.is_database && self.turns <= OPENING_TURNS
    }

    fn end_opening(&mut self) {
        (self.is_opening, self.login, self.tls) = (false, Login::Done, Tls::Settled);
    }

    /// Returns whether the present turn is known to be a handshake before it has ended.
    pub fn is_in_handshake(&self) -> bool {
        self.login != Login::Done || matches!(self.tls, Tls::Hello | Tls::Exchange)
    }

    /// Notes the end of a turn, and returns whether it was a handshake. `next_bytes` is the size of the client's next
    /// message, or zero if there is none.
    pub fn end_turn(&mut self, Sizes { request, reply }: Sizes, next_bytes: u64) -> bool {
        (self.turns, self.early_turns) =
            (self.turns.saturating_add(1), self.early_turns.saturating_add(1));
        if !self.is_opening {
            return false;
        }
        if (request, reply) == (8, 1) && self.turns <= 2 {
            (self.login, self.is_database) = (Login::UntilLongReply, true);
            return true;
        }
        let is_handshake =
            self.end_tls_turn(Sizes { request, reply }, next_bytes) || self.end_login_turn(reply);
        if self.turns >= OPENING_TURNS {
            self.end_opening();
        }
        is_handshake
    }

    fn end_tls_turn(&mut self, Sizes { request, reply }: Sizes, next_bytes: u64) -> bool {
        let is_version_1_3 = TLS_1_3_FINISHED_BYTES.contains(&next_bytes);
        let is_last = is_version_1_3 || TLS_1_2_RESUMED_BYTES.contains(&next_bytes);
        let is_exchange = TLS_1_2_EXCHANGE_BYTES.contains(&next_bytes);
        let looks_like_hello = request >= LEAST_CLIENT_HELLO_BYTES
            && reply >= LEAST_SERVER_HELLO_BYTES
            && (is_last || is_exchange);
        match std::mem::take(&mut self.tls) {
            Tls::Settled => return false,
            Tls::Possible if !looks_like_hello => return false,
            Tls::Hello
                if reply < HELLO_RETRY_LIMIT_BYTES && next_bytes >= LEAST_CLIENT_HELLO_BYTES =>
            {
                self.tls = Tls::Hello
            }
            Tls::Possible | Tls::Hello => {
                if is_last {
                    self.finished_bytes = next_bytes;
                } else if is_exchange || next_bytes > LEAST_CERTIFICATE_BYTES {
                    self.tls = Tls::Exchange;
                }
                let is_version_1_2 = is_exchange || (is_last && !is_version_1_3);
                self.overhead_bytes =
                    if is_version_1_2 { TLS_1_2_OVERHEAD_BYTES } else { TLS_1_3_OVERHEAD_BYTES };
            }
            Tls::Exchange => {}
        }
        (self.early_turns, self.early_bytes) = (0, 0);
        true
    }

    fn end_login_turn(&mut self, reply_bytes: u64) -> bool {
        let goes_on = match self.login {
            Login::Done => return false,
            Login::AfterGreeting => {
                MYSQL_LOGIN_STEP_BYTES.contains(&reply_bytes.wrapping_sub(self.overhead_bytes))
            }
            Login::UntilLongReply => reply_bytes < LEAST_POSTGRES_WELCOME_BYTES,
        };
        if !goes_on {
            self.login = Login::Done;
        }
        true
    }

    /// Returns how many of the client's next `bytes` are the end of a TLS handshake, and belong to no turn.
    pub fn take_finished(&mut self, bytes: u64) -> u64 {
        let taken = bytes.min(self.finished_bytes);
        self.finished_bytes -= taken;
        taken
    }

    /// Notes a whole message of the client, and returns whether it shows the connection to be HTTP/2.
    pub fn shows_http_2(&mut self, message_bytes: u64) -> bool {
        let earlier_bytes = self.early_bytes;
        self.early_bytes += message_bytes;
        self.is_opening
            && !self.is_database
            && self.early_turns <= HTTP_2_OPENING_TURNS
            && earlier_bytes >= LEAST_HTTP_2_PREFACE_BYTES + self.overhead_bytes
            && message_bytes == HTTP_2_ACKNOWLEDGEMENT_BYTES + self.overhead_bytes
    }

    /// Notes that one end has spoken out of turn, and returns whether that makes the connection a stream.
    pub fn note_out_of_turn(&mut self) -> bool {
        self.out_of_turn = self.out_of_turn.saturating_add(1);
        self.out_of_turn >= LEAST_OUT_OF_TURN.max(self.turns / TURNS_PER_OUT_OF_TURN)
    }

    /// Returns whether late bytes from the server, if the connection then closes, are its goodbye and not more of a reply.
    pub fn may_be_goodbye(&self, bytes: u64) -> bool {
        self.is_database || is_tls_alert(bytes)
    }
}
