//! Accumulators that are used before the multiply that gives them their shape, and numbers that are assigned to them.

use croqtile::__private::Argument;
use croqtile::Result;
use croqtile::prelude::*;

use crate::sources::{assert_refused, compiled};
use crate::support::{assert_close, filled, floats, gpu_or_checker, product, widened};

/// What a case leaves in an element, from the products of that element with each of the four tiles of `a`.
type Model = fn([f64; 4]) -> f64;

fn function(bodies: &[&str]) -> String {
    let launch = |(index, body): (usize, &&str)| -> String {
        format!("parallel by 1 : group {{ out = c.subspan(16, 8).at({index}, 0); {body} }}\n")
    };
    let launches: String = bodies.iter().enumerate().map(launch).collect();
    format!("__co__ void k(f16 [64, 16] a, f16 [8, 16] b, s32 [2] x, f32 [R, 8]& c, int n) {{\n{launches}}}")
}

/// Runs each case in a launch of its own, with an `x` of 3 and 5, and an `n` of 6.
fn assert_cases(cases: &[(&str, Model)]) -> Result<()> {
    let function = compiled(&function(&cases.iter().map(|(body, _)| *body).collect::<Vec<&str>>()));
    let device = gpu_or_checker(function)?;
    let (a, left) = floats::<f16, _>(&device, shape![64, 16], 1)?;
    let (b, right) = floats::<f16, _>(&device, shape![8, 16], 2)?;
    let x = Tensor::from_slice(&device, shape![2], &[3, 5])?;
    let mut c = filled(&device, shape![16 * cases.len(), 8], f32::NAN)?;
    function.call(&[
        Argument::tensor(&a),
        Argument::tensor(&b),
        Argument::tensor(&x),
        Argument::tensor_mut(&mut c),
        Argument::scalar(6),
    ])?;
    let products = product(&left, &right, [64, 8, 16]);
    for ((body, model), actual) in cases.iter().zip(widened(&c)?.chunks(128)) {
        println!("{body}");
        let element = |at: usize| -> f64 { model([0, 1, 2, 3].map(|tile| products[128 * tile + at])) };
        assert_close(actual, &(0..128).map(element).collect::<Vec<f64>>(), 1e-4);
    }
    Ok(())
}

#[test]
fn a_shape_is_found_ahead_through_choices_steps_and_copies() -> Result<()> {
    let two_turns: Model = |p| 2.0 * (2.0 + p[0]) + p[1];
    assert_cases(&[
        (
            "o = mma.fill 1; foreach i in 2 { o *= 2; shared f16 [16, 16] p, q;
             dma.copy a.subspan(16, 16).at(0, 0) => p; dma.copy a.subspan(16, 16).at(1, 0) => q;
             mma.row.row o, select(i, p, q), b; } mma.store o, out;",
            two_turns,
        ),
        (
            "o = mma.fill 1; foreach i in 2 { o *= 2;
             p = dma.copy.async a.subspan(16, 16).at(0, 0) => shared; q = dma.copy.async a.subspan(16, 16).at(1, 0) => shared;
             chosen = select(i, p, q); mma.row.row o, chosen.data, b; } mma.store o, out;",
            two_turns,
        ),
        (
            "o = mma.fill 1; foreach i in 2 { o *= 2; mutable int z = i;
             mma.row.row o, a.subspan(16, 16).at(z++, 0), b; } mma.store o, out;",
            two_turns,
        ),
        ("o = mma.fill 1; p = o; q = p; mma.row.row q, a.view(16, 16), b; q += o; mma.store q, out;", |p| 2.0 + p[0]),
    ])
}

#[test]
fn a_shape_is_found_ahead_under_the_conditions_of_its_multiply() -> Result<()> {
    let multiply = "rows = __min(16, 64 - 16 * i); mma.row.row o, a.view(rows, 16).from(16 * i, 0), b;";
    let bodies = [
        format!("o *= 2; foreach i in n if (i < 4) {{ {multiply} }}"),
        format!("o *= 2; foreach i in n {{ if (i >= 4) break; {multiply} }}"),
        format!("foreach i in 5 if (i >= 4) o += 1; else {{ {multiply} }}"),
        format!("o *= 2; with i in 5 foreach i(:-1) {{ {multiply} }}"),
    ];
    let bodies = bodies.map(|body| format!("o = mma.fill 1; {body} mma.store o, out;"));
    let model: Model = |p| 2.0 + p.iter().sum::<f64>();
    assert_cases(&bodies.each_ref().map(|body| (body.as_str(), model)))
}

#[test]
fn any_number_fills_an_accumulator() -> Result<()> {
    assert_cases(&[
        (
            "o = mma.fill 9; foreach i in 2 { o = i; mma.row.row o, a.view(16, 16), b; } mma.store o, out;",
            |p| 1.0 + p[0],
        ),
        ("o = mma.fill 9; o = x.at(1); mma.row.row o, a.view(16, 16), b; mma.store o, out;", |p| 5.0 + p[0]),
        (
            "o = mma.fill 9; if (n > 0) o = x.at(0) + 1; mma.row.row o, a.view(16, 16), b; mma.store o, out;",
            |p| 4.0 + p[0],
        ),
        ("o = mma.fill 9; mma.row.row o, a.view(16, 16), b; { o = __max(n, 7); mma.store o, out; }", |_| 7.0),
        // The inner `o` is read as a number, so it is one.
        (
            "o = mma.fill 9; mma.row.row o, a.view(16, 16), b; mma.store o, out;
             parallel t by 32 : thread foreach j in 4 { o = out.at(t / 2, t % 2 * 4 + j); out.at(t / 2, t % 2 * 4 + j) = 2 * o; }",
            |p| 2.0 * (9.0 + p[0]),
        ),
    ])
}

#[test]
fn a_number_cannot_hide_an_accumulator_that_is_used_later() {
    let body = "o = mma.fill 0; mma.row.row o, a.view(16, 16), b; { o = x.at(0); out.at(0, 0) = o; } mma.store o, out;";
    assert_refused(&function(&[body]), &["would define a new `o`"]);
}
