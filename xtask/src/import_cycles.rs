//! Checks that imports run one way: no files of a crate import each other in a cycle, and each top-level folder of the
//! program imports only the folders before it. The compiler allows both, and no packaged tool checks them by file.

use std::collections::BTreeSet;
use std::mem::replace;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use proc_macro2::{TokenStream, TokenTree};
use syn::UseTree;
use syn::visit::{self, Visit};

use crate::shell::{files_under, workspace};

/// A path from the crate's root, such as `["cli", "record"]`.
type Names = Vec<String>;

/// The folders of `userspace/src`, in the order of `docs/architecture.md`.
const STAGES: [&str; 10] = [
    "text",
    "events",
    "host",
    "programs",
    "recording",
    "timeline",
    "analysis",
    "views",
    "live",
    "cli",
];

pub fn check() -> Result<()> {
    let mut crates = vec![workspace().join("userspace"), workspace().join("xtask")];
    crates.extend(workspace().join("ebpf").read_dir()?.flatten().map(|entry| entry.path()));
    crates.retain(|folder| folder.join("src").is_dir());
    crates.iter().try_for_each(|folder| check_folder(&folder.join("src")))
}

fn check_folder(root: &Path) -> Result<()> {
    let mut files: Vec<(PathBuf, Imports)> = Vec::new();
    for path in files_under(root)?.iter().filter(|path| path.extension() == Some("rs".as_ref())) {
        let name = path.strip_prefix(root)?;
        let mut module: Names =
            name.with_extension("").iter().map(|part| part.display().to_string()).collect();
        module.pop_if(|last| ["mod", "lib", "main"].contains(&last.as_str()));
        let syntax = syn::parse_file(&std::fs::read_to_string(path)?);
        let mut imports = Imports { module, ..Imports::default() };
        imports.visit_file(&syntax.with_context(|| format!("cannot parse {}", path.display()))?);
        files.push((name.into(), imports));
    }
    let tests: Vec<_> = files.iter().flat_map(|(_, file)| file.test_modules.clone()).collect();
    files.retain(|(name, file)| {
        !name.ends_with("tests.rs") && !tests.iter().any(|test| file.module.starts_with(test))
    });
    let stage = |path: &Names| {
        STAGES.iter().position(|stage| path.first().is_some_and(|first| first == stage))
    };
    for (name, file) in files.iter().filter(|(_, file)| stage(&file.module).is_some()) {
        if let Some(later) = file.paths.iter().find(|path| stage(path) > stage(&file.module)) {
            bail!(
                "{} imports {}, which belongs to a later stage; move one of the two",
                name.display(),
                later.join("::")
            );
        }
    }

    // An item belongs to the innermost module on its path that has a file. lib.rs and main.rs
    // both count as the root.
    let modules: Vec<_> = files.iter().map(|(_, file)| &file.module).collect();
    let owner = |path: &Names| modules.iter().filter(|module| path.starts_with(module)).max();
    let imported = |file: &Imports| -> BTreeSet<usize> {
        let mut owners: BTreeSet<_> = file.paths.iter().filter_map(owner).copied().collect();
        owners.remove(&file.module);
        (0..files.len()).filter(|&index| owners.contains(modules[index])).collect()
    };
    let mut reachable: Vec<_> = files.iter().map(|(_, file)| imported(file)).collect();
    for via in 0..files.len() {
        let further = reachable[via].clone();
        reachable.iter_mut().filter(|set| set.contains(&via)).for_each(|set| set.extend(&further));
    }
    let mut cycles = BTreeSet::new();
    for (index, set) in reachable.iter().enumerate() {
        let cycle = set.iter().filter(|&&other| reachable[other].contains(&index));
        let names: Vec<_> = cycle.map(|&other| files[other].0.to_string_lossy()).collect();
        cycles.extend((!names.is_empty()).then(|| format!("  {}\n", names.join(", "))));
    }
    ensure!(
        cycles.is_empty(),
        "in {}, the files on each line import each other in a cycle:\n{}Move the items that they share into a file that imports none of them.",
        root.display(),
        String::from_iter(cycles)
    );
    Ok(())
}

