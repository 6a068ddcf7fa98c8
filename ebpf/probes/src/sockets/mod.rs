//! Reports what happens to the targets' stream sockets: arrivals, reads, writes and the steps of their lives.
//!
//! Bytes arrive in an interrupt or in their sender's system call, where nothing says whose the socket is. So every
//! socket's arrivals are reported, until some task uses the socket and shows that it is no target's.
//!
//! Each handler reads the clock before the socket. If a read then finds nothing unread, no arrival with an earlier time
//! is still unread.

mod known;
mod payload;
mod sock;

use perfweave_abi::lifecycle::Ids;
use perfweave_abi::slot::{self, Slot, socket};
use perfweave_abi::socket::{role, step};
use sock::{Sock, state};

use crate::identity::Known;
use crate::kernel::{Typed, now_ns, setting, socket_offset};
use crate::output::Cpu;
use crate::runtimes;
use crate::syscall::Syscall;

/// `MSG_OOB`, `MSG_PEEK` and `MSG_ERRQUEUE`: reads that take nothing from the stream.
const TAKES_NOTHING: u32 = 0x1 | 0x2 | 0x2000;
/// `MSG_TRUNC`: a read that leaves its buffer as it was.
const DISCARDS: u32 = 0x20;

#[inline(always)]
pub fn on_arrival(cpu: Cpu, sock: Typed) -> Option<()> {
    let sock = Sock::new(sock)?;
    if sock.state() == state::LISTEN {
        return on_unix_connect(cpu, Some(sock).filter(|sock| sock.is_unix)?);
    }
    // The arrival on a Unix socket also dates its peer's write, so the peer may be reason enough to report it.
    let is_ignored = known::is_ignored(sock.id)
        && (!sock.is_unix || sock.peer_id() == 0 || known::is_ignored(sock.peer_id()));
    if is_ignored {
        return None;
    }
    let slot = sock.slot(slot::SOCKET_ARRIVAL, now_ns());
    let is_unaccepted = sock.is_unaccepted();
    let slot = match sock.is_unix {
        true if is_unaccepted => slot.with(socket::LISTENER, sock.listener().into()),
        true => slot,
        false => slot.with(socket::BYTES, sock.tcp_unread_bytes().into()),
    };
    cpu.submit(slot.with(socket::IS_UNACCEPTED, is_unaccepted.into()));
    Some(())
}

/// The current task has connected to `listener`. The new sockets are out of reach, so the recorder has to find them.
#[inline(always)]
fn on_unix_connect(cpu: Cpu, listener: Sock) -> Option<()> {
    let slot =
        listener.step_slot(step::UNIX_CONNECT).with(socket::LISTENER, listener.listener().into());
    cpu.submit(by_task(slot, Known::current()?.ids));
    Some(())
}

/// A result of zero is the end of the stream.
#[inline(always)]
pub fn on_read(cpu: Cpu, sock: Typed, result: i32, flags: u32) -> Option<()> {
    if result < 0 || flags & TAKES_NOTHING != 0 {
        return None;
    }
    on_transfer(cpu, sock, slot::SOCKET_READ, result as u32, result > 0 && flags & DISCARDS == 0)
}

#[inline(always)]
pub fn on_write(cpu: Cpu, sock: Typed, result: i32) -> Option<()> {
    if result <= 0 {
        return None;
    }
    on_transfer(cpu, sock, slot::SOCKET_WRITE, result as u32, true)
}

/// Every kind of TCP read comes here. Only `splice` is reported, since it passes no other hook.
#[inline(always)]
pub fn on_tcp_consumed(cpu: Cpu, sock: Typed) -> Option<()> {
    let number = Syscall::of_current()?.number() as u32;
    if number != socket_offset!(syscall_splice) {
        return None;
    }
    on_transfer(cpu, sock, slot::SOCKET_READ, socket::UNCOUNTED, false)
}

#[inline(always)]
fn on_transfer(cpu: Cpu, sock: Typed, kind: u64, bytes: u32, has_buffer: bool) -> Option<()> {
    let (sock, task) = (Sock::new(sock)?, Known::current()?);
    let role = known::role_of(cpu, sock, task)?;
    if runtimes::are_read() {
        let is_request = kind == slot::SOCKET_READ && bytes != 0;
        let server_socket = (role == role::SERVER).then_some(sock.id);
        runtimes::tasks::on_transfer(cpu.number, task.ids, server_socket, is_request);
    }
    let slot = by_task(sock.slot(kind, now_ns()), task.ids).with(socket::BYTES, bytes.into());
    let is_to_server = (role == role::SERVER) == (kind == slot::SOCKET_READ);
    let has_payload = setting!(copies_payloads) != 0 && has_buffer;
    if !has_payload || payload::send(cpu, sock, slot, is_to_server).is_none() {
        cpu.submit(slot);
    }
    Some(())
}

#[inline(always)]
pub fn on_state(cpu: Cpu, sock: Typed, old_state: u32, new_state: u32) -> Option<()> {
    let step = match (old_state as u8, new_state as u8) {
        (state::LISTEN, _) | (state::CLOSE, state::CLOSE) => return None,
        (state::SYN_RECV, state::ESTABLISHED) => step::OPENED,
        (_, state::SYN_SENT) => step::CONNECTING,
        (_, state::ESTABLISHED) => step::CONNECTED,
        (_, state::CLOSE_WAIT) => step::PEER_SHUT,
        (_, state::FIN_WAIT1 | state::LAST_ACK) => step::SHUT,
        (_, state::CLOSE) => step::CLOSED,
        _ => return None,
    };
    let sock = Sock::new(sock)?;
    cpu.submit(match step {
        step::CONNECTING => {
            let task = Known::current()?;
            known::role_of(cpu, sock, task)?;
            if runtimes::are_read() {
                runtimes::tasks::on_transfer(cpu.number, task.ids, None, false);
            }
            by_task(sock.step_slot(step), task.ids)
        }
        step::OPENED => sock.step_slot(step).with(socket::LISTENER, sock.listener().into()),
        _ if known::is_ignored(sock.id) => return None,
        _ => sock.step_slot(step).with(socket::WRITE_SEQUENCE, sock.tcp_write_sequence().into()),
    });
    Some(())
}

#[inline(always)]
fn by_task(slot: Slot, ids: Ids) -> Slot {
    slot.with(slot::CURRENT_PID, ids.pid.into()).with(slot::CURRENT_TID, ids.tid.into())
}
