//! Puts into words the time in which a request's task was on no thread.

use crate::events::TaskWaitKind;
use crate::text::{Printable, count};
use crate::timeline::{Doing, OtherRequests, Parking, describe};

/// Describes the reason, as in `parked on sync.Mutex.Lock`.
pub fn reason(parking: &Parking) -> String {
    state(&parking.doing())
}

pub fn state(doing: &Doing) -> String {
    match doing {
        Doing::Working => "being served".to_owned(),
        Doing::Calling => "waiting for a call".to_owned(),
        Doing::Parked(TaskWaitKind::Sleep, _) => "asleep".to_owned(),
        Doing::Parked(TaskWaitKind::Ready, _) => {
            "ready and waiting for one of the runtime's threads".to_owned()
        }
        Doing::Parked(TaskWaitKind::GarbageCollection, reason) => {
            format!("held up by garbage collection ({})", Printable(reason))
        }
        Doing::Parked(_, reason) => format!("parked on {}", Printable(reason)),
    }
}

/// Describes other requests, as in `1 request (GET /slow) was asleep`.
fn doing(others: &OtherRequests) -> String {
    let verb = if others.count == 1 { "was" } else { "were" };
    let what = state(&others.doing);
    let requests = count(others.count.into(), "other request");
    format!("{requests}{} {verb} {what}", describe::label_in_brackets(&others.label))
}

/// Returns a line for each kind of request that was there for a tenth of the parking or more.
pub fn meanwhile(parking: &Parking) -> impl Iterator<Item = String> {
    let long = parking.meanwhile().filter(|&(_, ns)| ns >= parking.ns / 10);
    long.map(|(others, ns)| {
        format!("for {}% of it, {}", describe::percent(ns, parking.ns), doing(others))
    })
}
