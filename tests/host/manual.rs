//! The manual's Croqtile examples compile, its examples of errors give the messages that it shows, and its links work.
//!
//! A `croqtile` code block is a whole source. A `croqtile,error` block must be followed by a `text` block that holds
//! its one error. The manual's Rust examples are doc tests of the `croqtile` crate.

use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use crate::support::compile;

struct CodeBlock {
    language: String,
    text: String,
}

/// What the tests need of one Markdown file.
#[derive(Default)]
struct Page {
    code_blocks: Vec<CodeBlock>,
    links: Vec<String>,
    /// The anchor of each heading.
    anchors: Vec<String>,
}

impl Page {
    fn read(path: &Path) -> Page {
        let markdown = std::fs::read_to_string(path).expect("a page is UTF-8 text");
        let mut page = Page::default();
        // The text since the last code block or heading started.
        let mut text = String::new();
        let mut language = String::new();
        for event in Parser::new_ext(&markdown, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(name))) => {
                    language = name.to_string();
                    text.clear();
                }
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.to_string());
                }
                Event::Text(part) | Event::Code(part) => text += &part,
                Event::End(TagEnd::CodeBlock) => {
                    let language = std::mem::take(&mut language);
                    page.code_blocks.push(CodeBlock { language, text: text.clone() });
                }
                Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor(&text)),
                _ => {}
            }
        }
        page
    }
}

/// The anchor that GitHub gives to a heading.
fn anchor(heading: &str) -> String {
    let hyphenated = heading.to_lowercase().replace(' ', "-");
    hyphenated.chars().filter(|c| c.is_alphanumeric() || matches!(c, '-' | '_')).collect()
}

/// The Markdown files at the root of the repository and in the folders of the manual.
fn pages() -> Vec<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut paths = Vec::new();
    for folder in [".", "docs", "docs/language", "docs/library"] {
        for entry in std::fs::read_dir(root.join(folder)).expect("the folder exists") {
            paths.push(entry.expect("the folder can be read").path());
        }
    }
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
    paths.sort();
    paths
}

/// Says what is wrong, unless `source` compiles to at least one function with no warning.
fn check_example(source: &str) -> Result<(), String> {
    let compilation = compile(source);
    match compilation.errors.iter().chain(&compilation.warnings).next() {
        Some(diagnostic) => Err(diagnostic.render(&compilation.sources)),
        None if compilation.functions.is_empty() => Err("it has no function".to_string()),
        None => Ok(()),
    }
}

/// Says what is wrong, unless the errors of `source` are exactly what the block after it shows.
fn check_error_example(source: &str, next: Option<&CodeBlock>) -> Result<(), String> {
    let shown = next.filter(|block| block.language == "text").ok_or("no `text` block follows it")?;
    let errors = compile(source).errors;
    let actual: String = errors.iter().map(|error| format!("error: {}\n", error.message)).collect();
    if actual == shown.text {
        Ok(())
    } else {
        Err(format!("the manual shows:\n{}but the compiler gives:\n{actual}", shown.text))
    }
}

#[test]
fn each_example_compiles_or_fails_as_shown() {
    let mut examples = 0;
    let mut failures = Vec::new();
    for path in pages() {
        let blocks = Page::read(&path).code_blocks;
        for (index, block) in blocks.iter().enumerate() {
            let outcome = match block.language.as_str() {
                "croqtile" => check_example(&block.text),
                "croqtile,error" => check_error_example(&block.text, blocks.get(index + 1)),
                other if other.starts_with("croq") => Err(format!("`{other}` is not a kind of example")),
                _ => continue,
            };
            examples += 1;
            if let Err(why) = outcome {
                failures.push(format!("in {}:\n{}{why}", path.display(), block.text));
            }
        }
    }
    assert!(examples > 50, "only {examples} examples were found");
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

#[test]
fn each_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for path in pages() {
        for link in Page::read(&path).links.iter().filter(|link| !link.contains("://")) {
            let (file, fragment) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_heading = || -> bool { Page::read(&target).anchors.iter().any(|name| name == fragment) };
            if !target.exists() || !(fragment.is_empty() || has_heading()) {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "these links are broken:\n{}", broken.join("\n"));
}
