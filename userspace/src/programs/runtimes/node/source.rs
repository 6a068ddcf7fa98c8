//! Reads what the source says of a function: its name, its script and its first line. V8 keeps these in the
//! `SharedFunctionInfo` that all closures of the function point to.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::heap::{Heap, Object};
use crate::programs::runtimes::function::{Call, Function};

const SCRIPT_SOURCE: u16 = 8;
const SCRIPT_NAME: u16 = 16;
const SCRIPT_LINE_OFFSET: u16 = 24;
/// Where a script has a number that no other script of its thread ever has.
pub const SCRIPT_ID: u16 = 64;

/// The lines of a longer script are not counted, since all of it would have to be read.
const SOURCE_UNITS_LIMIT: u32 = 16 << 20;
const LINES_LIMIT: usize = 1 << 19;
/// The scripts of one process are forgotten when they take more memory than this.
const SCRIPTS_BYTES_LIMIT: usize = 4 << 20;

/// The words of a `ScopeInfo`, by their indexes, and the bits of its flags.
mod scope {
    pub const FLAGS: u32 = 0;
    pub const VARIABLE_COUNT: u32 = 2;
    pub const EARLY_RANGE: u32 = 3;
    /// A scope with this many variables keeps their names in a hash table.
    pub const HASHED_VARIABLES: u32 = 75;

    pub const HAS_CLASS_VARIABLE: u64 = 1 << 10;
    /// Only the scope of a function has an inferred name, and it then has a declared one too. Either may be empty.
    pub const HAS_INFERRED_NAME: u64 = 1 << 14;
}

struct Script {
    path: String,
    first_line: u32,
    /// The position at which each line starts, or nothing if the source could not be read.
    line_starts: Box<[u32]>,
}

impl Script {
    fn read(heap: Heap, script: Object) -> Option<Self> {
        let name = heap.name(heap.raw(script, SCRIPT_NAME)?)?;
        let line_starts =
            heap.field(script, SCRIPT_SOURCE).and_then(|text| line_starts(heap, text));
        let first_line = heap.integer(script, SCRIPT_LINE_OFFSET).map(|offset| offset + 1);
        let (first_line, line_starts) = first_line.zip(line_starts).unwrap_or_default();
        Some(Self { path: name.trim_start_matches("file://").into(), first_line, line_starts })
    }

    fn line_at(&self, position: u32) -> Option<u32> {
        let before = self.line_starts.partition_point(|&start| start <= position).checked_sub(1)?;
        self.first_line.checked_add(before as u32)
    }
}

fn line_starts(heap: Heap, source: Object) -> Option<Box<[u32]>> {
    let length = heap.string_length(source).filter(|&length| length <= SOURCE_UNITS_LIMIT)?;
    let (mut starts, mut position, mut previous) = (vec![0], 0, 0);
    heap.each_unit(source, length, |unit| {
        position += 1;
        if matches!(unit, 0x0a | 0x0d | 0x2028 | 0x2029) && starts.len() < LINES_LIMIT {
            // A carriage return and a line feed together end one line.
            starts.pop_if(|_| [previous, unit] == [0x0d, 0x0a]);
            starts.push(position);
        }
        previous = unit;
    })?;
    (starts.len() < LINES_LIMIT).then(|| starts.into())
}

/// A function as the source declares it.
#[derive(Clone)]
pub struct Declared {
    pub function: Arc<Function>,
    script: Arc<Script>,
    start: u32,
}

impl Declared {
    pub fn line_at(&self, position: u32) -> Option<u32> {
        self.script.line_at(position)
    }

    pub fn at_first_line(&self) -> Call {
        Call { function: self.function.clone(), line: self.line_at(self.start) }
    }
}

/// The scripts that have been read, each by its address and its id.
#[derive(Default)]
pub struct Scripts {
    scripts: FxHashMap<(u64, u32), Arc<Script>>,
    bytes: usize,
}

impl Scripts {
    /// Reads the `SharedFunctionInfo` of a function that has been compiled from a script.
    pub fn declared(&mut self, heap: Heap, shared: Object) -> Option<Declared> {
        let layout = heap.layout;
        heap.checked(shared, layout.types.shared)?;
        let scope = heap.typed_field(shared, layout.shared_name_or_scope, layout.types.scope)?;
        let (name, start) = name_and_start(heap, scope)?;
        let script = self.script(heap, script_of(heap, shared)?)?;
        let name = if name.is_empty() { "(anonymous)" } else { &name };
        Some(Declared { function: Function::new(name, &script.path), script, start })
    }

    fn script(&mut self, heap: Heap, object: Object) -> Option<Arc<Script>> {
        let key = (object.address(0u8), heap.integer(object, SCRIPT_ID)?);
        if let Some(script) = self.scripts.get(&key) {
            return Some(script.clone());
        }
        let script = Arc::new(Script::read(heap, object)?);
        if self.bytes > SCRIPTS_BYTES_LIMIT {
            *self = Self::default();
        }
        self.bytes +=
            2 * size_of::<Script>() + script.path.len() + size_of_val(&*script.line_starts);
        self.scripts.insert(key, script.clone());
        Some(script)
    }
}

pub fn script_of(heap: Heap, shared: Object) -> Option<Object> {
    let (holder, wanted) =
        (heap.field(shared, heap.layout.shared_script)?, heap.layout.types.script);
    // Before V8 12, a function that the inspector has looked at points to a `DebugInfo`, which has the script.
    heap.checked(holder, wanted).or_else(|| heap.typed_field(holder, 24, wanted))
}

/// Returns the call of a function that is built into V8, such as `forEach`, if it has a name.
pub fn builtin(heap: Heap, shared: Object) -> Option<Call> {
    heap.checked(shared, heap.layout.types.shared)?;
    let name = heap.name(heap.raw(shared, heap.layout.shared_name_or_scope)?)?;
    (!name.is_empty() && script_of(heap, shared).is_none())
        .then(|| Call { function: Function::new(&name, ""), line: None })
}

/// Returns the name of a scope's function, which may be empty, and its position in the source.
fn name_and_start(heap: Heap, scope: Object) -> Option<(String, u32)> {
    let offset = |index: u32| 8 + 8 * u64::from(index);
    // The flags are a small integer in older releases, and a plain one in newer ones.
    let flags = heap.raw(scope, offset(scope::FLAGS)).map(|word: u64| word | word >> 32)?;
    if flags & scope::HAS_INFERRED_NAME == 0 {
        return Some((String::new(), 0));
    }
    let variables = heap.integer(scope, offset(scope::VARIABLE_COUNT))?;
    let variable_names = if variables < scope::HASHED_VARIABLES { variables } else { 1 };
    let declared_index = u32::from(heap.layout.scope_variables_index)
        + variable_names
        + variables
        + u32::from(flags & scope::HAS_CLASS_VARIABLE != 0);
    let inferred_index = declared_index + 2;
    let range_index =
        if heap.layout.has_range_first { scope::EARLY_RANGE } else { inferred_index + 1 };
    let name_at = |index| heap.name(heap.raw(scope, offset(index))?);
    let name = match name_at(declared_index)? {
        declared if declared.is_empty() => name_at(inferred_index)?,
        declared => declared,
    };
    Some((name, heap.integer(scope, offset(range_index))?))
}
