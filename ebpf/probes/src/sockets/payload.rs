//! Copies the first bytes of a read or a write from the buffer that its system call was given.

use perfweave_abi::lifecycle::{self, Header};
use perfweave_abi::slot::{self, Slot, socket};
use perfweave_abi::socket::{
    PAYLOAD_BYTES, REPLY_BYTES, SHORT_PAYLOAD_BYTES, TransferWithPayload, WANTED_REPLY,
    WANTED_REPLY_MASK,
};

use super::sock::Sock;
use crate::kernel::{UserAddress, block_offset, socket_offset};
use crate::output::{Cpu, send_request_record};
use crate::syscall::Syscall;

/// Where a `struct msghdr` has its `msg_iov`.
const MESSAGE_VECTOR: u64 = 16;

/// Sends the slot with its payload. Returns `None`, having sent nothing, if the payload is not wanted or not found.
#[inline(always)]
pub fn send(cpu: Cpu, sock: Sock, slot: Slot, is_to_server: bool) -> Option<()> {
    let syscall = Syscall::of_current()?;
    let (buffer, mut bytes) = first_buffer(syscall, slot.get(socket::BYTES) as u32)?;
    if !is_to_server {
        if bytes < REPLY_BYTES || buffer.read_integer(8) & WANTED_REPLY_MASK != WANTED_REPLY {
            return None;
        }
        bytes = REPLY_BYTES;
    }
    // io_uring does its work on the way out of any system call, whose buffer is then not this socket's.
    if !syscall.is_on(sock.file()) {
        return None;
    }
    if bytes as usize <= SHORT_PAYLOAD_BYTES {
        send_with::<SHORT_PAYLOAD_BYTES>(cpu, slot, buffer, bytes);
    } else {
        send_with::<PAYLOAD_BYTES>(cpu, slot, buffer, bytes);
    }
    Some(())
}

/// Returns the call's first buffer, and how many of the `bytes` that it moved lie there.
#[inline(always)]
fn first_buffer(syscall: Syscall, bytes: u32) -> Option<(UserAddress, u32)> {
    let (number, argument) =
        (syscall.number() as u32, syscall.register::<u64>(block_offset!(registers_second)));
    let is = |first: u32, second: u32| number == first || number == second;
    let vector = if is(socket_offset!(syscall_read), socket_offset!(syscall_recvfrom))
        || is(socket_offset!(syscall_write), socket_offset!(syscall_sendto))
    {
        return Some((UserAddress(argument), bytes));
    } else if is(socket_offset!(syscall_readv), socket_offset!(syscall_writev)) {
        argument
    } else if is(socket_offset!(syscall_recvmsg), socket_offset!(syscall_sendmsg)) {
        UserAddress(argument.wrapping_add(MESSAGE_VECTOR)).read_integer(8)
    } else {
        return None;
    };
    let room = UserAddress(vector.wrapping_add(8)).read_integer(8);
    Some((UserAddress(UserAddress(vector).read_integer(8)), room.min(bytes.into()) as u32))
}

#[inline(always)]
fn send_with<const N: usize>(cpu: Cpu, slot: Slot, buffer: UserAddress, bytes: u32) {
    send_request_record(cpu, |record: &mut TransferWithPayload<N>| {
        let time_ns = slot.get(slot::TIME_NS);
        record.transfer.header =
            Header { kind: lifecycle::SOCKET_TRANSFER, cpu: cpu.number, time_ns };
        record.transfer.slot = slot;
        record.transfer.payload_bytes = buffer.copy_to(&mut record.payload, bytes).into();
    });
}
