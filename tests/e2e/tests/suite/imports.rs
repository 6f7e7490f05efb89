//! Imports point one way: between the crates, and between the modules of each product crate.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, ExprLit, ItemMod, ItemUse, Lit, UseTree};

/// The crates that spans pass through, and those among them that each may depend on.
const LAYERS: [(&str, &[&str]); 9] = [
    ("probe", &[]),
    ("model", &["probe"]),
    ("host", &["probe", "model"]),
    ("engine", &["probe", "model", "host"]),
    ("analysis", &["probe", "model"]),
    ("processors", &["probe", "model", "analysis"]),
    ("formats", &["probe", "model", "analysis", "processors"]),
    ("exporter", &["probe", "model", "formats"]),
    ("pipeline", &["probe", "model", "engine", "analysis", "processors", "formats", "exporter"]),
];

/// The segments of a path. A module's own starts at the crate's root.
type Segments = Vec<String>;

#[derive(Default)]
struct Module {
    /// The path behind each name that a `use` brings in.
    aliases: BTreeMap<String, Segments>,
    /// Every path that it mentions, as written.
    paths: Vec<Segments>,
}

/// The modules of one crate, without its tests.
#[derive(Default)]
struct Modules {
    all: BTreeMap<Segments, Module>,
    current: Segments,
    /// The file being read, and the folder of its child modules.
    place: (PathBuf, PathBuf),
}

impl Modules {
    fn of(root: &Path) -> Self {
        let mut modules = Self::default();
        modules.read(root.to_owned(), root.parent().unwrap().to_owned());
        modules
    }

    fn read(&mut self, file: PathBuf, folder: PathBuf) {
        let source = fs::read_to_string(&file).unwrap_or_else(|it| panic!("{file:?}: {it}"));
        let outer = std::mem::replace(&mut self.place, (file, folder));
        self.module();
        self.visit_file(&syn::parse_file(&source).unwrap());
        self.place = outer;
    }

    fn module(&mut self) -> &mut Module {
        self.all.entry(self.current.clone()).or_default()
    }

    fn add_use(&mut self, mut path: Segments, tree: &UseTree) {
        let (last, name) = match tree {
            UseTree::Path(it) => {
                path.push(it.ident.to_string());
                return self.add_use(path, &it.tree);
            }
            UseTree::Group(it) => {
                return it.items.iter().for_each(|tree| self.add_use(path.clone(), tree));
            }
            UseTree::Glob(_) => return self.module().paths.push(path),
            UseTree::Name(it) => (&it.ident, None),
            UseTree::Rename(it) => (&it.ident, Some(it.rename.to_string())),
        };
        path.extend((last != "self").then(|| last.to_string()));
        let name = name.unwrap_or_else(|| path.last().unwrap().clone());
        self.module().aliases.insert(name, path.clone());
        self.module().paths.push(path);
    }

    /// The module that defines what `path` names in `from`, after following re-exports. `None` for
    /// another crate's items.
    fn resolve(&self, from: &[String], path: &[String], depth: usize) -> Option<Segments> {
        let mut at = from.to_vec();
        for (index, segment) in path.iter().enumerate() {
            let child = [&at[..], std::slice::from_ref(segment)].concat();
            match (segment.as_str(), self.all[&at].aliases.get(segment)) {
                ("crate", _) => at.clear(),
                ("super", _) => drop(at.pop()),
                ("self", _) => {}
                _ if self.all.contains_key(&child) => at = child,
                // `use serde;` refers to itself.
                (_, Some(alias)) if depth < 16 => {
                    return self.resolve(&at, &[alias, &path[index + 1..]].concat(), depth + 1);
                }
                _ => return (index > 0).then_some(at),
            }
        }
        Some(at)
    }

    /// A line for each import that is part of a cycle between sibling modules. A module counts
    /// together with all the modules inside it.
    fn cycles(&self) -> Vec<String> {
        let mut edges = BTreeMap::new();
        for (from, module) in &self.all {
            for path in &module.paths {
                let Some(to) = self.resolve(from, path, 0) else { continue };
                let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
                if let (Some(a), Some(b)) = (from.get(..=shared), to.get(..=shared)) {
                    let why = || format!("{} uses {}", from.join("::"), path.join("::"));
                    edges.entry((a.join("::"), b.join("::"))).or_insert_with(why);
                }
            }
        }
        let reaches = |from: &String, to: &String| {
            let (mut seen, mut next) = (BTreeSet::new(), vec![from]);
            while let Some(at) = next.pop() {
                next.extend(
                    edges.keys().filter(|(a, b)| a == at && seen.insert(b)).map(|it| &it.1),
                );
            }
            seen.contains(to)
        };
        let in_cycles = edges.iter().filter(|((a, b), _)| reaches(b, a));
        in_cycles.map(|((a, b), why)| format!("{a} -> {b} ({why})")).collect()
    }
}

