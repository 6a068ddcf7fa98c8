//! Attaches the uprobes of `--request`, and decodes their hits.
//!
//! Each is a perf event, so the kernel removes it and lowers its semaphore when the recorder ends, in whatever way.

use std::os::fd::AsFd;

use anyhow::{Context, Result, anyhow};
use aya::Ebpf;
use aya::programs::UProbe;
use indicatif::HumanCount;
use perfweave_abi::request::Hit;

use crate::event::RequestHit;
use crate::format::attr::Attr;
use crate::format::cursor::{Cursor, until_nul};
use crate::host::cpus::CpuSet;
use crate::host::read_text;
use crate::sys::perf_event::Counter;
use crate::text::{Printable, say};
use crate::uprobes::{Handler, Uprobes};

const EVENT_TYPE: &str = "/sys/bus/event_source/devices/uprobe/type";

/// This many hits in a tenth of a second get a warning.
const FREQUENT_HITS: u64 = 10_000;
const RATE_SPAN_NS: u64 = 100_000_000;
/// About what `cargo xtask bench requests` measures for the cheapest kind of site.
const HIT_COST_NS: u64 = 1000;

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
    let event_type = read_text(EVENT_TYPE).and_then(|text| text.parse().ok());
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

#[derive(Default)]
pub struct HitDecoder {
    handlers: Vec<Handler>,
    /// The hits since a time, until the warning has been given.
    recent: Option<(u64, u64)>,
}

impl HitDecoder {
    pub fn new(handlers: Vec<Handler>) -> Self {
        Self { handlers, recent: Some((0, 0)) }
    }

    pub fn decode(&mut self, mut record: Cursor) -> Option<RequestHit> {
        let hit: Hit = record.read()?;
        self.warn_if_frequent(hit.header.time_ns);
        Some(self.handlers.get(hit.program as usize)?.hit(&hit, until_nul(record.rest())))
    }

    fn warn_if_frequent(&mut self, time_ns: u64) {
        let Some((hits, since_ns)) = &mut self.recent else { return };
        let span_ns = time_ns.saturating_sub(*since_ns);
        *hits += 1;
        if span_ns > RATE_SPAN_NS {
            (*hits, *since_ns) = (0, time_ns);
        } else if *hits == FREQUENT_HITS {
            let per_second = FREQUENT_HITS * 1_000_000_000 / span_ns.max(1) / 1000 * 1000;
            say!(
                "perfweave: warning: the probes of --request are hit {} times a second, which costs the program about {}% of a CPU; \
                choose a function that is called less often",
                HumanCount(per_second),
                per_second * HIT_COST_NS / 10_000_000
            );
            self.recent = None;
        }
    }
}
