//! Reads the running kernel's version, symbols and modules.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use rustc_hash::FxHashMap;

use crate::events::perf_data::side_band::KernelCode;

/// The address at which the kernel is assumed to start when its addresses are hidden, in the upper half of the address
/// space.
pub const HIDDEN_START: u64 = 0xffff_0000_0000_0000;
/// kallsyms gives no lengths, so a BPF program is assumed to end where the next program starts, or after this many
/// bytes.
const BPF_PROGRAM_BYTES_LIMIT: u64 = 64 << 10;

pub const KALLSYMS_PATH: &str = "/proc/kallsyms";
/// The symbols that may mark the start of the kernel's code, the better one first.
pub const ANCHORS: [&str; 2] = ["_text", "_stext"];
/// This is about ten times the size of a distribution kernel's kallsyms.
const KALLSYMS_BYTES_LIMIT: u64 = 256 << 20;

pub fn release() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

/// Parses the major and minor version numbers from a kernel release.
pub fn version(release: &str) -> Option<(u32, u32)> {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

/// The text of /proc/kallsyms.
pub struct Kallsyms(pub String);

pub struct KernelSymbol<'a> {
    pub address: u64,
    pub name: &'a str,
    /// The name of the symbol's module, including the brackets, as in `[ext4]`.
    pub module: Option<&'a str>,
}

impl<'a> KernelSymbol<'a> {
    /// Parses a line of kallsyms. Returns `None` if the symbol is not a function.
    pub fn parse(line: &'a str) -> Option<Self> {
        let (address, rest) = line.split_at_checked(16)?;
        let (_, rest) = rest
            .split_at_checked(3)
            .filter(|(kind, _)| matches!(*kind, " T " | " t " | " W " | " w "))?;
        let (name, module) =
            rest.split_once('\t').map_or((rest, None), |(name, module)| (name, Some(module)));
        Some(Self { address: u64::from_str_radix(address, 16).ok()?, name, module })
    }
}

impl Kallsyms {
    /// Reads /proc/kallsyms. The text is empty if the kernel hides its addresses.
    pub fn read() -> Self {
        let text =
            Self::are_addresses_visible().then(|| std::fs::read_to_string(KALLSYMS_PATH).ok());
        Self(text.flatten().unwrap_or_default())
    }

    /// Returns the lines of /proc/kallsyms one at a time, without holding the whole file in memory.
    pub fn lines() -> impl Iterator<Item = String> {
        File::open(KALLSYMS_PATH).into_iter().flat_map(Self::lines_of)
    }

    /// Does the same for any file in the format of kallsyms.
    pub fn lines_of(file: File) -> impl Iterator<Item = String> {
        BufReader::new(file.take(KALLSYMS_BYTES_LIMIT)).lines().map_while(Result::ok)
    }

    /// Returns the symbol name of `function`, which has a suffix if the compiler specialised it, as in `name.isra.0`.
    pub fn full_name_of(function: &str) -> Option<String> {
        Self::lines().find_map(|line| {
            let name = KernelSymbol::parse(&line)?.name;
            let is_meant = name.split('.').next() == Some(function) && !name.contains(".cold");
            is_meant.then(|| name.to_owned())
        })
    }

    pub fn are_addresses_visible() -> bool {
        // Per-CPU symbols may come first, and some of those really are at zero.
        Self::lines()
            .find(|line| line.contains(" T "))
            .is_some_and(|line| !line.starts_with("0000000000000000"))
    }

