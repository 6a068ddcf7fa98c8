//! The hooks of `--sockets`. Arrivals come from `sk_data_ready`, whose program is in `network.rs`.

use aya_ebpf::macros::{fentry, fexit};
use aya_ebpf::programs::{BtfTracePointContext as Context, FEntryContext, FExitContext};

use super::tracepoints;
use crate::kernel::{Typed, block_offset};
use crate::output::Cpu;
use crate::sockets;

tracepoints! {
    sock_recv_length => on_read;
    sock_send_length => on_write;
    tcp_rcv_space_adjust => on_tcp_consumed;
    inet_sock_set_state => on_state;
}

#[inline(always)]
fn on_read(arguments: &Context, cpu: Cpu) -> Option<()> {
    sockets::on_read(cpu, Typed(arguments.arg(0)), arguments.arg(1), arguments.arg(2))
}

#[inline(always)]
fn on_write(arguments: &Context, cpu: Cpu) -> Option<()> {
    sockets::on_write(cpu, Typed(arguments.arg(0)), arguments.arg(1))
}

#[inline(always)]
fn on_tcp_consumed(arguments: &Context, cpu: Cpu) -> Option<()> {
    sockets::on_tcp_consumed(cpu, Typed(arguments.arg(0)))
}

#[inline(always)]
fn on_state(arguments: &Context, cpu: Cpu) -> Option<()> {
    sockets::on_state(cpu, Typed(arguments.arg(0)), arguments.arg(1), arguments.arg(2))
}

/// Declares programs for the returns of kernel functions that take a `struct socket` first. They stand in for the
/// tracepoints that came with Linux 6.3. A program is named after its function.
macro_rules! function_returns {
    ($($($name:ident)+ => $body:ident($($argument:literal),+);)*) => {$(
        function_returns!(@each $body, [$($argument),+], $($name)+);
    )*};
    (@each $body:ident, $arguments:tt, $($name:ident)+) => {$(
        function_returns!(@one $body, $arguments, $name);
    )+};
    (@one $body:ident, [$($argument:literal),+], $name:ident) => {
        #[fexit]
        fn $name(context: FExitContext) -> i32 {
            let sock = Typed(context.arg(0)).follow(block_offset!(socket_sock));
            if let Some(cpu) = Cpu::this() && !sock.is_null() {
                sockets::$body(cpu, sock, $(context.arg($argument)),+);
            }
            0
        }
    };
}

// The numbers are the places of the result and of a read's flags.
function_returns! {
    inet_recvmsg inet6_recvmsg unix_stream_recvmsg => on_read(4, 3);
    inet_sendmsg inet6_sendmsg unix_stream_sendmsg => on_write(3);
    inet_sendpage unix_stream_sendpage => on_write(5);
}

/// This program stands in for `sk_data_ready`.
#[fentry]
fn sock_def_readable(context: FEntryContext) -> i32 {
    Cpu::this().and_then(|cpu| sockets::on_arrival(cpu, Typed(context.arg(0))));
    0
}
