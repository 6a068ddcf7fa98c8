//! The memory of a made-up JVM. No real one has its offsets, so they can only have come from its tables.

use std::collections::HashMap;

use crate::programs::runtimes::jvm::tables::Exports;
use crate::programs::runtimes::memory::Memory;

const BASE: u64 = 0x10_0000;
const SEGMENT_BITS: u64 = 7;
const HEAP_SEGMENTS: u64 = 32;
/// Each structure has this size, and each of its fields is a word.
const STRUCTURE_BYTES: u64 = 256;

const FIELDS: &str = "
    CodeBlob::_name CodeBlob::_size CodeBlob::_frame_size CodeBlob::_code_offset CodeBlob::_mutable_data
    CodeBlob::_relocation_size nmethod::_method nmethod::_compile_id nmethod::_immutable_data
    nmethod::_scopes_pcs_offset nmethod::_scopes_data_offset nmethod::_deopt_handler_offset nmethod::_orig_pc_offset |
    HeapBlock::Header::_used | PcDesc::_scope_decode_offset PcDesc::_pc_offset | Method::_constMethod |
    ConstMethod::_constMethod_size ConstMethod::_code_size ConstMethod::_flags ConstMethod::_name_index
    ConstMethod::_constants | ConstantPool::_length ConstantPool::_pool_holder ConstantPool::_source_file_name_index |
    Klass::_name | Symbol::_length Symbol::_body | VirtualSpace::_low_boundary VirtualSpace::_high_boundary |
    CodeHeap::_memory _ CodeHeap::_segmap _ CodeHeap::_log2_segment_size";

pub struct Image {
    pub bytes: Vec<u8>,
    /// How many of the bytes come before the end of the tables.
    pub table_bytes: usize,
    offsets: HashMap<&'static str, u64>,
    symbols: HashMap<String, u64>,
    heap: u64,
    map: u64,
    call_stub_return: u64,
    compilations: u64,
}

impl Memory for Image {
    fn fill(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        vec![(BASE, &self.bytes)].fill(address, buffer)
    }
}

impl Image {
    /// Returns a JVM whose tables describe every field but `omitted`.
    pub fn new(omitted: &str) -> Self {
        let fields =
            || FIELDS.split('|').flat_map(|group| group.split_whitespace().zip((0..).step_by(8)));
        let (offsets, symbols) = (fields().collect(), HashMap::new());
        let mut it = Self {
            bytes: vec![],
            table_bytes: 0,
            offsets,
            symbols,
            heap: 0,
            map: 0,
            call_stub_return: 0,
            compilations: 0,
        };
        let [heap_variable, version] = [0, 21].map(|value| it.words(&[value]));
        it.call_stub_return = it.words(&[0]);
        let variables = [
            ("CodeCache::_heap", heap_variable),
            ("StubRoutines::_call_stub_return_address", it.call_stub_return),
            ("Abstract_VM_Version::_vm_major_version", version),
            ("Abstract_VM_Version::_vm_security_version", version),
        ];
        let members = fields().map(|(name, offset)| (name, [0, offset, 0]));
        let members = members.chain(variables.map(|(name, address)| (name, [1, 0, address])));
        let mut rows = Vec::new();
        for (name, rest) in members.filter(|&(name, _)| name != "_" && name != omitted) {
            let (class, member) = name.rsplit_once("::").unwrap();
            rows.push([&[it.text(class), it.text(member), 0][..], &rest].concat());
        }
        it.table(
            "Struct",
            &["TypeName", "FieldName", "TypeString", "IsStatic", "Offset", "Address"],
            &rows,
        );
        let sizes = [
            ("ConstMethod", STRUCTURE_BYTES),
            ("ConstantPool", STRUCTURE_BYTES),
            ("HeapBlock", 8),
            ("PcDesc", 16),
        ];
        let rows = sizes.map(|(name, bytes)| vec![it.text(name), bytes]);
        it.table("Type", &["TypeName", "Size"], &rows);
        let rows = [vec![it.text("ConstMethod::_has_linenumber_table"), 4]];
        it.table("IntConstant", &["Name", "Value"], &rows);
        it.table_bytes = it.bytes.len();

        it.map = it.add(&[0xff; HEAP_SEGMENTS as usize]);
        it.heap = it.add(&[0xcc; (HEAP_SEGMENTS << SEGMENT_BITS) as usize]);
        let heap = it.words(&[
            it.heap,
            it.heap + (HEAP_SEGMENTS << SEGMENT_BITS),
            it.map,
            0,
            SEGMENT_BITS,
        ]);
        it.write(heap_variable, &heap.to_le_bytes());
        it
    }

    pub fn exports(&self) -> Exports {
        Exports::find(&|name| self.symbols.get(name).copied()).unwrap()
    }

    pub fn start(&mut self, call_stub_return: u64) {
        self.write(self.call_stub_return, &call_stub_return.to_le_bytes());
    }