#[derive(Default)]
struct Imports {
    module: Names,
    paths: BTreeSet<Names>,
    test_modules: Vec<Names>,
}

impl Imports {
    /// A single name is local. Another crate's path ends up under this module, so adds no import.
    fn add(&mut self, names: Names) {
        if names.len() > 1 {
            let mut path = self.module.clone();
            for name in names {
                match name.as_str() {
                    "crate" => path.clear(),
                    "super" => drop(path.pop()),
                    "self" => {}
                    _ => path.push(name),
                }
            }
            self.paths.insert(path);
        }
    }

    fn add_tree(&mut self, prefix: &[String], tree: &UseTree) {
        let with = |name: &dyn ToString| [prefix, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add_tree(&with(&path.ident), &path.tree),
            UseTree::Name(name) => self.add(with(&name.ident)),
            UseTree::Rename(rename) => self.add(with(&rename.ident)),
            UseTree::Glob(_) => self.add(with(&"*")),
            UseTree::Group(group) => {
                group.items.iter().for_each(|tree| self.add_tree(prefix, tree))
            }
        }
    }
}

impl Visit<'_> for Imports {
    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        self.module.push(item.ident.to_string());
        let mut lists =
            item.attrs.iter().filter_map(|attribute| attribute.meta.require_list().ok());
        if lists.any(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test") {
            self.test_modules.push(self.module.clone());
        } else {
            visit::visit_item_mod(self, item);
        }
        self.module.pop();
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_tree(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    /// `pub(in crate::parent)` is no import.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    /// syn does not parse the arguments of macros and attributes.
    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        let (mut names, mut colons) = (Names::new(), 0);
        for token in tokens.clone() {
            match &token {
                TokenTree::Ident(name) if colons == 2 => names.push(name.to_string()),
                TokenTree::Ident(name) => self.add(replace(&mut names, vec![name.to_string()])),
                TokenTree::Group(group) => self.visit_token_stream(&group.stream()),
                _ => {}
            }
            colons = if token.to_string() == ":" { colons + 1 } else { 0 };
        }
        self.add(names);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_child_that_uses_its_parent_is_a_cycle_only_if_the_parent_uses_it() {
        for (parent, child, is_cycle) in [
            ("use a::{A, B};", "use super::Item;", true),
            ("fn f() { a::f() }", "fn f() { dbg!(crate::ITEM); }", true),
            ("", "use super::Item;", false),
            ("use a::A;", "pub(super) struct A; mod inner { use super::A; }", false),
            ("use a::A;", "#[cfg(test)] mod tests { use crate::Item; }", false),
        ] {
            let root = tempfile::tempdir().unwrap();
            std::fs::write(root.path().join("lib.rs"), format!("mod a; {parent}")).unwrap();
            std::fs::write(root.path().join("a.rs"), child).unwrap();
            std::fs::write(root.path().join("main.rs"), "fn main() { lib::f() }").unwrap();
            let error = super::check_folder(root.path()).err();
            let names_both = error.map(|error| error.to_string().contains("  a.rs, lib.rs\n"));
            assert_eq!(names_both, is_cycle.then_some(true), "{parent} {child}");
        }
    }

    #[test]
    fn a_stage_may_import_only_those_before_it() {
        for (importer, imported, is_allowed) in
            [("views", "timeline", true), ("timeline", "views", false)]
        {
            let root = tempfile::tempdir().unwrap();
            std::fs::write(
                root.path().join(format!("{importer}.rs")),
                format!("use crate::{imported}::Item;"),
            )
            .unwrap();
            assert_eq!(super::check_folder(root.path()).is_ok(), is_allowed);
        }
    }
}
