//! Demangles the names of Rust and C++ symbols into the form in which people write them.

use cpp_demangle::DemangleOptions;

/// Returns the demangled name, without parameters, a Rust hash or a symbol version.
pub fn demangled(name: &str) -> String {
    // A version, as in `memcpy@@GLIBC_2.14`, is dropped. The suffix of a PLT stub, as in `abs@plt`, is kept.
    let (name, suffix) = match name.split_once('@') {
        Some((name, "plt")) => (name, "@plt"),
        Some((name, version))
            if version.trim_start_matches('@').starts_with(char::is_uppercase) =>
        {
            (name, "")
        }
        _ => (name, ""),
    };
    let rust = rustc_demangle::try_demangle(name)
        .ok()
        .filter(|_| name.starts_with("_R") || name.contains("17h"));
    let cpp = || demangled_cpp(name, DemangleOptions::new().no_params());
    rust.map(|rust| format!("{rust:#}")).or_else(cpp).unwrap_or_else(|| name.to_owned()) + suffix
}

/// Returns the demangled name with its parameters, as in `Cart::add(int)`, or `None` if the symbol is not C++.
pub fn with_parameters(name: &str) -> Option<String> {
    demangled_cpp(name, DemangleOptions::new())
}

fn demangled_cpp(name: &str, options: DemangleOptions) -> Option<String> {
    let symbol = cpp_demangle::Symbol::new(name).ok().filter(|_| name.starts_with("_Z"))?;
    symbol.demangle_with_options(&options.no_return_type()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_as_people_write_them() {
        let names = [
            "_ZN4shop4Cart3addEi",
            "_ZN4shop3pay17h0123456789abcdefE",
            "f",
            "_Z1gv@plt",
            "h@@V_2",
            "go.x@v1.F",
        ];
        assert_eq!(
            names.map(demangled),
            ["shop::Cart::add", "shop::pay", "f", "g@plt", "h", "go.x@v1.F"]
        );
    }
}
