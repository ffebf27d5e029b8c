//! A view with strides of its own has only elements of its parent.

use croqtile::prelude::*;
use croqtile::{ErrorKind, Result};

use crate::random::{Random, seeds};
use crate::sources::{assert_refused, compiled};
use crate::support::{POISON, assert_fails, filled, integers, kernels, matrix};

fn function(body: &str) -> String {
    format!("__co__ void k(s32 [8, 8]& x, s32 [4, 4, 8]& z) {{ parallel t by 4 {{ {body} }} }}")
}

#[test]
fn a_static_view_into_the_gaps_of_its_parent_does_not_compile() {
    for view in [
        "x.view(2, 2).view(1, 4 : 8, 1)",
        "x.view(4, 4).view(2, 2 : 8, 4)",
        "x.view(4, 4).view(1, 1 : 8, 1).from(0, 5)",
        "x.view(4, 4).view(2, 2 : 8, 1).from(0, t)",
        "x.view(4, 4).view(3, 1 : 7, 1).from(0, 1)",
        "x.view(8, 4 : 8, 2).view(2, 2 : 8, 1)",
        "z.view(4, 2, 8).view(1, 3, 1 : 32, 8, 1)",
    ] {
        assert_refused(&function(&format!("v = {view};")), &["sticks out of its parent"]);
    }
    for view in [
        "x.view(4, 4).view(2, 2 : 16, 2).from(1, 1)",
        "x.view(4, 4).view(4, 4 : 1, 8)",
        "x.view(4, 4).view(4, 1 : 9, 1)",
        "x.view(4, 7).view(3, 1 : 6, 1).from(0, 4)",
        "x.view(4, 4).view(4, 1 : 8, 5).from(0, t)",
        "x.view(4, 8).view(1, 20 : 8, 1)",
        "x.view(8, 4 : 8, 2).view(2, 9 : 8, 2)",
        "z.view(4, 2, 8).view(4, 1, 16 : 32, 0, 1)",
    ] {
        let text = function(&format!("v = {view};"));
        assert!(crate::sources::compile(&text, &Default::default()).is_ok(), "{view}");
    }
}

croq! {
    __co__ void by_arguments(s32 [M, N] x, s32 [4, 4] y, int h, int w, int rows, int columns, int down, int across, int r, int c) {
        dma.copy.zfill x.view(h, w).from(1, 1).view(rows, columns : down, across).from(r, c) => y;
    }
    __co__ void by_data(s32 [M, N] x, s32 [4, 4] y, u8 [8] p) {
        parallel by 1 : block {
            parent = x.view(p.at(0), p.at(1)).from(1, 1);
            dma.copy.zfill parent.view(p.at(2), p.at(3) : p.at(4), p.at(5)).from(p.at(6), p.at(7)) => y;
        }
    }
    __co__ void halved(s32 [M, N] x, s32 [M / 2, N / 2] y) {
        parallel {i, j} by [M / 4, N / 4] : block
            dma.copy x.subspan(4, 4).at(i, j).view(2, 2 : 2 * N, 2) => y.subspan(2, 2).at(i, j);
    }
}

/// A view that is a box of steps in its parent must be accepted, and one with an element outside must not.
#[test]
fn random_strided_views_are_right_or_refused() -> Result<()> {
    const SIDE: i64 = 9;
    let device = Device::auto()?;
    let (x, values) = integers(&device, shape![9, 9], 1)?;
    let mut verdicts = [0; 2];
    for seed in seeds(600) {
        let random = &mut Random(seed);
        let [h, w] = [(); 2].map(|()| random.within(3, 8));
        let [rows, columns] = [(); 2].map(|()| random.within(1, 3));
        let steps = [(); 2].map(|()| match random.within(0, 2) {
            0 => [0, random.within(0, 3)],
            down => [down, random.within(-2, 2)],
        });
        let [down, across] = steps.map(|[down, across]| down * SIDE + across);
        let [r, c] = [random.within(0, 1), random.within(0, 4)];
        let places = matrix(rows as usize, columns as usize, |i, j| {
            [0, 1].map(|axis| [r, c][axis] + i as i64 * steps[0][axis] + j as i64 * steps[1][axis])
        });
        let is_box = places.iter().all(|&[row, column]| row < h && (0..w).contains(&column));
        let offsets: Vec<i64> = places.iter().map(|[row, column]| row * SIDE + column).collect();
        let is_inside = offsets.iter().all(|offset| offset / SIDE < h && offset % SIDE < w);
        let given = [h, w, rows, columns, down, across, r, c];
        let mut y = filled(&device, shape![4, 4], POISON)?;
        let called = if seed % 2 == 0 {
            let [h, w, rows, columns, down, across, r, c] = given.map(|value| value as i32);
            by_arguments(&x, &mut y, h, w, rows, columns, down, across, r, c)
        } else {
            by_data(&x, &mut y, &Tensor::from_slice(&device, shape![8], &given.map(|value| value as u8))?)
        };
        match called.and_then(|()| y.to_vec()) {
            Ok(actual) => {
                assert!(is_inside, "{given:?} is accepted");
                let element = |i: usize, j: usize| -> i32 {
                    let is_there = i < rows as usize && j < columns as usize;
                    if is_there { values[(SIDE + 1 + offsets[i * columns as usize + j]) as usize] } else { 0 }
                };
                assert_eq!(actual, matrix(4, 4, element), "{given:?}");
            }
            Err(error) => assert!(!is_box && error.to_string().contains("its parent"), "{given:?}: {error}"),
        }
        verdicts[usize::from(is_box)] += 1;
    }
    assert!(verdicts.iter().all(|&count| count > 100), "{verdicts:?}");
    Ok(())
}

#[test]
fn strides_that_the_host_knows_need_no_guard() -> Result<()> {
    assert!(!kernels(halved::cuda_source()).contains("faults"), "{}", kernels(halved::cuda_source()));
    let device = Device::auto()?;
    for [rows, columns] in [[8, 12], [4, 4]] {
        let (x, values) = integers(&device, shape![rows, columns], 2)?;
        let mut y = filled(&device, shape![rows / 2, columns / 2], POISON)?;
        halved(&x, &mut y)?;
        assert_eq!(y.to_vec()?, matrix(rows / 2, columns / 2, |i, j| values[2 * i * columns + 2 * j]));
    }
    Ok(())
}

#[test]
fn a_destination_has_each_element_once() -> Result<()> {
    for view in ["2, 2 : 0, 1", "2, 2 : 1, 1", "2, 3 : 4, 2"] {
        let shape = view.split(':').next().unwrap_or_default();
        let copy = format!("dma.copy z.span_as(16, 8).view({shape}) => x.view({view});");
        assert_refused(&function(&copy), &["two of its elements in one place"]);
    }
    compiled(&function("dma.copy z.span_as(16, 8).view(3, 2) => x.view(3, 2 : 2, 3);"));
    croq! {
        __co__ void spaced(s32 [2, 3] x, s32 [2, 8] y, int pitch) { dma.copy x => y.view(2, 3 : pitch, 1); }
    }
    let device = Device::auto()?;
    let x = Tensor::from_slice(&device, shape![2, 3], &[1, 2, 3, 4, 5, 6])?;
    let mut y = filled(&device, shape![2, 8], 0)?;
    assert_fails(spaced(&x, &mut y, 2), ErrorKind::Argument, &["two of its elements in one place"]);
    spaced(&x, &mut y, 4)?;
    assert_eq!(y.to_vec()?[..8], [1, 2, 3, 0, 4, 5, 6, 0]);
    Ok(())
}
