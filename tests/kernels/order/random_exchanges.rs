//! Random exchanges between threads, under guards, loops and jumps, against a model that runs each statement for all
//! the threads of a block before it starts the next.

use std::fmt::Write;
use std::rc::Rc;

use croqtile::__private::Argument;
use croqtile::Result;
use croqtile::prelude::*;

use crate::random::{Random, for_each_seed, one_in, pick, seeds};
use crate::sources::compiled;
use crate::support::{POISON, filled, gpu_or_checker, integers};

/// Each function has this many programs, one to a launch.
const PROGRAMS: usize = 8;
const BLOCKS: usize = 2;
const BUFFERS: [&str; 3] = ["first.at(", "second.at(", "g.at(PROGRAM, b, "];

/// What a thread can see.
struct Thread<'a> {
    block: i64,
    index: i64,
    /// The index of the innermost loop.
    iteration: i64,
    value: i32,
    input: i32,
    buffers: &'a [Vec<i32>; 3],
}

/// An expression, as text and as the model works it out.
#[derive(Clone)]
struct Term<T>(String, Rc<dyn Fn(&Thread) -> T>);

fn term<T>(text: String, model: impl Fn(&Thread) -> T + 'static) -> Term<T> {
    Term(text, Rc::new(model))
}

#[derive(Clone)]
struct Element(usize, Term<i64>);

impl Element {
    fn text(&self) -> String {
        format!("{}{})", BUFFERS[self.0], self.1.0)
    }

    fn read(&self, thread: &Thread) -> i32 {
        thread.buffers[self.0][self.1.1(thread) as usize]
    }
}

enum Statement {
    Load(Element),
    Store(Element, Option<Element>),
    AtomicAdd(Element),
    If(Term<bool>, Vec<Statement>, Vec<Statement>),
    Loop(String, Term<i64>, Vec<Statement>),
    Jump(Jump),
}

#[derive(Clone, Copy, PartialEq)]
enum Jump {
    Break,
    Continue,
    Yield,
}

struct Generator {
    random: Random,
    threads: i64,
    /// The argument `n`, which ends inside the last block.
    length: i64,
    /// The indices of the loops around the statement in hand.
    loops: Vec<String>,
}

impl Generator {
    /// An index that differs between any two threads.
    fn permutation(&mut self) -> Term<i64> {
        let threads = self.threads;
        let shift = self.random.within(1, threads - 1);
        let mask = self.random.within(1, (1 << threads.trailing_zeros()) - 1);
        match (self.random.within(0, 6), self.loops.last()) {
            (0, _) => term(format!("{} - t", threads - 1), move |own| threads - 1 - own.index),
            (1, _) => term(format!("t ^ {mask}"), move |own| own.index ^ mask),
            (2, _) => term(format!("(t + {shift}) % {threads}"), move |own| (own.index + shift) % threads),
            (3, _) => term(format!("t * 7 % {threads}"), move |own| own.index * 7 % threads),
            (4, Some(name)) => term(format!("(t + {name} * {shift}) % {threads}"), move |own| {
                (own.index + own.iteration * shift) % threads
            }),
            _ => term("t".to_string(), |own| own.index),
        }
    }

    fn any_index(&mut self) -> Term<i64> {
        let fixed = self.random.within(0, self.threads - 1);
        match self.random.within(0, 7) {
            0 => term(fixed.to_string(), move |_| fixed),
            1 => term("t >> 1".to_string(), |own| own.index >> 1),
            2 => term("t / 32".to_string(), |own| own.index / 32),
            3 => term("t & 31".to_string(), |own| own.index & 31),
            _ => self.permutation(),
        }
    }

    fn element(&mut self, index: fn(&mut Generator) -> Term<i64>) -> Element {
        Element(self.random.within(0, 2) as usize, index(self))
    }

    fn condition(&mut self) -> Term<bool> {
        let (threads, length) = (self.threads, self.length);
        let limit = self.random.within(1, threads - 1);
        match self.random.within(0, 9) {
            0 => term(format!("t < {limit}"), move |own| own.index < limit),
            1 => term(format!("t / 32 != {}", limit / 32), move |own| own.index / 32 != limit / 32),
            2 => term("t % 3 != 0".to_string(), |own| own.index % 3 != 0),
            3 => term("x.at(b, t) > -500".to_string(), |own| own.input > -500),
            4 => term("(v & 3) != 0".to_string(), |own| own.value & 3 != 0),
            5 => term("b == 1".to_string(), |own| own.block == 1),
            6 => {
                let element = self.element(Generator::any_index);
                term(format!("({} & 3) != 1", element.text()), move |own| element.read(own) & 3 != 1)
            }
            7 => {
                let [left, right] = [self.condition(), self.condition()];
                term(format!("({}) && ({})", left.0, right.0), move |own| left.1(own) && right.1(own))
            }
            _ => term(format!("b * {threads} + t < n"), move |own| own.block * threads + own.index < length),
        }
    }

