//! Statements take effect in order within a block, whatever branches its threads take.

mod exchanges;
mod left_to_the_program;
mod placeholders;
mod random_exchanges;
mod refusals;
mod roles;
mod signals;

use croqtile::__private::Argument;
use croqtile::Result;
use croqtile::prelude::*;

use crate::sources::compiled;
use crate::support::{POISON, filled, gpu_or_checker};

/// Runs `body` as a function of `x`, of a poisoned `y` that is as long, and of `n`. Returns `y`.
fn run(body: &str, x: &[i32], n: i32) -> Result<Vec<i32>> {
    let function = compiled(&format!("__co__ void k(s32 [N] x, s32 [N]& y, int n) {{ {body} }}"));
    let device = gpu_or_checker(function)?;
    let input = Tensor::from_slice(&device, shape![x.len()], x)?;
    let mut output = filled(&device, shape![x.len()], POISON)?;
    function.call(&[Argument::tensor(&input), Argument::tensor_mut(&mut output), Argument::scalar(n)])?;
    output.to_vec()
}

/// Distinct values of both signs, in no order.
fn data(length: usize) -> Vec<i32> {
    (0..length as i32).map(|index| (index * 7919 + 13) % 2003 - 1001).collect()
}

fn expected(length: usize, value: impl Fn(usize) -> Option<i32>) -> Vec<i32> {
    (0..length).map(|index| value(index).unwrap_or(POISON)).collect()
}
