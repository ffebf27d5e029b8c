//! Random chains of views and copies over ragged tensors, against a model that keeps, for each
//! element of a view, which element of the tensor it is.

use croqtile::__private::Argument;
use croqtile::Result;
use croqtile::prelude::*;

use crate::random::{Random, seeds};
use crate::sources::compiled;
use crate::support::{POISON, filled, integers, matrix};

/// Each case copies into its own `SIDE` by `SIDE` plane of the output.
const CASES: usize = 40;
const SIDE: usize = 24;

#[derive(Clone)]
struct Model {
    text: String,
    shape: [i64; 2],
    /// `None` where the view sticks out.
    elements: Vec<Option<usize>>,
}

impl Model {
    fn whole(text: String, [rows, columns]: [usize; 2], first: usize) -> Model {
        Model {
            text,
            shape: [rows as i64, columns as i64],
            elements: (first..first + rows * columns).map(Some).collect(),
        }
    }

    fn window(&self, suffix: String, shape: [i64; 2], corner: [i64; 2]) -> Model {
        let element = |r: usize, c: usize| -> Option<usize> {
            let (row, column) = (corner[0] + r as i64, corner[1] + c as i64);
            let is_inside = (0..self.shape[0]).contains(&row) && (0..self.shape[1]).contains(&column);
            is_inside.then(|| self.elements[(row * self.shape[1] + column) as usize]).flatten()
        };
        Model {
            text: self.text.clone() + &suffix,
            shape,
            elements: matrix(shape[0] as usize, shape[1] as usize, element),
        }
    }

    /// A random view of it with this shape. `one` is an argument, so the compiler cannot fold it.
    fn view(&self, [h, w]: [i64; 2], random: &mut Random) -> Model {
        let ([a, b], [i, j]) =
            ([(); 2].map(|()| random.within(-2, 4)), [(); 2].map(|()| random.within(0, 1)));
        match random.within(0, 3) {
            0 => self.window(format!(".subspan({h}, {w}).at({i}, {j} * one)"), [h, w], [i * h, j * w]),
            1 => {
                self.window(format!(".subspan({h}, {w}).step({a}, {b}).at({i}, {j})"), [h, w], [i * a, j * b])
            }
            2 => self.window(format!(".view({h}, {w}).from({a} * one, {b})"), [h, w], [a, b]),
            _ => self.window(format!(".view({h}, {w})"), [h, w], [0, 0]),
        }
    }

    fn chain(&self, shape: [i64; 2], random: &mut Random) -> Model {
        let outer = (0..random.within(0, 2))
            .fold(self.clone(), |view, _| view.view([(); 2].map(|()| random.within(6, 20)), random));
        outer.view(shape, random)
    }
}

fn check(seed: u64, size: [usize; 2]) -> Result<()> {
    let (device, random) = (Device::auto()?, &mut Random(seed));
    let ((x, xs), mut out) = (
        integers(&device, shape![size[0], size[1]], seed)?,
        filled(&device, shape![CASES, SIDE, SIDE], POISON)?,
    );
    let (mut body, mut expected) = (String::new(), vec![POISON; CASES * SIDE * SIDE]);
    for case in 0..CASES {
        let (shape, is_transposed) =
            ([random.within(1, 9), [4, 8, 16, 7][random.within(0, 3) as usize]], random.within(0, 3) == 0);
        let source = Model::whole("x".to_string(), size, 0)
            .chain(if is_transposed { [shape[1], shape[0]] } else { shape }, random);
        let plane = format!("out.subspan(1, {SIDE}, {SIDE}).at({case}, 0, 0).sqz()");
        let destination = Model::whole(plane, [SIDE, SIDE], case * SIDE * SIDE).chain(shape, random);
        let (copy, from, to) =
            (if is_transposed { "dma.transp<1, 0>" } else { "dma.copy" }, &source.text, &destination.text);
        body += &match random.within(0, 2) {
            0 => format!("{copy} {from} => {to};\n"),
            1 => format!("{{ t = {copy} {from} => local; dma.copy t => {to}; }}\n"),
            _ => format!(
                "{{ t = {copy}{} {from} => shared; dma.copy t => {to}; }}\n",
                if shape[1] % 8 == 0 { ".swiz<64>" } else { "" }
            ),
        };
        let (rows, columns) = (shape[0] as usize, shape[1] as usize);
        for (at, target) in
            destination.elements.iter().enumerate().filter_map(|(at, target)| Some((at, (*target)?)))
        {
            let origin = source.elements[if is_transposed { at % columns * rows + at / columns } else { at }];
            expected[target] = origin.map_or(0, |origin| xs[origin]);
        }
    }
    let text = format!(
        "__co__ void random_views(s32 [M, N] x, s32 [{CASES}, {SIDE}, {SIDE}] out, int one) {{ parallel by 1 : block, by 48 : thread {{\n{body}}} }}"
    );
    compiled(&text).call(&[Argument::tensor(&x), Argument::tensor_mut(&mut out), Argument::scalar(1)])?;
    let wrong = out.to_vec()?.iter().zip(&expected).position(|(actual, expected)| actual != expected);
    assert_eq!(wrong.and_then(|at| body.lines().nth(at / (SIDE * SIDE))), None, "seed {seed}");
    Ok(())
}

#[test]
fn copies_through_random_views_match_a_model() -> Result<()> {
    let sizes = [[13, 19], [20, 16], [5, 36]];
    seeds(3).try_for_each(|seed| check(seed + 1, sizes[seed as usize % 3]))
}
