//! Finds program text that a process has copied to anonymous huge pages, as Node.js and MySQL can.
//!
//! /proc shows such text as anonymous code. Only its address identifies it as part of the binary: the binary's other
//! mappings say where the binary was loaded, and its program headers then say where its code lies.

use super::layout::Layout;
use super::{Binaries, Binary};
use crate::events::Mapping;
use crate::events::perf_data::record::TaskId;
use crate::events::perf_data::side_band::Span;
use crate::host::process::{MapsLine, Proc};

/// Replaces each mapping of moved text with a mapping of its binary. `task` is the thread from which
/// `mappings` were listed.
pub fn restore(mappings: &mut [Mapping], task: TaskId, binaries: &Binaries) {
    let mut candidates =
        mappings.iter_mut().filter(|mapping| mapping.may_be_moved_text()).peekable();
    let files = candidates.peek().map_or(Vec::new(), |_| Proc::mounted().file_mappings(task));
    for candidate in candidates {
        let above = files.partition_point(|line| line.span.start < candidate.span.end);
        let is_other = |line: &&MapsLine| line.span.start != candidate.span.start;
        let neighbours = [files[..above].iter().rfind(is_other), files.get(above)];
        let as_part_of = |line: &MapsLine| {
            let gap_bytes = line.span.start.saturating_sub(candidate.span.end)
                + candidate.span.start.saturating_sub(line.span.end);
            let is_near = gap_bytes <= Mapping::HUGE_PAGE_BYTES;
            let file = is_near.then(|| binaries.identify(&line.to_record(task), None))??.file;
            let layout = Layout::read(&Binary::of(&file)?.open().ok()?)?;
            Some(Mapping { span: as_text(&layout, line.span, candidate.span)?, file })
        };
        if let Some(text) = neighbours.into_iter().flatten().find_map(as_part_of) {
            *candidate = text;
        }
    }
}

/// Returns `moved` with its offset in the file, if `moved` lies in the code of the binary that `known` maps.
fn as_text(layout: &Layout, known: Span, moved: Span) -> Option<Span> {
    let page_bytes = rustix::param::page_size() as u64;
    // One page of the file can end a segment and begin the next, so every segment that has the page is tried.
    let holders = layout.segments.iter().filter(|(segment, _)| {
        let end = segment.file_offset.saturating_add(segment.bytes);
        (segment.file_offset / page_bytes * page_bytes..end).contains(&known.file_offset)
    });
    let mut addresses = holders.map(|(segment, _)| {
        let known_address =
            segment.address.wrapping_sub(segment.file_offset).wrapping_add(known.file_offset);
        known_address.wrapping_add(moved.start.wrapping_sub(known.start))
    });
    addresses.find_map(|address| {
        let last_huge_page =
            address.checked_add(moved.end - moved.start - Mapping::HUGE_PAGE_BYTES)?;
        let (code, _) = layout.segments.iter().find(|&(segment, is_code)| {
            let range = segment.address / page_bytes * page_bytes..segment.addresses().end;
            *is_code && range.contains(&address) && range.contains(&last_huge_page)
        })?;
        let file_offset = code.file_offset.wrapping_add(address.wrapping_sub(code.address));
        Some(Span { file_offset, ..moved })
    })
}
