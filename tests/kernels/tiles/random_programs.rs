//! Random programs of tile operations over odd shapes, at each level, against the model.
//!
//! Each step makes a tile from earlier ones and stores it. All values are integers, so the results must be exact.

use croq_core::{Feature, Options, Target};
use croqtile::__private::Argument;
use croqtile::Result;
use croqtile::prelude::*;

use super::model::{self, Tile};
use crate::architectures::target_has;
use crate::random::{Random, for_each_seed, one_in, pick, seeds};
use crate::sources::compile;
use crate::support::*;

const STEPS: usize = 12;
/// The extents of the first two axes of the inputs.
const PLANES: usize = 3;
const ROWS: usize = 70;
// Each is how the source spells an operation, and what the model does for it.
type Conversion = (&'static str, fn(i32) -> i32);
type Operator = (&'static str, fn(i32, i32) -> i32);
type Reduction = (&'static str, fn(&[i32]) -> i32);

/// The instances of the level, which each compute on other data.
const INSTANCES: usize = 2;
const EXTENTS: [usize; 16] = [1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 32, 33, 40, 64, 100, 136];
/// Each input and each output, by its name and its type.
const INPUTS: [&str; 3] = ["words", "halves", "bytes"];
const OUTPUTS: [Conversion; 3] =
    [("wide", |value| value), ("short", |value| value as i16 as i32), ("tiny", |value| value as i8 as i32)];

/// The value of a tile in each instance.
type Values = [Tile; INSTANCES];

struct Program {
    random: Random,
    /// The most elements in a tile.
    largest: usize,
    inputs: [Tile; 3],
    tiles: Vec<Values>,
    lines: Vec<String>,
    /// For each output, its elements, with the line that stores each.
    expected: [Vec<Option<(i32, usize)>>; 3],
    /// The sums that the atomics add up.
    counts: Vec<i32>,
}

fn list(extents: &[usize]) -> String {
    extents.iter().map(usize::to_string).collect::<Vec<_>>().join(", ")
}

fn each(value: impl FnMut(usize) -> Tile) -> Values {
    std::array::from_fn(value)
}

impl Program {
    fn below(&mut self, count: usize) -> usize {
        self.random.within(0, count as i64 - 1) as usize
    }

    fn shape(&mut self, rank: usize) -> Vec<usize> {
        loop {
            let shape: Vec<usize> = (0..rank).map(|_| pick(&mut self.random, &EXTENTS)).collect();
            if shape.iter().product::<usize>() <= self.largest {
                return shape;
            }
        }
    }

    /// An earlier tile, most often a recent one.
    fn earlier(&mut self) -> (String, Values) {
        let back = self.below(self.tiles.len()).min(self.below(self.tiles.len()));
        let number = self.tiles.len() - 1 - back;
        (format!("t{number}"), self.tiles[number].clone())
    }

    /// A window of an input, which may stick out on any side.
    fn window(&mut self, input: usize, shape: &[usize], fill: i32) -> (String, Values) {
        let source = self.inputs[input].clone();
        let extents = [&vec![1; 3 - shape.len()], shape].concat();
        let column = pick(&mut self.random, &[0, 0, 0, 16, 3, 40, -2]);
        let start = [self.below(2) as i64, self.below(ROWS / 2) as i64, column];
        let mut view = format!(
            "{}.view({}).from({}, {} + me, {})",
            INPUTS[input],
            list(&extents),
            start[0],
            start[1],
            start[2]
        );
        if shape.len() < 3 && shape.iter().all(|&extent| extent > 1) {
            view += ".sqz()";
        }
        let element = |me: usize, at: &[usize]| {
            let at = [&vec![0; 3 - at.len()], at].concat();
            let place = [0, 1, 2]
                .map(|axis| usize::try_from(start[axis] + (at[axis] + me * usize::from(axis == 1)) as i64));
            match place {
                [Ok(a), Ok(b), Ok(c)]
                    if [a, b, c].iter().zip(&source.shape).all(|(at, extent)| at < extent) =>
                {
                    source.at(&[a, b, c])
                }
                _ => fill,
            }
        };
        (view, each(|me| Tile::from_fn(shape, |at| element(me, at))))
    }

    fn load(&mut self, shape: &[usize]) -> (String, Values) {
        let input = self.below(3);
        let fill = pick(&mut self.random, &[0, 0, -5]);
        let (view, values) = self.window(input, shape, fill);
        (format!("__to<s32>({view}.load({fill}).span_as({}))", list(shape)), values)
    }

    /// A tile that stretches to `shape`.
    fn partner(&mut self, shape: &[usize]) -> (String, Values) {
        let fits = |values: &Values| {
            values[0].shape.len() == shape.len()
                && values[0].shape.iter().zip(shape).all(|(&own, &full)| own == full || own == 1)
        };
        let fitting: Vec<usize> = (0..self.tiles.len()).filter(|&number| fits(&self.tiles[number])).collect();
        let own: Vec<usize> =
            shape.iter().map(|&extent| if one_in(&mut self.random, 3) { 1 } else { extent }).collect();
        match self.below(4) {
            0 => {
                let count: usize = own.iter().product();
                let counted = |me: usize| Tile {
                    shape: own.clone(),
                    values: (0..count).map(|at| (3 * at + me) as i32).collect(),
                };
                (format!("(__iota({count}).span_as({}) * 3 + me)", list(&own)), each(counted))
            }
            1 | 2 if !fitting.is_empty() => {
                let number = pick(&mut self.random, &fitting);
                (format!("t{number}"), self.tiles[number].clone())
            }
            _ => self.load(&own),
        }
    }

    fn elementwise(&mut self) -> (String, Values) {
        let forms: [Operator; 6] = [
            ("A + B", i32::wrapping_add),
            ("A * B - B", |a, b| a.wrapping_mul(b).wrapping_sub(b)),
            ("A ^ (B >> 1)", |a, b| a ^ (b >> 1)),
            ("__max(A, B)", i32::max),
            ("A < B || A == 3 ? A : -B", |a, b| if a < b || a == 3 { a } else { b.wrapping_neg() }),
            ("B > 0 ? A / B : 7", |a, b| if b > 0 { a / b } else { 7 }),
        ];
        let (form, model) = pick(&mut self.random, &forms);
        let (a, left) = self.earlier();
        let (b, right) = self.partner(&left[0].shape);
        (form.replace('A', &a).replace('B', &b), each(|me| left[me].zip(&right[me], model)))
    }

    fn reduction(&mut self) -> (String, Values) {
        let methods: [Reduction; 4] =
            [("sum", model::sum), ("max", model::max), ("min", model::min), ("argmax", model::argmax)];
        let (method, combine) = pick(&mut self.random, &methods);
        let (name, source) = self.earlier();
        let axis = self.below(source[0].shape.len());
        match self.below(4) {
            0 => {
                let shifted = |me: usize| {
                    let number = combine(&source[me].values);
                    source[me].map(|value| value.wrapping_sub(number))
                };
                (format!("{name} - {name}.{method}()"), each(shifted))
            }
            1 => (
                format!("{name} - {name}.{method}({axis})"),
                each(|me| source[me].zip(&source[me].reduce(axis, combine), i32::wrapping_sub)),
            ),
            _ => (format!("{name}.{method}({axis})"), each(|me| source[me].reduce(axis, combine))),
        }
    }

    fn scan(&mut self) -> (String, Values) {
        let (name, source) = self.earlier();
        let axis = self.below(source[0].shape.len());
        let prefix = |me: usize| {
            Tile::from_fn(&source[me].shape, |at| model::sum(&source[me].line(axis, at)[..=at[axis]]))
        };
        (format!("{name}.cumsum({axis})"), each(prefix))
    }

    fn rearrangement(&mut self) -> (String, Values) {
        let (name, source) = self.earlier();
        let old = source[0].shape.clone();
        match self.below(4) {
            0 if old.len() > 1 => (format!("{name}.transp()"), each(|me| source[me].transposed())),
            1 => {
                let shape: Vec<usize> = old
                    .iter()
                    .map(|&extent| pick(&mut self.random, &[extent, extent.div_ceil(2), extent.div_ceil(3)]))
                    .collect();
                let start: Vec<usize> = old
                    .iter()
                    .zip(&shape)
                    .map(|(old, new)| (old - new) / pick(&mut self.random, &[1, 2, 1000]))
                    .collect();
                let moved =
                    |at: &[usize]| at.iter().zip(&start).map(|(at, start)| at + start).collect::<Vec<_>>();
                let slice = |me: usize| Tile::from_fn(&shape, |at| source[me].at(&moved(at)));
                (format!("{name}.view({}).from({})", list(&shape), list(&start)), each(slice))
            }
            2 => {
                // Through narrower elements and back, with each of them complemented.
                let narrow = pick(&mut self.random, &["u16", "u8", "u4"]);
                let text = format!("__bitcast<s32>(__to<{narrow}>(~__bitcast<{narrow}>({name})))");
                let has_room = source[0].values.len() * 8 <= 2 * self.largest;
                (if has_room { text } else { format!("~{name}") }, each(|me| source[me].map(|value| !value)))
            }
            _ => {
                let mut left = source[0].values.len();
                let mut shape = Vec::new();
                for _ in 0..self.below(3) {
                    let divisors: Vec<usize> = (1..=left).filter(|divisor| left % divisor == 0).collect();
                    shape.push(pick(&mut self.random, &divisors));
                    left /= shape[shape.len() - 1];
                }
                shape.push(left);
                (
                    format!("{name}.span_as({})", list(&shape)),
                    each(|me| Tile { shape: shape.clone(), ..source[me].clone() }),
                )
            }
        }
    }

    /// A gather, with an atomic that counts its rows.
    fn gather(&mut self) -> (String, Values) {
        let (a, rows) = self.earlier();
        let (b, columns) = self.partner(&rows[0].shape);
        let source = self.inputs[0].clone();
        let element = |row: i32, column: i32| source.at(&[1, (row & 63) as usize, (column & 31) as usize]);
        for me in 0..INSTANCES {
            for (&row, &weight) in
                rows[me].values.iter().zip(&rows[me].zip(&columns[me], |_, column| column).values)
            {
                let count = &mut self.counts[(row & 63) as usize];
                *count = count.wrapping_add(weight);
            }
        }
        self.lines.push(format!("__atomic_add(counts.at({a} & 63), {b});"));
        (format!("words.at(1, {a} & 63, {b} & 31)"), each(|me| rows[me].zip(&columns[me], element)))
    }

    /// A gather of parts of rows, at any alignment.
    fn gather_of_rows(&mut self) -> (String, Values) {
        let (name, indices) = self.earlier();
        let count = indices[0].values.len().min(12);
        let input = self.below(3);
        let source = self.inputs[input].clone();
        let first = pick(&mut self.random, &[0, 0, 3, 4]);
        let length = pick(&mut self.random, &[6, 16, 32, 33]);
        let rows =
            format!("{name}.span_as({}).view({count}).span_as({count}, 1) & 63", indices[0].values.len());
        let text = format!(
            "__to<s32>({}.at(2, {rows}, {first} + __iota({length}).span_as(1, {length})))",
            INPUTS[input]
        );
        let element = |me: usize, at: &[usize]| {
            source.at(&[2, (indices[me].values[at[0]] & 63) as usize, first + at[1]])
        };
        (text, each(|me| Tile::from_fn(&[count, length], |at| element(me, at))))
    }

    /// A `frag` that a loop and an `apply` update.
    fn accumulation(&mut self) -> (String, Values) {
        let (a, start) = self.earlier();
        let shape = start[0].shape.clone();
        let (b, step) = self.partner(&shape);
        let name = format!("m{}", self.tiles.len());
        self.lines.push(format!("frag s32 [{}] {name}{{1}}; {name} += {a};", list(&shape)));
        self.lines.push(format!("foreach turn in 2 + me {name} = {name} * 3 + {b};"));
        let updated = |me: usize| {
            let first = start[me].map(|value| value.wrapping_add(1));
            (0..2 + me).fold(first, |tile, _| {
                tile.zip(&step[me], |old, step| old.wrapping_mul(3).wrapping_add(step))
            })
        };
        let mut values = each(updated);
        if shape.len() == 2 && one_in(&mut self.random, 2) {
            self.lines
                .push(format!("apply {{i, j}} in {name}.span if (i > j) {name}.at(i, j) += 5 * i - j;"));
            let extra =
                Tile::from_fn(&shape, |at| if at[0] > at[1] { (5 * at[0] - at[1]) as i32 } else { 0 });
            values = each(|me| values[me].zip(&extra, i32::wrapping_add));
        }
        (name, values)
    }

    /// An operand of `[outer, k]` in the type `ty`, in either order. It is a tile, or a view if it may be one.
    fn operand(&mut self, outer: usize, k: usize, ty: &str) -> (String, &'static str, Values) {
        let is_transposed = one_in(&mut self.random, 3);
        let shape = if is_transposed { [k, outer] } else { [outer, k] };
        let input = ["", "f16", "s8"].iter().position(|known| *known == ty).filter(|_| outer > 1 && k > 1);
        let (text, values) = match input.filter(|_| !one_in(&mut self.random, 3)) {
            Some(input) => self.window(input, &shape, 0),
            None => {
                let (tile, values) = match self.tiles.iter().position(|values| values[0].shape == shape) {
                    Some(number) => (format!("t{number}"), self.tiles[number].clone()),
                    None => self.load(&shape),
                };
                (format!("__to<{ty}>({tile} % 4)"), each(|me| values[me].map(|value| value % 4)))
            }
        };
        if is_transposed { (text, "col", each(|me| values[me].transposed())) } else { (text, "row", values) }
    }

    fn multiply(&mut self) -> (String, Values) {
        let (_, recent) = self.earlier();
        let [rows, k, columns] = loop {
            let [rows, k] = if let ([rows, k], false) = (&recent[0].shape[..], one_in(&mut self.random, 3)) {
                [*rows, *k]
            } else {
                self.shape(2).try_into().unwrap()
            };
            let columns = pick(&mut self.random, &EXTENTS);
            if rows.max(k) <= 136 && rows.max(k) * columns <= self.largest {
                break [rows, k, columns];
            }
        };
        let narrowest = if target_has(Feature::Fp8Mma) { "f8_e4m3" } else { "s8" };
        let ty = pick(&mut self.random, &["f16", "f16", "bf16", "s8", "f32", narrowest]);
        let (a, a_order, left) = self.operand(rows, k, ty);
        let (b, b_order, right) = self.operand(columns, k, ty);
        let name = format!("m{}", self.tiles.len());
        let sum_type = if ty == "s8" { "s32" } else { "f32" };
        // Inside a `group`, an accumulator with no shape would be one of the explicit style, as would one of 8n columns.
        if self.largest < 4096 && columns % 8 == 0 {
            return self.elementwise();
        }
        self.lines.push(format!("frag {sum_type} [{rows}, {columns}] {name}{{2}};"));
        self.lines.push(format!("foreach turn in 1 + me mma.{a_order}.{b_order} {name}, {a}, {b};"));
        (
            format!("__to<s32>({name})"),
            each(|me| left[me].product(&right[me]).map(|sum| 2 + sum * (1 + me as i32))),
        )
    }

    /// Names a tile, and stores it at any alignment, or scatters it backwards.
    fn define(&mut self, (text, values): (String, Values)) {
        let name = format!("t{}", self.tiles.len());
        let output = self.below(3);
        let (target, narrowed) = OUTPUTS[output];
        let count = values[0].values.len();
        let shape = list(&values[0].shape);
        let alignment = pick(&mut self.random, &[1, 16]);
        let start = (self.expected[output].len() + 1).next_multiple_of(alignment);
        let is_scattered = one_in(&mut self.random, 6);
        let store = match is_scattered {
            true => format!(
                "{target}.at({start} + me * {count} + {count} - 1 - __iota({count}).span_as({shape})) = {name}"
            ),
            false => {
                format!("{target}.view({count}).from({start} + me * {count}).span_as({shape}).store({name})")
            }
        };
        self.lines.push(format!("{name} = {text}; {store};"));
        self.expected[output].resize(start, None);
        for tile in &values {
            let mut stored: Vec<_> =
                tile.values.iter().map(|&value| Some((narrowed(value), self.lines.len() - 1))).collect();
            if is_scattered {
                stored.reverse();
            }
            self.expected[output].extend(stored);
        }
        self.tiles.push(values);
    }

    fn step(&mut self) {
        let defined = match self.below(12) {
            choice if choice == 0 || self.tiles.is_empty() => {
                let rank = 1 + self.below(3);
                let shape = self.shape(rank);
                self.load(&shape)
            }
            1 | 2 => self.elementwise(),
            3 | 4 => self.reduction(),
            5 => self.scan(),
            6 | 7 => self.rearrangement(),
            8 => self.gather(),
            9 => self.accumulation(),
            10 => self.gather_of_rows(),
            _ => self.multiply(),
        };
        self.define(defined);
    }
}

fn check(seed: u64) -> Result<()> {
    let mut random = Random(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let (header, largest) = match seed % 4 {
        0 => ("parallel by 1 : block, me by 2 : group".to_string(), 512),
        1 => ("parallel by 1 : block, me by 2 : group-4".to_string(), 2048),
        2 => ("parallel me by 2 : block".to_string(), 4800),
        _ => (
            format!("[[threads({})]] parallel me by 2 : block", pick(&mut random, &[64, 96, 128, 256, 384])),
            4096,
        ),
    };
    let columns = pick(&mut random, &[37, 48, 64, 152]);
    // The sums of products of the narrow inputs are exact in every type.
    let inputs = [1000, 20, 20]
        .map(|most| Tile::from_fn(&[PLANES, ROWS, columns], |_| random.within(-most, most) as i32));
    let extent = if one_in(&mut random, 2) { "N".to_string() } else { columns.to_string() };
    let capability = pick(&mut random, &[89, 90, 90]);
    let mut program = Program {
        random,
        largest,
        inputs,
        tiles: Vec::new(),
        lines: Vec::new(),
        expected: Default::default(),
        counts: vec![0; 64],
    };
    for _ in 0..STEPS {
        program.step();
    }
    let lengths = program.expected.each_ref().map(|expected| expected.len() + 3);
    let text = format!(
        "__co__ void random_tiles(s32 [{PLANES}, {ROWS}, {extent}] words, f16 [{PLANES}, {ROWS}, {extent}] halves, \
         s8 [{PLANES}, {ROWS}, {extent}] bytes, s32 [{}]& wide, s16 [{}]& short, s8 [{}]& tiny, s32 [64]& counts) {{\n{header} {{\n{}\n}} }}",
        lengths[0],
        lengths[1],
        lengths[2],
        program.lines.join("\n")
    );
    let options = Options { target: Target::of(capability).unwrap(), ..Options::default() };
    let function =
        compile(&text, &options).unwrap_or_else(|error| panic!("seed {seed}: {error}\nin:\n{text}"));
    let device = gpu_or_checker(function)?;
    let shape = shape![PLANES, ROWS, columns];
    let [words, halves, bytes] = program.inputs.each_ref().map(|input| input.values.iter().copied());
    let words = Tensor::from_slice(&device, shape, &words.collect::<Vec<i32>>())?;
    let halves = Tensor::from_slice(
        &device,
        shape,
        &halves.map(|value| f16::from_f32(value as f32)).collect::<Vec<_>>(),
    )?;
    let bytes = Tensor::from_slice(&device, shape, &bytes.map(|value| value as i8).collect::<Vec<_>>())?;
    const UNWRITTEN: i8 = -99;
    let mut wide = filled(&device, shape![lengths[0]], i32::from(UNWRITTEN))?;
    let mut short = filled(&device, shape![lengths[1]], i16::from(UNWRITTEN))?;
    let mut tiny = filled(&device, shape![lengths[2]], UNWRITTEN)?;
    let mut counts = filled(&device, shape![64], 0)?;
    let outcome = function.call(&[
        Argument::tensor(&words),
        Argument::tensor(&halves),
        Argument::tensor(&bytes),
        Argument::tensor_mut(&mut wide),
        Argument::tensor_mut(&mut short),
        Argument::tensor_mut(&mut tiny),
        Argument::tensor_mut(&mut counts),
    ]);
    let wide = outcome
        .and_then(|_| wide.to_vec())
        .unwrap_or_else(|error| panic!("seed {seed}: {error}\nin:\n{text}"));
    let outputs = [
        wide,
        short.to_vec()?.into_iter().map(i32::from).collect(),
        tiny.to_vec()?.into_iter().map(i32::from).collect(),
    ];
    let mut wrong = Vec::new();
    for (output, expected) in outputs.iter().zip(&program.expected) {
        for (at, &actual) in output.iter().enumerate() {
            let (value, line) = expected.get(at).copied().flatten().unwrap_or((UNWRITTEN.into(), usize::MAX));
            wrong.extend((actual != value).then_some((line, at, actual, value)));
        }
    }
    if let Some((line, at, actual, value)) = wrong.into_iter().min() {
        panic!(
            "seed {seed}: element {at} is {actual}, not {value}, after {:?} in:\n{text}",
            program.lines.get(line)
        );
    }
    assert_eq!(counts.to_vec()?, program.counts, "seed {seed}:\n{text}");
    Ok(())
}

#[test]
fn random_tile_programs_agree_with_the_model() {
    for_each_seed(seeds(8), check);
}
