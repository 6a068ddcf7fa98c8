//! Attaches the uprobes of `--request`.
//!
//! Each is a perf event, so the kernel removes it and lowers its semaphore when the recorder ends, in whatever way.

use std::os::fd::AsFd;

use anyhow::{Context, Result, anyhow};
use aya::Ebpf;
use aya::programs::UProbe;

use super::kernel_features::UPROBE_EVENT_TYPE;
use crate::format::attr::Attr;
use crate::host::cpus::CpuSet;
use crate::host::read_text;
use crate::sys::perf_event::Counter;
use crate::text::Printable;
use crate::uprobes::Uprobes;

/// Drops them in the opposite order to attaching.
#[derive(Default)]
pub struct Attached(Vec<Counter>);

impl Drop for Attached {
    fn drop(&mut self) {
        self.0.drain(..).rev().for_each(drop);
    }
}

/// Ends are attached first, or a request could begin that is never seen to end.
pub fn attach(ebpf: &mut Ebpf, uprobes: &Uprobes) -> Result<Attached> {
    let event_type = read_text(UPROBE_EVENT_TYPE).and_then(|text| text.parse().ok());
    let event_type = event_type.context(
        "this kernel has no uprobes, which --request needs; use one with CONFIG_UPROBE_EVENTS",
    )?;
    let cpu = CpuSet::online()?.0.first().copied().unwrap_or(0);
    let mut attached = Attached::default();
    let mut sites: Vec<_> = uprobes
        .files
        .iter()
        .flat_map(|file| file.sites.iter().map(move |site| (file, site)))
        .collect();
    sites.sort_by_key(|(_, site)| site.handler.kind.is_start());
    for (file, site) in sites {
        let index = uprobes
            .handlers
            .iter()
            .position(|&handler| handler == site.handler)
            .context("a site has no program")?;
        let sleepable = format!("sleepable_{index}");
        // Linux before 6.0 refuses those.
        let may_sleep = site.handler.reading.copies_string != 0 && load(ebpf, &sleepable).is_ok();
        let name = if may_sleep { sleepable } else { format!("request_{index}") };
        let program = load(ebpf, &name).context("the kernel refused the request probe")?;

        let config = u64::from(site.is_return_probe) | site.semaphore_offset.unwrap_or(0) << 32;
        let attr = Attr { config2: site.file_offset, ..Attr::new(event_type, config) };
        let event = Counter::open_uprobe(attr, &file.file, cpu).map_err(|error| {
            let remedy = match error.raw_os_error() {
                Some(libc::EPERM | libc::EACCES) => "uprobes need CAP_SYS_ADMIN, so run as root",
                _ => "the kernel cannot probe every instruction or every file system, so try another function",
            };
            anyhow!("cannot probe {} at offset {:#x}: {}; {remedy}", Printable::path(&file.path), site.file_offset, error.kind())
        })?;
        // The program runs on every CPU, whichever the event is on.
        event.filter_by(program.fd()?.as_fd()).context("cannot attach the request probe")?;
        attached.0.push(event);
    }
    Ok(attached)
}

fn load<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut UProbe> {
    let program: &mut UProbe = ebpf.program_mut(name).context("no request probe")?.try_into()?;
    if program.fd().is_err() {
        program.load()?;
    }
    Ok(program)
}
