//! Random chains of views, against an array of ndarray that holds the position of each element in its tensor.
//!
//! After each write the whole tensor is compared, so the elements around a view and in its gaps are canaries too.

use croqtile::prelude::*;
use croqtile::{ErrorKind, Result, TensorView, TensorViewMut};
use ndarray::{ArrayD, Axis, Dimension, Slice};

use crate::random::{Random, one_in, pick, seeds};
use crate::support::{assert_fails, integers};

// Each returns what `x` held, and leaves `new + 1` there. They reach it by tiles, by copies and by elements.
croq! {
    __co__ s32 [N] exchange_1(s32 [N] x, s32 [N] new) {
        s32 [N] old;
        parallel j by cdiv(N, 128) : block old.chunkat(j).store(x.chunkat(j).load());
        dma.copy new => x;
        parallel j by N : block x.at(j) += 1;
        return old;
    }

    __co__ s32 [M, N] exchange_2(s32 [M, N] x, s32 [M, N] new) {
        s32 [M, N] old;
        parallel {i, j} by [cdiv(M, 8), cdiv(N, 16)] : block old.chunkat(i, j).store(x.chunkat(i, j).load());
        dma.copy new => x;
        parallel {i, j} by [cdiv(M, 8), cdiv(N, 16)] : block x.chunkat(i, j).store(x.chunkat(i, j).load() + 1);
        return old;
    }

    __co__ s32 [L, M, N] exchange_3(s32 [L, M, N] x, s32 [L, M, N] new) {
        s32 [L, M, N] old;
        parallel {h, i, j} by [cdiv(L, 2), cdiv(M, 4), cdiv(N, 8)] : block {
            staged = dma.copy x.chunkat(h, i, j) => shared;
            dma.copy staged.data => old.chunkat(h, i, j);
        }
        parallel {h, i} by [L, M] : block foreach j in N x.at(h, i, j) = new.at(h, i, j) + 1;
        return old;
    }
}

#[derive(Debug)]
enum Step {
    Narrow { axis: usize, start: usize, length: usize },
    Split { axis: usize, middle: usize, takes_second: bool },
    Index(usize),
    Reshape(Vec<usize>),
}

type Positions = ArrayD<usize>;

fn below(random: &mut Random, end: usize) -> usize {
    random.within(0, end as i64 - 1) as usize
}

impl Step {
    fn random(dims: &[usize], random: &mut Random) -> Step {
        let axis = below(random, dims.len());
        let extent = dims[axis];
        // Multiples of four keep rows aligned, and such views run other code.
        let unit = if extent.is_multiple_of(4) && one_in(random, 2) { 4 } else { 1 };
        let cut = unit * below(random, extent / unit / 2 + 1);
        match random.within(0, 5) {
            0 if dims.len() > 1 && dims[0] > 0 => Step::Index(below(random, dims[0])),
            1 => Step::Split { axis, middle: cut, takes_second: !one_in(random, 3) },
            2 | 3 => {
                let mut rest: usize = dims.iter().product();
                let mut new = Vec::new();
                for _ in 0..random.within(0, 2) {
                    let divisors: Vec<usize> = (1..=12).filter(|&each| rest.is_multiple_of(each)).collect();
                    let kept = dims.get(new.len()).filter(|&own| divisors.contains(own) && one_in(random, 2));
                    new.push(kept.copied().unwrap_or_else(|| pick(random, &divisors)));
                    rest /= new[new.len() - 1];
                }
                new.push(rest);
                Step::Reshape(new)
            }
            _ => {
                let length = extent - cut - unit * below(random, (extent - cut) / unit / 2 + 1);
                Step::Narrow { axis, start: cut, length }
            }
        }
    }

    fn model(&self, positions: &Positions) -> Positions {
        let sliced = |axis: usize, slice: Slice| positions.slice_axis(Axis(axis), slice).to_owned();
        match *self {
            Step::Narrow { axis, start, length } => sliced(axis, (start..start + length).into()),
            Step::Split { axis, middle, takes_second: true } => sliced(axis, (middle..).into()),
            Step::Split { axis, middle, takes_second: false } => sliced(axis, (..middle).into()),
            Step::Index(index) => positions.index_axis(Axis(0), index).to_owned(),
            Step::Reshape(ref dims) => positions.to_shape(&dims[..]).unwrap().to_owned(),
        }
    }
}

