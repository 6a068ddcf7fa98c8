//! Gets records out of the kernel and turns them into events.
//!
//! [`rings::Rings`] copies every ring into a [`batch::Batch`]. It never blocks, so that it is always ready for the next
//! pass. [`decode::Decoder`] turns batches into events, on another thread.

pub mod batch;
mod block_names;
pub mod bpf_maps;
mod cgroup_facts;
pub mod decode;
pub mod event_names;
pub mod fact_lookup;
mod function_probes;
pub mod kernel_features;
pub mod looks;
mod memory_limits;
pub mod merge_slots;
mod object;
pub mod off_cpu;
mod offsets;
mod parked_tasks;
pub mod perf_rings;
mod probe_choice;
pub mod probe_settings;
pub mod probed_files;
pub mod probes;
pub mod proc_task_info;
pub mod recent_binaries;
pub mod request_hits;
mod request_probes;
pub mod ring_sizes;
pub mod rings;
pub mod runtime_source;
pub mod runtime_tasks;
pub mod runtimes;
pub mod sampling;
pub mod slot_rings;
mod slots;
mod socket_addresses;
pub mod sockets;
mod stack_copies;
mod syscalls;
pub mod target;
mod throttles;
mod walkers;
