//! Reads a Java method's name, source file and lines.

use std::ops::Range;
use std::sync::Arc;

use super::cache::{Cache, Cached};
use super::clock::Moment;
use super::numbers::Encoding;
use super::tables::{Field, Tables};
use crate::events::perf_data::cursor::Cursor;
use crate::programs::runtimes::function::{Call, Function};
use crate::programs::runtimes::memory::Memory;
use crate::programs::runtimes::seam::Unsupported;

const CACHE_BYTES_LIMIT: usize = 2 << 20;
/// The rest of a longer table of lines is not read, so such a method has no lines.
const LINES_BYTES_LIMIT: u64 = 16 << 10;
/// In a table of lines, this byte says that two compressed numbers follow.
const LONG_STEP: u8 = 0xff;

#[derive(PartialEq)]
pub struct Method {
    address: u64,
    function: Arc<Function>,
    /// The addresses of the bytecodes. A native method has none.
    pub bytecodes: Range<u64>,
    /// The index of the first bytecode of each line, and that line, in no order.
    lines: Box<[(u16, u16)]>,
}

struct Layout {
    constant_part: Field,
    /// The size of the constant part's header, after which come the bytecodes and then the table of lines.
    header_bytes: u64,
    words: Field,
    bytecode_bytes: Field,
    flags: Field,
    has_lines_flag: u64,
    name_index: Field,
    pool: Field,
    pool_header_bytes: u64,
    pool_length: Field,
    class: Field,
    class_name: Field,
    /// It is in the constant pool if the JVM lists it there, and otherwise in the class.
    file_index: Field,
    is_file_index_in_pool: bool,
    symbol_length: Field,
    symbol_text: Field,
    encoding: Encoding,
}

pub struct Methods {
    layout: Layout,
    cache: Cache<Method>,
}

impl Methods {
    pub fn new(tables: &Tables, encoding: Encoding) -> Result<Self, Unsupported> {
        let file_indices =
            ["ConstantPool::_source_file_name_index", "InstanceKlass::_source_file_name_index"];
        let has_lines =
            ["ConstMethodFlags::_misc_has_linenumber_table", "ConstMethod::_has_linenumber_table"];
        let layout = Layout {
            constant_part: tables.field(&["Method::_constMethod"])?,
            header_bytes: tables.size(&["ConstMethod"])?,
            words: tables.field(&["ConstMethod::_constMethod_size"])?,
            bytecode_bytes: tables.field(&["ConstMethod::_code_size"])?,
            flags: tables.field(&["ConstMethod::_flags._flags", "ConstMethod::_flags"])?,
            has_lines_flag: tables.constant(&has_lines)? as u64,
            name_index: tables.field(&["ConstMethod::_name_index"])?,
            pool: tables.field(&["ConstMethod::_constants"])?,
            pool_header_bytes: tables.size(&["ConstantPool"])?,
            pool_length: tables.field(&["ConstantPool::_length"])?,
            class: tables.field(&["ConstantPool::_pool_holder"])?,
            class_name: tables.field(&["Klass::_name"])?,
            file_index: tables.field(&file_indices)?,
            is_file_index_in_pool: tables.field(&file_indices[..1]).is_ok(),
            symbol_length: tables.field(&["Symbol::_length"])?,
            symbol_text: tables.field(&["Symbol::_body"])?,
            encoding,
        };
        Ok(Self { layout, cache: Cache::new(CACHE_BYTES_LIMIT) })
    }

    /// Returns the method whose `Method` is at `address`, unless another may have been there at the sample.
    pub fn at(&mut self, memory: &dyn Memory, address: u64, moment: Moment) -> Option<&Method> {
        let read = || self.layout.method_at(memory, address);
        let is_replaced = |known: &Method, is_due| {
            is_due && read().map_or(moment.is_running(), |it| it != *known)
        };
        let read_new = || read().filter(|_| !moment.is_outdated(memory));
        let entry = self.cache.get(address, moment, is_replaced, read_new)?;
        let is_in_doubt = entry.is_in_doubt(moment) || entry.may_succeed_unloaded(moment);
        (!is_in_doubt).then_some(&entry.value)
    }
}