    fn body(&mut self, depth: i64) -> Vec<Statement> {
        (0..self.random.within(1, 2 + depth)).map(|_| self.statement(depth)).collect()
    }

    fn statement(&mut self, depth: i64) -> Statement {
        match self.random.within(0, if depth == 0 { 10 } else { 16 }) {
            0..=3 => Statement::Load(self.element(Generator::any_index)),
            4..=7 => {
                let added = one_in(&mut self.random, 3).then(|| self.element(Generator::any_index));
                Statement::Store(self.element(Generator::permutation), added)
            }
            8 => Statement::AtomicAdd(self.element(Generator::any_index)),
            9 => {
                let writer = self.random.within(0, self.threads - 1);
                let store = Statement::Store(self.element(Generator::any_index), None);
                Statement::If(
                    term(format!("t == {writer}"), move |own| own.index == writer),
                    vec![store],
                    vec![],
                )
            }
            10 => {
                let jump = if self.loops.is_empty() {
                    Jump::Yield
                } else {
                    pick(&mut self.random, &[Jump::Continue, Jump::Break, Jump::Yield])
                };
                Statement::If(self.condition(), vec![], vec![Statement::Jump(jump)])
            }
            11..=14 => {
                let otherwise = if one_in(&mut self.random, 3) { self.body(depth - 1) } else { vec![] };
                Statement::If(self.condition(), self.body(depth - 1), otherwise)
            }
            _ => {
                let (fixed, length) = (self.random.within(2, 3), self.length);
                let trips = match self.random.within(0, 4) {
                    0 => term("n % 2 + 2".to_string(), move |_| length % 2 + 2),
                    1 => term("t % 3".to_string(), |own| own.index % 3),
                    2 => term("t / 32 % 2 + 1".to_string(), |own| own.index / 32 % 2 + 1),
                    _ => term(fixed.to_string(), move |_| fixed),
                };
                let name = format!("i{}", self.loops.len());
                self.loops.push(name.clone());
                let body = self.body(depth - 1);
                self.loops.pop();
                Statement::Loop(format!("foreach {name} in {}", trips.0), trips, body)
            }
        }
    }
}

fn print(body: &[Statement]) -> String {
    let line = |statement: &Statement| match statement {
        Statement::Load(element) => format!("v = v * 3 + {};\n", element.text()),
        Statement::Store(target, None) => format!("{} = v;\n", target.text()),
        Statement::Store(target, Some(added)) => format!("{} = v + {};\n", target.text(), added.text()),
        Statement::AtomicAdd(target) => format!("__atomic_add({}, v);\n", target.text()),
        Statement::If(test, then, otherwise) if then.is_empty() => {
            format!("if (!({})) {{\n{}}}\n", test.0, print(otherwise))
        }
        Statement::If(test, then, otherwise) => {
            format!("if ({}) {{\n{}}} else {{\n{}}}\n", test.0, print(then), print(otherwise))
                .replace(" else {\n}", "")
        }
        Statement::Loop(header, _, body) => format!("{header} {{\n{}}}\n", print(body)),
        Statement::Jump(Jump::Break) => "break;\n".to_string(),
        Statement::Jump(Jump::Continue) => "continue;\n".to_string(),
        Statement::Jump(Jump::Yield) => "yield;\n".to_string(),
    };
    body.iter().map(line).collect()
}

/// One block of the model.
struct Block<'a> {
    index: i64,
    inputs: &'a [i32],
    values: Vec<i32>,
    buffers: [Vec<i32>; 3],
    /// The jump that each thread has taken, if it is idle.
    jumps: Vec<Option<Jump>>,
}

