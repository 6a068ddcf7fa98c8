//! Works out, once for each address in generated code, what runs there and how its frame is left.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::cache::{Cache, Cached};
use super::clock::Moment;
use super::code_cache::{CodeCache, Contents, Header};
use super::methods::Methods;
use super::numbers::Encoding;
use super::scopes::{Scope, ScopeLayout, Scopes};
use super::tables::Tables;
use super::way_out::{Code, End, WayOut};
use crate::programs::runtimes::function::{Call, Function};
use crate::programs::runtimes::memory::Memory;
use crate::programs::runtimes::seam::Unsupported;
use crate::programs::unwind::registers::Processor;

const CACHE_BYTES_LIMIT: usize = 8 << 20;
/// Compiled code that has left its frame alone for so many instructions is not in the middle of changing it. The longest
/// such stretch saves the registers around a collector's barrier.
const COMPILED_QUIET_LIMIT: usize = 96;
/// A stub has no frame size to fall back on, so it is followed through its unrolled loops.
const STUB_QUIET_LIMIT: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Interpreter,
    /// Compiled code is waiting for a call that the compiler has described, so its frame is complete.
    Call,
    /// The same in code that has since been found invalid. The frame has the address of the call at this offset.
    DeoptimizedCall(u64),
    /// Any other address in compiled code.
    Compiled,
    /// A native method's wrapper, or the stub through which the JVM enters Java, is waiting for a call. Both keep a
    /// frame pointer.
    Boundary,
    Stub,
}

pub struct Site {
    pub kind: Kind,
    pub frame_bytes: u64,
    pub way_out: WayOut,
    /// The innermost comes first. The list is empty if the methods are not known for sure.
    pub calls: Box<[Call]>,
}

struct Blob {
    header: Header,
    scopes: Option<Scopes>,
    /// The sites by their addresses, and by whether the code was interrupted there.
    sites: FxHashMap<(u64, bool), Arc<Site>>,
}

pub struct Sites {
    pub code_cache: CodeCache,
    pub methods: Methods,
    processor: Processor,
    scope_layout: ScopeLayout,
    /// Whether the compilers describe all instructions, and not only calls and polls.
    describes_all: bool,
    /// The address to which a method that the JVM has called returns.
    call_stub_return: u64,
    blobs: Cache<Blob>,
}

impl Sites {
    pub fn new(
        tables: &Tables,
        memory: &dyn Memory,
        processor: Processor,
        call_stub_return: u64,
    ) -> Result<Self, Unsupported> {
        let encoding = Encoding::of(tables, memory)
            .ok_or(Unsupported("This JVM does not give its version".into()))?;
        Ok(Self {
            code_cache: CodeCache::new(tables, memory)?,
            methods: Methods::new(tables, encoding)?,
            processor,
            scope_layout: ScopeLayout::new(tables, encoding)?,
            describes_all: tables.has_option(memory, "DebugNonSafepoints") == Some(true),
            call_stub_return,
            blobs: Cache::new(CACHE_BYTES_LIMIT),
        })
    }

