//! Random integer expressions over every type, operator and builtin, against [`super::model`].

use croqtile::__private::Argument;
use croqtile::prelude::*;
use croqtile::{Element, Result};

use super::model::{Kind, Node, S32, S64, THREADS, Ty, U64};
use crate::random::{Random, for_each_seed, seeds};
use crate::sources::compiled;
use crate::support::{POISON, filled};

const EXPRESSIONS: usize = 120;
const CALLS: usize = 3;
const ARGUMENTS: [&str; 3] = ["a", "b", "c"];
const OPERATORS: &str =
    "+ + - - * * * / % & | ^ << >> < <= > >= == != && || __min __max cdiv __alignup __aligndown";

fn types() -> Vec<Ty> {
    [8, 16, 32, 64]
        .into_iter()
        .flat_map(|bits| [true, false].map(|is_signed| Ty { bits, is_signed }))
        .collect()
}

/// `operand`, unless it divides and `test` is never `truth`. Where no call goes, the compiler may be right
/// that a divisor is zero, as in `b ? 1 : a / b`.
fn reachable(operand: Node, test: &Node, truth: bool) -> Option<Node> {
    let divides = ["/", "%", "cdiv", "__align"].iter().any(|op| operand.text.contains(op));
    (!divides || test.values.iter().any(|&value| (value != 0) == truth)).then_some(operand)
}

struct Generator {
    random: Random,
    /// The `int` arguments of each call. Those of the first are small.
    arguments: [[i128; 3]; CALLS],
    /// For each type, the element of each thread in each call.
    data: Vec<Vec<i128>>,
    /// The most that an index may reach in the first call, which decides between 32-bit and 64-bit code.
    first_limit: i128,
    /// Definitions before the launch, and at its start.
    on_host: String,
    on_device: String,
    names: usize,
}

impl Generator {
    fn new(seed: u64) -> Generator {
        let mut generator = Generator {
            random: Random(seed),
            arguments: Default::default(),
            data: Vec::new(),
            first_limit: if seed.is_multiple_of(2) { 1 << 24 } else { S64.greatest() },
            on_host: String::new(),
            on_device: String::new(),
            names: 0,
        };
        for call in 0..CALLS {
            for argument in 0..ARGUMENTS.len() {
                let is_small = call == 0 || argument == 2;
                generator.arguments[call][argument] =
                    if is_small { generator.random.within(-9, 20).into() } else { generator.edge(S32) };
            }
        }
        for ty in types() {
            let values = (0..CALLS * THREADS).map(|_| generator.edge(ty)).collect();
            generator.data.push(values);
        }
        generator
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.within(0, choices.len() as i64 - 1) as usize].clone()
    }

    /// A value of `ty` that is not zero, and most often near zero, a limit or a power of two.
    fn edge(&mut self, ty: Ty) -> i128 {
        let near = i128::from(self.random.within(-2, 2));
        let value = match self.random.within(0, 5) {
            0 => ty.least() + near.abs(),
            1 => ty.greatest() - near.abs(),
            2 => (1 << self.pick(&[7, 8, 15, 16, 24, 31, 32, 40, 53, 62])) * self.pick(&[1, -1]) + near,
            3 => near,
            4 => self.random.within(-70, 70).into(),
            _ => (0..3).fold(0, |bits, _| bits << 22 | i128::from(self.random.within(0, (1 << 22) - 1))),
        };
        if ty.wrap(value) == 0 { ty.wrap(-1) } else { ty.wrap(value) }
    }

    fn any_type(&mut self) -> Ty {
        let any = self.pick(&types());
        self.pick(&[any, S64])
    }

    fn index(text: String, value: impl Fn(usize, usize) -> i128) -> Node {
        let values: Vec<i128> = (0..CALLS * THREADS).map(|at| value(at / THREADS, at % THREADS)).collect();
        let sizes =
            values.chunks(THREADS).map(|call| call.iter().map(|value| value.abs()).max().unwrap()).collect();
        Node { text, kind: Kind::Leaf, values, sizes }
    }

    fn leaf(&mut self, is_on_host: bool, takes_data: bool) -> Node {
        match self.random.within(0, if takes_data { 9 } else { 5 }) {
            0 | 1 => {
                let argument = self.random.within(0, 2) as usize;
                Generator::index(ARGUMENTS[argument].to_string(), |call, _| self.arguments[call][argument])
            }
            2 if !is_on_host => Generator::index("t".to_string(), |_, thread| thread as i128),
            2 | 3 => {
                let value = self.random.within(-8, 33);
                Generator::index(format!("({value})"), |_, _| value.into())
            }
            4 | 5 => {
                let value = self.edge(S64).max(-S64.greatest());
                let is_hex = value > 0 && self.random.within(0, 1) == 0;
                Generator::index(if is_hex { format!("{value:#x}") } else { format!("({value})") }, |_, _| {
                    value
                })
            }
            6 => {
                let (suffix, ty) =
                    self.pick(&[("u", Ty { is_signed: false, ..S32 }), ("ll", S64), ("ull", U64)]);
                let value = self.edge(ty).abs().min(ty.greatest());
                let literal = Generator::index(format!("{value}{suffix}"), |_, _| value);
                Node { text: literal.text.clone(), ..literal.cast(ty) }
            }
            _ => {
                let at = self.random.within(0, 7) as usize;
                let text = format!("x_{}.at(call_number, t)", types()[at].name());
                Node {
                    text,
                    kind: Kind::Data(types()[at]),
                    values: self.data[at].clone(),
                    sizes: vec![0; CALLS],
                }
            }
        }
    }

    fn attempt(&mut self, depth: u32, is_on_host: bool, takes_data: bool) -> Option<Node> {
        let form = self.random.within(0, 19);
        if depth == 0 || form == 0 {
            return Some(self.leaf(is_on_host, takes_data));
        }
        let operand = |this: &mut Generator| {
            let takes_data = takes_data && this.random.within(0, 2) > 0;
            this.node(depth - 1, is_on_host, takes_data)
        };
        let first = operand(self);
        let target = self.any_type();
        Some(match form {
            1 => first.unary(self.pick(&["-", "~"])),
            2 if takes_data => first.cast(target),
            3 if takes_data => {
                first.maths(self.pick(&["__fabs", "__sign", "__floor", "__ceil", "__round"]), target)
            }
            4 if takes_data => first.unary("!"),
            5 | 6 => {
                let yes = reachable(operand(self), &first, true)?;
                let no = reachable(operand(self), &first, false)?;
                first.select(&yes, &no, target)
            }
            _ => {
                let op = self.pick(&OPERATORS.split(' ').collect::<Vec<&str>>());
                let second = match op {
                    "&&" | "||" => reachable(operand(self), &first, op == "&&")?,
                    _ => operand(self),
                };
                first.binary(op, &second, target)?
            }
        })
    }

    fn node(&mut self, depth: u32, is_on_host: bool, takes_data: bool) -> Node {
        let moves_to_host = !is_on_host && !takes_data && self.random.within(0, 3) == 0;
        let node = loop {
            let Some(node) = self.attempt(depth, is_on_host || moves_to_host, takes_data) else { continue };
            let fits = node.sizes.iter().all(|&size| size <= S64.greatest());
            if fits && (node.sizes[0] <= self.first_limit || node.kind == Kind::Leaf) {
                break node;
            }
        };
        if depth == 0 || !(moves_to_host || self.random.within(0, 4) == 0) {
            return node;
        }
        self.names += 1;
        let name = format!("v{}", self.names);
        let place = if is_on_host || moves_to_host { &mut self.on_host } else { &mut self.on_device };
        *place += &format!("{name} = {};\n", node.text);
        Node { text: name, ..node }
    }

    fn tensor<T: Element + TryFrom<i128>>(
        &self,
        device: &Device,
        at: usize,
    ) -> Result<Tensor<T, (usize, usize)>> {
        let values: Vec<T> = self.data[at].iter().filter_map(|&value| T::try_from(value).ok()).collect();
        Tensor::from_slice(device, (CALLS, THREADS), &values)
    }
}