impl Layout {
    fn method_at(&self, memory: &dyn Memory, address: u64) -> Option<Method> {
        if address == 0 || !address.is_multiple_of(8) {
            return None;
        }
        let part = self.constant_part.of(memory, address)?;
        let pool = self.pool.of(memory, part)?;
        let class = self.class.of(memory, pool)?;
        let name = self.pooled_symbol(memory, pool, self.name_index.of(memory, part)?)?;
        let class_name = self.symbol(memory, self.class_name.of(memory, class)?)?;
        let file_index =
            self.file_index.of(memory, if self.is_file_index_in_pool { pool } else { class })?;
        let file = match file_index {
            0 => String::new(),
            _ => source_path(&class_name, &self.pooled_symbol(memory, pool, file_index)?),
        };
        let start = part.checked_add(self.header_bytes)?;
        let bytecodes = start..start.checked_add(self.bytecode_bytes.of(memory, part)?)?;
        let end = part.checked_add(self.words.of(memory, part)?.checked_mul(8)?)?;
        let rest_bytes = end.checked_sub(bytecodes.end)?.min(LINES_BYTES_LIMIT);
        let lines = match self.flags.of(memory, part)? & self.has_lines_flag {
            0 => None,
            _ => self.lines(&memory.bytes(bytecodes.end, rest_bytes as usize)?),
        };
        let function = Function::new(&format!("{}.{name}", dotted(&class_name)), &file);
        Some(Method { address, function, bytecodes, lines: lines.unwrap_or_default() })
    }

    fn pooled_symbol(&self, memory: &dyn Memory, pool: u64, index: u64) -> Option<String> {
        (index < self.pool_length.of(memory, pool)?).then_some(())?;
        let entries = pool.checked_add(self.pool_header_bytes)?;
        self.symbol(memory, memory.pointer(entries, index.checked_mul(8)?)?)
    }

    /// Returns `None` unless the symbol's text could be a name.
    fn symbol(&self, memory: &dyn Memory, address: u64) -> Option<String> {
        let length = u16::try_from(self.symbol_length.of(memory, address)?).ok()?;
        let text = memory.bytes(address.checked_add(self.symbol_text.offset)?, length.into())?;
        let is_name = !text.is_empty() && text.iter().all(|&byte| byte >= b' ' && byte != b';');
        is_name.then(|| String::from_utf8_lossy(&text).into_owned())
    }

    /// Decodes a table of lines. Each entry is a step from the one before, and a short one takes a single byte.
    fn lines(&self, table: &[u8]) -> Option<Box<[(u16, u16)]>> {
        let (mut table, mut lines) = (Cursor::new(table), Vec::new());
        let (mut index, mut line) = (0_u16, 0_u16);
        loop {
            let (index_step, line_step) = match table.read::<u8>()? {
                0 => return Some(lines.into()),
                LONG_STEP => (self.encoding.signed(&mut table)?, self.encoding.signed(&mut table)?),
                steps => (i32::from(steps >> 3), i32::from(steps & 7)),
            };
            index = index_step.checked_add(index.into())?.try_into().ok()?;
            line = line_step.checked_add(line.into())?.try_into().ok()?;
            lines.push((index, line));
        }
    }
}

/// Turns `java/util/Map` into `java.util.Map`. A hidden class, such as a lambda's, loses the address at its end, which
/// differs from run to run.
fn dotted(class_name: &str) -> String {
    class_name.rsplit_once("+0x").map_or(class_name, |(name, _)| name).replace('/', ".")
}

/// A class knows only its file's name. By convention the file lies in the folder of the package.
fn source_path(class_name: &str, file: &str) -> String {
    match class_name.rsplit_once('/') {
        Some((package, _)) => format!("{package}/{file}"),
        None => file.into(),
    }
}

impl Method {
    /// Returns a call that has reached the bytecode at `index`, if that is known.
    pub fn call(&self, index: Option<u64>) -> Call {
        let line = index.and_then(|index| {
            let begun = self.lines.iter().filter(|&&(start, _)| u64::from(start) <= index);
            begun.max_by_key(|&&(start, _)| start).map(|&(_, line)| line.into())
        });
        Call { function: self.function.clone(), line }
    }

    /// Returns the index of the bytecode at `address`, or `None` if that is not one of this method's.
    pub fn index_of(&self, address: u64) -> Option<u64> {
        self.bytecodes.contains(&address).then(|| address - self.bytecodes.start)
    }
}

impl Cached for Method {
    fn addresses(&self) -> Range<u64> {
        self.address..self.address.saturating_add(1)
    }

    fn bytes(&self) -> usize {
        let Function { name, file, .. } = &*self.function;
        size_of::<Function>() + name.len() + file.len() + size_of_val(&*self.lines)
    }
}
