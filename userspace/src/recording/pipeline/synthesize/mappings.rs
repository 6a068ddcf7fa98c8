//! Writes a process's MMAP2 records before the first sample that needs them.

use std::ops::Range;
use std::sync::Arc;

use super::Synthesizer;
use crate::events::perf_data::attr::{Attr, field};
use crate::events::perf_data::record::TaskId;
use crate::events::perf_data::sample::{Mode, Sample};
use crate::events::perf_data::side_band::{FileId, Inode, MAP_PRIVATE, PROT_READ_EXEC, Span};
use crate::events::{Body, Change, MapListing, MappedFile, Mapping, Provenance, RepairSubject};
use crate::recording::pipeline::sink::Sink;
use crate::recording::pipeline::task_info::TaskInfoSource;
use crate::recording::pipeline::task_table::Process;

/// The base of the pause between two lookups of a process's mappings. Code without frame pointers leaves junk in call
/// chains, which no lookup will map. So each lookup that finds nothing doubles the pause, up to 1024 times this value.
const FIRST_PAUSE_NS: u64 = 10_000_000;
/// No process has code below this address, so a frame there is junk and not worth a lookup.
const LOWEST_CODE_ADDRESS: u64 = 4096;

impl<S: TaskInfoSource, K: Sink> Synthesizer<S, K> {
    /// Writes the name and the mappings that a sample needs, and counts what is still missing.
    #[inline]
    pub fn describe_sample(&mut self, sample: &Sample, attr: &Attr) {
        let task = sample.origin.task;
        if self.describe_task(task) && !self.need_mappings(sample, attr) {
            self.repairs.unmapped_samples += 1;
            self.out.merger.sink.note_unresolved(task, RepairSubject::Mappings, &self.tasks);
        }
    }

    /// Describes the task of a sample. Returns false if the sample belongs to no task.
    #[inline(always)]
    pub fn describe_task(&mut self, task: TaskId) -> bool {
        let is_task = task.pid != TaskId::NO_ID && task.tid != TaskId::NO_ID;
        if is_task && !self.need_name(task) {
            self.repairs.unnamed_samples += 1;
            self.out.merger.sink.note_unresolved(task, RepairSubject::Name, &self.tasks);
        }
        is_task
    }

    /// Writes the mappings that the sample needs. Returns false only if the sample's own address is in user space and
    /// has no mapping.
    fn need_mappings(&mut self, sample: &Sample, attr: &Attr) -> bool {
        let task = sample.origin.task;
        let user_ip = sample.ip.filter(|_| sample.mode == Mode::User);
        if task.pid == 0 {
            return user_ip.is_none();
        }
        let mut is_mapped = true;
        if let Some(ip) = user_ip {
            self.tasks.process_entry(task.pid).is_in_exec = false;
            self.need_process(task);
            is_mapped = self.need_address(task, ip, true);
            let process = self.tasks.process_entry(task.pid);
            if !is_mapped && !std::mem::replace(&mut process.is_reported_unmapped, true) {
                self.report(task, RepairSubject::Mappings, Provenance::Unknown);
            }
        }
        self.need_frames(task, sample.chain.frames(sample.mode));
        if attr.carries(field::STACK_USER) {
            // The file's reader will unwind this stack, and may reach any of the process's mappings.
            self.need_process(task);
            for mapping in self.tasks.process_entry(task.pid).maps.iter() {
                self.out.merger.sink.note_hit(task.pid, mapping);
            }
        } else if sample.chain.deferred_cookie().is_some() {
            self.need_process(task);
        }
        is_mapped
    }

    pub fn need_frames(&mut self, task: TaskId, frames: impl Iterator<Item = (Mode, u64)>) {
        let mut addresses = frames
            .filter(|&(mode, address)| mode == Mode::User && address >= LOWEST_CODE_ADDRESS)
            .peekable();
        // During an exec the user frames still belong to the old program, and the file's reader still has that
        // program's mappings.
        if addresses.peek().is_none()
            || self.tasks.process(task.pid).is_none_or(|process| process.is_in_exec)
        {
            return;
        }
        self.need_process(task);
        for (_, address) in addresses {
            self.need_address(task, address, false);
        }
    }

    /// Writes the known mappings of the task's process. The source is asked first if the table may be incomplete, as
    /// after a gap in the side-band.
    fn need_process(&mut self, task: TaskId) {
        self.verify_mappings(task);
        let process = self.tasks.process_entry(task.pid);
        process.is_sampled = true;
        if !std::mem::replace(&mut process.are_maps_written, true) {
            for mapping in process.maps.files_first() {
                self.write_mapping(task, mapping);
            }
        }
    }

    pub fn verify_mappings(&mut self, task: TaskId) {
        let process = self.tasks.process_entry(task.pid);
        if process.is_outdated || process.complete_ns < self.side_band_whole_since_ns {
            self.ask_mappings(task);
        }
    }

    fn need_address(&mut self, task: TaskId, address: u64, is_certain: bool) -> bool {
        let process = self.tasks.process_entry(task.pid);
        if let Some(mapping) = process.maps.find(address) {
            self.out.merger.sink.note_hit(task.pid, mapping);
            return true;
        }
        // Junk frames must not delay the lookup of a sample's own address.
        let is_urgent = is_certain && !process.is_reported_unmapped;
        let may_ask_after_ns = if is_urgent { process.complete_ns } else { process.retry_ns };
        if self.out.now_ns > may_ask_after_ns || process.complete_ns == 0 {
            self.ask_mappings(task);
            if let Some(mapping) = self.tasks.process_entry(task.pid).maps.find(address) {
                self.out.merger.sink.note_hit(task.pid, mapping);
                return true;
            }
        }
        self.unmapped_addresses.push(address);
        false
    }

