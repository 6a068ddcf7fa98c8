//! What depends on the kernel's version. A recording takes seconds to start in an emulated guest,
//! so one often serves several cases.

mod call_chains;
pub mod causes;
mod guest;
mod overload;
mod requests;
mod runtimes;
mod scheduler;
mod sideband_repair;
mod sockets;
mod stalls;
mod targets;
mod unwinding;
mod watching;