fn check(seed: u64) -> Result<()> {
    let mut generator = Generator::new(seed);
    let mut nodes = Vec::new();
    while nodes.len() < EXPRESSIONS {
        let node = generator.node(1 + nodes.len() as u32 % 3, false, nodes.len() % 4 > 0);
        if node.sizes[0] <= generator.first_limit {
            nodes.push(node);
        }
    }
    let params: String =
        types().iter().map(|ty| format!("{0} [{CALLS}, {THREADS}] x_{0}, ", ty.name())).collect();
    let stores: String =
        nodes.iter().enumerate().map(|(at, node)| format!("y.at({at}, t) = {};\n", node.text)).collect();
    let text = format!(
        "__co__ void integers({params}s64 [{EXPRESSIONS}, {THREADS}] y, int a, int b, int c, int call_number) {{\n\
         {}parallel t by {THREADS} : thread {{\n{}{stores}}} }}",
        generator.on_host, generator.on_device
    );
    let function = compiled(&text);
    let device = Device::auto()?;
    let signed_8 = generator.tensor::<i8>(&device, 0)?;
    let unsigned_8 = generator.tensor::<u8>(&device, 1)?;
    let signed_16 = generator.tensor::<i16>(&device, 2)?;
    let unsigned_16 = generator.tensor::<u16>(&device, 3)?;
    let signed_32 = generator.tensor::<i32>(&device, 4)?;
    let unsigned_32 = generator.tensor::<u32>(&device, 5)?;
    let signed_64 = generator.tensor::<i64>(&device, 6)?;
    let unsigned_64 = generator.tensor::<u64>(&device, 7)?;
    for (call, [a, b, c]) in generator.arguments.into_iter().enumerate() {
        let mut y = filled(&device, shape![EXPRESSIONS, THREADS], i64::from(POISON))?;
        let outcome = function.call(&[
            Argument::tensor(&signed_8),
            Argument::tensor(&unsigned_8),
            Argument::tensor(&signed_16),
            Argument::tensor(&unsigned_16),
            Argument::tensor(&signed_32),
            Argument::tensor(&unsigned_32),
            Argument::tensor(&signed_64),
            Argument::tensor(&unsigned_64),
            Argument::tensor_mut(&mut y),
            Argument::scalar(a as i32),
            Argument::scalar(b as i32),
            Argument::scalar(c as i32),
            Argument::scalar(call as i32),
        ]);
        let context = format!("seed {seed}, with a = {a}, b = {b} and c = {c}");
        let actual =
            outcome.and_then(|_| y.to_vec()).unwrap_or_else(|error| panic!("{context}: {error}\n{text}"));
        for (node, row) in nodes.iter().zip(actual.chunks(THREADS)) {
            let expected: Vec<i64> =
                node.values[call * THREADS..][..THREADS].iter().map(|&value| value as i64).collect();
            assert_eq!(row, expected, "{context}: {}\n{text}", node.text);
        }
    }
    Ok(())
}

#[test]
fn random_integer_expressions_match_a_model() {
    for_each_seed(seeds(4), check);
}
