//! Where the kernel's code lay during a recording: the kernel proper, its modules and its BPF programs.

use std::ops::Range;

use crate::events::perf_data::attr::Attr;
use crate::events::perf_data::build_id::BuildId;
use crate::events::perf_data::record::Record;
use crate::events::perf_data::side_band::{FileId, KERNEL_NAME, KernelCode, SideBand};
use crate::host::kernel::HIDDEN_START;

/// Once this many modules and BPF programs have been noted, later loads are ignored.
const LOADED_LIMIT: usize = 1 << 16;

#[derive(Clone, Default)]
pub struct KernelIndex {
    /// Where the kernel's own code began, which differs from boot to boot where it is randomised.
    pub start: Option<u64>,
    /// The kernel's build id, if its MMAP2 record has one. Other recordings have the id in their header.
    pub build_id: Option<BuildId>,
    /// The modules and BPF programs. [`Self::finish`] sorts them by start address.
    pub loaded: Vec<LoadedCode>,
}

#[derive(Clone)]
pub struct LoadedCode {
    pub addresses: Range<u64>,
    /// The path of a module, or the name of a BPF program's one function.
    pub name: Vec<u8>,
    pub is_module: bool,
    /// The time at which the code was loaded, or zero if it was loaded before the recording.
    time_ns: u64,
    /// The highest end address of this entry and of all the entries before it in `loaded`.
    reach: u64,
}

impl KernelIndex {
    pub fn note(&mut self, record: &Record, attr: &Attr, time_ns: u64) -> Option<()> {
        let (addresses, name, is_module) = match SideBand::parse(&record.bytes, attr) {
            Some(SideBand::Mmap(mmap)) if !mmap.is_user && mmap.path.starts_with(KERNEL_NAME) => {
                self.start = Some(mmap.span.file_offset)
                    .filter(|&start| start != 0 && start != HIDDEN_START);
                self.build_id = if let FileId::Build(id) = mmap.file { Some(id) } else { None };
                return Some(());
            }
            // perf gives the kernel's entry trampoline a mapping of its own. The test of the path leaves that out,
            // since it is not a module.
            Some(SideBand::Mmap(mmap))
                if !mmap.is_user && matches!(mmap.path, [b'/' | b'[', ..]) =>
            {
                (mmap.span.start..mmap.span.end, mmap.path.to_vec(), true)
            }
            Some(_) => return None,
            None => KernelCode::of_ksymbol(&record.bytes)
                .map(|code| (code.start..code.end, code.name, false))?,
        };
        let loaded = LoadedCode { addresses, name, is_module, time_ns, reach: 0 };
        (self.loaded.len() < LOADED_LIMIT).then(|| self.loaded.push(loaded))
    }

    pub fn finish(&mut self) {
        self.loaded.sort_by_key(|code| code.addresses.start);
        let mut reach = 0;
        for code in &mut self.loaded {
            reach = code.addresses.end.max(reach);
            code.reach = reach;
        }
    }

    /// Returns the position in `loaded` of the code that was last loaded at `address` by `time_ns`. A module's stated
    /// size includes its data, which may lie elsewhere. So if two entries have the same time, the one that starts
    /// nearer to `address` wins.
    #[inline]
    pub fn loaded_at(&self, address: u64, time_ns: u64) -> Option<usize> {
        let below =
            &self.loaded[..self.loaded.partition_point(|code| code.addresses.start <= address)];
        let reaching = below.iter().enumerate().rev().take_while(|(_, code)| code.reach > address);
        let holding =
            reaching.filter(|(_, code)| code.addresses.end > address && code.time_ns <= time_ns);
        holding.max_by_key(|&(place, code)| (code.time_ns, place)).map(|(place, _)| place)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::perf_data::record::{Origin, TaskId};
    use crate::testing::chain_attr;

    #[test]
    fn an_address_belongs_to_what_was_last_loaded_there() {
        let (mut index, attr) = (KernelIndex::default(), chain_attr());
        let loads = [
            (0, "[wide]", 0x100..0x900),
            (0, "old", 0x200..0x300),
            (50, "new", 0x180..0x280),
            (90, "[late]", 0x200..0x400),
        ];
        for (time_ns, name, Range { start, end }) in loads {
            let (code, mut bytes) = (KernelCode { name: name.into(), start, end }, Vec::new());
            let encode = if name.starts_with('[') {
                KernelCode::encode_as_mapping
            } else {
                KernelCode::encode_as_bpf_symbol
            };
            encode(
                &code,
                &mut bytes,
                &Origin { task: TaskId::IDLE, time_ns, cpu: 0, id: 1 },
                &attr,
            );
            index.note(&Record { bytes: bytes.into(), event: 0 }, &attr, time_ns).unwrap();
        }
        index.finish();
        let name = |(address, time_ns)| {
            index.loaded_at(address, time_ns).map_or(&b""[..], |at| &index.loaded[at].name)
        };
        let asked = [(0x210, 10), (0x210, 60), (0x210, 95), (0x800, 95), (0x900, 95)];
        assert_eq!(asked.map(name), ["old", "new", "[late]", "[wide]", ""].map(str::as_bytes));
    }
}
