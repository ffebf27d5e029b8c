//! A copy within one buffer gives the right result, or an error.

use croqtile::prelude::*;
use croqtile::{ErrorKind, Result};

use crate::random::{Random, seeds};
use crate::sources::{assert_refused, compiled};
use crate::support::{POISON, assert_fails, filled, integers, kernels, matrix};

/// What a copy does, as pairs of a destination and a source, which is `None` for a zero.
type Moves = Vec<(usize, Option<usize>)>;

fn overlaps(moves: &Moves) -> bool {
    let is_read = |place: usize| -> bool { moves.iter().any(|(_, from)| *from == Some(place)) };
    moves.iter().any(|&(to, from)| from != Some(to) && is_read(to))
}

/// The copy fails if and only if it overlaps, and otherwise does just these moves. Says whether it overlaps.
#[track_caller]
fn assert_right_or_refused(outcome: Result<Vec<i32>>, before: &[i32], moves: &Moves, case: &str) -> bool {
    match outcome {
        Ok(actual) => {
            let mut expected = before.to_vec();
            moves.iter().for_each(|&(to, from)| expected[to] = from.map_or(0, |from| before[from]));
            assert!(!overlaps(moves), "{case} is accepted");
            assert_eq!(actual, expected, "{case}");
        }
        // The checked device may see the race first.
        Err(error) => assert!(
            overlaps(moves) && ["overlap", "race"].iter().any(|word| error.to_string().contains(word)),
            "{case}: {error}"
        ),
    }
    overlaps(moves)
}

#[test]
fn a_shift_of_a_whole_tensor_is_refused_on_entry() -> Result<()> {
    croq! {
        __co__ void shifted(s32 [N] x) { dma.copy x.view(N - 1).from(0) => x.view(N - 1).from(1); }
    }
    let device = Device::auto()?;
    let (mut x, values) = integers(&device, shape![1024], 1)?;
    assert_fails(
        shifted(&mut x),
        ErrorKind::Argument,
        &["the source and the destination of this copy overlap"],
    );
    assert_eq!(x.to_vec()?, values);
    let mut pair = Tensor::from_slice(&device, shape![2], &[3, 4])?;
    shifted(&mut pair)?;
    assert_eq!(pair.to_vec()?, [3, 3]);
    Ok(())
}

#[test]
fn a_copy_that_is_sure_to_overlap_does_not_compile() {
    for body in [
        "dma.transp<1, 0> x => x;",
        "dma.pad<{1, 0}, {0, 0}, {0, 0}, 0> x.view(4, 8) => x.view(5, 8);",
        "parallel by 1 : block foreach i in 4 dma.copy x.view(2, 8).from(i, 0) => x.view(2, 8).from(4, 0);",
        "parallel by 1 { local s32 [8] r; dma.copy r.view(4) => r.view(4).from(3); }",
        "parallel by 1 : block { shared s32 [8] s[2]; foreach i in 2 dma.copy s[i].view(4) => s[1].view(4).from(1); }",
        "dma.copy x.span_as(64).view(8).from(4) => x.view(1, 8).from(1, 0);",
        "dma.copy x.view(8, 2 : 8, 2) => x.view(8, 2 : 8, 2).from(0, 2);",
        "parallel t by 7 : thread dma.copy x.view(1, 8).from(t, 0) => x.view(1, 8).from(t + 1, 0);",
        "parallel t by 8 : thread dma.copy x.view(1, 8).from(t, 0) => x.view(1, 8).from(7 - t, 0);",
        "parallel t by 8 : thread dma.copy x.view(1, 8).from(0, 0).view(1, 1).from(0, 7 - t) => x.view(1, 1).from(0, t);",
        "parallel b by 7 : block dma.copy x.view(1, 8).from(b + 1, 0) => x.view(1, 8).from(b, 0);",
        "parallel {i, j} by [2, 2] : block dma.copy x.subspan(4, 4).at(i, j) => x.subspan(4, 4).at(j, i);",
    ] {
        assert_refused(&format!("__co__ void k(s32 [8, 8]& x) {{ {body} }}"), &["overlap", "buffer"]);
    }
}

