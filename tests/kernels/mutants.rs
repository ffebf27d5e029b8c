//! Breaks the pipelines of the examples, one mistake at a time, and expects each to be found at its line.

use croq_core::{Feature, Options};
use croqtile::__private::{Argument, Function};
use croqtile::prelude::*;

use crate::architectures::target_has;
use crate::sources;

const MATMUL: &str = include_str!("../../examples/matmul/hopper.co");
const ATTENTION: &str = include_str!("../../examples/attention/attention.co");

/// A result, or the report of the compiler or the checker.
type Outcome<T> = Result<T, String>;

fn compile(text: &str, options: &Options) -> Outcome<&'static Function> {
    sources::compile(text, options).map_err(|error| format!("the compiler: {error}"))
}

fn checked(run: impl FnOnce(&Device) -> croqtile::Result<()>) -> Outcome<()> {
    let device = Device::cpu_checked();
    run(&device).and_then(|()| device.sync()).map_err(|error| error.to_string())
}

/// One block does two tiles, each of `steps` trips.
fn matmul(function: &'static Function, steps: usize) -> Outcome<()> {
    checked(|device| {
        let random = |rows: usize, columns: usize| -> croqtile::Result<Tensor<bf16, (usize, usize)>> {
            Tensor::random(device, (rows, columns), -1.0..1.0, rows as u64)
        };
        let (a, b, mut c) = (random(130, 64 * steps)?, random(40, 64 * steps)?, random(130, 40)?);
        function.call(&[
            Argument::tensor(&a),
            Argument::tensor(&b),
            Argument::tensor_mut(&mut c),
            Argument::scalar(1),
        ])
    })
}

/// The last block makes `steps` trips.
fn attention(function: &'static Function, steps: usize) -> Outcome<()> {
    checked(|device| {
        let all = Tensor::<bf16, (usize, usize, usize)>::random(
            device,
            (1, (64 * steps).saturating_sub(5), 64),
            -1.0..1.0,
            1,
        )?;
        let arguments = [Argument::tensor(&all), Argument::tensor(&all), Argument::tensor(&all)];
        function.call(&arguments)
    })
}

