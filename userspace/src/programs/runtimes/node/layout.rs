//! Where V8's objects have their fields. Node.js exports most offsets as `v8dbg_` constants, for debuggers. The others
//! are listed here for each release of V8 that has been checked, and any other release is refused.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use object::LittleEndian as LE;
use object::read::elf::Sym;

use crate::programs::binaries::symbol_table::SymbolTable;
use crate::programs::runtimes::executable::Executable;
use crate::programs::runtimes::seam::Unsupported;

/// The releases of V8 in Node.js 18, 20, 22, 24, 25 and 26.
const RELEASES: [(u16, u16); 6] = [(10, 2), (11, 3), (12, 4), (13, 6), (14, 1), (14, 6)];
/// V8's table of the sizes of its bytecodes has a row for each of three widths of operands.
const OPERAND_WIDTHS: usize = 3;

/// The numbers that the maps of objects have for their types.
pub struct Types {
    pub functions: RangeInclusive<u16>,
    pub shared: u16,
    pub scope: u16,
    pub script: u16,
    pub bytecode: u16,
    pub byte_arrays: [u16; 2],
    pub code: u16,
    /// The type of the object that holds machine code. Before V8 11 that is the `Code` itself.
    pub instructions: u16,
}

/// Each number is an offset in bytes, unless it is called an index.
pub struct Layout {
    pub types: Types,
    pub page_flags: u16,
    pub closure_shared: u16,
    pub closure_context: u16,
    pub shared_name_or_scope: u16,
    pub shared_script: u16,
    /// The index of the word of a `ScopeInfo` at which the names of its variables begin.
    pub scope_variables_index: u16,
    /// Whether a `ScopeInfo` has its range in the source before its variables, and not after its names.
    pub has_range_first: bool,
    pub bytecode_positions: u16,
    pub bytecode_start: u16,
    /// Where a `Code` has the bytecode that it was compiled from, or if it is optimised, its deoptimisation data.
    pub code_origin: u16,
    pub code_positions: u16,
    pub code_bytes: u16,
    pub instructions_start: u16,
    pub literals_index: u16,
    /// The index of the optimised function in the deoptimisation data. The table of inlined calls follows it.
    pub optimised_function_index: u16,
    /// How far below the frame pointer an unoptimised frame may have its function's feedback vector.
    pub frame_feedback: u16,
    /// How many bits of flags a table of positions keeps below each offset.
    pub position_flag_bits: u32,
    /// The size of each bytecode for each width of operands. It is empty if the binary has no symbol for it.
    pub bytecode_sizes: Vec<Vec<u8>>,
}

/// The exported constants, by their names without `v8dbg_`.
pub struct Constants(pub BTreeMap<String, u16>);

impl Constants {
    fn read(executable: &Executable) -> Option<Self> {
        let table = SymbolTable::exported(&executable.layout, executable.file)?;
        let constants = table.containing(&["v8dbg_"]).filter_map(|symbol| {
            let name = table.name(symbol)?.strip_prefix("v8dbg_")?.to_owned();
            // A constant that is zero has no place in the file.
            let value: i32 = executable.contents().read(symbol.st_value(LE), 0u8).unwrap_or(0);
            Some((name, value.try_into().ok()?))
        });
        Some(Self(constants.collect()))
    }

    /// Returns the first constant whose name begins with `start`. A name ends with the field's type, which changes often.
    fn get(&self, start: &str) -> Option<u16> {
        let (name, &value) = self.0.range(start.to_owned()..).next()?;
        name.starts_with(start).then_some(value)
    }
}

impl Layout {
    pub fn read(executable: &Executable) -> Result<Self, Unsupported> {
        let number = |part| {
            let symbol = executable.exported(&format!("_ZN2v88internal7Version6{part}_E"))?;
            executable.contents().read::<u16>(symbol.start, 0u8)
        };
        let refuse = |reason: &str| Unsupported(format!("This Node.js {reason}"));
        let release @ (major, minor) = (number("major").zip(number("minor")))
            .ok_or_else(|| refuse("does not export its version of V8"))?;
        if !RELEASES.contains(&release) {
            return Err(refuse(&format!(
                "has V8 {major}.{minor}, and only that of Node.js 18, 20, 22, 24, 25 or 26 is known"
            )));
        }
        let lacks_constants = || refuse("lacks some of the constants that describe V8's objects");
        let constants = Constants::read(executable).ok_or_else(lacks_constants)?;
        if constants.get("TaggedSize") == Some(4) {
            return Err(refuse("was built with pointer compression"));
        }
        let sizes = bytecode_sizes(executable).unwrap_or_default();
        Self::new(major, &constants, sizes).ok_or_else(lacks_constants)
    }

    pub fn new(major: u16, constants: &Constants, bytecode_sizes: Vec<Vec<u8>>) -> Option<Self> {
        let field = |name: &str| constants.get(&format!("class_{name}"));
        let type_of = |class: &str| constants.get(&format!("type_{class}__"));
        let since = |first: u16, new: u16, old: u16| if major >= first { new } else { old };
        let (function, code, bytes) =
            (type_of("JSFunction")?, type_of("Code")?, type_of("ByteArray")?);
        Some(Self {
            types: Types {
                // A class's constructor has the type after that of a plain function.
                functions: function..=function.checked_add(1)?,
                shared: type_of("SharedFunctionInfo")?,
                scope: type_of("ScopeInfo")?,
                script: type_of("Script")?,
                bytecode: type_of("BytecodeArray")?,
                byte_arrays: [bytes, type_of("TrustedByteArray").unwrap_or(bytes)],
                code,
                instructions: type_of("InstructionStream").unwrap_or(code),
            },
            page_flags: since(12, 0, 8),
            closure_shared: field("JSFunction__shared__")?,
            closure_context: field("JSFunction__context__")?,
            shared_name_or_scope: field("SharedFunctionInfo__name_or_scope_info__")?,
            shared_script: field("SharedFunctionInfo__script")?,
            scope_variables_index: constants.get("scopeinfo_idx_first_vars")?,
            has_range_first: major >= 13,
            bytecode_positions: since(12, 24, 32),
            bytecode_start: field("BytecodeArray__data__")?,
            code_origin: since(12, 8, 16),
            code_positions: since(12, 16, 24),
            code_bytes: field("Code__instruction_size__").or((major == 11).then_some(56))?,
            instructions_start: field("InstructionStream__instruction_start__")
                .or_else(|| field("Code__instruction_start__"))?,
            literals_index: since(13, 3, 2),
            optimised_function_index: since(13, 7, 6),
            frame_feedback: since(12, 48, 40),
            position_flag_bits: since(14, 2, 1).into(),
            bytecode_sizes,
        })
    }
}

fn bytecode_sizes(executable: &Executable) -> Option<Vec<Vec<u8>>> {
    let (address, bytes) =
        SymbolTable::all(&executable.layout, executable.file).find_map(|table| {
            let symbol = table.containing(&["interpreter9Bytecodes14kBytecodeSizesE"]).next()?;
            Some((symbol.st_value(LE), symbol.st_size(LE)))
        })?;
    let row_bytes =
        u8::try_from(bytes as usize / OPERAND_WIDTHS).ok().filter(|&bytes| bytes > 0)?;
    let table = executable.contents().bytes(address, OPERAND_WIDTHS * usize::from(row_bytes))?;
    Some(table.chunks(row_bytes.into()).map(Vec::from).collect())
}
