//! Turns perf's names for events, as given to `-e`, into the attrs that open those events.

use anyhow::{Result, bail};

use crate::events::catalog::PerfEvent;
use crate::events::perf_data::attr::{Attr, HARDWARE_NAMES, SOFTWARE_NAMES, flag, kind};
use crate::host::tracefs::Tracefs;

const CACHES: [&str; 7] = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"];
const CACHE_OPERATIONS: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];

/// Returns the events that the `-e` arguments name. A glob in a tracepoint's name may stand for many events.
pub fn resolve(specifications: &[String]) -> Result<Vec<PerfEvent>> {
    let (mut events, mut tracefs) = (Vec::new(), None);
    for specification in specifications {
        let shown = specification.escape_debug();
        let parts: Vec<_> = specification.splitn(3, ':').collect();
        if let Some(attr) = counter(parts[0]).filter(|_| parts.len() < 3) {
            let attr = modified(attr, parts.get(1).unwrap_or(&""), specification)?;
            events.push(PerfEvent { name: specification.clone(), attr, format: None });
        } else if specification.contains(['/', '{']) {
            bail!(
                "event '{shown}' uses perf's PMU or group syntax, which perfweave lacks; give a name such as cycles, or a raw code such as r1a8"
            );
        } else if let [system, event, ref modifiers @ ..] = parts[..] {
            let tracefs = match &tracefs {
                Some(tracefs) => tracefs,
                None => tracefs.insert(Tracefs::open()?),
            };
            for format in tracefs.formats(system, event)? {
                let attr = Attr::new(kind::TRACEPOINT, format.id().unwrap_or_default());
                let attr = modified(attr, modifiers.first().unwrap_or(&""), specification)?;
                events.push(PerfEvent { name: format.full_name(), attr, format: Some(format) });
            }
        } else {
            bail!(
                "unknown event '{shown}'; try cycles, instructions, cpu-clock, page-faults or subsystem:tracepoint (`perf list hw sw cache tracepoint` shows all)"
            );
        }
    }
    Ok(events)
}

fn counter(name: &str) -> Option<Attr> {
    let listed = |kind, names: &[&[&str]]| {
        Some(Attr::new(kind, names.iter().position(|names| names.contains(&name))? as u64))
    };
    let cache = || {
        let mut caches = (0..).zip(CACHES);
        let (cache, rest) = caches.find_map(|(cache, prefix)| {
            Some((cache, name.strip_prefix(prefix)?.strip_prefix('-')?))
        })?;
        let place =
            CACHE_OPERATIONS.as_flattened().iter().position(|&operation| operation == rest)? as u64;
        Some(Attr::new(kind::HARDWARE_CACHE, cache | (place / 2) << 8 | (place % 2) << 16))
    };
    let raw = || Some(Attr::new(kind::RAW, u64::from_str_radix(name.strip_prefix('r')?, 16).ok()?));
    listed(kind::HARDWARE, &HARDWARE_NAMES)
        .or_else(|| listed(kind::SOFTWARE, &SOFTWARE_NAMES))
        .or_else(cache)
        .or_else(raw)
}

/// Returns the flag that excludes guests, for an event that has neither the `G` nor the `H` modifier. A hardware
/// counter would otherwise also sample the guests of a KVM host, whose symbols we lack.
fn unless_asked_for_guests(attr: &Attr) -> u64 {
    if matches!(attr.kind, kind::SOFTWARE | kind::TRACEPOINT) { 0 } else { flag::EXCLUDE_GUEST }
}

fn modified(mut attr: Attr, modifiers: &str, specification: &str) -> Result<Attr> {
    let precision = modifiers.matches('p').count() as u64;
    if !modifiers.chars().all(|modifier| "ukhpPIGH".contains(modifier)) || precision > 3 {
        bail!(
            "event '{}' has a modifier that perfweave lacks; it has u, k, h, I, G, H, P and p to ppp",
            specification.escape_debug()
        );
    }
    let levels =
        [('u', flag::EXCLUDE_USER), ('k', flag::EXCLUDE_KERNEL), ('h', flag::EXCLUDE_HYPERVISOR)];
    if modifiers.contains(['u', 'k', 'h']) {
        attr.flags |= levels
            .iter()
            .filter(|(level, _)| !modifiers.contains(*level))
            .map(|(_, flag)| flag)
            .sum::<u64>();
    }
    attr.flags |= match (modifiers.contains('G'), modifiers.contains('H')) {
        (true, true) => 0,
        (true, false) => flag::EXCLUDE_HOST,
        (false, true) => flag::EXCLUDE_GUEST,
        (false, false) => unless_asked_for_guests(&attr),
    };
    let precision = if modifiers.contains('P') { 3 } else { precision };
    attr.flags |=
        (precision * flag::PRECISE_IP) | (u64::from(modifiers.contains('I')) * flag::EXCLUDE_IDLE);
    Ok(attr)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_give_the_kernels_numbers() {
        let names =
            ["cpu-cycles", "branch-misses", "cs", "LLC-store-misses", "branch-load-misses", "r1a8"];
        let events = resolve(&names.map(str::to_owned)).unwrap();
        let found: Vec<_> =
            events.iter().map(|event| (event.attr.kind, event.attr.config)).collect();
        assert_eq!(found, [(0, 0), (0, 5), (1, 3), (3, 0x10102), (3, 0x10005), (4, 0x1a8)]);
    }

    #[test]
    fn naming_one_level_excludes_the_others() {
        let plain = Attr::new(0, 0).flags;
        let flags = resolve(&["cycles:upp".to_owned()]).unwrap()[0].attr.flags;
        assert_eq!(
            flags & !plain,
            flag::EXCLUDE_KERNEL | flag::EXCLUDE_HYPERVISOR | flag::EXCLUDE_GUEST | 2 << 15
        );
    }

    #[test]
    fn guests_are_sampled_only_on_request() {
        let events =
            resolve(&["cycles", "r1a8", "cycles:G", "cycles:GH"].map(str::to_owned)).unwrap();
        let excluded =
            events.iter().map(|of| of.attr.flags & (flag::EXCLUDE_GUEST | flag::EXCLUDE_HOST));
        let expected = [flag::EXCLUDE_GUEST, flag::EXCLUDE_GUEST, flag::EXCLUDE_HOST, 0];
        assert_eq!(excluded.collect::<Vec<_>>(), expected);
    }
}
