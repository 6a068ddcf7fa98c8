//! Restores the tracepoint formats and event names of a file whose header was never written or was cut off.

use crate::events::perf_data::attr::{Attr, HARDWARE_NAMES, SOFTWARE_NAMES, kind};
use crate::events::perf_data::features::id;
use crate::events::perf_data::parse::Contents;
use crate::events::perf_data::tracing;
use crate::events::perf_data::tracing::FormatText;
use crate::events::tracepoint::unknown_format;
use crate::host::tracefs::Tracefs;
use crate::recording::read::decode::formats_by_event;
use crate::recording::read::file::SavedFile;
use crate::recording::read::task_info::check_same_boot;

#[derive(Default)]
pub struct Restored {
    pub from_donors: u64,
    pub from_kernel: u64,
    /// The number of tracepoints whose format was not found. Each gets a format with no fields, so that perf opens the
    /// file.
    pub unknown: u64,
}

/// Adds the missing formats and event names to `contents`. A tracepoint's id is valid for only one boot, so only a
/// donor or the running kernel can supply the format for an id.
pub fn restore(
    contents: &mut Contents,
    file: &SavedFile,
    donors: &[SavedFile],
    asks_kernel: bool,
) -> Restored {
    let mut formats = formats_by_event(contents);
    let donated: Vec<_> =
        donors.iter().flat_map(|donor| formats_by_event(&donor.index.contents)).flatten().collect();
    let running = std::cell::LazyCell::new(|| {
        let tracefs =
            (asks_kernel && check_same_boot(file).is_ok()).then(|| Tracefs::open().ok()).flatten();
        tracefs.and_then(|tracefs| tracefs.formats("*", "*").ok()).unwrap_or_default()
    });
    let mut restored = Restored::default();
    for (event, format) in contents.events.iter().zip(&mut formats) {
        if event.attr.kind == kind::TRACEPOINT && format.is_none() {
            let among = |formats: &[FormatText]| {
                formats.iter().find(|format| format.id() == Some(event.attr.config)).cloned()
            };
            let (found, tally) = match among(&donated) {
                Some(found) => (found, &mut restored.from_donors),
                None => match among(&running) {
                    Some(found) => (found, &mut restored.from_kernel),
                    None => (unknown_format(event.attr.config), &mut restored.unknown),
                },
            };
            *format = Some(found);
            *tally += 1;
        }
    }

    let is_any_restored = restored.from_donors + restored.from_kernel + restored.unknown > 0;
    // A whole file that has no event names is left without them, because the names that perf then chooses are part of
    // what it prints.
    let is_whole = !file.index.damage.is_unfinished && file.index.damage.truncated_at.is_none();
    let needs_names = !is_whole || contents.events.iter().any(|event| !event.name.is_empty());
    for (event, format) in contents
        .events
        .iter_mut()
        .zip(&formats)
        .filter(|(event, _)| needs_names && event.name.is_empty())
    {
        event.name =
            format.as_ref().map_or_else(|| usual_name(&event.attr), FormatText::full_name).into();
    }
    if is_any_restored {
        let formats: Vec<_> = formats.into_iter().flatten().collect();
        contents
            .features
            .insert(id::TRACING_DATA, tracing::encode(&formats, contents.is_big_endian));
    }
    restored
}

fn usual_name(attr: &Attr) -> String {
    let names: &[&[&str]] = match attr.kind {
        kind::HARDWARE => &HARDWARE_NAMES,
        kind::SOFTWARE => &SOFTWARE_NAMES,
        _ => &[],
    };
    names.get(attr.config as usize).map_or_else(
        || format!("type={}/config={:#x}", attr.kind, attr.config),
        |names| names[0].to_owned(),
    )
}
