//! Finds the functions at a kernel or user address, and loads each symbol table on first use.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::function::Function;
use super::image::{Detail, Image};
use super::jit_map::JitMap;
use super::kernel::KernelSymbols;
use super::kernel_index::KernelIndex;
use super::missing::{Missing, Reason};
use super::system_files::is_system_file;
use crate::events::Mapping;
use crate::events::address_space::AddressSpace;
use crate::events::perf_data::build_id::BuildId;
use crate::events::perf_data::side_band::{KERNEL_NAME, UPROBES};
use crate::programs::binaries::finder::Finder;
use crate::programs::known::usual_path;
use crate::text::{file_name, for_json};

pub const UNKNOWN: &str = "[unknown]";

type PathAndId = (Box<[u8]>, Option<BuildId>);

pub struct Resolver {
    finder: Arc<Finder>,
    detail: Detail,
    /// Whether only the application's own frames matter.
    pub is_brief: bool,
    pub kernel: KernelSymbols,
    images: FxHashMap<PathAndId, Option<Image>>,
    jit_maps: FxHashMap<u32, Option<JitMap>>,
    pub missing: Missing,
}

impl Resolver {
    pub fn new(kernel: KernelIndex, finder: Arc<Finder>, detail: Detail) -> Self {
        let (images, jit_maps, missing) = Default::default();
        Self {
            finder,
            detail,
            is_brief: false,
            kernel: KernelSymbols::new(kernel),
            images,
            jit_maps,
            missing,
        }
    }

    /// Names a kernel address. `loaded` is the position in `KernelIndex::loaded` of the module or BPF program there.
    pub fn in_kernel(&mut self, address: u64, loaded: Option<usize>) -> Function {
        match self.kernel.resolve(address, loaded, &self.finder) {
            Ok(function) => function,
            Err((unnamed, Some(module))) => {
                self.missing.add(Reason::NotFound, module, None);
                unnamed
            }
            Err((unnamed, None)) => {
                if !self.kernel.has_kallsyms() {
                    self.missing.add(Reason::NotFound, KERNEL_NAME, None);
                }
                unnamed
            }
        }
    }

    /// Returns the functions at a user address, innermost first. The list is never empty. `called` is what
    /// [`Self::callee`] gave for the caller.
    pub fn in_process(
        &mut self,
        (pid, maps): (u32, Option<&AddressSpace>),
        mapping: Option<&Mapping>,
        address: u64,
        called: Option<&str>,
    ) -> Vec<Function> {
        let Some(mapping) = mapping.filter(|mapping| *mapping.file.path != *UNKNOWN.as_bytes())
        else {
            return vec![Function::named(
                self.generated_at(pid, address).unwrap_or(UNKNOWN.into()),
            )];
        };
        let (path, id) = (&mapping.file.path, self.finder.id_of(&mapping.file));
        let image = self.images.entry((path.clone(), id)).or_insert_with(|| {
            let is_plain = self.is_brief && is_system_file(path);
            let detail = if is_plain { self.detail.min(Detail::Functions) } else { self.detail };
            (!mapping.is_anonymous()).then(|| Image::find(&mapping.file, &self.finder, detail))?
        });
        let file_offset = mapping.file_offset_of(address);
        let shown_offset = match image {
            Some(image) => match image.resolve(file_offset, called, &self.finder) {
                Ok(functions) => return functions,
                Err(offset) => {
                    if !image.has_all_symbols() && path.starts_with(b"/") {
                        self.missing.add(Reason::Stripped, path, id);
                    }
                    offset
                }
            },
            None if **path == *UPROBES => return vec![Function::named(for_json(path))],
            // Memory with a build id is not generated code: it is a program that was run from a memfd.
            None if mapping.file.is_memory() && id.is_none() => {
                let name = self.generated_at(pid, address).unwrap_or_else(|| {
                    self.missing.add_generated(pid, maps);
                    format!("[{}]", for_json(file_name(path)).trim_matches(['[', ']']))
                });
                return vec![Function::named(name)];
            }
            None => {
                self.missing.add(Reason::NotFound, path, id);
                file_offset
            }
        };
        vec![Function::at_offset(file_name(&usual_path(path)), shown_offset)]
    }

    /// Returns the name of the function that is called at `address`, for which [`Self::in_process`] has given `caller`.
    pub fn callee(&self, mapping: &Mapping, address: u64, caller: &str) -> Option<String> {
        let key = (mapping.file.path.clone(), self.finder.id_of(&mapping.file));
        self.images.get(&key)?.as_ref()?.callee(
            mapping.file_offset_of(address),
            caller,
            &self.finder,
        )
    }

    fn generated_at(&mut self, pid: u32, address: u64) -> Option<String> {
        let map = self.jit_maps.entry(pid).or_insert_with(|| {
            self.finder.jit_map(pid).map(|map| JitMap::read(map, self.detail.table_bytes_limit()))
        });
        map.as_ref()?.name_at(address)
    }
}