#[test]
fn a_row_that_is_put_back_in_its_place_may_be_read_by_others() {
    let text = "__co__ void k(s32 [8, 8]& x) { parallel t by 8 : thread
        dma.copy x.view(1, 8).from(t / 2 * 2, 0) => x.view(1, 8).from(t, 0); }";
    compiled(text);
    assert_refused(&text.replace("t / 2 * 2", "t / 2"), &["overlaps its destination in another"]);
}

#[test]
fn copies_that_are_proved_disjoint_have_no_guard() -> Result<()> {
    croq! {
        __co__ void disjoint(s32 [16, N] x) {
            parallel t by 2 : thread dma.copy x.view(1, _).from(2 * t, 0) => x.view(1, _).from(2 * t + 1, 0);
            parallel b by 2 : block dma.copy x.view(1, _).from(b + 1, 0) => x.view(1, _).from(b + 4, 0);
            parallel t by 8 : thread if (t < 2) dma.copy x.view(1, _).from(t + 4, 0) => x.view(1, _).from(t + 6, 0);
            parallel by 1 : block foreach i in 4 dma.copy x.view(1, _).from(i + 7, 0) => x.view(1, _).from(i + 8, 0);
            parallel b by 4 : block dma.copy x.view(1, _).from(b + 12, 0) => x.view(1, _).from(b + 12, 0);
            dma.copy x.span_as(16 * N).view(N / 2 : 2).from(15 * N) => x.span_as(16 * N).view(N / 2 : 2).from(15 * N + 1);
        }
    }
    assert!(!kernels(disjoint::cuda_source()).contains("faults"), "{}", kernels(disjoint::cuda_source()));
    let (mut x, values) = integers(&Device::auto()?, shape![16, 6], 1)?;
    disjoint(&mut x)?;
    let rows = [0, 0, 2, 2, 0, 2, 0, 2, 2, 2, 2, 2, 12, 13, 14, 15];
    assert_eq!(x.to_vec()?, matrix(16, 6, |i, j| values[rows[i] * 6 + if i == 15 { j / 2 * 2 } else { j }]));
    Ok(())
}

croq! {
    __co__ void by_arguments(s32 [M, N] x, int h, int w, int r, int c, int to_r, int to_c) {
        dma.copy x.view(h, w).from(r, c) => x.view(h, w).from(to_r, to_c);
    }
    __co__ void by_data(s32 [M, N] x, s8 [6] p) {
        parallel by 1 : block, by 32 : thread {
            tile : [p.at(0), p.at(1)];
            dma.copy x.view(tile).from(p.at(2), p.at(3)) => x.view(tile).from(p.at(4), p.at(5));
        }
    }
    __co__ void transposed(s32 [M, N] x, int h, int w, int r, int c, int to_r, int to_c) {
        dma.transp<1, 0> x.view(w, h).from(r, c) => x.view(h, w).from(to_r, to_c);
    }
}

#[test]
fn random_windows_of_one_tensor_are_refused_exactly_if_they_overlap() -> Result<()> {
    let device = Device::auto()?;
    let place = |row: i64, column: i64| -> Option<usize> {
        ((0..7).contains(&row) && (0..9).contains(&column)).then_some((row * 9 + column) as usize)
    };
    let mut verdicts = [0; 2];
    for seed in seeds(600) {
        let random = &mut Random(seed);
        let [h, w] = [(); 2].map(|()| random.within(2, 6));
        let [r, c, to_r, to_c] = [(); 4].map(|()| random.within(-2, 6));
        let is_transposed = seed % 3 == 2;
        let moves = matrix(h as usize, w as usize, |i, j| {
            let [i, j] = [i as i64, j as i64];
            Some((
                place(to_r + i, to_c + j)?,
                if is_transposed { place(r + j, c + i) } else { place(r + i, c + j) },
            ))
        });
        let moves: Moves = moves.into_iter().flatten().collect();
        // A transpose may keep the one element that its two views share where it is.
        if is_transposed && !overlaps(&moves) && moves.iter().any(|&(to, from)| from == Some(to)) {
            continue;
        }
        let given = [h, w, r, c, to_r, to_c];
        let [h, w, r, c, to_r, to_c] = given.map(|value| value as i32);
        let (mut x, before) = integers(&device, shape![7, 9], seed)?;
        let called = match seed % 3 {
            0 => by_arguments(&mut x, h, w, r, c, to_r, to_c),
            1 => by_data(&mut x, &Tensor::from_slice(&device, shape![6], &given.map(|value| value as i8))?),
            _ => transposed(&mut x, h, w, r, c, to_r, to_c),
        };
        let outcome = called.and_then(|()| x.to_vec());
        verdicts[usize::from(assert_right_or_refused(
            outcome,
            &before,
            &moves,
            &format!("seed {seed}, {given:?}"),
        ))] += 1;
    }
    assert!(verdicts.iter().all(|&count| count > 100), "{verdicts:?}");
    Ok(())
}

