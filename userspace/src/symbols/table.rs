//! Functions by address.

use std::ops::Range;

use crate::text::for_json;

/// How far a symbol without a size is taken to reach, at most.
const UNSIZED_BYTES_LIMIT: u64 = 1 << 16;

#[derive(Default)]
pub struct SymbolTable {
    /// By address.
    symbols: Vec<Symbol>,
    /// One after another. A kernel has some 200,000.
    names: Vec<u8>,
}

struct Symbol {
    start: u64,
    /// Zero if it is not known.
    bytes: u32,
    name: Range<u32>,
}

impl SymbolTable {
    /// Takes the start, the size or zero, and the name of each.
    pub fn new<'a>(listed: impl Iterator<Item = (u64, u64, &'a [u8])>) -> Self {
        let mut names = Vec::new();
        let symbol = |(start, bytes, name): (u64, u64, &[u8])| {
            let from = names.len().try_into().ok()?;
            names.extend(name);
            Some(Symbol {
                start,
                bytes: bytes.try_into().unwrap_or(u32::MAX),
                name: from..names.len().try_into().ok()?,
            })
        };
        let mut symbols: Vec<_> = listed.map_while(symbol).collect();
        // Of several names for one function, the plainest comes last and wins.
        symbols.sort_unstable_by_key(|symbol| {
            (symbol.start, !symbol.name_in(&names).starts_with(b"__"), symbol.name.start)
        });
        Self { symbols, names }
    }

    pub fn name_at(&self, address: u64) -> Option<String> {
        let symbol = &self.symbols
            [self.symbols.partition_point(|symbol| symbol.start <= address).checked_sub(1)?];
        let reach = if symbol.bytes == 0 { UNSIZED_BYTES_LIMIT } else { symbol.bytes.into() };
        (address - symbol.start < reach).then(|| demangled(&for_json(symbol.name_in(&self.names))))
    }
}

impl Symbol {
    fn name_in<'a>(&self, names: &'a [u8]) -> &'a [u8] {
        &names[self.name.start as usize..self.name.end as usize]
    }
}

fn demangled(name: &str) -> String {
    let rust = rustc_demangle::try_demangle(name)
        .ok()
        .filter(|_| name.starts_with("_R") || name.contains("17h"));
    let cpp = || {
        let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
        cpp_demangle::Symbol::new(name)
            .ok()
            .filter(|_| name.starts_with("_Z"))?
            .demangle_with_options(&options)
            .ok()
    };
    rust.map(|rust| format!("{rust:#}")).or_else(cpp).unwrap_or_else(|| name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_demangled_and_end_with_their_function() {
        let symbols: [(_, _, &[u8]); 3] = [
            (16, 8, b"_ZN4shop4Cart3addEi"),
            (32, 8, b"_ZN4shop3pay17h0123456789abcdefE"),
            (48, 8, b"f"),
        ];
        let table = SymbolTable::new(symbols.into_iter());
        let names = [8, 23, 24, 32, 48].map(|address| table.name_at(address).unwrap_or_default());
        assert_eq!(names, ["", "shop::Cart::add", "", "shop::pay", "f"]);
    }
}