    /// Returns the addresses of a method and of its 20 bytecodes. The first ten are on line 300, and the rest on 302.
    pub fn method(&mut self, class: &str, name: &str) -> (u64, u64) {
        let [class, name, file] = [class, name, "Source.java"]
            .map(|text| self.add(&[&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()));
        let class = self.words(&[class]);
        let pool =
            self.structure(&[3, class, 2], [0, name, file].map(u64::to_le_bytes).as_flattened());
        let rest = [&[0; 20][..], &[0xff, 1, 217, 7, 10 << 3 | 2, 0]].concat();
        let part = self.structure(&[STRUCTURE_BYTES / 8 + 4, 20, 4, 1, pool], &rest);
        (self.words(&[part]), part + STRUCTURE_BYTES)
    }

    /// Puts a blob of four segments at `segment`, and returns the address of its code.
    pub fn blob(&mut self, segment: u64, name: &str, frame_words: u64, code: &[u8]) -> u64 {
        self.write(self.map + segment, &[0, 1, 2, 1]);
        let (block, name) = (self.heap + (segment << SEGMENT_BITS), self.text(name));
        let header = [1, name, (4 << SEGMENT_BITS) - 8, frame_words, STRUCTURE_BYTES];
        self.write(block, header.map(u64::to_le_bytes).as_flattened());
        self.write(block + 8 + STRUCTURE_BYTES, code);
        block + 8 + STRUCTURE_BYTES
    }

    /// Puts a compiled method at `segment`. Each of its points has an offset in the code, and the bytecode that each of
    /// the first `methods` has reached there. Its deoptimizer is at the offset 100.
    pub fn compiled(
        &mut self,
        segment: u64,
        code: &[u8],
        methods: &[u64],
        points: &[(u64, &[u8])],
    ) -> u64 {
        let start = self.blob(segment, "nmethod", 4, code);
        let (mut rows, mut scopes) = (vec![0, u32::MAX.into()], vec![0xff]);
        for &(offset, indices) in points {
            let mut outer = 0;
            for (method, index) in (1..).zip(indices) {
                scopes.extend([outer, method, index + 1].map(|number| number + 1));
                outer = scopes.len() as u8 - 3;
            }
            rows.extend([outer.into(), offset]);
        }
        rows.extend([0, 1000]);
        let (outside, methods_address) = (self.words(&rows), {
            self.add(&scopes);
            self.words(methods)
        });
        self.compilations += 1;
        let values = [
            ("CodeBlob::_mutable_data", methods_address),
            ("CodeBlob::_relocation_size", 0),
            ("nmethod::_method", methods[0]),
            ("nmethod::_compile_id", self.compilations),
            ("nmethod::_immutable_data", outside),
            ("nmethod::_scopes_pcs_offset", 0),
            ("nmethod::_scopes_data_offset", 8 * rows.len() as u64),
            ("nmethod::_deopt_handler_offset", STRUCTURE_BYTES + 100),
            ("nmethod::_orig_pc_offset", 0),
        ];
        for (field, value) in values {
            self.write(start - STRUCTURE_BYTES + self.offsets[field], &value.to_le_bytes());
        }
        // Text and scopes are read in pieces that may reach beyond them.
        self.add(&[0; 64]);
        start
    }

    fn table(&mut self, row: &str, columns: &[&str], rows: &[Vec<u64>]) {
        let first = self.words(&[rows.concat(), vec![0; columns.len()]].concat());
        let offsets = columns
            .iter()
            .zip((0..).step_by(8))
            .map(|(it, offset)| (format!("Entry{it}Offset"), offset));
        for (end, value) in offsets
            .chain([("s".into(), first), ("EntryArrayStride".into(), 8 * columns.len() as u64)])
        {
            let address = self.words(&[value]);
            self.symbols.insert(format!("gHotSpotVM{row}{end}"), address);
        }
    }

    fn structure(&mut self, fields: &[u64], rest: &[u8]) -> u64 {
        let mut fields = fields.to_vec();
        fields.resize(STRUCTURE_BYTES as usize / 8, 0);
        let address = self.words(&fields);
        self.add(rest);
        address
    }

    fn text(&mut self, text: &str) -> u64 {
        self.add(format!("{text}\0").as_bytes())
    }

    fn words(&mut self, words: &[u64]) -> u64 {
        self.add(&Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes())))
    }

    fn add(&mut self, bytes: &[u8]) -> u64 {
        let address = BASE + self.bytes.len() as u64;
        self.bytes.extend(bytes);
        self.bytes.resize(self.bytes.len().next_multiple_of(8), 0);
        address
    }

    fn write(&mut self, address: u64, bytes: &[u8]) {
        self.bytes[(address - BASE) as usize..][..bytes.len()].copy_from_slice(bytes);
    }
}