/// The text that is replaced, what replaces it, a word of the report, and text on a line that the report names.
type Mutant = [&'static str; 4];

fn assert_caught(source: &str, run: fn(&'static Function, usize) -> Outcome<()>, mutants: &[Mutant]) {
    let missed = |&[old, new, word, blamed]: &Mutant| -> Option<String> {
        let text = source.replacen(old, new, 1);
        assert_ne!(text, source, "`{old}` is not in the example");
        let line = 1 + text
            .lines()
            .position(|line| line.contains(blamed))
            .expect("the blamed text is in the mutant");
        let report = compile(&text, &Options::default())
            .and_then(|function| run(function, 5))
            .err()
            .unwrap_or_default();
        (!report.contains(word) || !report.contains(&format!("test.co:{line}")))
            .then(|| format!("`{old}` as `{new}`: wanted {word} at line {line}, not: {report}"))
    };
    // Only a TMA load must be waited for before its block ends.
    let is_mistake = |mutant: &&Mutant| mutant[2] != "in flight" || target_has(Feature::Tma);
    let missed: Vec<String> = mutants.iter().filter(is_mistake).filter_map(missed).collect();
    assert!(missed.is_empty(), "{}", missed.join("\n"));
}

#[test]
fn mistakes_in_the_matmul_are_found() {
    assert_caught(
        MATMUL,
        matmul,
        &[
            ["wait empty.at(turn);", "", "race", "a_load = "],
            ["wait full.at(turn);", "", "nothing waits", "a_load = "],
            ["wait full.at(turn);", "if (k > 0) wait full.at(turn);", "race", "mma.row.row"],
            ["wait empty.at(turn);", "if (k > 0) wait empty.at(turn);", "race", "a_load = "],
            ["trigger empty.at(turn);", "", "deadlock", "wait empty"],
            ["trigger full.at(turn) after a_load, b_load;", "", "nothing waits", "a_load = "],
            ["trigger empty.at(turn);", "if (k > 0) trigger empty.at(turn);", "deadlock", "wait empty"],
            ["trigger empty.at(turn);", "trigger empty.at(k);", "race", "wait empty"],
            [
                "wait full.at(turn);",
                "wait full.at(turn); trigger empty.at(turn);",
                "deadlock",
                "trigger empty",
            ],
            [
                "mma.row.row sum, a_tiles[turn % STAGES].subspan(TILE_M / 2, TILE_K).at(part, 0), b_tiles[turn % STAGES];\n              trigger empty.at(turn);",
                "trigger empty.at(turn);\n mma.row.row sum, a_tiles[turn % STAGES].subspan(TILE_M / 2, TILE_K).at(part, 0), b_tiles[turn % STAGES];",
                "race",
                "mma.row.row",
            ],
            ["= ready", "", "deadlock", "wait empty"],
            ["=> a_tiles[turn % STAGES]", "=> a_tiles[k % STAGES]", "race", "a_load = "],
            ["=> b_tiles[turn % STAGES]", "=> b_tiles[0]", "race", "b_load = "],
            ["sum, a_tiles[turn % STAGES]", "sum, a_tiles[(turn + 1) % STAGES]", "race", "mma.row.row"],
            ["0), b_tiles[turn % STAGES]", "0), b_tiles[k % STAGES]", "race", "mma.row.row"],
            [
                "steps {\n              turn = wave # k;\n              wait empty",
                "steps - 1 {\n              turn = wave # k;\n              wait empty",
                "deadlock",
                "wait full",
            ],
            [
                "steps {\n              turn = wave # k;\n              wait full",
                "steps + 1 {\n              turn = wave # k;\n              wait full",
                "deadlock",
                "wait full",
            ],
            [
                "mma.store sum, c_tiles[part]",
                "mma.store sum, c_tiles[0]",
                "store different values",
                "mma.store",
            ],
            ["2 * row + part", "2 * row", "store different values", "tma.copy"],
        ],
    );
}

#[test]
fn mistakes_in_attention_are_found() {
    assert_caught(
        ATTENTION,
        attention,
        &[
            ["wait empty.at(step);", "", "race", "k_load = "],
            ["wait full.at(step);", "", "nothing waits", "k_load = "],
            ["wait full.at(step);", "if (step > 0) wait full.at(step);", "uninitialised", "mma.row.row"],
            ["trigger empty.at(step);", "", "deadlock", "wait empty"],
            ["trigger full.at(step) after k_load, v_load;", "", "nothing waits", "k_load = "],
            ["trigger empty.at(step);", "if (step > 0) trigger empty.at(step);", "deadlock", "wait empty"],
            [
                "mma.row.col sums, weights, values[step % STAGES];\n          trigger empty.at(step);",
                "trigger empty.at(step);\n mma.row.col sums, weights, values[step % STAGES];",
                "race",
                "mma.row.col",
            ],
            ["wait full.at(step);", "wait full.at(step + 1);", "deadlock", "wait full"],
            ["= ready", "", "deadlock", "wait empty"],
            ["=> keys[step % STAGES]", "=> keys[0]", "race", "k_load = "],
            ["=> values[step % STAGES]", "=> values[(step + 1) % STAGES]", "uninitialised", "mma.row.col"],
            ["queries, keys[step % STAGES]", "queries, keys[0]", "race", "mma.row.row"],
            [
                "weights, values[step % STAGES]",
                "weights, values[(step + 1) % STAGES]",
                "uninitialised",
                "mma.row.col",
            ],
            ["tile + 1 {\n          wait empty", "tile {\n          wait empty", "deadlock", "wait full"],
            [
                "tile + 1 {\n          wait empty",
                "tile + 2 {\n          wait empty",
                "in flight",
                "v_load = ",
            ],
            ["tile + 1 {\n          wait full", "tile {\n          wait full", "in flight", "v_load = "],
            ["tma.copy q.chunkat(head, tile, _) => queries;", "", "uninitialised", "mma.row.row"],
            [
                "out.chunkat(head, tile, _)",
                "out.subspan(1, TILE, DIM).at(head, 0, 0)",
                "between blocks",
                "mma.store",
            ],
        ],
    );
}

#[test]
fn the_examples_pass_with_any_number_of_trips() -> Outcome<()> {
    let [product, weighing] = [MATMUL, ATTENTION].map(|source| compile(source, &Options::default()));
    [0, 1, 2, 5]
        .into_iter()
        .try_for_each(|steps| matmul(product.clone()?, steps).and(attention(weighing.clone()?, steps)))
}

#[test]
fn the_barriers_that_the_compiler_inserts_are_needed() -> Outcome<()> {
    let options = Options { omits_barriers: true, ..Options::default() };
    let report = matmul(compile(MATMUL, &options)?, 1).err().unwrap_or_default();
    // Threads that make the store themselves read `c_tiles` before the others have written it.
    let finding = if target_has(Feature::Tma) { "race" } else { "uninitialised" };
    assert!(report.contains(finding) && report.contains("c_tiles"), "{report}");
    Ok(())
}
