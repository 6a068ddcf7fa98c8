//! Finds requests and calls in the probes' reports about sockets.
//!
//! | File | Job |
//! |---|---|
//! | This one | Keeps a bounded table of connections, and does what falls due with time |
//! | `connection.rs` | Orders one socket's reads and writes |
//! | `turns.rs` | Cuts them into turns, and labels those |
//! | `unix_connects.rs` | Finds which Unix connections are new |
//! | `shape.rs` | Recognises handshakes and streams without payloads |
//!
//! Which thread worked on which request, and whose each call is, is left to the timeline.

mod connection;
mod facts;
mod shape;
#[cfg(test)]
mod tests;
mod turns;
mod unix_connects;

use std::collections::{BTreeMap, VecDeque};

use connection::Connection;
use facts::Facts;
use perfweave_abi::slot::{self, socket};
use perfweave_abi::socket::step;
use rustc_hash::FxHashMap;
use turns::Turns;
use unix_connects::UnixConnects;

use crate::events::perf_data::record::TaskId;
use crate::events::perfweave_events::Fact;
use crate::events::{Address, NoteKind, SocketActivity, SocketDescription, SocketId};
use crate::programs::known::has_postgres_login;

/// A request that has been unread for this long is announced without waiting for its read.
const UNREAD_NS: u64 = 5_000_000;
/// A reply is taken to be complete once its connection has been quiet for this long.
const QUIET_NS: u64 = 30_000_000_000;
const SWEEP_GAP_NS: u64 = 1_000_000_000;
/// The memory for prepared statements and unfinished labels, for each connection that the table has room for.
const HEAP_BYTES_PER_CONNECTION: usize = 256;

pub struct SocketMatcher {
    connections: FxHashMap<SocketId, Connection>,
    /// The most connections that are followed at once. Past it, those that have been quiet longest are forgotten.
    pub connections_limit: usize,
    /// The address of each listener of a target, and the task that last took a connection from it.
    listeners: FxHashMap<u32, (Address, TaskId)>,
    /// The Unix socket that each process last had under each descriptor. No tracepoint reports the closing of a Unix
    /// socket, but the reuse of its descriptor shows it.
    unix_descriptors: BTreeMap<(u32, u32), SocketId>,
    unix_connects: UnixConnects,
    /// The sockets that have had unread bytes lately, each with the time at which to announce those. The earliest is first.
    unread: VecDeque<(u64, SocketId)>,
    next_sweep_ns: u64,
    /// The earliest time at which [`Self::advance`] has something to do.
    due_ns: u64,
    lossy_until_ns: u64,
    facts: Facts,
}

impl SocketMatcher {
    pub fn new(connections_limit: usize) -> Self {
        let (connections, listeners, unix_descriptors, unread, facts) = Default::default();
        Self {
            connections,
            connections_limit,
            listeners,
            unix_descriptors,
            unix_connects: UnixConnects::default(),
            unread,
            next_sweep_ns: u64::MAX,
            due_ns: u64::MAX,
            lossy_until_ns: 0,
            facts,
        }
    }

    /// Takes the facts that the other methods have found since the last call.
    #[inline]
    pub fn take_facts(&mut self) -> impl Iterator<Item = Fact> {
        self.facts.pending.drain(..)
    }

    #[inline]
    fn connection(&mut self, id: SocketId) -> (&mut Connection, &mut Facts) {
        if self.connections.len() >= self.connections_limit && !self.connections.contains_key(&id) {
            self.forget_quietest();
        }
        if self.next_sweep_ns == u64::MAX {
            self.next_sweep_ns = self.facts.now_ns + SWEEP_GAP_NS;
            self.due_ns = self.due_ns.min(self.next_sweep_ns);
        }
        let connection = self.connections.entry(id).or_insert_with(Connection::new);
        connection.last_event_ns = self.facts.now_ns;
        (connection, &mut self.facts)
    }

