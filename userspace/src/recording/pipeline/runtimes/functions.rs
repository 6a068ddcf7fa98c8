//! Knows an interpreter's functions by their keys, from the copies that the probes send once for each.

use perfweave_abi::runtime::Description;
use rustc_hash::FxHashMap;
use zerocopy::IntoBytes;

use super::source::{RuntimeSource, TaskMemory};
use crate::events::perf_data::cursor::Cursor;
use crate::events::perf_data::record::{Origin, TaskId};
use crate::programs::runtimes::builds::Builds;
use crate::programs::runtimes::memory::Memory;
use crate::programs::runtimes::seam::{Build, Interpreted};

/// About how much memory a function takes, besides its names and its table of lines.
const FUNCTION_BYTES: usize = 200;

#[derive(Default)]
pub struct Functions {
    recent: FxHashMap<u64, Interpreted>,
    /// The functions from before the probes were last told to describe all again. Samples on their way still need them.
    older: FxHashMap<u64, Interpreted>,
    recent_bytes: usize,
}

impl Functions {
    pub fn get(&self, key: u64) -> Option<&Interpreted> {
        self.recent.get(&key).or_else(|| self.older.get(&key))
    }

    pub fn add(
        &mut self,
        record: &[u8],
        builds: &Builds,
        source: &dyn RuntimeSource,
    ) -> Option<()> {
        let mut fields = Cursor::new(record);
        let described: Description = fields.read()?;
        let binary = builds.numbered(described.build as u32)?;
        let Ok(Build::Interpreter(interpreter)) = &binary.build else { return None };
        let function =
            described.function.as_bytes().get(..interpreter.recipe().function.bytes.into())?;
        let mut copies =
            vec![(described.address, function), (described.table_address, fields.rest())];
        for text in &described.texts {
            copies.push((text.address, text.bytes.get(..text.copied_bytes as usize)?));
            copies.extend(
                (text.pointer_address != 0)
                    .then_some((text.pointer_address, text.address.as_bytes())),
            );
        }
        // A probe cannot read a page that the process has never touched, as with the shared cache of a forked worker.
        let task = TaskId { pid: described.ids.pid, tid: described.ids.tid };
        let live = TaskMemory::new(
            source,
            Origin { task, time_ns: described.header.time_ns, cpu: 0, id: 0 },
        );
        let memory: (&dyn Memory, &dyn Memory) = (&copies, &live);
        self.add_missing(described.key, || {
            interpreter.function(&memory, described.address, described.bias)
        });
        Some(())
    }

    /// Adds the function that `read` gives, unless one with this key is known.
    pub fn add_missing(&mut self, key: u64, read: impl FnOnce() -> Option<Interpreted>) {
        if key != 0
            && !self.recent.contains_key(&key)
            && let Some(found) = self.older.remove(&key).or_else(read)
        {
            let names_bytes = found.function.name.len() + found.function.file.len();
            self.recent_bytes += FUNCTION_BYTES + names_bytes + found.table_bytes;
            self.recent.insert(key, found);
        }
    }

    pub fn make_room(&mut self, limit_bytes: usize, source: &dyn RuntimeSource) {
        if self.recent_bytes > limit_bytes / 2 {
            (self.older, self.recent_bytes) = (std::mem::take(&mut self.recent), 0);
            source.describe_again(None);
        }
    }
}
