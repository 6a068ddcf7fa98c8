//! Tells which delays and parts have the same story, whatever their amounts and times, so that text can tell it once.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::analysis::explain::frames::{Owner, owners};
use crate::analysis::explain::{ExplainedDelay, Part, RequestWait, StackFrame};
use crate::events::ResourceKind;
use crate::timeline::describe;

/// A part belongs to the story if it is at least its whole divided by this number.
const MAIN_PART_DIVISOR: u64 = 10;

pub fn main_parts(parts: &[Part], whole_ns: u64) -> impl Iterator<Item = &Part> {
    parts.iter().filter(move |part| part.ns >= whole_ns / MAIN_PART_DIVISOR)
}

/// Returns a number that delays share if their main parts are alike all the way down. The delayed threads may differ.
/// Returns `None` for a delay of which over a quarter is in small parts.
pub fn of_delay(delay: &ExplainedDelay) -> Option<u64> {
    let whole_ns = delay.duration_ns();
    let main_ns: u64 = main_parts(&delay.parts, whole_ns).map(|part| part.ns).sum();
    (main_ns >= whole_ns - whole_ns / 4).then(|| {
        let mut hasher = DefaultHasher::new();
        hash_delay(delay, &mut hasher);
        hasher.finish()
    })
}

fn hash_delay(delay: &ExplainedDelay, hasher: &mut DefaultHasher) {
    delay.request.as_ref().map(|request| (&request.server, &request.label)).hash(hasher);
    (delay.cut.is_some(), delay.inversion().is_some(), delay.idle_cpu.is_some()).hash(hasher);
    for part in main_parts(&delay.parts, delay.duration_ns()) {
        hash_chain(part, hasher);
        callee(part, delay).inspect(|callee| hash_delay(callee, hasher));
    }
}

fn hash_chain(part: &Part, hasher: &mut DefaultHasher) {
    of_part(part).hash(hasher);
    for inner in main_parts(&part.parts, part.ns) {
        inner.owner.serial.hash(hasher);
        hash_chain(inner, hasher);
    }
}

/// Returns the request that the longest of the part's calls caused.
pub fn callee<'a>(part: &Part, delay: &'a ExplainedDelay) -> Option<&'a ExplainedDelay> {
    let Some(RequestWait::Calls(index, _)) = &part.request_wait else { return None };
    delay.callee(*index)
}

/// Returns a number that parts share if they are alike apart from their owners and their inner parts.
pub fn of_part(part: &Part) -> u64 {
    let hasher = &mut DefaultHasher::new();
    let segment = part.segment.as_ref();
    (part.cause, segment.map(|segment| describe::cause(&segment.cause))).hash(hasher);
    segment.and_then(|segment| segment.culprit()).map(|culprit| culprit.serial).hash(hasher);
    // A condition variable takes turns between two addresses, so the stack says more about a futex than its name.
    let resource = part.resource.as_ref();
    if part.stack.is_empty() || resource.is_some_and(|it| it.kind != ResourceKind::Futex) {
        describe::short_resource(resource).hash(hasher);
    }
    let transaction = part.details().and_then(|details| details.transaction.as_ref());
    (part.waker_label(), transaction.map(|transaction| &transaction.statements)).hash(hasher);
    match &part.request_wait {
        Some(RequestWait::Queue(behind)) => behind.as_ref().map(|it| &it.label).hash(hasher),
        Some(RequestWait::Calls(_, group)) => (&group.peer, &group.label).hash(hasher),
        Some(RequestWait::Parked(parked)) => super::parking::reason(parked).hash(hasher),
        Some(RequestWait::Doubt) | None => {}
    }
    hash_stack(&part.stack, hasher);
    hasher.finish()
}

/// Only the application's functions count if there are any, because samples of one function fall in many callees.
fn hash_stack(stack: &[StackFrame], hasher: &mut DefaultHasher) {
    let owners = owners(stack);
    let has_own = owners.contains(&Owner::Application);
    for (at, owner) in stack.iter().zip(owners) {
        if !has_own || owner == Owner::Application {
            at.frame.name.hash(hasher);
        }
    }
}