    #[cold]
    fn ask_mappings(&mut self, task: TaskId) {
        let ancestor = self.tasks.process_entry(task.pid).ancestor;
        let answer = self.source.mappings(task, self.out.now_ns, &self.tasks).or_else(|| {
            let (ancestor, fork_ns) = ancestor?;
            Some((self.source.mappings(ancestor, fork_ns, &self.tasks)?.0, Provenance::Inferred))
        });
        let process = self.tasks.process_entry(task.pid);
        let has_had_gap = (1..self.side_band_whole_since_ns).contains(&process.complete_ns);
        if answer.is_none()
            && has_had_gap
            && !std::mem::replace(&mut process.is_reported_unmapped, true)
        {
            // The mappings that are known are kept, but the file is told that some may be missing.
            self.report(task, RepairSubject::Mappings, Provenance::Unknown);
        }
        let read_ns = answer.as_ref().map_or(0, |(listing, _)| listing.read_ns);
        let has_added =
            answer.is_some_and(|(listing, from)| self.merge_listing(task, &listing, from));
        let process = self.tasks.process_entry(task.pid);
        process.empty_lookups = if has_added { 0 } else { process.empty_lookups + 1 };
        let pause_ns = if has_added { 0 } else { FIRST_PAUSE_NS << process.empty_lookups.min(10) };
        process.complete_ns =
            read_ns.max(self.out.now_ns).max(self.side_band_whole_since_ns).max(1);
        process.is_outdated = false;
        process.retry_ns = process.complete_ns.saturating_add(pause_ns);
    }

    /// Adds the mappings of `listing` that the table lacks, and returns whether there were any. Where both cover an
    /// address, the table wins, unless the side-band has had a gap or an observed listing is known to be newer.
    pub fn merge_listing(&mut self, task: TaskId, listing: &MapListing, from: Provenance) -> bool {
        let process = self.tasks.process_entry(task.pid);
        let is_first_look =
            S::DESCRIBES_OLDER_TASKS && process.complete_ns == 0 && process.program_start_ns == 0;
        let has_had_gap = !is_first_look && process.complete_ns < self.side_band_whole_since_ns;
        let is_suspect = has_had_gap || (process.is_outdated && from == Provenance::Observed);
        let mut added = Vec::new();
        for mapping in listing.mappings.iter().filter(|mapping| !process.maps.agrees_with(mapping))
        {
            if is_suspect {
                added.push(mapping.clone());
            } else {
                let holes = process.maps.holes(mapping.span.start..mapping.span.end);
                added.extend(holes.into_iter().map(|hole| mapping.clipped(hole.start, hole.end)));
            }
        }
        if added.is_empty() {
            return false;
        }
        for mapping in &added {
            process.maps.insert(mapping.clone());
        }
        let writes_now = process.are_maps_written && process.is_sampled;
        process.are_maps_written = writes_now;
        if !is_first_look {
            self.repairs.mappings += added.len() as u64;
            self.repairs.inferred_mappings +=
                if from == Provenance::Inferred { added.len() as u64 } else { 0 };
            self.need_name(task);
            self.report(task, RepairSubject::Mappings, from);
        }
        if writes_now {
            added.into_iter().for_each(|mapping| self.write_mapping(task, mapping));
        }
        true
    }

    /// Covers the range of an earlier program that contains the unmapped `address` with a mapping named `[unknown]`.
    /// perf keeps a process's mappings across exec, and would otherwise name the address from the earlier program.
    pub fn erase_former_mapping(&mut self, task: TaskId, address: u64) {
        let ranges = &mut self.tasks.process_entry(task.pid).former_ranges;
        if let Some(index) = ranges.iter().position(|range| range.contains(&address)) {
            let mut others = ranges.to_vec();
            let range = others.swap_remove(index);
            *ranges = others.into();
            self.erase(task, range);
        }
    }

    /// Covers the ranges of all the process's earlier programs with mappings named `[unknown]`. With libunwind, perf
    /// takes the lowest mapping of a library for the library's base, even if that mapping was an earlier program's, and
    /// then cannot unwind through the library.
    pub fn erase_former_programs(&mut self, task: TaskId) {
        let is_due = |process: &Process| !process.is_in_exec && !process.former_ranges.is_empty();
        if self.tasks.process(task.pid).is_some_and(is_due) {
            let ranges = std::mem::take(&mut self.tasks.process_entry(task.pid).former_ranges);
            ranges.iter().for_each(|range| self.erase(task, range.clone()));
        }
    }

    fn erase(&mut self, task: TaskId, range: Range<u64>) {
        let id = FileId::Inode(Inode::default());
        let file = Arc::new(MappedFile { path: (*b"[unknown]").into(), id, hold: None });
        for hole in self.tasks.process_entry(task.pid).maps.holes(range) {
            let (start, end) = (hole.start, hole.end);
            let span =
                Span { start, end, file_offset: 0, protection: PROT_READ_EXEC, flags: MAP_PRIVATE };
            self.write_mapping(task, Mapping { span, file: file.clone() });
        }
    }

    /// Adds a mapping that the recorder has made up, unless the process has it already.
    pub fn add_made_up(&mut self, task: TaskId, mapping: Mapping) {
        let process = self.tasks.process_entry(task.pid);
        if process
            .maps
            .find(mapping.span.start)
            .is_none_or(|known| !Arc::ptr_eq(&known.file, &mapping.file))
        {
            process.maps.insert(mapping.clone());
            if process.are_maps_written {
                self.write_mapping(task, mapping);
            }
        }
    }

    fn write_mapping(&mut self, task: TaskId, mapping: Mapping) {
        self.emit(Body::Change(Change::Map { task, mapping: Arc::new(mapping), is_wanted: true }));
    }
}
