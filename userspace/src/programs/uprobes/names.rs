//! Matches the name of a function, as the user wrote it, against symbols, and suggests similar names.

use std::collections::BTreeSet;

use crate::programs::binaries::demangle::{demangled, with_parameters};
use crate::text::Printable;

pub const NEAREST_NAMES: usize = 5;
/// Compilers add these suffixes to the name of a whole copy of a function. A copy with one of the first two may take
/// other arguments than the original.
const COPY_SUFFIXES: [&str; 4] = [".constprop.", ".isra.", ".lto_priv.", ".llvm."];

/// How well a symbol fits the name that the user wrote. The best fit comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    Whole,
    /// The name leaves out the symbol's template arguments, or its type or trait.
    Plain,
    /// The name leaves out the symbol's outer namespaces as well.
    Ending,
}

pub struct WantedName<'a> {
    pub text: &'a str,
    /// The name without its parameters.
    stem: String,
    /// The parameters, if any were given, with their brackets and without spaces.
    parameters: Option<String>,
    /// An identifier of the name that a matching symbol must contain even in its mangled form.
    word: String,
}

impl<'a> WantedName<'a> {
    pub fn new(text: &'a str) -> Self {
        let (stem, parameters) = split_parameters(text);
        // A mangled symbol does not spell out an operator's name, so no word is required.
        let word = if stem.contains("operator") {
            String::new()
        } else {
            last_word(&plain_forms(stem)[0]).to_owned()
        };
        Self { text, stem: stem.to_owned(), parameters: parameters.map(squeezed), word }
    }

    /// Returns how well `symbol` fits, and the name that tells it from other functions that fit equally well.
    /// Parameters are not compared.
    pub fn fit(&self, symbol: &str) -> Option<(Fit, String)> {
        if symbol == self.text {
            return Some((Fit::Whole, demangled(symbol)));
        }
        let name = symbol.contains(&self.word).then(|| written(symbol))?;
        if squeezed(&name) == squeezed(&self.stem) {
            return Some((Fit::Whole, name));
        }
        // Template arguments that were given must agree.
        let has_arguments = self.stem.contains('<') && !self.stem.starts_with('<');
        let (wanted, forms) = match has_arguments {
            true => (squeezed(&self.stem), vec![name]),
            false => (squeezed(&plain_forms(&self.stem)[0]), plain_forms(&name)),
        };
        let fit = |form: &String| match squeezed(form).strip_suffix(&wanted)? {
            "" => Some(Fit::Plain),
            outer => outer.ends_with("::").then_some(Fit::Ending),
        };
        Some((forms.iter().filter_map(fit).min()?, forms[0].clone()))
    }

    /// Whether the symbol has the wanted parameters. This is also true if none were given, or if the symbol does
    /// not encode its own.
    pub fn admits_parameters(&self, symbol: &str) -> bool {
        let own =
            || Some(squeezed(split_parameters(&with_parameters(without_copy_suffix(symbol))?).1?));
        self.parameters.as_ref().is_none_or(|wanted| {
            own().is_none_or(|own| own == *wanted || own == format!("{wanted}const"))
        })
    }

    /// Returns the names that are most similar to the wanted name, the nearest first. A name that has less than half in
    /// common with it is left out.
    pub fn nearest<'n>(&self, names: &'n BTreeSet<String>) -> Vec<&'n str> {
        let wanted = plain_forms(&self.stem)[0].to_lowercase();
        let similarity = |name: &str| {
            let name = plain_forms(name)[0].to_lowercase();
            let whole = strsim::normalized_damerau_levenshtein(&wanted, &name);
            let last = strsim::normalized_damerau_levenshtein(last_word(&wanted), last_word(&name));
            whole.max(0.9 * last) + if name.contains(&wanted) { 0.5 } else { 0.0 }
        };
        // Long names are skipped, because the edit distance takes quadratic time and a template's name can
        // run to kilobytes.
        let short = names.iter().filter(|name| name.len() <= 4 * wanted.len() + 64);
        let mut ranked: Vec<_> = short
            .map(|name| (similarity(name), &name[..]))
            .filter(|&(similarity, _)| similarity >= 0.5)
            .collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        ranked.into_iter().take(NEAREST_NAMES).map(|(_, name)| name).collect()
    }
}