    /// `name` is the name of the description's task.
    pub fn describe(&mut self, description: &SocketDescription, name: &[u8], now_ns: u64) {
        let &SocketDescription { socket, task, listener, is_unix, .. } = description;
        self.facts.now_ns = now_ns;
        if let Some(descriptor) = description.descriptor.filter(|_| is_unix)
            && let Some(former) = self.unix_descriptors.insert((task.pid, descriptor), socket)
            && former != socket
            && self.connections.get(&former).is_some_and(|former| former.task.pid == task.pid)
        {
            self.close(former);
        }
        let is_first_use = self.connections.get(&socket).is_none_or(|known| known.turns.is_none());
        let is_new = is_unix
            && is_first_use
            && self.unix_connects.take(listener, description.is_server, task.pid, now_ns);
        let (connection, facts) = self.connection(socket);
        // The probes take a connection for a client's if its listener has a backlog of zero.
        let is_server = description.is_server || connection.listener.is_some();
        let address = if is_server { &description.local } else { &description.peer };
        connection.task = task;
        match &mut connection.turns {
            Some(turns) => {
                turns.stream.into_iter().for_each(|kind| turns.note(kind.into(), task, 0, facts))
            }
            None => {
                let turns = connection.turns.insert(Box::new(Turns::new(
                    socket,
                    address.clone(),
                    is_server,
                )));
                if is_new || connection.listener.is_some() {
                    turns.shape.note_opened();
                }
            }
        }
        if has_postgres_login(is_server.then_some(name), address) {
            connection.turns.iter_mut().for_each(|turns| turns.shape.note_postgres());
        }
        if is_server {
            self.listeners.insert(listener, (address.clone(), task));
        }
    }

    #[inline]
    pub fn push(&mut self, activity: &SocketActivity, payload: &[u8], now_ns: u64) {
        if now_ns < self.lossy_until_ns {
            return;
        }
        self.facts.now_ns = now_ns;
        let id = activity.get(socket::ID) as SocketId;
        let peer_id =
            (activity.get(socket::IS_UNIX) == 1).then(|| activity.get(socket::PEER_ID) as SocketId);
        match activity.get(slot::KIND) {
            slot::SOCKET_ARRIVAL => {
                if let Some(peer) = peer_id.and_then(|id| self.connections.get_mut(&id)) {
                    peer.note_early_write(now_ns);
                }
                let (connection, _) = self.connection(id);
                let may_be_server = connection.turns.as_ref().is_none_or(|turns| turns.is_server);
                if connection.on_arrival(activity, now_ns) && may_be_server {
                    self.unread.push_back((now_ns + UNREAD_NS, id));
                    self.due_ns = self.due_ns.min(now_ns + UNREAD_NS);
                }
            }
            slot::SOCKET_READ => {
                let (connection, facts) = self.connection(id);
                connection.on_read(activity, payload, facts);
                // Most bytes are read before any others arrive, and need no second look.
                if connection.unread_since_ns().is_none() {
                    self.unread.pop_back_if(|&mut (_, last)| last == id);
                }
            }
            slot::SOCKET_WRITE => {
                let peer = peer_id.and_then(|id| self.connections.get(&id));
                let peers_key = peer.map_or(0, |peer| peer.arrival_key);
                let (connection, facts) = self.connection(id);
                connection.on_write(activity, payload, peers_key, facts);
            }
            _ if activity.get(socket::STEP) == u64::from(step::UNIX_CONNECT) => {
                let [listener, pid] =
                    [socket::LISTENER, slot::CURRENT_PID].map(|field| activity.get(field) as u32);
                self.unix_connects.add(listener, pid, now_ns);
            }
            _ if activity.get(socket::STEP) != u64::from(step::OPENED)
                && !self.connections.contains_key(&id) => {}
            _ => {
                let (connection, facts) = self.connection(id);
                if connection.on_step(activity, facts) {
                    self.close(id);
                }
            }
        }
    }

    fn close(&mut self, id: SocketId) {
        if let Some(mut connection) = self.connections.remove(&id) {
            connection.close(&mut self.facts);
        }
    }

    #[inline(always)]
    pub fn is_due(&self, now_ns: u64) -> bool {
        now_ns >= self.due_ns
    }

