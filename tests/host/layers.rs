//! Each folder of the compiler and of the runtime imports only from those before it.

use std::path::{Path, PathBuf};

/// The IR stands before the front end, since sema builds it.
const COMPILER: &[&str] = &[
    "base",
    "target",
    "options",
    "ir",
    "syntax",
    "resolve",
    "sema",
    "analysis",
    "transform",
    "codegen",
    "driver",
];
const RUNTIME: &[&str] = &["base", "backend", "device", "tensor", "jit", "call"];

fn rust_files(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| rust_files(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|extension| extension == "rs") => vec![path.to_path_buf()],
        Err(_) => Vec::new(),
    }
}

/// The names at the root of the crate that `text` refers to, if its module is `depth` levels below that.
fn imports(text: &str, depth: usize) -> Vec<String> {
    let code: Vec<&str> = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let code = code.join("\n").replace("$crate::", "").replace(&"super::".repeat(depth), "crate::");
    let first_word =
        |text: &str| text.trim_start().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
    let mut names: Vec<String> = Vec::new();
    for path in code.split("crate::").skip(1) {
        let Some(group) = path.strip_prefix('{') else {
            names.push(first_word(path));
            continue;
        };
        names.push(first_word(group));
        let mut nesting = 0;
        for (at, character) in group.char_indices() {
            match character {
                '{' => nesting += 1,
                '}' if nesting == 0 => break,
                '}' => nesting -= 1,
                ',' if nesting == 0 => names.push(first_word(&group[at + 1..])),
                _ => {}
            }
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

fn check(package: &str, layers: &[&str]) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(package).join("src");
    let mut breaches = Vec::new();
    let mut seen = vec![false; layers.len()];
    for file in rust_files(&root) {
        let module = file.strip_prefix(&root).unwrap().with_extension("");
        let parts: Vec<&str> =
            module.iter().map(|part| part.to_str().unwrap()).filter(|part| *part != "mod").collect();
        if parts == ["lib"] {
            continue;
        }
        let Some(layer) = layers.iter().position(|layer| *layer == parts[0]) else {
            breaches.push(format!("{} is in no layer", module.display()));
            continue;
        };
        seen[layer] = true;
        let text = std::fs::read_to_string(&file).unwrap();
        let outside_tests = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        // A name that the root only re-exports would hide where it comes from, so that is a breach too.
        for name in imports(outside_tests, parts.len()) {
            if !layers[..=layer].contains(&name.as_str()) {
                breaches.push(format!("{} imports `{name}`", module.display()));
            }
        }
    }
    assert!(breaches.is_empty(), "the order is {layers:?}, but:\n{}", breaches.join("\n"));
    assert!(seen.iter().all(|is_seen| *is_seen), "one of {layers:?} has no files");
}

#[test]
fn the_compiler_imports_downwards() {
    check("croq-core", COMPILER);
}

#[test]
fn the_runtime_imports_downwards() {
    check("croq-runtime", RUNTIME);
}

#[test]
fn every_way_to_name_another_layer_is_seen() {
    let text = "// crate::a\nuse crate::{b::{x, y}, c};\nuse super::sibling;\nfn f() { super::super::d::g(crate::e::H) }";
    assert_eq!(imports(text, 2), ["b", "c", "d", "e"]);
}
