//! Attaches the uprobes of `--request`.
//!
//! Each uprobe is a perf event, so the kernel removes it and lowers its semaphore however the recorder ends.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result, anyhow};
use aya::Ebpf;
use aya::programs::UProbe;

use super::kernel_features::UPROBE_EVENT_TYPE;
use crate::events::cpus::CpuSet;
use crate::events::perf_data::attr::Attr;
use crate::host::read_text;
use crate::host::sys::perf_event::Counter;
use crate::programs::uprobes::{Handler, Site};

/// The probes in one file. Dropping this value removes them, in the reverse of the order in which they were attached.
pub struct Attached(Vec<Counter>);

impl Drop for Attached {
    fn drop(&mut self) {
        self.0.drain(..).rev().for_each(drop);
    }
}

/// A loaded program for each handler.
pub struct RequestPrograms {
    event_type: u32,
    programs: Vec<(Handler, OwnedFd)>,
}

impl RequestPrograms {
    pub fn load(ebpf: &mut Ebpf, handlers: &[Handler]) -> Result<Self> {
        let event_type = read_text(UPROBE_EVENT_TYPE).and_then(|text| text.parse().ok());
        let event_type = event_type.context(
            "this kernel has no uprobes, which --request needs; use one with CONFIG_UPROBE_EVENTS",
        )?;
        let load_for = |(index, &handler): (usize, &Handler)| {
            // Linux before 6.0 refuses a sleepable program.
            let sleepable = (handler.reading.copies_string != 0)
                .then(|| load(ebpf, &format!("sleepable_{index}")).ok());
            let program =
                sleepable.flatten().map_or_else(|| load(ebpf, &format!("request_{index}")), Ok);
            Ok((handler, program.context("the kernel refused the request probe")?))
        };
        Ok(Self {
            event_type,
            programs: handlers.iter().enumerate().map(load_for).collect::<Result<_>>()?,
        })
    }

    /// Attaches a probe at each site in `file`. The sites that end a request are attached first, because a request
    /// could otherwise begin and never be seen to end.
    pub fn attach(&self, file: &File, sites: &[Site]) -> Result<Attached> {
        let cpu = CpuSet::online()?.0.first().copied().unwrap_or(0);
        let (starts, ends): (Vec<_>, Vec<_>) =
            sites.iter().partition(|site| site.handler.kind.is_start());
        let mut attached = Attached(Vec::new());
        for site in ends.into_iter().chain(starts) {
            let program = self.programs.iter().find(|(handler, _)| *handler == site.handler);
            let (_, program) = program.context("a site has no program")?;
            let config = site.semaphore_offset.unwrap_or(0) << 32;
            let attr = Attr { config2: site.file_offset, ..Attr::new(self.event_type, config) };
            let event = Counter::open_uprobe(attr, file, cpu).map_err(|error| {
                let remedy = match error.raw_os_error() {
                    Some(libc::EPERM | libc::EACCES) => "uprobes need CAP_SYS_ADMIN, so run as root",
                    _ => "the kernel cannot probe every instruction or every file system, so try another function",
                };
                anyhow!("at offset {:#x}: {}; {remedy}", site.file_offset, error.kind())
            })?;
            // The program runs on every CPU, whichever CPU the event was opened on.
            event.filter_by(program.as_fd()).context("cannot attach the request probe")?;
            attached.0.push(event);
        }
        Ok(attached)
    }
}

fn load(ebpf: &mut Ebpf, name: &str) -> Result<OwnedFd> {
    let program: &mut UProbe = ebpf.program_mut(name).context("no request probe")?.try_into()?;
    program.load()?;
    Ok(program.fd()?.as_fd().try_clone_to_owned()?)
}
