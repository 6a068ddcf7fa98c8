//! Says why a goroutine is parked, in the words of its own runtime, and what kind of wait that is.

use std::sync::Arc;

use super::code::Code;
use super::stack::Walker;
use crate::events::TaskWaitKind as Kind;
use crate::programs::runtimes::memory::Memory;

/// The functions that may name `waitReasonStrings`. The second is usually inlined into the first.
const READERS: [&str; 2] = ["runtime.goroutineheader", "runtime.waitReason.String"];
const REASON_BYTES_LIMIT: u64 = 64;

/// What a wait on one of the runtime's semaphores is for, by a function on the stack. The first that is there decides.
/// Later releases have reasons of their own for most of these, in the same words.
const SEMAPHORE_USERS: [(&str, &str); 7] = [
    ("runtime.gcStart", "garbage collection"),
    ("runtime.gcMarkDone", "garbage collection"),
    ("sync.(*WaitGroup).Wait", "sync.WaitGroup.Wait"),
    ("sync.(*Mutex).lockSlow", "sync.Mutex.Lock"),
    ("sync.(*Mutex).Lock", "sync.Mutex.Lock"),
    ("sync.(*RWMutex).Lock", "sync.RWMutex.Lock"),
    // The only other caller is `RLock`, which may have been inlined.
    ("sync.runtime_SemacquireMutex", "sync.RWMutex.RLock"),
];

/// These wait in a `select` while other goroutines do a call's reading and writing.
const NETWORK_CLIENTS: [&str; 5] = [
    "net/http.(*persistConn).roundTrip",
    "net/http.(*Transport).getConn",
    "net/http.(*http2ClientConn).RoundTrip",
    "net/http.(*http2ClientConn).roundTrip",
    "net.(*Resolver).lookupIPAddr",
];

/// How many of the innermost frames can show what a wait is for.
const TELLING_FRAMES: usize = 6;

pub fn landmarks() -> impl Iterator<Item = &'static str> {
    READERS.into_iter().chain(SEMAPHORE_USERS.map(|(function, _)| function)).chain(NETWORK_CLIENTS)
}

/// The runtime's `waitReasonStrings`.
pub struct Reasons(Vec<Arc<str>>);

impl Reasons {
    pub fn find(code: &Code) -> Option<Self> {
        let mut candidates = READERS.into_iter().flat_map(|function| code.references(function));
        candidates.find_map(|address| Self::at(code.memory, address))
    }

    /// Returns `None` unless the list lies at `address`.
    pub fn at(memory: &dyn Memory, address: u64) -> Option<Self> {
        let reason = |index: u64| {
            let [start, bytes]: [u64; 2] = memory.read(address, 16 * index)?;
            // Only the first reason, which stands for none, is empty.
            ((bytes == 0) == (index == 0) && bytes <= REASON_BYTES_LIMIT).then_some(())?;
            let words = String::from_utf8(memory.bytes(start, bytes as usize)?).ok()?;
            (!words.contains(char::is_control)).then(|| Arc::from(words))
        };
        let reasons: Vec<Arc<str>> = (0..=u8::MAX.into()).map_while(reason).collect();
        let has = |words: &str| reasons.iter().any(|reason| **reason == *words);
        (has("chan receive") && has("IO wait")).then_some(Self(reasons))
    }

    /// Explains the wait of a goroutine whose `waitreason` is `number`.
    pub fn explain(&self, number: u8, frames: &[u64], walker: &Walker) -> Option<(Kind, Arc<str>)> {
        let is_in = |function| {
            frames.iter().take(TELLING_FRAMES).any(|&frame| walker.is_in(function, frame))
        };
        let stated = self.0.get(usize::from(number))?;
        let reason = match &**stated {
            "" => "waiting".into(),
            "select" if NETWORK_CLIENTS.into_iter().any(is_in) => {
                return Some((Kind::Network, stated.clone()));
            }
            "semacquire" => SEMAPHORE_USERS
                .into_iter()
                .find(|&(function, _)| is_in(function))
                .map_or_else(|| stated.clone(), |(_, reason)| reason.into()),
            _ => stated.clone(),
        };
        Some((kind_of(&reason), reason))
    }
}

fn kind_of(reason: &str) -> Kind {
    match reason.split(' ').next().unwrap_or(reason) {
        "preempted" => Kind::Ready,
        "semacquire" | "sync.Mutex.Lock" | "sync.RWMutex.Lock" | "sync.RWMutex.RLock" => Kind::Lock,
        "chan" | "select" | "coroutine" | "sync.Cond.Wait" | "sync.WaitGroup.Wait" => Kind::Task,
        "IO" => Kind::Network,
        "sleep" => Kind::Sleep,
        "GC" | "garbage" => Kind::GarbageCollection,
        _ if reason == "wait for GC cycle" => Kind::GarbageCollection,
        _ => Kind::Other,
    }
}
