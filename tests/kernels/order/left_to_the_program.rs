//! Where data picks the elements or the threads, the program answers for the order, and the checked device reports a race.

use croqtile::__private::Argument;
use croqtile::prelude::*;
use croqtile::{ErrorKind, Result};

use super::data;
use crate::sources::compiled;
use crate::support::assert_fails;

/// A statement, values of `at` with which it is right, and values with which it is a race.
type Case = (&'static str, [i32; 2], [i32; 2]);

/// Runs each case for two instances `t` of `level`.
fn check(level: &str, cases: &[Case]) -> Result<()> {
    let arm =
        |(which, (body, ..)): (usize, &Case)| -> String { format!("if (which == {which}) {{ {body} }}\n") };
    let arms: String = cases.iter().enumerate().map(arm).collect();
    let function = compiled(&format!(
        "__co__ void k(s32 [2] at, s32 [N] x, s32 [N]& y, int which) {{ parallel t by 2 : {level} {{ {arms} }} }}"
    ));
    let device = Device::cpu_checked();
    let values = data(64);
    let run = |which: usize, at: &[i32; 2]| -> Result<Vec<i32>> {
        let at = Tensor::from_slice(&device, shape![2], at)?;
        let x = Tensor::from_slice(&device, (32,), &values[..32])?;
        let mut y = Tensor::from_slice(&device, (32,), &values[32..])?;
        let which = Argument::scalar(which as i32);
        function.call(&[Argument::tensor(&at), Argument::tensor(&x), Argument::tensor_mut(&mut y), which])?;
        y.to_vec()
    };
    for (which, (body, right, racy)) in cases.iter().enumerate() {
        assert_ne!(run(which, right)?, values[32..], "{body}");
        assert_fails(run(which, racy), ErrorKind::Fault, &["there is a race"]);
    }
    Ok(())
}

const IN_ONE_STATEMENT: [Case; 4] = [
    ("dma.copy y.view(4).from(at.at(t)) => y.view(4).from(4 * t);", [16, 20], [16, 0]),
    ("dma.copy x.view(4).from(4 * t) => y.view(4).from(at.at(t));", [16, 20], [16, 19]),
    ("y.at(at.at(t)) += 1;", [3, 4], [3, 3]),
    ("if (t < at.at(0)) y.at(0) += x.at(t);", [1, 0], [2, 0]),
];

#[test]
fn threads_that_data_brings_to_one_element_are_reported() -> Result<()> {
    let only_for_threads: [Case; 2] = [
        ("mutable i = at.at(t); while (i % 8 != 7) { y.at(i) += 1; i += 1; }", [0, 8], [0, 3]),
        (
            "shared s32 [16] s{0}; dma.copy x.view(4).from(4 * t) => s.view(4).from(at.at(t)); y.at(t) = s.at(t);",
            [0, 4],
            [0, 0],
        ),
    ];
    check("thread", &[&IN_ONE_STATEMENT[..], &only_for_threads].concat())
}

#[test]
fn blocks_that_data_brings_to_one_element_are_reported() -> Result<()> {
    let by_tma: Case = (
        "f = tma.copy x.view(4).from(4 * t) => shared; tma.copy f => y.view(4).from(4 * at.at(t));",
        [2, 3],
        [2, 2],
    );
    check("block", &[&IN_ONE_STATEMENT[..], &[by_tma]].concat())
}
