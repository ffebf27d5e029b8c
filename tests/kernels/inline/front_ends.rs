//! Inline functions in each form of the macro, in code that is compiled at run time, and in what a call reports.

use croqtile::prelude::*;
use croqtile::{ErrorKind, Result};

use crate::sources::compiled;
use crate::support::{POISON, assert_fails, filled, integers, kernels};

fn leaky(values: &[i32], slope: i32) -> Vec<i32> {
    values.iter().map(|&v| if v < 0 { v * slope } else { v }).collect()
}

#[test]
fn a_header_serves_a_file_a_string_and_a_tuned_and_specialised_function() -> Result<()> {
    include_croq!("tests/kernels/files/activate.co");
    croq!(
        r#"#include "tests/kernels/files/activations.h"
        __co__ void from_string(s32 [N] x, s32 [N] y) { parallel i by N : block y.at(i) = leaky(x.at(i), 5); }"#
    );
    croq! {
        #include "tests/kernels/files/activations.h"

        #[tune(SLOPE = [7, 7 + 0 * 2])]
        __co__ void reversed(s32 [N] x, s32 [N] y) {
            parallel by 1 : block through_shared(x, y, SLOPE);
        }

        __co__ inline void through_shared(s32 [K] from, s32 [K]& to, int slope) {
            shared s32 [K] line;
            parallel t by K : thread {
                line.at(t) = leaky(from.at(t), slope);
                to.at(t) = line.at(K - 1 - t);
            }
        }
    }
    let device = Device::auto()?;
    let (x, values) = integers(&device, (37,), 1)?;
    let mut y = filled(&device, (37,), POISON)?;
    activate(&x, &mut y)?;
    assert_eq!(y.to_vec()?, leaky(&values, 3));
    from_string(&x, &mut y)?;
    assert_eq!(y.to_vec()?, leaky(&values, 5));
    reversed(&x, &mut y)?;
    assert_eq!(y.to_vec()?, leaky(&values, 7).into_iter().rev().collect::<Vec<i32>>());
    Ok(())
}

#[test]
fn a_fault_and_a_race_name_the_line_inside_the_function() -> Result<()> {
    const FIRST_LINE: u32 = line!();
    croq! {
        __co__ inline s32 pick(s32 [N] x, int i) { return x.at(i); }
        __co__ inline void put(s32 [N] y, int i, int value) { y.at(i) = value; }
        __co__ void scatter(s32 [N] places, s32 [N] y, int shift) {
            parallel b by N : block put(y, pick(places, b + shift), b);
        }
    }
    let device = Device::cpu_checked();
    let line = |offset: u32| -> String { format!("front_ends.rs:{}", FIRST_LINE + offset) };
    let run = |places: [i32; 2], shift: i32| -> Result<Vec<i32>> {
        let mut y = filled(&device, (2,), POISON)?;
        scatter(&Tensor::from_slice(&device, (2,), &places)?, &mut y, shift)?;
        y.to_vec()
    };
    assert_eq!(run([1, 0], 0)?, [1, 0]);
    assert_fails(run([1, 0], 1), ErrorKind::Fault, &[&line(2)]);
    assert_fails(run([1, 1], 0), ErrorKind::Fault, &[&line(3)]);
    Ok(())
}

#[test]
fn a_call_generates_what_its_function_would_in_its_place() {
    let kernel = |body: &str| -> String {
        let source = format!(
            "__co__ inline f32 silu(f32 v) {{ return v * __sigmoid(v); }}
            __co__ inline bool inside(int i, int n) {{ return i >= 0 && i < n; }}
            __co__ inline void step(frag f32 [64, 64]& c, bf16 [64, 64] a, bf16 [64, 64] b) {{ mma.row.row c, a, b; }}
            __co__ void k(f32 [N] x, bf16 [64, 64] a, f32 [64, 64] y, int shift) {{ {body} }}"
        );
        kernels(compiled(&source).cuda_source()).to_string()
    };
    let guarded = "parallel b by N : block if (b > 2 && TEST) { BODY }";
    assert_eq!(
        kernel(
            &guarded
                .replace("TEST", "inside(b + shift, N)")
                .replace("BODY", "x.at(b + shift) = silu(x.at(b + shift));")
        ),
        kernel(
            &guarded
                .replace("TEST", "(b + shift >= 0 && b + shift < N)")
                .replace("BODY", "v = x.at(b + shift); x.at(b + shift) = v * __sigmoid(v);")
        ),
    );
    let product = "parallel by 1 : block { s = dma.copy a => shared; parallel by 1 : group-4 {
        c = mma.fill.f32 0; foreach k in 4 STEP; mma.store c, y; } }";
    assert_eq!(
        kernel(&product.replace("STEP", "step(c, s.data, s.data)")),
        kernel(&product.replace("STEP", "mma.row.row c, s.data, s.data")),
    );
}
