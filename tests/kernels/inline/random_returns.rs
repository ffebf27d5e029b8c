//! Random functions that return from inside branches and loops, against an interpreter.

use croqtile::__private::Argument;
use croqtile::Result;
use croqtile::prelude::*;

use crate::random::{Random, for_each_seed, one_in, seeds};
use crate::sources::compiled;
use crate::support::{POISON, filled};

const FUNCTIONS: usize = 12;
const THREADS: usize = 64;
const MODULUS: i32 = 10_007;

/// Each function updates one number, its state, so that a statement which runs after a `return` shows.
enum Stmt {
    Update(i32),
    /// Adds the result of an earlier function, if the test holds.
    Call(usize, Test),
    If(Test, Vec<Stmt>, Vec<Stmt>),
    Foreach(Vec<Stmt>),
    /// A `for` that does not count upwards.
    For(Vec<Stmt>),
    Block(Vec<Stmt>),
    Break,
    Continue,
    Return(i32),
}

enum Test {
    Constant(bool),
    StateDividesBy(i32),
    ThreadBelow(i32),
}

enum Flow {
    Next,
    Break,
    Continue,
    Return(i32),
}

fn test(random: &mut Random) -> Test {
    match random.within(0, 5) {
        0 => Test::Constant(one_in(random, 2)),
        1 => Test::ThreadBelow(random.within(1, 63) as i32),
        _ => Test::StateDividesBy(random.within(2, 4) as i32),
    }
}

/// Statements for the function numbered `function`.
fn body(random: &mut Random, function: usize, depth: u32, is_in_loop: bool) -> Vec<Stmt> {
    let inner = |random: &mut Random, is_in_loop: bool| -> Vec<Stmt> {
        body(random, function, depth + 1, is_in_loop)
    };
    let mut stmts = Vec::new();
    for _ in 0..random.within(i64::from(depth == 0) * 2, 3) {
        stmts.push(match random.within(0, if depth < 3 { 8 } else { 2 }) {
            2 if (1..4).contains(&function) || (function > 0 && one_in(random, 4)) => {
                Stmt::Call(random.within(0, function.min(2) as i64 - 1) as usize, test(random))
            }
            0..=2 => Stmt::Update(random.within(1, 99) as i32),
            3..=5 => Stmt::If(test(random), inner(random, is_in_loop), inner(random, is_in_loop)),
            6 => Stmt::Foreach(inner(random, true)),
            7 => Stmt::For(inner(random, true)),
            _ => Stmt::Block(inner(random, is_in_loop)),
        });
    }
    match random.within(0, 7) {
        0 if is_in_loop => stmts.push(Stmt::Break),
        1 if is_in_loop => stmts.push(Stmt::Continue),
        2 | 3 => stmts.push(Stmt::Return(random.within(1, 99) as i32)),
        _ => {}
    }
    stmts
}

impl Test {
    fn text(&self) -> String {
        match self {
            Test::Constant(truth) => truth.to_string(),
            Test::StateDividesBy(divisor) => format!("state % {divisor} == 0"),
            Test::ThreadBelow(bound) => format!("t < {bound}"),
        }
    }

    fn holds(&self, state: i32, thread: i32) -> bool {
        match *self {
            Test::Constant(truth) => truth,
            Test::StateDividesBy(divisor) => state % divisor == 0,
            Test::ThreadBelow(bound) => thread < bound,
        }
    }
}

fn text(body: &[Stmt]) -> String {
    let line = |stmt: &Stmt| -> String {
        match stmt {
            Stmt::Update(term) => format!("state = (state * 3 + {term}) % {MODULUS};\n"),
            Stmt::Call(callee, test) => {
                format!("{{ more = {} ? function{callee}(state, t) : 1; state += more; }}\n", test.text())
            }
            Stmt::If(test, then, otherwise) => {
                format!("if ({}) {{\n{}}} else {{\n{}}}\n", test.text(), text(then), text(otherwise))
            }
            Stmt::Foreach(body) => format!("foreach i in 3 {{\n{}}}\n", text(body)),
            Stmt::For(body) => format!("for (int left = 3; left > 0; left--) {{\n{}}}\n", text(body)),
            Stmt::Block(body) => format!("{{\n{}}}\n", text(body)),
            Stmt::Break => "break;\n".to_string(),
            Stmt::Continue => "continue;\n".to_string(),
            Stmt::Return(term) => format!("return state % 7 + {term};\n"),
        }
    };
    body.iter().map(line).collect()
}

fn call(functions: &[Vec<Stmt>], function: usize, state: &mut i32, thread: i32) -> i32 {
    if let Flow::Return(result) = run(functions, &functions[function], state, thread) {
        result
    } else {
        thread
    }
}

fn run(functions: &[Vec<Stmt>], body: &[Stmt], state: &mut i32, thread: i32) -> Flow {
    for stmt in body {
        let mut flow = Flow::Next;
        match stmt {
            Stmt::Update(term) => *state = (*state * 3 + term) % MODULUS,
            Stmt::Call(callee, test) => {
                let more =
                    if test.holds(*state, thread) { call(functions, *callee, state, thread) } else { 1 };
                *state += more;
            }
            Stmt::If(test, then, otherwise) => {
                flow =
                    run(functions, if test.holds(*state, thread) { then } else { otherwise }, state, thread);
            }
            Stmt::Foreach(body) | Stmt::For(body) => {
                for _ in 0..3 {
                    match run(functions, body, state, thread) {
                        Flow::Break => break,
                        Flow::Return(result) => return Flow::Return(result),
                        Flow::Next | Flow::Continue => {}
                    }
                }
            }
            Stmt::Block(body) => flow = run(functions, body, state, thread),
            Stmt::Break => flow = Flow::Break,
            Stmt::Continue => flow = Flow::Continue,
            Stmt::Return(term) => flow = Flow::Return(*state % 7 + term),
        }
        if !matches!(flow, Flow::Next) {
            return flow;
        }
    }
    Flow::Next
}

fn check(seed: u64) -> Result<()> {
    let mut random = Random(seed);
    let functions: Vec<Vec<Stmt>> =
        (0..FUNCTIONS).map(|function| body(&mut random, function, 0, false)).collect();
    let mut source = String::new();
    let mut calls = String::new();
    for (at, function) in functions.iter().enumerate() {
        source += &format!(
            "__co__ inline int function{at}(s32& state, int t) {{\n{}return t; }}\n",
            text(function)
        );
        calls +=
            &format!("state = t; y.at(t, {at}, 0) = function{at}(state, t); y.at(t, {at}, 1) = state;\n");
    }
    source += &format!(
        "__co__ void k(s32 [{THREADS}, {FUNCTIONS}, 2] y) {{ parallel t by {THREADS} {{ s32 state;\n{calls} }} }}"
    );
    let mut y = filled(&Device::auto()?, (THREADS, FUNCTIONS, 2), POISON)?;
    compiled(&source).call(&[Argument::tensor_mut(&mut y)])?;
    let mut expected = Vec::new();
    for thread in 0..THREADS as i32 {
        for function in 0..FUNCTIONS {
            let mut state = thread;
            expected.push(call(&functions, function, &mut state, thread));
            expected.push(state);
        }
    }
    assert!(y.to_vec()? == expected, "the results differ for:\n{source}");
    Ok(())
}

#[test]
fn random_functions_return_what_an_interpreter_does() {
    for_each_seed(seeds(3), check);
}