/// Returns the symbol's name as the source code writes it, without parameters.
pub fn written(symbol: &str) -> String {
    demangled(without_copy_suffix(symbol)).replace("[abi:cxx11]", "")
}

pub fn may_have_other_arguments(symbol: &str) -> bool {
    COPY_SUFFIXES[..2].iter().any(|suffix| symbol.contains(suffix))
}

fn without_copy_suffix(symbol: &str) -> &str {
    &symbol[..COPY_SUFFIXES
        .iter()
        .filter_map(|suffix| symbol.find(suffix))
        .min()
        .unwrap_or(symbol.len())]
}

fn squeezed(text: &str) -> String {
    text.replace(' ', "")
}

fn split_parameters(name: &str) -> (&str, Option<&str>) {
    let closed = name.trim_end_matches("const").trim_end();
    let mut depth = 0;
    let is_outermost = |&(_, c): &(usize, char)| {
        depth += i32::from(c == ')') - i32::from(c == '(');
        depth == 0
    };
    match closed.char_indices().rev().find(is_outermost) {
        Some((at, '(')) if !name[..at].ends_with("operator") => (&name[..at], Some(&name[at..])),
        _ => (name, None),
    }
}

/// Returns the forms of `name` without template arguments. Rust's `<Type as Trait>::method` has two forms,
/// `Type::method` and `Trait::method`. Any other name has one.
fn plain_forms(name: &str) -> Vec<String> {
    let without_arguments = |name: &str| {
        let (name, operator) = name.split_at(name.find("::operator").unwrap_or(name.len()));
        let mut depth = 0_u32;
        let is_outside = |&c: &char| {
            let before = depth;
            depth = (depth + u32::from(c == '<')).saturating_sub(u32::from(c == '>'));
            before + depth == 0
        };
        name.chars().filter(is_outside).collect::<String>().trim_end_matches("::").to_owned()
            + operator
    };
    match name.strip_prefix('<').and_then(|name| name.rsplit_once(">::")) {
        Some((owners, method)) => owners
            .splitn(2, " as ")
            .map(|owner| without_arguments(&format!("{owner}::{method}")))
            .collect(),
        None => vec![without_arguments(name)],
    }
}

fn last_word(name: &str) -> &str {
    name.rsplit(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .find(|word| !word.is_empty())
        .unwrap_or("")
}

pub fn listed(names: impl IntoIterator<Item = impl AsRef<str>>, limit: usize) -> String {
    let mut names = names.into_iter();
    let shown = Vec::from_iter(
        names.by_ref().take(limit).map(|name| Printable(name.as_ref().as_bytes()).to_string()),
    );
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_found_as_its_source_writes_it() {
        let of_trait = "_ZN37_$LT$r..App$u20$as$u20$r..Service$GT$4call17h0123456789abcdefE";
        let cases = [
            ("handle", "handle.isra.0", Some(Fit::Whole)),
            ("handle", "handle.part.0", None),
            ("handle", "mishandle", None),
            ("handle.part.0", "handle.part.0", Some(Fit::Whole)),
            ("shop::Cart::add(int)", "_ZN4shop4Cart3addEi", Some(Fit::Whole)),
            ("Cart::add", "_ZN4shop4Cart3addEi", Some(Fit::Ending)),
            ("art::add", "_ZN4shop4Cart3addEi", None),
            ("Cart::name", "_ZNK4shop4Cart4nameB5cxx11Ev", Some(Fit::Ending)),
            ("Cart::operator()", "_ZN4shop4CartclEi", Some(Fit::Ending)),
            ("twice", "_Z5twiceIiET_S0_", Some(Fit::Plain)),
            ("twice<long>", "_Z5twiceIiET_S0_", None),
            ("Box::get", "_ZN3BoxIiE3getEv", Some(Fit::Plain)),
            ("App::call", of_trait, Some(Fit::Ending)),
            ("Service::call", of_trait, Some(Fit::Ending)),
            ("<App as Service>::call", of_trait, Some(Fit::Ending)),
        ];
        for (text, symbol, right) in cases {
            assert_eq!(
                WantedName::new(text).fit(symbol).map(|(fit, _)| fit),
                right,
                "{text}: {symbol}"
            );
        }
        let admits = |text| WantedName::new(text).admits_parameters("_ZNK4Cart3addEPKc");
        assert_eq!(
            ["add", "add(char const *)", "add(char const*) const", "add(int)"].map(admits),
            [true, true, true, false]
        );
    }
}
