//! Packets, as far as they explain a wake-up.
//!
//! A packet for this machine is delivered by a soft interrupt inside its sender's own system call, so that
//! sender is the waker. One from a device is delivered after a hard interrupt or by ksoftirqd, and the
//! current task had no part in it.

use aya_ebpf::programs::BtfTracePointContext as Context;
use perfweave_abi::ring::context;
use perfweave_abi::settings::ABSENT;

use super::tracepoints;
use crate::kernel::{Typed, setting};
use crate::output::Cpu;
use crate::{sockets, softirq};

tracepoints! {
    netif_rx => on_local_packet;
    sk_data_ready => on_data_ready;
    // In place of the one above, which came with Linux 6.3.
    tcp_probe => on_data;
}

/// Loopback and veth queue their packets here. An answer that the delivery makes is the task's too.
#[inline(always)]
fn on_local_packet(_: &Context, cpu: Cpu) -> Option<()> {
    let marks = cpu.control.context.get();
    if marks & context::HAS_LOOPBACK_PACKET == 0 && context::is_tasks_own(softirq::marks(cpu)) {
        cpu.control.context.set(marks | context::HAS_LOOPBACK_PACKET);
    }
    Some(())
}

/// One program serves both purposes, since a second on the same tracepoint would cost every packet.
#[inline(always)]
fn on_data_ready(arguments: &Context, cpu: Cpu) -> Option<()> {
    on_data(arguments, cpu);
    if setting!(sockets_target) != ABSENT {
        sockets::on_arrival(cpu, Typed(arguments.arg(0)));
    }
    Some(())
}

/// The wake-up of whoever polls the socket follows.
#[inline(always)]
fn on_data(arguments: &Context, cpu: Cpu) -> Option<()> {
    if cpu.control.context.get() & context::SOFT != 0 {
        cpu.control.ready_socket.set(arguments.arg(0));
    }
    Some(())
}
