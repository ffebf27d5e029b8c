//! What a file says about itself, in the `RUN:` and `CHECK:` comments of the reference compiler's tests.

use croq_core::{Options, Stage};

/// Options that stop the reference compiler after its checks, before it generates code.
const STOPS_EARLY: [&str; 4] = ["-i", "-vn", "-sa=", "--stop-after="];

pub struct Expectation {
    pub is_error: bool,
    pub options: Options,
    /// How far the file's own command goes.
    pub reach: &'static str,
    /// Its command builds the generated C++, so that all the functions which it calls must exist.
    pub is_built: bool,
}

fn has_flag(run: &str, flag: &str) -> bool {
    let command = run.split('|').next().unwrap_or_default();
    command.split_whitespace().any(|word| word == flag || (flag.ends_with('=') && word.starts_with(flag)))
}

fn is_built(run: &str) -> bool {
    run.contains("--execute") || run.contains("--compile")
}

/// The names of how far a command goes, and the last stage here that matches it.
fn reach(run: &str) -> (usize, &'static str, Stage) {
    if has_flag(run, "-E") || has_flag(run, "copp") {
        (0, "preprocess", Stage::Preprocessing)
    } else if has_flag(run, "-e") {
        (1, "parse", Stage::Parsing)
    } else if STOPS_EARLY.iter().any(|flag| has_flag(run, flag)) {
        (2, "check", Stage::Generation)
    } else {
        (3, "compile", Stage::Generation)
    }
}

fn define(word: &str) -> Option<(String, String)> {
    let definition = word.strip_prefix("-D")?;
    let (name, value) = definition.split_once('=').unwrap_or((definition, "1"));
    Some((name.to_string(), value.to_string()))
}

/// Whether the file looks for an error in the output of `run`.
fn looks_for_error(text: &str, run: &str) -> bool {
    let named = run.split_whitespace().find_map(|word| word.strip_prefix("--check-prefix="));
    let checks = text
        .lines()
        .filter_map(|line| line.split_once("//")?.1.trim().strip_prefix(named.unwrap_or("CHECK")));
    checks.filter_map(|check| check.split_once(':')).any(|(mode, wanted)| {
        let is_own = mode.is_empty() || ["-NEXT", "-DAG", "-COUNT"].iter().any(|own| mode.starts_with(own));
        is_own && (wanted.contains("error:") || wanted.contains("errors have been detected"))
    })
}

impl Expectation {
    /// A file is to compile if any of its commands is to succeed, and then as far as the furthest goes.
    pub fn of(text: &str) -> Expectation {
        let runs: Vec<&str> =
            text.lines().filter_map(|line| Some(line.split_once("RUN:")?.1.trim())).collect();
        let fails = |run: &&str| -> bool {
            run.starts_with("not ") || (!is_built(run) && looks_for_error(text, run))
        };
        let passing = runs.iter().copied().rev().filter(|run| !fails(run)).max_by_key(|run| reach(run).0);
        let run = passing.or(runs.first().copied()).unwrap_or("--execute");
        let (_, reach, last_stage) = reach(run);
        let is_error = passing.is_none() && !runs.is_empty();
        let last_stage = if is_error { Stage::Generation } else { last_stage };
        let options = Options {
            defines: run.split_whitespace().filter_map(define).collect(),
            skips_host_code: true,
            last_stage,
            ..Options::default()
        };
        Expectation { is_error, options, reach, is_built: is_built(run) }
    }
}

#[test]
fn comments_say_what_is_expected() {
    let read = |text: &str| -> (bool, &str) { (Expectation::of(text).is_error, Expectation::of(text).reach) };
    assert_eq!(read("__co__ void k() {}"), (false, "compile"));
    assert_eq!(read("// RUN: not cc %s"), (true, "compile"));
    assert_eq!(read("// RUN: cc -i %s | FileCheck %s\n// CHECK: error: no"), (true, "check"));
    assert_eq!(read("// RUN: cc -e %s | grep -E x\n// CHECK-NOT: error:"), (false, "parse"));
    assert_eq!(read("// RUN: cc -E %s\n// RUN: cc -es %s"), (false, "compile"));
    assert_eq!(Expectation::of("// RUN: cc -DN=4 %s").options.defines, [("N".to_string(), "4".to_string())]);
}
