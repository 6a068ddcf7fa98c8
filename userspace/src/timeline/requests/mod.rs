//! Tracks requests. A request belongs to no one thread, and can move from thread to thread.
//!
//! ```text
//! request     ├───────────────────────────────────────────────┤
//! thread A    ├─ activation ─┤
//! thread B                          ├────── activation ───────┤
//!             │ run │ block  │ none │ run │ wait │    run     │   the request's time
//! ```
//!
//! The [`RequestTracker`] is the one place that joins requests to the segments of their threads.

mod parking;
mod past;
mod request;
mod socket_details;
mod time;
mod tracker;

pub use parking::{Doing, OtherRequests, Parking};
pub use request::{Activation, Request, RequestSpan};
pub use socket_details::{Behind, Call, CallGroup, Server, Wait, WaitReason};
pub use time::{ACTIVITIES, Activity, RequestTime};
pub use tracker::RequestTracker;
