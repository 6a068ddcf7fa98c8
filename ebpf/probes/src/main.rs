//! The eBPF programs. Each gathers a few fields, submits a record and counts any failure;
//! judgement is left to the recorder. `cargo xtask ebpf` builds them.
//!
//! The crate also compiles for the host, so that the workspace's checks cover it.

#![cfg_attr(target_arch = "bpf", no_std, no_main, feature(asm_experimental_arch))]

mod block_class;
mod hooks;
mod identity;
mod interrupt_time;
#[expect(unsafe_code, reason = "reads kernel memory")]
mod kernel;
#[expect(unsafe_code, reason = "shares map memory with other CPUs and the recorder")]
mod maps;
mod naming;
mod off_cpu;
mod output;
mod requests;
mod run_delay;
mod runtimes;
mod sockets;
mod softirq;
mod steal;
mod syscall;
mod target;
mod throttle;
mod unreported;

#[cfg(target_arch = "bpf")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses this loop, so a probe that could panic never loads.
    loop {}
}

#[cfg(not(target_arch = "bpf"))]
fn main() {
    eprintln!("These programs run in the kernel. Build them with `cargo xtask ebpf`.");
    std::process::exit(2);
}
