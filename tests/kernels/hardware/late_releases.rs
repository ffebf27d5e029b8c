//! Pipelines in which a stage must not be released an iteration late, or before all its readers are done.

use croqtile::__private::Argument;
use croqtile::Result;
use croqtile::prelude::*;

use crate::sources::{compiled, remarks};
use crate::support::{assert_close, filled, floats, gpu_or_checker, product, widened};

const STEPS: usize = 6;
const MULTIPLY: &str = "mma.row.row sum, left[k % 2], right[k % 2];";

fn function(body: &str) -> String {
    format!(
        "__co__ void k(f16 [64, K] a, f16 [16, K] b, f32 [64, 16]& c, int n) {{ parallel by 1 : block {{ {body} }} }}"
    )
}

/// A producer that fills `count` stages, and a consumer that runs `steps`.
fn pipeline(count: &str, steps: &str) -> String {
    function(&format!(
        "shared f16 [64, 16] left[2];
        shared f16 [16, 16] right[2];
        shared event full[2], empty[2] = ready;
        parallel role by 2 : group-4 {{
            inthreads.async (role == 0) foreach k in {count} {{
                wait empty.at(k);
                first = tma.load.async a.subspan(64, 16).at(0, k) => left[k % 2];
                second = tma.load.async b.subspan(16, 16).at(0, k) => right[k % 2];
                trigger full.at(k) after first, second;
            }}
            inthreads.async (role == 1) {{ sum = mma.fill.f32 0; {steps} mma.store sum, c; }}
        }}"
    ))
}

fn assert_multiplies(text: &str) -> Result<()> {
    let function = compiled(text);
    let device = gpu_or_checker(function)?;
    let (a, left) = floats::<f16, _>(&device, shape![64, 16 * STEPS], 1)?;
    let (b, right) = floats::<f16, _>(&device, shape![16, 16 * STEPS], 2)?;
    let mut c = filled(&device, shape![64, 16], f32::NAN)?;
    function.call(&[
        Argument::tensor(&a),
        Argument::tensor(&b),
        Argument::tensor_mut(&mut c),
        Argument::scalar(STEPS as i32),
    ])?;
    assert_close(&widened(&c)?, &product(&left, &right, [64, 16, 16 * STEPS]), 1e-4);
    Ok(())
}

#[test]
fn a_consumer_may_wait_for_the_refill_of_the_stage_that_it_releases() -> Result<()> {
    let steps = format!(
        "wait full.at(0), full.at(1); foreach k in n {{ {MULTIPLY} trigger empty.at(k); wait full.at(k + 2); }}"
    );
    let text = pipeline("n + 2", &steps);
    assert!(remarks(&text).contains("comes after the release"));
    assert_multiplies(&text)
}

#[test]
fn two_roles_that_wait_for_each_other_are_not_both_late() -> Result<()> {
    let role = |index: usize, [wait, trigger]: [&str; 2], end: &str| -> String {
        format!(
            "inthreads.async (role == {index}) {{
                sum = mma.fill.f32 0;
                foreach k in n {{
                    wait {wait}.at(k);
                    mma.row.row sum, left.subspan(64, 16).at(0, k % {STEPS}), right.subspan(16, 16).at(0, k % {STEPS});
                    trigger {trigger}.at(k);
                }}
                {end}
            }}"
        )
    };
    let text = function(&format!(
        "left = dma.copy a.view(64, 16 * {STEPS}) => shared;
        right = dma.copy b.view(16, 16 * {STEPS}) => shared;
        shared f32 [64, 16] spare;
        shared event ping[2] = ready, pong[2];
        parallel role by 2 : group-4 {{ {} {} }}",
        role(0, ["ping", "pong"], "mma.store sum, spare;"),
        role(1, ["pong", "ping"], "mma.store sum, c;")
    ));
    assert!(remarks(&text).contains("late already"), "{}", remarks(&text));
    assert_multiplies(&text)
}

#[test]
fn one_thread_may_release_a_stage_for_its_warpgroup() -> Result<()> {
    let release = "parallel t by 128 : thread if (t == 0) trigger empty.at(k);";
    let text = pipeline("n", &format!("foreach k in n {{ wait full.at(k); {MULTIPLY} {release} }}"));
    assert_eq!(remarks(&text), "");
    assert_multiplies(&text)
}