    /// Does what has fallen due by `now_ns`.
    pub fn advance(&mut self, now_ns: u64) {
        self.facts.now_ns = now_ns;
        while let Some((due_ns, id)) = self.unread.pop_front_if(|&mut (due_ns, _)| due_ns <= now_ns)
        {
            let Some(connection) = self.connections.get_mut(&id) else { continue };
            if connection.unread_since_ns().is_none_or(|since_ns| since_ns + UNREAD_NS > due_ns) {
                continue;
            }
            // No task has used the connection yet, but its listener shows whose it is.
            if connection.turns.is_none()
                && let Some((address, task)) =
                    connection.listener.and_then(|listener| self.listeners.get(&listener))
            {
                connection.task = *task;
                connection
                    .turns
                    .insert(Box::new(Turns::new(id, address.clone(), true)))
                    .shape
                    .note_opened();
            }
            connection.announce_unread(&mut self.facts);
        }
        if now_ns >= self.next_sweep_ns {
            self.next_sweep_ns = now_ns + SWEEP_GAP_NS;
            self.sweep();
        }
        self.due_ns =
            self.unread.front().map_or(u64::MAX, |&(due_ns, _)| due_ns).min(self.next_sweep_ns);
    }

    /// Ends the turns of quiet connections, and keeps every table within its limit.
    fn sweep(&mut self) {
        let mut heap_bytes = 0;
        self.connections.retain(|_, connection| {
            let quiet_ns = self.facts.now_ns.saturating_sub(connection.last_event_ns);
            let is_busy = connection.turns.as_ref().is_some_and(|turns| turns.awaits_reply());
            if connection.is_deserted() && quiet_ns > if is_busy { QUIET_NS } else { SWEEP_GAP_NS }
            {
                connection.close(&mut self.facts);
                return false;
            }
            let Some(turns) = &mut connection.turns else { return true };
            if quiet_ns > QUIET_NS {
                turns.settle(&mut self.facts);
            }
            heap_bytes += turns.heap_bytes();
            if heap_bytes > self.connections_limit * HEAP_BYTES_PER_CONNECTION {
                turns.conversation.forget_statements();
            }
            true
        });
        self.forget_stale_indexes();
    }

    fn forget_stale_indexes(&mut self) {
        self.unix_descriptors.retain(|_, id| self.connections.contains_key(id));
        if self.listeners.len() > self.connections_limit {
            self.listeners.clear();
        }
    }

    /// Makes room by forgetting the quarter of the connections that have been quiet longest.
    #[cold]
    fn forget_quietest(&mut self) {
        let mut times_ns = Vec::from_iter(self.connections.values().map(|of| of.last_event_ns));
        let (_, &mut last_ns, _) = times_ns.select_nth_unstable(self.connections.len() / 4);
        let mut count = 0;
        for (_, mut connection) in self.connections.extract_if(|_, of| of.last_event_ns <= last_ns)
        {
            count += u64::from(connection.turns.is_some());
            connection.turns.iter_mut().for_each(|turns| turns.settle(&mut self.facts));
            connection.lose_track(&mut self.facts);
        }
        self.forget_stale_indexes();
        if count > 0 {
            self.facts.note(NoteKind::Forgotten, (Address::default(), true), TaskId::IDLE, count);
        }
    }

    /// Ends every turn, since events from `now_ns` until `until_ns` are missing. A turn that has had a reply and is not
    /// known to be over is kept, as finished at that reply.
    pub fn lose_until(&mut self, now_ns: u64, until_ns: u64) {
        self.facts.now_ns = now_ns;
        if now_ns >= self.lossy_until_ns {
            for connection in self.connections.values_mut() {
                connection.turns.iter_mut().for_each(|turns| turns.settle(&mut self.facts));
                connection.lose_track(&mut self.facts);
            }
        }
        self.lossy_until_ns = self.lossy_until_ns.max(until_ns);
    }

    /// Ends the turns that have had a reply, because the recording is over.
    pub fn finish(&mut self) {
        let all = self.connections.values_mut().filter_map(|connection| connection.turns.as_mut());
        all.for_each(|turns| turns.settle(&mut self.facts));
    }

    /// Closes the Unix sockets of a process that has exited.
    pub fn end_process(&mut self, pid: u32, now_ns: u64) {
        self.facts.now_ns = now_ns;
        let own = Vec::from_iter(
            self.unix_descriptors.range((pid, 0)..=(pid, u32::MAX)).map(|(&key, &id)| (key, id)),
        );
        for (key, id) in own {
            self.unix_descriptors.remove(&key);
            if self.connections.get(&id).is_some_and(|connection| connection.task.pid == pid) {
                self.close(id);
            }
        }
    }
}
