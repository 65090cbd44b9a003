//! The source keeps its layers: each uses only those above it, and no two files depend on each other.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

const LAYERS: [&str; 11] =
    ["wire", "model", "topic", "shard", "cluster", "node", "config", "admin", "server", "client", "cli"];
/// What plain data and the topic's state machine know nothing of.
const FOREIGN_TO_LOGIC: [&str; 9] =
    ["crate::wire", "prost", "clap", "axum", "serde_json", "tokio", "Store", "std::fs", "std::time"];

/// Each file's code by its module path, without comments and without its unit tests.
fn sources() -> BTreeMap<Vec<String>, String> {
    fn visit(directory: &Path, module: &[String], found: &mut BTreeMap<Vec<String>, String>) {
        for path in directory.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            let name = path.file_stem().unwrap().to_str().unwrap();
            let module = if name == "mod" { module.to_vec() } else { [module, &[name.into()]].concat() };
            if path.is_dir() {
                visit(&path, &module, found);
            } else if !["lib", "main", "testing", "tests"].contains(&name) {
                let text = std::fs::read_to_string(path).unwrap();
                let code = text
                    .split("#[cfg(test)]\nmod tests")
                    .next()
                    .unwrap()
                    .lines()
                    .filter(|line| !line.trim().starts_with("//"));
                found.insert(module, code.collect::<Vec<_>>().join("\n"));
            }
        }
    }
    let mut found = BTreeMap::new();
    visit(&PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut found);
    found
}

/// The paths in `code` that start with `crate` or `super`, from the crate's root. A group is spelt out.
fn paths_in(module: &[String], code: &str) -> Vec<Vec<String>> {
    let mut paths = Vec::new();
    for (at, _) in code.match_indices("crate::").chain(code.match_indices("super::")) {
        if code[..at].ends_with("super::") || code[..at].ends_with("pub(in ") {
            continue;
        }
        let end =
            code[at..].find(|c: char| !(c.is_alphanumeric() || "_:".contains(c))).map_or(code.len(), |end| at + end);
        let group = code[end..].strip_prefix('{').map_or("", |rest| rest.split(';').next().unwrap());
        for member in group.split(',') {
            let (mut path, text) =
                (module.to_vec(), format!("{}{}", &code[at..end], member.trim().trim_end_matches('}')));
            for part in text.split("::") {
                match part {
                    "crate" => path.clear(),
                    "super" => drop(path.pop()),
                    name => path.push(name.into()),
                }
            }
            paths.push(path);
        }
    }
    paths
}

#[test]
fn a_layer_uses_only_those_above_it() {
    let rank = |path: &[String]| {
        LAYERS.iter().position(|layer| *layer == path[0]).unwrap_or_else(|| panic!("{path:?} is in no layer"))
    };
    for (module, code) in sources() {
        for path in paths_in(&module, &code) {
            assert!(rank(&path) <= rank(&module), "{} uses {}", module.join("::"), path.join("::"));
        }
    }
}

#[test]
fn the_model_and_the_topic_know_no_store_socket_or_encoding() {
    for (module, code) in sources().into_iter().filter(|(module, _)| ["model", "topic"].contains(&&*module[0])) {
        for foreign in FOREIGN_TO_LOGIC {
            // A path, so that `Stored` and `Decision::Store` pass.
            let uses =
                [format!("{foreign}::"), format!("ledger::{foreign}"), format!(" {foreign}}}"), format!("&{foreign},")];
            assert!(!uses.iter().any(|text| code.contains(text)), "{} uses {foreign}", module.join("::"));
        }
    }
}

#[test]
fn no_files_depend_on_each_other() {
    let sources = sources();
    // What a folder exports counts as coming from its `mod.rs`.
    let file_of = |path: &[String]| {
        (1..=path.len()).rev().find_map(|length| sources.get_key_value(&path[..length])).map(|(file, _)| file)
    };
    let mut uses: BTreeMap<&Vec<String>, BTreeSet<&Vec<String>>> = BTreeMap::new();
    for (module, code) in &sources {
        let mut paths = paths_in(module, code);
        for child in
            code.lines().filter_map(|line| line.trim_start_matches("pub ").strip_prefix("mod ")?.strip_suffix(';'))
        {
            if code.contains(&format!("{child}::")) {
                paths.push([module, &[child.to_owned()][..]].concat());
            }
        }
        uses.insert(module, paths.iter().filter_map(|path| file_of(path)).filter(|file| *file != module).collect());
    }
    // Files that use nothing, or that nothing uses, are in no cycle.
    loop {
        let (left, used) =
            (uses.keys().copied().collect::<BTreeSet<_>>(), uses.values().flatten().copied().collect::<BTreeSet<_>>());
        uses.retain(|file, others| used.contains(file) && !others.is_disjoint(&left));
        if uses.len() == left.len() {
            break;
        }
    }
    let names: Vec<_> = uses.keys().map(|file| file.join("::")).collect();
    assert!(names.is_empty(), "there is a cycle among {names:#?}");
}