    /// Returns the site at `address`, which is a return address unless the code was interrupted.
    pub fn at(
        &mut self,
        memory: &dyn Memory,
        address: u64,
        is_interrupted: bool,
        moment: Moment,
    ) -> Option<Arc<Site>> {
        let key = (address, is_interrupted);
        // A new site is read from memory, so the memory must still have the same blob.
        let is_replaced = |blob: &Blob, is_due: bool| {
            (is_due || !blob.sites.contains_key(&key))
                && self.code_cache.is_replaced(memory, &blob.header)
        };
        let read = || {
            let header = self.code_cache.blob_at(memory, address)?;
            let scopes = match header.contents {
                Contents::Compiled => Some(self.scope_layout.read(memory, &header)?),
                _ => None,
            };
            Some(Blob { header, scopes, sites: FxHashMap::default() })
        };
        let entry = self.blobs.get(address, moment, is_replaced, read)?;
        let (is_in_doubt, blob) = (entry.is_in_doubt(moment), &mut entry.value);
        if let Some(site) = blob.sites.get(&key) {
            return Some(site.clone());
        }
        let is_point = |address| blob.scopes.as_ref().is_some_and(|it| it.is_point(address));
        let addresses = blob.header.code_start..blob.header.addresses.end;
        let code = Code { processor: self.processor, memory, addresses, is_point: &is_point };
        let is_entry = address == self.call_stub_return && !is_interrupted;
        let kind = if is_entry { Kind::Boundary } else { blob.kind_at(address, is_interrupted) };
        let way_out = match kind {
            Kind::Compiled => code.way_out(address, COMPILED_QUIET_LIMIT),
            Kind::Stub => code.way_out(address, STUB_QUIET_LIMIT),
            _ => Some(WayOut::direct(End::Stays)),
        };
        let mut call =
            |scope: &Scope| Some(self.methods.at(memory, scope.method, moment)?.call(scope.index));
        let named = |name| Some([Call { function: Function::new(name, ""), line: None }].into());
        let calls: Option<Box<[Call]>> = match &blob.header.contents {
            _ if is_in_doubt => None,
            _ if is_entry => named("call_stub"),
            Contents::Interpreter => named("Interpreter"),
            Contents::Stubs(name) => named(name),
            _ => blob
                .scopes_at(&code, address, self.describes_all && is_interrupted)
                .and_then(|scopes| scopes.iter().rev().map(&mut call).collect()),
        };
        let is_whole = way_out.is_some() && calls.is_some();
        let site = Arc::new(Site {
            kind,
            frame_bytes: if kind == Kind::Boundary { 0 } else { blob.header.frame_bytes },
            way_out: way_out.unwrap_or(WayOut::direct(End::Stays)),
            calls: calls.unwrap_or_default(),
        });
        if is_whole {
            blob.sites.insert(key, site.clone());
            self.blobs.grow(site.bytes());
        }
        Some(site)
    }
}

impl Blob {
    fn kind_at(&self, address: u64, is_interrupted: bool) -> Kind {
        match (&self.header.contents, &self.scopes) {
            (Contents::Interpreter, _) => Kind::Interpreter,
            (Contents::NativeWrapper, _) if !is_interrupted => Kind::Boundary,
            (_, None) => Kind::Stub,
            _ if is_interrupted => Kind::Compiled,
            (_, Some(scopes)) if scopes.deoptimizers.contains(&address) => {
                Kind::DeoptimizedCall(scopes.original_address_offset)
            }
            (_, Some(scopes)) if scopes.is_point(address) => Kind::Call,
            _ => Kind::Compiled,
        }
    }

    /// Returns the methods that are known to be active at `address`, the outermost first.
    ///
    /// Between two points, the next point's scopes may belong to a call that is yet to begin, or to an unrelated branch.
    /// So an inlined method counts only if it has the points on both sides, or the poll of the loop around the address.
    fn scopes_at(&self, code: &Code, address: u64, is_next_exact: bool) -> Option<Vec<Scope>> {
        let outermost = vec![Scope { method: self.header.method, index: None }];
        let Some(scopes) = &self.scopes else { return Some(outermost) };
        let at = |point: Option<u64>| {
            point.map_or(Some(outermost.clone()), |it| scopes.at(code.memory, it))
        };
        let [previous, next] = scopes.points_around(address);
        if is_next_exact {
            return at(next);
        }
        if previous == Some(address) {
            return at(previous);
        }
        let (before, mut after) = (at(previous)?, at(next)?);
        // Two scopes are one activation if the same bytecode of the same activation has called the same method.
        let same = before.iter().zip(&after).take_while(|(one, other)| one == other).count();
        let [one, other] = [&before, &after].map(|scopes| scopes.get(same).map(|it| it.method));
        after.truncate(same + usize::from(one == other));
        let of_loop = code.poll_of_loop(address).and_then(|poll| scopes.at(code.memory, poll));
        Some(of_loop.filter(|of_loop| of_loop.len() >= after.len()).unwrap_or(after))
    }
}

impl Site {
    fn bytes(&self) -> usize {
        // The rest is the site's entry in its table, and the allocator's share.
        size_of::<Self>() + self.way_out.bytes() + size_of_val(&*self.calls) + 96
    }
}

impl Cached for Blob {
    fn addresses(&self) -> Range<u64> {
        self.header.addresses.clone()
    }

    fn bytes(&self) -> usize {
        let sites: usize = self.sites.values().map(|site| site.bytes()).sum();
        sites + self.scopes.as_ref().map_or(0, Scopes::bytes)
    }
}
