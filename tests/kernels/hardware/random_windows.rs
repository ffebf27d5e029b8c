//! Random TMA loads and stores through ragged windows, of every rank and element size, against plain Rust.
//!
//! A program's copies share their buffers and the tensor `y`, and some are made by threads, so it also needs every
//! barrier, wait and proxy fence between them.

use std::fmt::Debug;

use croqtile::__private::Argument;
use croqtile::prelude::*;
use croqtile::{Element, Result, Shape};

use super::{for_each_seed, gpu_or_checker, one_in, pick};
use crate::random::{Random, seeds};
use crate::sources::compiled;
use crate::support::filled;

const ROUNDS: usize = 10;
/// Both are outside the values of `x`.
const POISON: i64 = 125;
const MARK: i64 = 111;

/// A shared buffer.
struct Tile {
    name: String,
    shape: Vec<i64>,
    /// The same, or without the axes of extent 1, which a copy then squeezes out of the tensor's side.
    declared: Vec<i64>,
    swizzle: i64,
}

struct Window {
    text: String,
    /// For each element of the tile, the element of the tensor, if it has one.
    places: Vec<Option<usize>>,
}

struct Program {
    random: Random,
    /// The elements in 16 bytes.
    chunk: i64,
    extents: Vec<i64>,
    /// The tensor `starts`, from which some windows read where they are.
    starts: Vec<i32>,
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<String>>().join(", ")
}

impl Program {
    fn new(seed: u64, rank: usize, chunk: i64) -> Program {
        let mut random = Random(seed);
        let most = [0, 40, 7, 4, 3][rank - 1];
        let mut extents: Vec<i64> = (1..rank).map(|_| random.within(1, most)).collect();
        // Only a tensor of one axis can end inside a chunk.
        let length = match rank {
            1 if one_in(&mut random, 4) => random.within(1, chunk),
            1 => random.within(1, 30 * chunk),
            _ => random.within(1, 12) * chunk,
        };
        extents.push(length);
        Program { random, chunk, extents, starts: vec![0] }
    }

    fn tile(&mut self, name: &str) -> Tile {
        let (random, rank) = (&mut self.random, self.extents.len());
        let swizzle = pick(random, &[0, 0, 32, 64, 128]);
        let mut shape: Vec<i64> = (1..rank).map(|_| random.within(1, 3)).collect();
        let mut width = self.chunk * if swizzle == 0 { random.within(1, 5) } else { swizzle / 16 };
        // These take several instructions each.
        match random.within(0, 5) {
            0 if rank <= 2 && swizzle == 0 => width = 384,
            1 if rank == 2 => shape[0] = 264,
            2 | 3 if rank >= 2 && swizzle > 0 => {
                shape[rank - 2] = 8;
                width *= 2;
            }
            _ => {}
        }
        shape.push(width);
        let is_squeezed = one_in(random, 2);
        let declared = shape.iter().copied().filter(|&extent| extent > 1 || !is_squeezed).collect();
        Tile { name: name.to_string(), shape, declared, swizzle }
    }

    /// `one` is an argument, so the compiler cannot fold it.
    fn literal_or_argument(&mut self, value: i64) -> String {
        if one_in(&mut self.random, 2) { value.to_string() } else { format!("{value} * one") }
    }

    /// Where a tile starts along an axis that has this much `room`, and the text for that.
    fn start(&mut self, room: i64, step: i64, may_be_negative: bool, extent: i64) -> (i64, String) {
        let inside = self.random.within(0, (room - 1).max(0) / step) * step;
        if !may_be_negative {
            return (inside, inside.to_string());
        }
        let start = match self.random.within(0, 8 * self.extents.len() as i64) {
            0 | 1 => -step * self.random.within(1, 2),
            2 => {
                let far = pick(&mut self.random, &[1 << 32, -(1 << 32), (1 << 31) - 16, 1 << 31]);
                // The assembler of CUDA 13.0 can lose the sign of a 64-bit product by exactly 2^31.
                return (far, format!("{} * one * 16 + 16", far / 16 - 1));
            }
            _ => inside,
        };
        // A missing row that data picks is a fault, rather than zeros.
        if one_in(&mut self.random, 5) && (extent > 1 || (0..room).contains(&start)) {
            self.starts.push(start as i32);
            return (start, format!("starts.at({})", self.starts.len() - 1));
        }
        (start, self.literal_or_argument(start))
    }

    /// A tile of the tensor, or of a part of it whose rows may end anywhere.
    fn window(&mut self, tensor: &str, tile: &Tile) -> Window {
        let has_part = !one_in(&mut self.random, 5);
        let (mut sizes, mut corner, mut starts) = (Vec::new(), Vec::new(), Vec::new());
        let mut places = vec![Some(0)];
        for (axis, extent) in self.extents.clone().into_iter().enumerate() {
            let step = if axis + 1 == tile.shape.len() { self.chunk } else { 1 };
            let is_moved = has_part && one_in(&mut self.random, 4);
            let offset = if is_moved { self.random.within(0, (extent - 1) / step) * step } else { 0 };
            let size = if has_part { self.random.within(1, extent + 1) } else { extent };
            let (start, text) = self.start(size.min(extent - offset), step, offset == 0, tile.shape[axis]);
            sizes.push(self.literal_or_argument(size));
            corner.push(offset);
            starts.push(text);
            let mut longer = Vec::new();
            for outer in places {
                for at in start..start + tile.shape[axis] {
                    let exists = (0..size).contains(&at) && offset + at < extent;
                    longer.push(
                        outer
                            .filter(|_| exists)
                            .map(|outer| outer * extent as usize + (offset + at) as usize),
                    );
                }
            }
            places = longer;
        }
        let part =
            if has_part { format!(".view({}).from({})", list(sizes), list(corner)) } else { String::new() };
        Window { text: format!("{tensor}{part}.view({}).from({})", list(&tile.shape), list(starts)), places }
    }