    pub fn functions(&self) -> impl Iterator<Item = KernelSymbol<'_>> {
        self.0.lines().filter_map(KernelSymbol::parse)
    }

    /// Returns the address range of the kernel image, the ranges of the BPF programs, and the address of each of
    /// `functions`. A function that is missing gets the kernel's start, so that its address is still inside the kernel.
    pub fn layout(&self, functions: &[&str]) -> (KernelCode, Vec<KernelCode>, Vec<u64>) {
        let wanted = functions.iter().chain(&ANCHORS).chain(&["_etext"]);
        let mut found: FxHashMap<&str, Option<u64>> = wanted.map(|&name| (name, None)).collect();
        let (mut programs, mut highest) = (Vec::new(), 0);
        for KernelSymbol { address, name, module } in self.functions() {
            if module == Some("[bpf]") {
                programs.push(KernelCode {
                    name: name.into(),
                    start: address,
                    end: address.saturating_add(BPF_PROGRAM_BYTES_LIMIT),
                });
            } else if module.is_none() {
                highest = highest.max(address);
                found.entry(name).and_modify(|found| *found = found.or(Some(address)));
            }
        }
        let anchor = ANCHORS.into_iter().find_map(|name| Some((name, found[name]?)));
        let (anchor, start) = anchor.unwrap_or(("_text", HIDDEN_START));
        let end = found["_etext"].or((highest > start).then_some(highest)).unwrap_or(u64::MAX);
        let kernel = KernelCode { name: format!("[kernel.kallsyms]{anchor}").into(), start, end };
        (
            kernel,
            without_overlap(programs),
            functions.iter().map(|name| found[name].unwrap_or(start)).collect(),
        )
    }
}

/// Trims each program to the length that the kernel reports, which needs CAP_SYS_ADMIN. perf would
/// otherwise use the program's name for a module that is loaded just after it.
pub fn trim_bpf_programs(programs: &mut [KernelCode]) {
    let mut bytes_by_tag = FxHashMap::default();
    for program in aya::programs::loaded_programs().flatten() {
        let bytes = bytes_by_tag.entry(format!("{:016x}", program.tag())).or_default();
        *bytes = u64::from(program.size_jitted()).max(*bytes);
    }
    for program in programs {
        // A program's symbol has the form `bpf_prog_TAG_NAME`.
        let tag = program.name.split(|&byte| byte == b'_').nth(2).unwrap_or_default();
        if let Some(&bytes @ 1..) = bytes_by_tag.get(&*String::from_utf8_lossy(tag)) {
            program.end = program.end.min(program.start.saturating_add(bytes));
        }
    }
}

/// Returns the loaded modules whose addresses are visible. Each is named by the path of its file, or as in `[ext4]` if
/// the file is not known. perf needs the path for a module that is loaded after perf has split kallsyms among the
/// modules.
pub fn modules() -> Vec<KernelCode> {
    let loaded = super::read_text("/proc/modules").unwrap_or_default();
    let folder = std::path::Path::new("/lib/modules").join(release());
    let installed = super::read_text(folder.join("modules.dep")).unwrap_or_default();
    let files = installed.lines().filter_map(|line| line.split(':').next());
    let files: FxHashMap<_, _> = files.map(|file| (module_name(file.as_bytes()), file)).collect();
    let module = |line: &str| {
        let columns: Vec<_> = line.split(' ').collect();
        let bytes: u64 = columns.get(1)?.parse().ok()?;
        let start = u64::from_str_radix(columns.get(5)?.strip_prefix("0x")?, 16).ok()?;
        let name = files
            .get(columns[0])
            .map_or(format!("[{}]", columns[0]), |file| folder.join(file).display().to_string());
        (start != 0).then_some(KernelCode {
            name: name.into(),
            start,
            end: start.saturating_add(bytes),
        })
    };
    // The ranges can overlap, because a module's size includes its data, which may lie elsewhere.
    without_overlap(loaded.lines().filter_map(module).collect())
}

/// Converts a name that [`modules`] returned to the kernel's own name for that module.
pub fn module_name(name: &[u8]) -> String {
    String::from_utf8_lossy(crate::text::file_name(name))
        .trim_matches(['[', ']'])
        .split('.')
        .next()
        .unwrap_or_default()
        .replace('-', "_")
}

fn without_overlap(mut codes: Vec<KernelCode>) -> Vec<KernelCode> {
    codes.sort_by_key(|code| code.start);
    for index in 1..codes.len() {
        codes[index - 1].end = codes[index - 1].end.min(codes[index].start);
    }
    codes
}
