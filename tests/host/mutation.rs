//! Mutates the repository's kernels, and requires that the compiler never panics or stalls on the result.
//!
//! With `CROQ_FUZZ_SECONDS` it runs that long, from the seed `CROQ_FUZZ_SEED`, and also mutates the files
//! in `CROQ_FUZZ_CORPUS`. A mutant that gives a new outcome is mutated further.

use std::collections::HashSet;
use std::io::Write;
use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use crate::support::compile;

const MUTANTS: usize = 1500;
/// A mutant that takes longer is shown, in case it never ends. That is no failure, since the machine may be busy.
const PATIENCE: Duration = Duration::from_secs(30);

/// Values at the edges of ranges, and text that troubles a lexer.
const TROUBLE: &str = "0 1 -1 2 3 7 8 16 32 64 128 255 256 1024 65536 16777216 2147483647 2147483648 4294967296 \
    9223372036854775807 18446744073709551615 1e999 0.5 _ ? # ## ( ) [ ] { } < > , ; : :: . | \" ' /* // \\ R\"( r#\" é \u{feff} \0 \
    \n#if \n#else\n \n#endif\n \n#define \n#undef \n#include\"loop.h\"\n __VA_ARGS__ ... defined __co__ __device__";

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound.max(1)
    }

    fn pick<'a>(&mut self, items: &[&'a str]) -> &'a str {
        items.get(self.below(items.len())).copied().unwrap_or_default()
    }
}

/// The `.co` files under `path`, and the text of each `croq!` in its Rust files.
fn gather(path: &Path, corpus: &mut Vec<String>) {
    if let Ok(entries) = std::fs::read_dir(path) {
        let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
        paths.sort();
        return paths.iter().for_each(|path| gather(path, corpus));
    }
    let text = std::fs::read_to_string(path).unwrap_or_default();
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("co") => corpus.push(text),
        Some("rs") => corpus.extend(text.split("croq! {").skip(1).map(|rest| {
            let mut depth = 1;
            let is_inside = |c: &char| -> bool {
                depth += i32::from(*c == '{') - i32::from(*c == '}');
                depth > 0
            };
            rest.chars().take_while(is_inside).collect()
        })),
        _ => {}
    }
}

fn words(text: &str) -> Vec<&str> {
    let is_word = |c: char| -> bool { c.is_alphanumeric() || c == '_' };
    let pieces = text.split_inclusive(|c: char| !is_word(c)).flat_map(|piece| {
        <[&str; 2]>::from(piece.split_at(piece.trim_end_matches(|c: char| !is_word(c)).len()))
    });
    pieces.filter(|piece| !piece.is_empty()).collect()
}

fn mutate(text: &str, donor: &str, random: &mut Random) -> String {
    let is_by_statement = random.below(3) == 0;
    let [mut parts, foreign] = [text, donor]
        .map(|text| if is_by_statement { text.split_inclusive([';', '\n']).collect() } else { words(text) });
    let solid: Vec<usize> = (0..parts.len()).filter(|&at| !parts[at].trim().is_empty()).collect();
    let Some(&at) = solid.get(random.below(solid.len())) else { return donor.to_string() };
    let class = |part: &str| -> Option<[bool; 2]> {
        part.trim().chars().next().map(|c| [c.is_alphabetic(), c.is_numeric()])
    };
    let trouble: Vec<&str> = TROUBLE.split(' ').collect();
    let pool = [&parts, &parts, &foreign, &trouble][random.below(4)];
    let alike: Vec<&str> = pool.iter().copied().filter(|part| class(part) == class(parts[at])).collect();
    let (similar, any, other) = (random.pick(&alike), random.pick(pool), random.below(parts.len()));
    let (nested, repeated) = (
        format!("({} {} {similar})", parts[at], random.pick(&["+", "-", "*", "/", "%", "#", "<"])),
        parts[at].repeat(2 << random.below(9)),
    );
    let wrapped = format!(
        "{} {{ {} }}",
        random.pick(&[
            "if (false)",
            "foreach _ in 2",
            "parallel by 32",
            "while (true)",
            "parallel by 1 : group"
        ]),
        parts[at]
    );
    match random.below(12) {
        0 => parts[at] = "",
        1 => parts[at] = any,
        2 => parts.insert(at, any),
        3 => parts.swap(at, other),
        4 => parts[at] = &repeated,
        5 | 6 => parts[at] = if is_by_statement { &wrapped } else { &nested },
        _ => parts[at] = similar,
    }
    parts.concat()
}

