//! Integers and floats mean the same under every operator, builtin and conversion.

mod conditions;
mod floats;
mod integers;
mod model;
mod random_integers;
mod reciprocals;
mod run_time_sizes;

use croqtile::__private::Argument;
use croqtile::prelude::*;
use croqtile::{Element, Result};

use crate::sources::compiled;
use crate::support::filled;

/// The value of each expression in one thread, converted to `ty`, which is `T`. The expressions may use
/// the tensor `x` of type `data_type`, and the `int` arguments `a` and `b`.
fn evaluate<D: Element, T: Element>(
    (data_type, data): (&str, &[D]),
    [a, b]: [i32; 2],
    (ty, poison): (&str, T),
    expressions: &[&str],
) -> Result<Vec<T>> {
    let stores: String =
        expressions.iter().enumerate().map(|(at, text)| format!("y.at({at}) = {text};\n")).collect();
    let function = compiled(&format!(
        "__co__ void values({data_type} [N] x, {ty} [{}] y, int a, int b) {{\n\
         parallel t by 1 : thread {{\n{stores}}} }}",
        expressions.len()
    ));
    let device = Device::auto()?;
    let x = Tensor::from_slice(&device, (data.len(),), data)?;
    let mut y = filled(&device, (expressions.len(),), poison)?;
    function.call(&[
        Argument::tensor(&x),
        Argument::tensor_mut(&mut y),
        Argument::scalar(a),
        Argument::scalar(b),
    ])?;
    y.to_vec()
}

/// Each expression, as in [`evaluate`], has the value beside it.
#[track_caller]
fn assert_values<D: Element, T: Element + PartialEq + std::fmt::Debug>(
    data: (&str, &[D]),
    arguments: [i32; 2],
    result: (&str, T),
    cases: &[(&str, T)],
) -> Result<()> {
    let expressions: Vec<&str> = cases.iter().map(|(text, _)| *text).collect();
    for ((text, expected), actual) in cases.iter().zip(evaluate(data, arguments, result, &expressions)?) {
        assert_eq!(actual, *expected, "{text}");
    }
    Ok(())
}
