//! The recorder's side of the probes of `--sockets`: what they need of the kernel, and the decoding of their records.

use std::net::SocketAddr;
use std::sync::Arc;

use perfweave_abi::settings::{ABSENT, SocketOffsets};
use perfweave_abi::slot;
use perfweave_abi::socket::{Description, Transfer, role};

use super::socket_addresses::{internet_address, unix_path};
use crate::events::perf_data::cursor::Cursor;
use crate::events::perf_data::record::TaskId;
use crate::events::{Address, SocketDescription, SocketEvent};
use crate::host::btf::Btf;

/// The tracepoint that reports reads. It came with Linux 6.3, as did those of writes and arrivals.
const READ_TRACEPOINT: &str = "sock_recv_length";
/// The function whose entry stands in for the tracepoint of arrivals on an older kernel.
pub const ARRIVAL_FUNCTION: &str = "sock_def_readable";
/// The functions whose returns stand in for the tracepoints of writes and reads. Writes come first, so that no request
/// is seen without its reply.
const TRANSFER_FUNCTIONS: [&str; 6] = [
    "inet_sendmsg",
    "inet6_sendmsg",
    "unix_stream_sendmsg",
    "inet_recvmsg",
    "inet6_recvmsg",
    "unix_stream_recvmsg",
];
/// Until Linux 6.5, `sendfile` and `splice` write through these functions, which pass no tracepoint.
const PAGE_FUNCTIONS: [&str; 2] = ["inet_sendpage", "unix_stream_sendpage"];

/// What `--sockets` is to do.
#[derive(Clone, Copy)]
pub struct SocketOptions {
    /// Whether payloads are read, for `--request-label auto`.
    pub has_labels: bool,
    /// Whether only the sockets of marked tasks are followed, although every task is captured.
    pub needs_marks: bool,
}

pub fn has_tracepoints(btf: &Btf) -> bool {
    btf.tracepoint_arguments(READ_TRACEPOINT).is_some()
}

/// Returns the kernel functions that need a probe, because this kernel has no tracepoint for what they do.
pub fn probed_functions(btf: &Btf) -> Vec<&'static str> {
    let stand_ins =
        TRANSFER_FUNCTIONS.into_iter().chain([ARRIVAL_FUNCTION]).filter(|_| !has_tracepoints(btf));
    PAGE_FUNCTIONS
        .into_iter()
        .chain(stand_ins)
        .filter(|name| btf.function_id(name).is_some())
        .collect()
}

pub fn offsets(btf: &Btf) -> SocketOffsets {
    let offset = |path| btf.offset(path).unwrap_or(ABSENT);
    SocketOffsets {
        sock_type: offset("sock.sk_type"),
        sock_protocol: offset("sock.sk_protocol"),
        sock_state: offset("sock_common.skc_state"),
        sock_cookie: offset("sock_common.skc_cookie"),
        sock_namespace: offset("sock_common.skc_net"),
        sock_backlog_limit: offset("sock.sk_max_ack_backlog"),
        sock_queued_buffers: offset("sock.sk_receive_queue.qlen"),
        tcp_received: offset("tcp_sock.rcv_nxt"),
        tcp_read: offset("tcp_sock.copied_seq"),
        tcp_written: offset("tcp_sock.write_seq"),
        unix_address_references: offset("unix_address.refcnt"),
        syscall_read: libc::SYS_read as u32,
        syscall_recvfrom: libc::SYS_recvfrom as u32,
        syscall_readv: libc::SYS_readv as u32,
        syscall_recvmsg: libc::SYS_recvmsg as u32,
        syscall_write: libc::SYS_write as u32,
        syscall_sendto: libc::SYS_sendto as u32,
        syscall_writev: libc::SYS_writev as u32,
        syscall_sendmsg: libc::SYS_sendmsg as u32,
        syscall_splice: libc::SYS_splice as u32,
        padding: 0,
    }
}

/// Returns `None` for a socket of the process `own_pid`, such as the one that serves metrics.
pub fn decode_description(record: &Description, own_pid: u32) -> Option<SocketEvent> {
    let internet = |bytes, port| internet_address(record.family, bytes, port);
    let addresses = internet(record.local_address, record.local_port)
        .zip(internet(record.peer_address, u16::from_be_bytes(record.peer_port)));
    let text = |address: SocketAddr| Address::from(address.to_string().as_bytes());
    let (local, peer) = match addresses {
        Some((local, peer)) => (text(local), text(peer)),
        None => {
            let path = Address::from(unix_path(&record.path, record.path_bytes)?);
            (path.clone(), path)
        }
    };
    (record.ids.pid != own_pid).then_some(SocketEvent::Description(Arc::new(SocketDescription {
        socket: record.socket,
        task: TaskId { pid: record.ids.pid, tid: record.ids.tid },
        listener: record.listener,
        descriptor: record.descriptor.try_into().ok(),
        is_server: record.role == u16::from(role::SERVER),
        is_unix: addresses.is_none(),
        local,
        peer,
    })))
}

pub fn decode_transfer(mut record: Cursor) -> Option<SocketEvent> {
    let Transfer { slot, payload_bytes, .. } = record.read()?;
    Some(SocketEvent::Transfer(Arc::new((
        slot,
        smallvec::SmallVec::from_slice(record.take(payload_bytes as usize)?),
    ))))
}

/// Returns whether a slot of this kind is about a socket.
#[inline(always)]
pub fn is_socket_slot(kind: u64) -> bool {
    kind >= slot::SOCKET_ARRIVAL
}