#[test]
fn the_copies_of_several_threads_or_blocks_must_not_meet() -> Result<()> {
    croq! {
        __co__ void moved(s32 [N] x, int count, int width, int from, int to) {
            parallel b by cdiv(count, 4) : block, t by 4 : thread
                if (b # t < count)
                    dma.copy x.view(width).from(from + b # t * width) => x.view(width).from(to + b # t * width);
        }
    }
    let device = Device::auto()?;
    let mut verdicts = [0; 2];
    for seed in seeds(300) {
        let random = &mut Random(seed);
        let [count, width] = [random.within(1, 10), random.within(1, 5)].map(|value| value as usize);
        let [from, to] = [(); 2].map(|()| random.within(0, 45) as usize);
        let moves: Moves = (0..count * width)
            .filter(|at| to + at < 50)
            .map(|at| (to + at, Some(from + at).filter(|&from| from < 50)))
            .collect();
        let (mut x, before) = integers(&device, shape![50], seed)?;
        let outcome =
            moved(&mut x, count as i32, width as i32, from as i32, to as i32).and_then(|()| x.to_vec());
        let case = format!("{count} times {width} from {from} to {to}");
        verdicts[usize::from(assert_right_or_refused(outcome, &before, &moves, &case))] += 1;
    }
    assert!(verdicts.iter().all(|&count| count > 50), "{verdicts:?}");
    Ok(())
}

#[test]
fn places_from_data_are_guarded_across_threads() -> Result<()> {
    croq! {
        __co__ void shifted(s32 [N] x, s32 [1] shift) {
            parallel t by 4 : thread {
                by_how_much = shift.at(0);
                if (by_how_much > 0) dma.copy x.view(4).from(4 * t) => x.view(4).from(4 * t + by_how_much);
            }
        }
        __co__ void gathered(s32 [N] x, s32 [4] places) {
            parallel t by 4 : thread dma.copy x.view(4).from(places.at(t)) => x.view(4).from(4 * t);
        }
        __co__ void scattered(s32 [N] x, s32 [4] places) {
            parallel t by 4 : thread dma.copy x.view(4).from(4 * t) => x.view(4).from(places.at(t));
        }
    }
    let device = Device::auto()?;
    for shift in [1, 4, 12, 15, 16, 21] {
        let moves: Moves = (0..16).map(|at| (at + shift, Some(at))).collect();
        let (mut x, before) = integers(&device, shape![40], 1)?;
        let outcome = shifted(&mut x, &filled(&device, shape![1], shift as i32)?).and_then(|()| x.to_vec());
        assert_right_or_refused(outcome, &before, &moves, &format!("a shift of {shift}"));
    }
    for places in [[28, 16, 36, 20], [0, 16, 8, 20], [28, 16, 2, 20]] {
        let given = Tensor::from_slice(&device, shape![4], &places)?;
        let (mut x, before) = integers(&device, shape![40], 2)?;
        let outcome = scattered(&mut x, &given).and_then(|()| x.to_vec());
        let moves: Moves = (0..16).map(|at| (places[at / 4] as usize + at % 4, Some(at))).collect();
        assert_right_or_refused(outcome, &before, &moves, &format!("to {places:?}"));
    }
    let (mut x, before) = integers(&device, shape![20], 3)?;
    gathered(&mut x, &Tensor::from_slice(&device, shape![4], &[0, 16, 8, 16])?)?;
    assert_eq!(x.to_vec()?, matrix(5, 4, |row, column| before[[0, 16, 8, 16, 16][row] + column]));
    Ok(())
}

#[test]
fn views_with_strides_may_interleave() -> Result<()> {
    croq! {
        __co__ void strided(s32 [N] x, int count, int step, int from, int to) {
            dma.copy x.view(count : step).from(from) => x.view(count : step).from(to);
        }
    }
    let device = Device::auto()?;
    for seed in seeds(200) {
        let random = &mut Random(seed);
        let [count, step] = [(); 2].map(|()| random.within(1, 4) as usize);
        let [from, to] = [(); 2].map(|()| random.within(0, 9) as usize);
        let moves: Moves = (0..count).map(|at| (to + at * step, Some(from + at * step))).collect();
        let (mut x, before) = integers(&device, shape![24], seed)?;
        let outcome =
            strided(&mut x, count as i32, step as i32, from as i32, to as i32).and_then(|()| x.to_vec());
        assert_right_or_refused(outcome, &before, &moves, &format!("{count} by {step} from {from} to {to}"));
    }
    Ok(())
}

#[test]
fn slots_and_local_buffers_are_guarded_too() -> Result<()> {
    croq! {
        __co__ void staged(s32 [8] x, s32 [2] p, s32 [8] y) {
            parallel by 1 : block {
                local s32 [8] r[2];
                dma.copy x => r[0];
                dma.copy x => r[1];
                dma.copy r[p.at(0)].view(4) => r[1].view(4).from(p.at(1));
                dma.copy r[1] => y;
            }
        }
    }
    let device = Device::auto()?;
    let x = Tensor::from_slice(&device, shape![8], &[1, 2, 3, 4, 5, 6, 7, 8])?;
    let run = |p: [i32; 2]| -> Result<Vec<i32>> {
        let mut y = filled(&device, shape![8], POISON)?;
        staged(&x, &Tensor::from_slice(&device, shape![2], &p)?, &mut y)?;
        y.to_vec()
    };
    assert_eq!(run([0, 1])?, [1, 1, 2, 3, 4, 6, 7, 8]);
    assert_eq!(run([1, 4])?, [1, 2, 3, 4, 1, 2, 3, 4]);
    assert_fails(run([1, 3]), ErrorKind::Fault, &["overlap"]);
    Ok(())
}

#[test]
fn three_axes_of_a_destination_must_not_meet() {
    let copy = |strides: &str| -> String {
        format!(
            "__co__ void k(s32 [2, 2, 2] x, s32 [16]& y) {{ parallel by 32 dma.copy x => y.span_as(4, 2, 2).view(2, 2, 2 : {strides}); }}"
        )
    };
    assert_refused(&copy("5, 3, 2"), &["two of its elements in one place"]);
    compiled(&copy("4, 3, 2"));
}

#[test]
fn three_axes_with_strides_from_arguments_or_data_must_not_meet() -> Result<()> {
    croq! {
        __co__ void by_arguments(s32 [2, 2, 2] x, s32 [4, 2, 2] y, int a, int b, int c) {
            parallel by 1 dma.copy x => y.view(2, 2, 2 : a, b, c);
        }
        __co__ void by_data(s32 [2, 2, 2] x, s32 [4, 2, 2] y, s32 [3] strides) {
            parallel by 1 dma.copy x => y.view(2, 2, 2 : strides.at(0), strides.at(1), strides.at(2));
        }
    }
    let device = Device::auto()?;
    let (x, values) = integers(&device, shape![2, 2, 2], 1)?;
    for strides in [[4, 2, 1], [1, 8, 3], [2, 5, 8], [3, 2, 1], [2, 7, 5], [3, 4, 7]] {
        let [a, b, c] = strides;
        let mut expected = vec![POISON; 16];
        for (at, value) in (0..).zip(&values) {
            expected[(at / 4 * a + at / 2 % 2 * b + at % 2 * c) as usize] = *value;
        }
        let mut y = filled(&device, shape![4, 2, 2], POISON)?;
        let from_arguments = by_arguments(&x, &mut y, a, b, c).and_then(|()| y.to_vec());
        let mut y = filled(&device, shape![4, 2, 2], POISON)?;
        let given = Tensor::from_slice(&device, shape![3], &strides)?;
        let from_data = by_data(&x, &mut y, &given).and_then(|()| y.to_vec());
        if expected.iter().filter(|value| **value != POISON).count() == values.len() {
            assert_eq!([from_arguments?, from_data?], [expected.clone(), expected], "{strides:?}");
        } else {
            assert_fails(from_arguments, ErrorKind::Argument, &["two of its elements in one place"]);
            assert_fails(from_data, ErrorKind::Fault, &["two of its elements in one place"]);
        }
    }
    Ok(())
}
