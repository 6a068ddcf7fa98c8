//! Functions by address.

use crate::text::for_json;

/// How far a symbol without a size is taken to reach, at most.
const UNSIZED_BYTES_LIMIT: u64 = 1 << 16;

/// The start, the size or zero, and the name of each, sorted.
#[derive(Default)]
pub struct SymbolTable(Vec<(u64, u64, Box<[u8]>)>);

impl SymbolTable {
    pub fn new<'a>(symbols: impl Iterator<Item = (u64, u64, &'a [u8])>) -> Self {
        let mut symbols: Vec<(u64, u64, Box<[u8]>)> =
            symbols.map(|(start, size, name)| (start, size, name.into())).collect();
        // Of several names for one function, the plainest comes last and wins.
        symbols.sort_by_key(|(start, _, name)| (*start, !name.starts_with(b"__")));
        Self(symbols)
    }

    pub fn name_at(&self, address: u64) -> Option<String> {
        let (start, size, name) =
            &self.0[self.0.partition_point(|(start, ..)| *start <= address).checked_sub(1)?];
        (address - start < if *size == 0 { UNSIZED_BYTES_LIMIT } else { *size })
            .then(|| demangled(&for_json(name)))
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