/// Whether each axis takes equal steps, and the last takes steps of 1.
fn can_be_a_view(positions: &Positions) -> bool {
    let Some(&first) = positions.first() else { return true };
    let stride = |axis: usize| match positions.shape()[axis] {
        1 => 1,
        _ => positions.index_axis(Axis(axis), 1).first().unwrap() - first,
    };
    let is_in_place = |index: &[usize], position: usize| {
        position == first + index.iter().enumerate().map(|(axis, at)| at * stride(axis)).sum::<usize>()
    };
    stride(positions.ndim() - 1) == 1
        && positions.indexed_iter().all(|(index, &position)| is_in_place(index.slice(), position))
}

/// A view whose rank is known only at run time.
enum Ranked<A, B, C> {
    One(A),
    Two(B),
    Three(C),
}

type Shared<'a> = Ranked<
    TensorView<'a, i32, (usize,)>,
    TensorView<'a, i32, (usize, usize)>,
    TensorView<'a, i32, (usize, usize, usize)>,
>;
type Exclusive<'a> = Ranked<
    TensorViewMut<'a, i32, (usize,)>,
    TensorViewMut<'a, i32, (usize, usize)>,
    TensorViewMut<'a, i32, (usize, usize, usize)>,
>;

/// Evaluates `$body` for a view of any rank. `$same` wraps another view of that rank.
macro_rules! with {
    ($ranked:expr, |$view:pat_param, $same:ident| $body:expr) => {
        match $ranked {
            Ranked::One($view) => with!(@arm One, $same, $body),
            Ranked::Two($view) => with!(@arm Two, $same, $body),
            Ranked::Three($view) => with!(@arm Three, $same, $body),
        }
    };
    (@arm $rank:ident, $same:ident, $body:expr) => {{
        #[allow(unused_imports)]
        use Ranked::$rank as $same;
        $body
    }};
}

fn shared<'a>(ranked: Shared<'a>, step: &Step) -> Result<Shared<'a>> {
    match (step, ranked) {
        (&Step::Index(index), Ranked::Three(view)) => view.index(index).map(Ranked::Two),
        (&Step::Index(index), Ranked::Two(view)) => view.index(index).map(Ranked::One),
        (step, ranked) => with!(ranked, |view, Same| match *step {
            Step::Narrow { axis, start, length } => view.narrow(axis, start, length).map(Same),
            Step::Split { axis, middle, takes_second: false } => view.narrow(axis, 0, middle).map(Same),
            Step::Split { axis, middle, .. } =>
                view.narrow(axis, middle, view.dims()[axis] - middle).map(Same),
            Step::Reshape(ref dims) => match dims[..] {
                [a] => view.reshape((a,)).map(Ranked::One),
                [a, b] => view.reshape((a, b)).map(Ranked::Two),
                _ => view.reshape((dims[0], dims[1], dims[2])).map(Ranked::Three),
            },
            Step::Index(_) => unreachable!("a vector gets no index"),
        }),
    }
}

fn exclusive<'a>(ranked: Exclusive<'a>, step: &Step) -> Result<Exclusive<'a>> {
    match (step, ranked) {
        (&Step::Index(index), Ranked::Three(view)) => view.index_mut(index).map(Ranked::Two),
        (&Step::Index(index), Ranked::Two(view)) => view.index_mut(index).map(Ranked::One),
        (step, ranked) => with!(ranked, |view, Same| match *step {
            Step::Narrow { axis, start, length } => view.narrow_mut(axis, start, length).map(Same),
            Step::Split { axis, middle, takes_second } => {
                view.split_at_mut(axis, middle)
                    .map(|(first, second)| Same(if takes_second { second } else { first }))
            }
            Step::Reshape(ref dims) => match dims[..] {
                [a] => view.reshape_mut((a,)).map(Ranked::One),
                [a, b] => view.reshape_mut((a, b)).map(Ranked::Two),
                _ => view.reshape_mut((dims[0], dims[1], dims[2])).map(Ranked::Three),
            },
            Step::Index(_) => unreachable!("a vector gets no index"),
        }),
    }
}