impl Block<'_> {
    fn thread(&self, index: usize, iteration: i64) -> Thread<'_> {
        let (value, input) = (self.values[index], self.inputs[index]);
        Thread { block: self.index, index: index as i64, iteration, value, input, buffers: &self.buffers }
    }

    fn run(&mut self, body: &[Statement], threads: &[usize], iteration: i64) {
        for statement in body {
            let active: Vec<usize> =
                threads.iter().copied().filter(|own| self.jumps[*own].is_none()).collect();
            match statement {
                Statement::Load(element) => {
                    for own in active {
                        let read = element.read(&self.thread(own, iteration));
                        self.values[own] = self.values[own].wrapping_mul(3).wrapping_add(read);
                    }
                }
                Statement::Store(target, added) => {
                    let write = |own: &usize| {
                        let thread = self.thread(*own, iteration);
                        let added = added.as_ref().map_or(0, |added| added.read(&thread));
                        (target.1.1(&thread) as usize, thread.value.wrapping_add(added))
                    };
                    for (place, value) in active.iter().map(write).collect::<Vec<_>>() {
                        self.buffers[target.0][place] = value;
                    }
                }
                Statement::AtomicAdd(target) => {
                    for own in active {
                        let place = target.1.1(&self.thread(own, iteration)) as usize;
                        self.buffers[target.0][place] =
                            self.buffers[target.0][place].wrapping_add(self.values[own]);
                    }
                }
                Statement::If(test, then, otherwise) => {
                    let (passing, failing): (Vec<usize>, Vec<usize>) =
                        active.iter().partition(|own| test.1(&self.thread(**own, iteration)));
                    self.run(then, &passing, iteration);
                    self.run(otherwise, &failing, iteration);
                }
                Statement::Loop(_, trips, body) => {
                    let trips: Vec<i64> =
                        (0..self.values.len()).map(|own| trips.1(&self.thread(own, 0))).collect();
                    for iteration in 0..3 {
                        let running: Vec<usize> =
                            active.iter().copied().filter(|own| iteration < trips[*own]).collect();
                        self.run(body, &running, iteration);
                        for own in running {
                            self.jumps[own].take_if(|jump| *jump == Jump::Continue);
                        }
                    }
                    for own in active {
                        self.jumps[own].take_if(|jump| *jump == Jump::Break);
                    }
                }
                Statement::Jump(jump) => active.into_iter().for_each(|own| self.jumps[own] = Some(*jump)),
            }
        }
    }
}

fn check(seed: u64) -> Result<()> {
    let mut random = Random(seed);
    let threads = pick(&mut random, &[32, 64, 96, 128, 160, 256]);
    let length = threads + random.within(1, threads);
    let mut generator = Generator { random, threads, length, loops: Vec::new() };
    let own_element =
        |buffer: usize| Statement::Load(Element(buffer, term("t".to_string(), |own| own.index)));
    let mut programs = Vec::new();
    let mut text = format!(
        "__co__ void k(s32 [{BLOCKS}, {threads}] x, s32 [{PROGRAMS}, {BLOCKS}, {threads}]& g, s32 [{PROGRAMS}, {BLOCKS}, {threads}]& y, int n) {{\n"
    );
    for program in 0..PROGRAMS {
        let mut body: Vec<Statement> = (0..5).map(|_| generator.statement(3)).collect();
        body.extend([own_element(0), own_element(1)]);
        let levels = if one_in(&mut generator.random, 2) {
            format!("parallel t by {threads} : thread {{")
        } else {
            format!("parallel w by {} : group, lane by 32 : thread {{ t = w # lane;", threads / 32)
        };
        let statements = print(&body).replace("PROGRAM", &program.to_string());
        writeln!(
            text,
            "parallel b by {BLOCKS} : block {{ shared s32 [{threads}] first{{1}}, second{{2}};\n{levels}\ns32 v = x.at(b, t);\n{statements}y.at({program}, b, t) = v; }} }}"
        )
        .expect("a string takes any text");
        programs.push(body);
    }
    text.push('}');

    let function = compiled(&text);
    let device = gpu_or_checker(function)?;
    let threads = threads as usize;
    let (x, inputs) = integers(&device, shape![BLOCKS, threads], seed)?;
    let mut g = filled(&device, shape![PROGRAMS, BLOCKS, threads], 3)?;
    let mut y = filled(&device, shape![PROGRAMS, BLOCKS, threads], POISON)?;
    let outcome = function.call(&[
        Argument::tensor(&x),
        Argument::tensor_mut(&mut g),
        Argument::tensor_mut(&mut y),
        Argument::scalar(length as i32),
    ]);
    let results = outcome.and_then(|()| Ok((g.to_vec()?, y.to_vec()?)));
    let (globals, outputs) = results.unwrap_or_else(|error| panic!("seed {seed}: {error}\n{text}"));
    for (row, (global, output)) in globals.chunks(threads).zip(outputs.chunks(threads)).enumerate() {
        let inputs = &inputs[row % BLOCKS * threads..][..threads];
        let mut block = Block {
            index: (row % BLOCKS) as i64,
            inputs,
            values: inputs.to_vec(),
            buffers: [1, 2, 3].map(|fill| vec![fill; threads]),
            jumps: vec![None; threads],
        };
        block.run(&programs[row / BLOCKS], &(0..threads).collect::<Vec<usize>>(), 0);
        let expected =
            super::expected(threads, |own| block.jumps[own].is_none().then_some(block.values[own]));
        assert!(
            output == expected && global == block.buffers[2],
            "seed {seed}: launch {} is wrong with n = {length}\n{text}",
            row / BLOCKS
        );
    }
    Ok(())
}

#[test]
fn exchanges_under_random_guards_match_a_model() {
    for_each_seed(seeds(4), check);
}
