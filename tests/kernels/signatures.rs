//! Extents that are solved for, several results, several type parameters, and arguments that decide sizes.

use croqtile::prelude::*;
use croqtile::{Element, ErrorKind, Result};

use crate::sources::assert_refused;
use crate::support::{POISON, assert_fails, filled, integers};

#[test]
fn extents_are_solved_for_in_static_and_run_time_shapes() -> Result<()> {
    croq! {
        // `B` follows from `H`, which a later axis gives.
        __co__ auto sizes(s32 [S + 1] starts, s32 [B * H, 2 * I] x, s32 [H - 1] heads) {
            s32 [S + 1] same;
            s32 [B * H, I] halves;
            dma.copy starts => same;
            parallel {row, i} by [B * H, I] : block halves.at(row, i) = x.at(row, i) - x.at(row, I + i);
            return same, halves, S, B;
        }
    }
    let device = Device::auto()?;
    let (starts, offsets) = integers(&device, shape![5], 1)?;
    let (x, values) = integers(&device, (6, Const::<10>), 2)?;
    let (heads, _) = integers(&device, (2,), 3)?;
    type Results = (Tensor<i32, (Const<5>,)>, Tensor<i32, (usize, usize)>, i64, i64);
    let (same, halves, segments, batch): Results = sizes(&starts, &x, &heads)?;
    assert_eq!((same.to_vec()?, segments, batch), (offsets, 4, 2));
    let differences = values.chunks(10).flat_map(|row| (0..5).map(|i| row[i] - row[5 + i]));
    assert_eq!(halves.to_vec()?, differences.collect::<Vec<i32>>());

    let zeros = |rows: usize, columns: usize| -> Result<Tensor<i32, (usize, usize)>> {
        filled(&device, (rows, columns), 0)
    };
    let empty = filled(&device, (0,), 0)?;
    assert_fails(sizes(&empty, &x, &heads), ErrorKind::Argument, &["`starts` has shape [0]", "no whole `S`"]);
    assert_fails(
        sizes(&starts, &zeros(6, 9)?, &heads),
        ErrorKind::Argument,
        &["`x` has shape [6, 9]", "no whole `I`"],
    );
    assert_fails(sizes(&starts, &zeros(7, 8)?, &heads), ErrorKind::Argument, &["no whole `B`", "H = 3"]);
    Ok(())
}

#[test]
fn the_shape_of_a_parameter_may_call_an_inline_function() -> Result<()> {
    croq! {
        __co__ inline int same(int n) { return n; }
        __co__ auto length(s32 [N] x, s32 [same(N + 1)] y) { return y.span(0); }
    }
    let device = Device::auto()?;
    let of_length = |length: usize| -> Result<Tensor<i32, (usize,)>> { filled(&device, (length,), 0) };
    assert_eq!(length(&of_length(3)?, &of_length(4)?)?, 4);
    assert_fails(length(&of_length(3)?, &of_length(9)?), ErrorKind::Argument, &["must have shape [N + 1]"]);
    Ok(())
}

#[test]
fn a_solved_extent_and_a_bool_can_decide_the_size_of_a_buffer() -> Result<()> {
    croq! {
        __co__ void last_of_line(s32 [G * W + 1] x, s32 [1] y, int W, bool is_short, u8 more) {
            parallel by 1 {
                length = (is_short ? 2 : G) + more;
                shared s32 [length] line;
                foreach i in length line.at(i) = x.at(i);
                y.at(0) = line.at(length - 1) + 10000 * |line.span|;
            }
        }
    }
    let device = Device::auto()?;
    let (x, values) = integers(&device, (13,), 1)?;
    let mut y = filled(&device, shape![1], POISON)?;
    for (width, is_short, more, length) in [(3, false, 1, 5), (3, true, 1, 3), (2, false, 0, 6)] {
        last_of_line(&x, &mut y, width, is_short, more)?;
        assert_eq!(y.to_vec()?, [values[length - 1] + 10000 * length as i32]);
    }
    assert_fails(
        last_of_line(&x, &mut y, 0, true, 0),
        ErrorKind::Argument,
        &["`G` does not follow", "W = 0"],
    );
    Ok(())
}