    fn copy(&mut self, tile: &Tile) -> String {
        let engine = if one_in(&mut self.random, 5) { "dma" } else { "tma" };
        format!("{engine}.copy.swiz<{}>", tile.swizzle)
    }
}

fn check<T, S>(seed: u64, type_name: &str) -> Result<()>
where
    T: Element + Into<i64> + TryFrom<i64, Error: Debug>,
    S: Shape,
{
    let mut program = Program::new(seed, S::FIXED.len(), 16 / size_of::<T>() as i64);
    let tiles = ["first", "second"].map(|name| program.tile(name));
    let count = program.extents.iter().product::<i64>() as usize;
    let xs: Vec<i64> = (0..count).map(|_| program.random.within(1, 100)).collect();
    let (mut ys, mut logged, mut body) = (vec![POISON; count], Vec::new(), String::new());
    for tile in &tiles {
        body += &format!("shared {type_name} [{}] {};\n", list(&tile.declared), tile.name);
    }
    body += "parallel t by 40 : thread {\n";
    for _ in 0..ROUNDS {
        let tile = &tiles[program.random.within(0, 1) as usize];
        let (tensor, values) = if one_in(&mut program.random, 3) { ("y", &ys) } else { ("x", &xs) };
        let source = program.window(tensor, tile);
        let mut held: Vec<i64> = source.places.iter().map(|place| place.map_or(0, |at| values[at])).collect();
        body += &format!("{} {} => {};\n", program.copy(tile), source.text, tile.name);
        if one_in(&mut program.random, 3) {
            let place = format!("log.view({}).from({})", held.len(), logged.len());
            body += &format!("dma.copy {} => {place}.span_as({});\n", tile.name, list(&tile.declared));
            logged.extend(&held);
        }
        if one_in(&mut program.random, 3) {
            let row = "0, ".repeat(tile.declared.len() - 1);
            body += &format!("if (t >= 38) {}.at({row}t - 38) = {MARK};\n", tile.name);
            held[..2].fill(MARK);
        }
        let destination = program.window("y", tile);
        body += &format!("{} {} => {};\n", program.copy(tile), tile.name, destination.text);
        for (place, value) in destination.places.iter().zip(held) {
            if let Some(at) = place {
                ys[*at] = value;
            }
        }
    }
    logged.push(POISON);
    let extents = if one_in(&mut program.random, 2) {
        list(&program.extents)
    } else {
        list(&["A", "B", "C", "D", "E"][..program.extents.len()])
    };
    let text = format!(
        "__co__ void windows({type_name} [{extents}] x, {type_name} [{extents}]& y, {type_name} [{}]& log, s32 [{}] starts, int one) {{
         parallel by 1 : block {{\n{body}}} }} }}",
        logged.len(),
        program.starts.len(),
    );

    let function = compiled(&text);
    let device = gpu_or_checker(function)?;
    let narrow = |value: i64| T::try_from(value).expect("it fits a byte");
    let dims: Vec<usize> = program.extents.iter().map(|&extent| extent as usize).collect();
    let shape = S::from_extents(&dims).expect("it has this rank");
    let x = Tensor::from_slice(&device, shape, &xs.into_iter().map(narrow).collect::<Vec<T>>())?;
    let mut y = filled(&device, shape, narrow(POISON))?;
    let mut log = filled(&device, shape![logged.len()], narrow(POISON))?;
    let starts = Tensor::from_slice(&device, shape![program.starts.len()], &program.starts)?;
    let outcome = function.call(&[
        Argument::tensor(&x),
        Argument::tensor_mut(&mut y),
        Argument::tensor_mut(&mut log),
        Argument::tensor(&starts),
        Argument::scalar(1),
    ]);
    let results = outcome.and_then(|()| Ok([("log", log.to_vec()?, logged), ("y", y.to_vec()?, ys)]));
    for (name, actual, expected) in results.unwrap_or_else(|error| panic!("seed {seed}: {error}\n{text}")) {
        let wrong = actual.into_iter().zip(expected).position(|(actual, expected)| actual.into() != expected);
        assert_eq!(
            wrong, None,
            "seed {seed}: an element of `{name}` is wrong, with extents {dims:?}\n{text}"
        );
    }
    Ok(())
}

fn check_rank<S: Shape>(seed: u64) -> Result<()> {
    match seed % 4 {
        0 => check::<u8, S>(seed, "u8"),
        1 => check::<i16, S>(seed, "s16"),
        2 => check::<i32, S>(seed, "s32"),
        _ => check::<i64, S>(seed, "s64"),
    }
}

#[test]
fn tma_through_random_windows_matches_a_model() {
    for_each_seed(seeds(5), |seed| match seed % 5 {
        0 => check_rank::<(usize,)>(seed),
        1 => check_rank::<(usize, usize)>(seed),
        2 => check_rank::<(usize, usize, usize)>(seed),
        3 => check_rank::<(usize, usize, usize, usize)>(seed),
        _ => check_rank::<(usize, usize, usize, usize, usize)>(seed),
    });
}
