//! Division of an index by a value that the host knows, which becomes a multiplication.

use croqtile::__private::Argument;
use croqtile::Result;
use croqtile::prelude::*;

use crate::sources::compiled;
use crate::support::{POISON, filled, kernels, matrix};

#[test]
fn each_call_divides_exactly_by_its_own_divisor() -> Result<()> {
    croq! {
        __co__ void divide(s32 [64, 2]& y, int start, int divisor) {
            assert(start >= 0 && divisor > 0, "nothing is negative");
            parallel t by 64 : thread {
                y.at(t, 0) = (start + t) / divisor;
                y.at(t, 1) = (start + t) % divisor;
            }
        }
    }
    assert!(kernels(divide::cuda_source()).contains("croq::divide("));
    let device = Device::auto()?;
    let mut y = filled(&device, shape![64, 2], POISON)?;
    let near_powers = (0..31).flat_map(|bits| [(1 << bits) - 1, 1 << bits, (1 << bits) + 1]);
    for divisor in near_powers.skip(1).chain([7, 641, 1_000_003, i32::MAX - 1, i32::MAX]) {
        let last = i32::MAX - 63;
        // A reciprocal that is too coarse first shows just below the largest multiples.
        let multiples = [1, i32::MAX / divisor / 2, i32::MAX / divisor].map(|times| times * divisor - 32);
        for start in multiples.into_iter().chain([0, last - 200, last]).map(|start| start.clamp(0, last)) {
            divide(&mut y, start, divisor)?;
            let exact = |t, column| [(start + t as i32) / divisor, (start + t as i32) % divisor][column];
            assert_eq!(y.to_vec()?, matrix(64, 2, exact), "from {start} by {divisor}");
        }
    }
    Ok(())
}

#[test]
fn negative_numbers_and_those_past_32_bits_divide_too() -> Result<()> {
    croq! {
        __co__ void divide(s64 [64, 2]& y, int start, int step, int divisor) {
            assert(step > 0 && divisor > 0, "these are positive");
            parallel t by 64 : thread {
                y.at(t, 0) = (start + t) / divisor;
                y.at(t, 1) = t * step / divisor;
            }
        }
    }
    let device = Device::auto()?;
    let mut y = filled(&device, shape![64, 2], POISON.into())?;
    for step in [5, i32::MAX] {
        divide(&mut y, -40, step, 7)?;
        let exact = |t, column| [t as i64 - 40, t as i64 * i64::from(step)][column] / 7;
        assert_eq!(y.to_vec()?, matrix(64, 2, exact));
    }
    Ok(())
}

#[test]
fn a_divisor_may_follow_a_loop_of_launches() -> Result<()> {
    croq! {
        __co__ void table(s32 [N, 64]& y) {
            foreach row in N parallel t by 64 : thread y.at(row, t) = t / (row + 1);
        }
    }
    let device = Device::auto()?;
    let mut y = filled(&device, shape![9, 64], POISON)?;
    table(&mut y)?;
    assert_eq!(y.to_vec()?, matrix(9, 64, |row, t| (t / (row + 1)) as i32));
    Ok(())
}

#[test]
fn a_kernel_may_have_any_number_of_divisors() -> Result<()> {
    let stores: String = (0..40).map(|row| format!("y.at({row}, i) = i % (N / 9 + {row} + 1);")).collect();
    let function =
        compiled(&format!("__co__ void k(s32 [40, N]& y) {{ parallel i by N : block {{ {stores} }} }}"));
    let mut y = filled(&Device::auto()?, (40, 77), POISON)?;
    function.call(&[Argument::tensor_mut(&mut y)])?;
    assert_eq!(y.to_vec()?, matrix(40, 77, |row, i| (i % (9 + row)) as i32));
    Ok(())
}