#[test]
fn each_of_several_results_is_a_tensor_of_its_own() -> Result<()> {
    croq! {
        #[tune(THREADS = [32, 64])]
        __co__ (s32 [N], s32 [N], s32 [N], f32) thrice(s32 [N] x) {
            s32 [N] y;
            parallel t by THREADS for (int i = t; i < N; i += THREADS) y.at(i) = -x.at(i);
            return y, y, x, x.at(0);
        }
    }
    let (x, values) = integers(&Device::auto()?, (70,), 1)?;
    let (first, second, copy, head) = thrice(&x)?;
    let negated: Vec<i32> = values.iter().map(|v| -v).collect();
    assert_eq!([first.to_vec()?, second.to_vec()?], [negated.clone(), negated]);
    assert_eq!((copy.to_vec()?, head), (values.clone(), values[0] as f32));
    Ok(())
}

#[test]
fn a_function_is_compiled_for_each_combination_of_types() -> Result<()> {
    croq! {
        #[instantiate(FROM = [s16, f32], SCALE = [f32], TO = [s32, f32])]
        __co__ auto scaled(FROM [N] x, SCALE factor, TO [N] y) {
            FROM [N] again;
            parallel t by N : thread { y.at(t) = x.at(t) * factor; again.at(t) = y.at(t); }
            return again;
        }
    }
    fn run<From: Element, To: Element>(x: [From; 2], poison: To) -> Result<(Vec<From>, Vec<To>)>
    where
        (From, To): scaled::Instantiated,
    {
        let device = Device::auto()?;
        let mut y = filled(&device, shape![2], poison)?;
        let again = scaled(&Tensor::from_slice(&device, shape![2], &x)?, 1.5, &mut y)?;
        Ok((again.to_vec()?, y.to_vec()?))
    }
    assert_eq!(run([3_i16, -4], f32::NAN)?, (vec![4, -6], vec![4.5, -6.0]));
    assert_eq!(run([3.0_f32, 0.5], POISON)?, (vec![4.0, 0.0], vec![4, 0]));
    assert!(scaled::cuda_source::<i16, i32>().contains("const s16* __restrict__ x"));
    Ok(())
}

#[test]
fn a_signature_that_cannot_work_is_refused() {
    for (source, message) in [
        ("__co__ void k(f32 [N / 2] x) {}", "`N` does not follow from `N / 2`"),
        ("__co__ void k(f32 [N * N] x) {}", "`N` does not follow from `N * N`"),
        ("__co__ void k(f32 [A + B] x) {}", "`A` does not follow from `A + B`"),
        ("__co__ int k() { return 1, 2; }", "declared with 1 result, but this returns 2"),
        ("__co__ (int, int) k() { return 1; }", "declared with 2 results, but this returns 1"),
        ("__co__ auto k(int n) { if (n > 0) return 1, 2; return 3, 4; }", "must be the last statement"),
        ("#[instantiate(T = [f32], T = [f16])] __co__ void k() {}", "`T` is given twice"),
        (
            "#[instantiate(A = [s8, u8, s16, u16, s32], B = [f16, bf16, f32, f64], C = [s8, u8, s16, u16])] __co__ void k() {}",
            "over 64 combinations",
        ),
    ] {
        assert_refused(source, &[message]);
    }
}

#[test]
fn a_bool_can_be_a_constant_that_only_another_constant_brings_to_light() -> Result<()> {
    croq! {
        __co__ void count(s32 [1]& x, int width, bool twice) {
            parallel by 1 : block {
                shared s32 [width] ones{1};
                t = ones.load();
                frag s32 [t.span(0) * (twice ? 2 : 1)] all{1};
                x.at(0) = all.sum();
            }
        }
    }
    let mut x = Tensor::zeros(&Device::auto()?, shape![1])?;
    for (twice, expected) in [(true, 10), (false, 5)] {
        count(&mut x, 5, twice)?;
        assert_eq!(x.to_vec()?, [expected]);
    }
    Ok(())
}
