//! Checks that each crate's top-level modules import in one direction only.

use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};

// Each list names every top-level module of its crate. A module may import only from those before it.
const PARSERS_LAYERS: &[&str] = &[
    "time",
    "prefetch",
    "stable_hash",
    "slot_map",
    "nom_result",
    "nom_number",
    "event",
    "stats",
    "decode",
    "host",
    "identify",
    "app_layer",
    "stream",
    "flow",
    "decoder",
];
const DETECTOR_LAYERS: &[&str] = &[
    "storage",
    "util",
    "behaviour",
    "asset",
    "baseline",
    "alert",
    "records",
    "handler",
    "ml",
    "detectors",
    "profile",
    "federation",
    "engine",
];
const APPLIANCE_LAYERS: &[&str] = &[
    "runtime",
    "config",
    "net",
    "input",
    "pipeline",
    "store",
    "triage",
    "lifecycle",
    "audit",
    "remote",
    "control",
    "backup",
    "render",
    "sinks",
    "console",
    "evaluation",
    "federation",
    "sensor",
    "hub",
    "cli",
];
const DATASETS_LAYERS: &[&str] =
    &["time", "metrics", "curve", "site", "plant", "encode", "simulator", "scenario", "capture", "table", "tests"];

/// Returns the Rust files at or below `path`.
fn list_source_files(path: &Path) -> Vec<PathBuf> {
    if path.is_dir() {
        fs::read_dir(path).unwrap().flat_map(|entry| list_source_files(&entry.unwrap().path())).collect()
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        vec![path.to_owned()]
    } else {
        Vec::new()
    }
}

/// Returns the name after each `crate::` in `tokens`, and after each chain of `super::` that reaches the crate root.
///
/// `depth` is the number of modules between the crate root and `tokens`.
fn find_root_names(tokens: TokenStream, depth: usize) -> Vec<String> {
    let tokens: Vec<TokenTree> = tokens.into_iter().collect();
    let is_keyword = |index: usize, keyword: &str| matches!(&tokens[index], TokenTree::Ident(name) if name == keyword);
    let mut names = Vec::new();
    let mut super_count = 0;
    for (index, token) in tokens.iter().enumerate() {
        if let TokenTree::Group(group) = token {
            let is_inline_module = index >= 2 && is_keyword(index - 2, "mod");
            names.extend(find_root_names(group.stream(), depth + usize::from(is_inline_module)));
        }
        if !matches!(token, TokenTree::Punct(punctuation) if punctuation.as_char() == ':') {
            super_count = if is_keyword(index, "super") { super_count + 1 } else { 0 };
        }
        let is_root = is_keyword(index, "crate") || (is_keyword(index, "super") && super_count == depth);
        if is_root && let [TokenTree::Punct(_), TokenTree::Punct(_), next, ..] = &tokens[index + 1..] {
            names.extend(list_first_segments(next));
        }
    }
    names
}

/// Returns `token` if it is a name, or the first segment of each path if it is a braced import list.
fn list_first_segments(token: &TokenTree) -> Vec<String> {
    let TokenTree::Group(group) = token else { return vec![token.to_string()] };
    let tokens: Vec<TokenTree> = group.stream().into_iter().collect();
    let is_comma = |token: &TokenTree| matches!(token, TokenTree::Punct(punctuation) if punctuation.as_char() == ',');
    tokens.split(is_comma).filter_map(<[TokenTree]>::first).map(TokenTree::to_string).collect()
}

/// Returns one line for each import in `source_directory` that points to a later layer, or goes through a re-export
/// in the crate root, which would hide its layer.
fn find_violations(source_directory: &Path, layers: &[&str]) -> Vec<String> {
    let mut violations = Vec::new();
    for path in list_source_files(source_directory) {
        let relative_path = path.strip_prefix(source_directory).unwrap().with_extension("");
        let segments: Vec<&str> = relative_path.iter().filter_map(|segment| segment.to_str()).collect();
        let module = segments[0];
        if matches!(module, "lib" | "main") {
            continue;
        }
        let Some(layer_index) = layers.iter().position(|layer| *layer == module) else {
            violations.push(format!("{}: module `{module}` is not in the layer order", relative_path.display()));
            continue;
        };
        let depth = segments.iter().filter(|segment| **segment != "mod").count();
        let tokens = fs::read_to_string(&path).unwrap().parse().unwrap();
        for name in find_root_names(tokens, depth) {
            if !layers[..=layer_index].contains(&name.as_str()) {
                violations.push(format!("{}: `crate::{name}` is not a lower layer", relative_path.display()));
            }
        }
    }
    violations.sort();
    violations.dedup();
    violations
}

#[test]
fn modules_import_only_from_lower_layers() {
    let crates = [
        ("parsers", PARSERS_LAYERS),
        ("detector", DETECTOR_LAYERS),
        ("appliance", APPLIANCE_LAYERS),
        ("datasets", DATASETS_LAYERS),
    ];
    let mut violations = Vec::new();
    for (crate_name, layers) in crates {
        let source_directory = Path::new(env!("CARGO_MANIFEST_DIR")).join(crate_name).join("src");
        let lines = find_violations(&source_directory, layers);
        violations.extend(lines.iter().map(|line| format!("{crate_name}/src/{line}")));
    }
    assert!(violations.is_empty(), "{}", violations.join("\n"));
}

#[test]
fn every_form_of_upward_import_is_reported() {
    let directory = tempfile::tempdir().unwrap();
    let count_violations = |source: &str| {
        fs::write(directory.path().join("middle.rs"), source).unwrap();
        find_violations(directory.path(), &["lower", "middle", "upper"]).len()
    };
    assert_eq!(count_violations("use crate::lower::Item; pub(crate) mod tests { use super::upper; }"), 0);
    for source in [
        "use crate::upper::Item;",
        "use crate::{lower::{First, Second}, upper};",
        "use super::upper;",
        "mod tests { use super::super::upper; }",
        "fn call() { crate::upper::run() }",
        "use crate::ReexportedItem;",
    ] {
        assert_eq!(count_violations(source), 1, "{source}");
    }
}