/// The kinds of error that `text` gives, without their particulars, and whether it compiles.
fn outcome(text: &str) -> (Vec<String>, bool) {
    let compilation = compile(text);
    assert!(compilation.failed.is_empty() || !compilation.errors.is_empty(), "a function fails in silence");
    let kinds = compilation.errors.iter().map(|error| {
        assert!(error.render(&compilation.sources).contains("--> ") && !error.message.is_empty());
        error
            .message
            .split(['`', '[', ']'])
            .step_by(2)
            .flat_map(str::chars)
            .filter(char::is_ascii_lowercase)
            .take(40)
            .collect()
    });
    (kinds.collect(), compilation.errors.is_empty())
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok()?.parse().ok()
}

#[test]
fn no_mutant_panics_or_stalls_the_compiler() {
    let (mut corpus, root) = (Vec::new(), Path::new(env!("CARGO_MANIFEST_DIR")));
    ["examples", "tests/kernels", "ui-tests"]
        .iter()
        .for_each(|folder| gather(&root.join(folder), &mut corpus));
    std::env::var_os("CROQ_FUZZ_CORPUS").iter().for_each(|folder| gather(Path::new(folder), &mut corpus));
    let (originals, mut random) = (corpus.len(), Random(setting("CROQ_FUZZ_SEED").unwrap_or(1)));
    let end = setting("CROQ_FUZZ_SECONDS").map(|seconds| Instant::now() + Duration::from_secs(seconds));
    let (mut seen, mut tried, mut accepted, mut failures) = (HashSet::new(), 0, 0, 0);
    while end.map_or(tried < MUTANTS, |end| Instant::now() < end) {
        let parent = [originals, corpus.len()][random.below(2)];
        let (parent, donor) = (random.below(parent), random.below(originals));
        let mutant = (0..=random.below(5).saturating_sub(2))
            .fold(corpus[parent].clone(), |text, _| mutate(&text, &corpus[donor], &mut random));
        let ((sender, receiver), text) = (channel(), mutant.clone());
        std::thread::spawn(move || sender.send(outcome(&text)));
        tried += 1;
        let mut answer = receiver.recv_timeout(PATIENCE);
        if answer == Err(RecvTimeoutError::Timeout) {
            // The harness holds back what `eprintln!` prints until the test has ended.
            writeln!(std::io::stderr(), "mutant {tried} is still compiling:\n{mutant}").unwrap();
            answer = receiver.recv().map_err(RecvTimeoutError::from);
        }
        match answer {
            Ok((kinds, compiles)) => {
                accepted += usize::from(compiles);
                let is_new = kinds.into_iter().filter(|kind| seen.insert(kind.clone())).count() > 0;
                corpus.extend(
                    Some(mutant)
                        .filter(|mutant| mutant.len() < 20_000 && (is_new || (compiles && tried % 16 == 0))),
                );
            }
            Err(_) => {
                failures += 1;
                eprintln!("that was mutant {tried}:\n{mutant}\n");
            }
        }
    }
    println!("{tried} mutants: {accepted} compile, with {} kinds of error among the rest", seen.len());
    assert_eq!(failures, 0);
    assert!(accepted > tried / 20 && seen.len() > 50, "the mutants reach too little of the compiler");
}
