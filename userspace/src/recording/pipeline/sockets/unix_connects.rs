//! Tells a new Unix connection from one that is older than the recording.
//!
//! The probes see a connect only at the listener. So a socket counts as new if it is first used soon after a connect to
//! its listener that no other socket has accounted for.

use std::collections::VecDeque;

/// A connection is first used within this time of being made.
const FIRST_USE_NS: u64 = 1_000_000_000;
/// The most connects that are remembered for each end.
const CONNECTS_LIMIT: usize = 256;

struct Connect {
    time_ns: u64,
    listener: u32,
    client_pid: u32,
}

/// The connects whose client's socket has not been met, and those whose server's has not, each with the oldest first.
#[derive(Default)]
pub struct UnixConnects([VecDeque<Connect>; 2]);

impl UnixConnects {
    pub fn add(&mut self, listener: u32, client_pid: u32, time_ns: u64) {
        for connects in &mut self.0 {
            if connects.len() >= CONNECTS_LIMIT {
                connects.pop_front();
            }
            connects.push_back(Connect { time_ns, listener, client_pid });
        }
    }

    /// Returns whether a socket that the process `pid` uses for the first time is new.
    pub fn take(&mut self, listener: u32, is_server: bool, pid: u32, now_ns: u64) -> bool {
        let connects = &mut self.0[usize::from(is_server)];
        while connects.pop_front_if(|oldest| oldest.time_ns + FIRST_USE_NS < now_ns).is_some() {}
        let place = connects
            .iter()
            .position(|of| of.listener == listener && (is_server || of.client_pid == pid));
        place.and_then(|place| connects.remove(place)).is_some()
    }
}
