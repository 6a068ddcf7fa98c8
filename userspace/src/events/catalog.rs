//! Lists a recording's events. The list is fixed at the start, whatever CPUs come and go. Each event has one id, which
//! is its index in the list plus one, and the kernel's own ids never reach the file.

use super::perf_data::attr::{Attr, EventDesc, field, flag, kind};
use super::perf_data::features::{Features, id};
use super::perf_data::tracing;
use super::perf_data::tracing::FormatText;
use super::perfweave_events::{FACT_TRACEPOINTS, OTHER_TRACEPOINTS};
use super::sched_tracepoints::SCHED_TRACEPOINTS;
use super::tracepoint::Tracepoint;

/// An event that perf_event delivers.
#[derive(Clone, Debug)]
pub struct PerfEvent {
    pub name: String,
    pub attr: Attr,
    /// The format of the event's payload, if the event is a tracepoint.
    pub format: Option<FormatText>,
}

#[derive(Clone, Default)]
pub struct Catalog {
    pub events: Vec<EventDesc>,
    formats: Vec<FormatText>,
}

/// Returns every tracepoint that perfweave writes, in the order in which a file lists them.
pub fn own_tracepoints() -> impl Iterator<Item = &'static Tracepoint> {
    [SCHED_TRACEPOINTS, OTHER_TRACEPOINTS, FACT_TRACEPOINTS].into_iter().flatten()
}

pub fn id_of(event: u32) -> u64 {
    u64::from(event) + 1
}

impl Catalog {
    /// Adds an event and returns its index. The side-band records belong to the first event. The first event must also
    /// be a sampling event, because samply builds its profile from that event, whatever it is.
    pub fn add(&mut self, event: &PerfEvent) -> u32 {
        let index = self.events.len() as u32;
        let mut attr = event.attr;
        // The flags that defer call chains are cleared, because the file holds whole chains and old readers refuse
        // those flags.
        attr.flags &= flag::OF_PERF_6_1;
        if index == 0 {
            attr.flags |= flag::MMAP
                | flag::MMAP2
                | flag::COMM
                | flag::COMM_EXEC
                | flag::TASK
                | flag::KSYMBOL;
        }
        self.events.push(EventDesc {
            attr,
            name: event.name.clone().into(),
            ids: vec![id_of(index)],
        });
        self.formats.extend(event.format.clone());
        index
    }

    /// Adds one of perfweave's own tracepoints. Call this before adding the user's tracepoints, because `perf sched`
    /// takes the first event of each name.
    pub fn add_own(&mut self, tracepoint: &Tracepoint) {
        let format = tracepoint.format();
        let mut attr = Attr::new(kind::TRACEPOINT, tracepoint.id().into());
        attr.sample_type |= field::RAW;
        self.add(&PerfEvent { name: format.full_name(), attr, format: Some(format) });
    }

    pub fn own_id(&self, tracepoint: &Tracepoint) -> Option<u64> {
        let is_own = |event: &&EventDesc| {
            (event.attr.kind, event.attr.config) == (kind::TRACEPOINT, tracepoint.id().into())
        };
        self.events.iter().find(is_own).map(|event| event.ids[0])
    }

    pub fn id_named(&self, name: &str) -> Option<u64> {
        self.events.iter().find(|event| event.name == name.as_bytes()).map(|event| event.ids[0])
    }

    pub fn attrs(&self) -> Vec<Attr> {
        self.events.iter().map(|event| event.attr).collect()
    }

    pub fn features(&self) -> Features {
        [(id::TRACING_DATA, tracing::encode(&self.formats, false))].into()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::events::perf_data::parse::Input;
    use crate::events::tracepoint::NUMBER_LIMIT;

    #[test]
    fn every_event_is_read_back_through_its_own_format() {
        for tracepoint in own_tracepoints() {
            [0, 1, 2, 30_000].into_iter().for_each(tracepoint.assert_round_trip);
        }
    }

    #[test]
    fn every_event_has_a_name_and_a_number_of_its_own() {
        let names = BTreeSet::from_iter(own_tracepoints().map(|tracepoint| tracepoint.name));
        let numbers = BTreeSet::from_iter(own_tracepoints().map(|tracepoint| tracepoint.number));
        assert_eq!([names.len(), numbers.len()], [own_tracepoints().count(); 2]);
        assert!(numbers.last() < Some(&NUMBER_LIMIT));
    }

    #[test]
    fn every_released_format_keeps_its_id_its_fields_and_how_it_prints() {
        let open = |name| {
            let path = format!("{}/../tests/released/{name}.data", env!("CARGO_MANIFEST_DIR"));
            let input = Input::open(std::fs::File::open(path).unwrap()).unwrap();
            tracing::parse(&input.contents().features[&id::TRACING_DATA])
        };
        let releases = [(&["0.1.0/recording", "0.1.0/killed"][..], 18), (&["0.2.0/recording"], 27)];
        let released = releases.into_iter().flat_map(|(names, events)| {
            let formats = Vec::from_iter(names.iter().copied().flat_map(open));
            assert_eq!(BTreeSet::from_iter(formats.iter().map(FormatText::id)).len(), events);
            formats
        });
        for then in released {
            let now = own_tracepoints().find(|own| own.name == then.full_name()).unwrap().format();
            // A lane or an ending that was added after a release does not change how the earlier values print.
            let later = [r#", { 6, "request" }"#, r#", { 5, "jumped" }"#];
            let former = later.iter().fold(now.text.clone(), |text, new| text.replace(new, ""));
            let is_kept = |line| now.text.lines().chain(former.lines()).any(|kept| kept == line);
            let gone = then.text.lines().find(|&line| !is_kept(line));
            assert_eq!(gone, None, "{}", now.text);
        }
    }
}