/// Gives the view new values by its kernel, and returns the old ones and the new.
fn exchange(ranked: &mut Exclusive<'_>, seed: u64) -> Result<[Vec<i32>; 2]> {
    macro_rules! by {
        ($kernel:ident, $view:ident) => {{
            let (new, values) = integers($view.device(), $view.shape(), seed)?;
            Ok([$kernel($view, &new)?.to_vec()?, values.iter().map(|value| value + 1).collect()])
        }};
    }
    match ranked {
        Ranked::One(view) => by!(exchange_1, view),
        Ranked::Two(view) => by!(exchange_2, view),
        Ranked::Three(view) => by!(exchange_3, view),
    }
}

/// Returns whether the chain has ended in a strided view.
fn check(device: &Device, seed: u64) -> Result<bool> {
    let random = &mut Random(seed);
    let shape = (pick(random, &[1, 3, 4]), pick(random, &[5, 6, 12]), pick(random, &[7, 16, 24]));
    let (mut tensor, mut expected) = integers(device, shape, seed)?;
    let mut positions = Positions::from_shape_vec(tensor.dims(), (0..expected.len()).collect()).unwrap();
    let mut chain = Vec::new();
    for _ in 0..random.within(1, 5) {
        let step = Step::random(positions.shape(), random);
        let next = step.model(&positions);
        chain.push(step);
        let view = chain.iter().try_fold(Ranked::Three(tensor.view()), shared);
        if !can_be_a_view(&next) {
            assert_fails(view, ErrorKind::Argument, &["would cross a gap"]);
            chain.pop();
            continue;
        }
        positions = next;
        let seen = with!(view?, |view, Same| (view.dims().to_vec(), view.to_vec()?));
        let values = positions.iter().map(|&at| expected[at]).collect();
        assert_eq!(seen, (positions.shape().to_vec(), values), "seed {seed}: {chain:?}");
    }

    let mut is_strided = false;
    for way in ["a kernel", "fill", "copy_from_slice", "copy_from"] {
        let mut view = chain.iter().try_fold(Ranked::Three(tensor.view_mut()), exclusive)?;
        is_strided = with!(&view, |view, Same| !view.is_dense());
        let old: Vec<i32> = positions.iter().map(|&at| expected[at]).collect();
        let new = match way {
            "a kernel" => {
                let [read, new] = exchange(&mut view, seed + 1)?;
                assert_eq!(read, old, "seed {seed}: {chain:?}");
                new
            }
            "fill" => with!(view, |mut view, Same| view.fill(-70_000).map(|()| vec![-70_000; old.len()])?),
            "copy_from_slice" => {
                let values: Vec<i32> = (0..old.len() as i32).collect();
                with!(view, |mut view, Same| view.copy_from_slice(&values).map(|()| values)?)
            }
            _ => {
                let (other, values) = integers(device, shape, seed + 2)?;
                match (view, chain.iter().try_fold(Ranked::Three(other.view()), shared)?) {
                    (Ranked::One(mut to), Ranked::One(from)) => to.copy_from(&from)?,
                    (Ranked::Two(mut to), Ranked::Two(from)) => to.copy_from(&from)?,
                    (Ranked::Three(mut to), Ranked::Three(from)) => to.copy_from(&from)?,
                    _ => unreachable!("one chain gives one rank"),
                }
                positions.iter().map(|&at| values[at]).collect()
            }
        };
        for (&at, value) in positions.iter().zip(new) {
            expected[at] = value;
        }
        assert_eq!(tensor.to_vec()?, expected, "seed {seed}, after {way}: {chain:?}");
    }
    Ok(is_strided)
}

#[test]
fn chains_of_views_are_read_and_written_as_ndarray_s_are() -> Result<()> {
    let device = Device::auto()?;
    let mut strided = 0;
    for seed in seeds(200) {
        strided += u32::from(check(&device, seed)?);
    }
    assert!(strided >= 50, "only {strided} chains end in a strided view");
    Ok(())
}