impl Visit<'_> for Modules {
    fn visit_item_mod(&mut self, item: &ItemMod) {
        let is_for_tests = |it: &Attribute| {
            let condition = it.meta.require_list().map(|list| list.tokens.to_string());
            it.path().is_ident("cfg")
                && condition.is_ok_and(|it| it == "test" || it.starts_with("all (test"))
        };
        if item.attrs.iter().any(is_for_tests) {
            return;
        }
        let named = item.attrs.iter().filter(|it| it.path().is_ident("path")).find_map(|it| {
            let Expr::Lit(ExprLit { lit: Lit::Str(name), .. }) =
                &it.meta.require_name_value().ok()?.value
            else {
                return None;
            };
            Some(self.place.0.with_file_name(name.value()))
        });
        let folder = self.place.1.join(item.ident.to_string());
        self.current.push(item.ident.to_string());
        self.module();
        if item.content.is_some() {
            visit::visit_item_mod(self, item);
        } else {
            let beside = Some(folder.with_extension("rs")).filter(|file| file.exists());
            self.read(named.or(beside).unwrap_or_else(|| folder.join("mod.rs")), folder);
        }
        self.current.pop();
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        if item.leading_colon.is_none() {
            self.add_use(Vec::new(), &item.tree);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.leading_colon.is_none() && path.segments.len() > 1 {
            let segments = path.segments.iter().map(|it| it.ident.to_string()).collect();
            self.module().paths.push(segments);
        }
        visit::visit_path(self, path);
    }
}

/// What Cargo knows of the workspace's crates, apart from tests and examples.
fn product_crates() -> Vec<Value> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--no-deps", "--offline", "--format-version=1"]);
    let output = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let root = Path::new(metadata["workspace_root"].as_str().unwrap());
    let is_product = |package: &&Value| {
        let manifest = Path::new(package["manifest_path"].as_str().unwrap());
        !["tests", "examples"].iter().any(|folder| manifest.starts_with(root.join(folder)))
    };
    metadata["packages"].as_array().unwrap().iter().filter(is_product).cloned().collect()
}

#[test]
fn no_import_cycle_spans_two_modules() {
    let (mut cycles, mut modules_read) = (Vec::new(), 0);
    for package in product_crates() {
        for target in package["targets"].as_array().unwrap() {
            let kind = target["kind"][0].as_str().unwrap();
            if !["test", "bench", "example", "custom-build"].contains(&kind) {
                let modules = Modules::of(target["src_path"].as_str().unwrap().as_ref());
                modules_read += modules.all.len();
                cycles
                    .extend(modules.cycles().iter().map(|it| format!("{}: {it}", package["name"])));
            }
        }
    }
    assert!(modules_read > 200, "only {modules_read} modules were found");
    assert!(cycles.is_empty(), "these imports form cycles:\n{}", cycles.join("\n"));
}

#[test]
fn a_cycle_is_found_through_re_exports_and_at_any_depth() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("c")).unwrap();
    for (file, source) in [
        ("lib.rs", "mod a; mod b; mod c; pub use a::A; pub use b::B as Renamed;"),
        ("a.rs", "use crate::{Renamed, c}; pub struct A;"),
        ("b.rs", "pub struct B(crate::A); #[cfg(test)] mod tests { use crate::c; }"),
        ("c/mod.rs", "mod d; mod e; use e::E; #[cfg(test)] mod tests { use crate::b; }"),
        ("c/d.rs", "use super::E; pub struct D;"),
        ("c/e.rs", "use super::d::{self, D}; pub struct E;"),
    ] {
        fs::write(folder.path().join(file), source).unwrap();
    }
    let expected = [
        "a -> b (a uses crate::Renamed)",
        "b -> a (b uses crate::A)",
        "c::d -> c::e (c::d uses super::E)",
        "c::e -> c::d (c::e uses super::d)",
    ];
    assert_eq!(Modules::of(&folder.path().join("lib.rs")).cycles(), expected);
}

#[test]
fn crates_depend_only_on_the_layers_beneath_them() {
    let (crates, mut wrong) = (product_crates(), Vec::new());
    for (name, allowed) in LAYERS {
        let package = crates.iter().find(|it| it["name"] == format!("kernspan-{name}"));
        let package = package.unwrap_or_else(|| panic!("there is no crate kernspan-{name}"));
        for dependency in package["dependencies"].as_array().unwrap() {
            let used = dependency["name"].as_str().unwrap();
            let is_allowed = allowed.contains(&used.trim_start_matches("kernspan-"));
            if dependency["path"].is_string() && dependency["kind"] != "dev" && !is_allowed {
                wrong.push(format!("kernspan-{name} must not depend on {used}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
