//! Indices that `&&`, `||`, `?:`, `^` and `>>` keep in bounds, and their neighbours that they do not.

use croqtile::prelude::*;
use croqtile::{ErrorKind, Result};

use super::checked_device;
use crate::support::{POISON, assert_fails, filled, integers, kernels};

#[test]
fn conditions_that_read_memory_and_choices_prove_their_indices() -> Result<()> {
    croq! {
        __co__ void clipped(s32 [N] x, s32 [N]& y) {
            parallel b by cdiv(N, 64) : block, t by 64 : thread {
                i = b # t;
                s32 v = x.at(i < N ? i : 0);
                if (i < N && x.at(i) > 0) v += x.at(i);
                is_even = i < N && x.at(i) % 2 == 0;
                if (is_even) v += x.at(i);
                if (i >= N || x.at(i) > 900) yield;
                y.at(i) = v + x.at(i + 1 < N ? i + 1 : 0) - x.at(i > 0 ? i - 1 : N - 1);
            }
        }
    }
    let text = kernels(clipped::cuda_source());
    assert!(!text.contains("faults"), "{text}");
    let device = Device::auto()?;
    for n in [1, 64, 101] {
        let (x, xs) = integers(&device, shape![n], 1)?;
        let mut y = filled(&device, shape![n], POISON)?;
        clipped(&x, &mut y)?;
        let expected = |(i, &v): (usize, &i32)| -> i32 {
            let own = v * (1 + i32::from(v > 0) + i32::from(v % 2 == 0));
            if v > 900 { POISON } else { own + xs[(i + 1) % n] - xs[(i + n - 1) % n] }
        };
        assert_eq!(y.to_vec()?, xs.iter().enumerate().map(expected).collect::<Vec<i32>>());
    }
    Ok(())
}

#[test]
fn trees_and_butterflies_need_no_guard() -> Result<()> {
    croq! {
        __co__ void networks(s32 [128] sorted, s32 [N] tree, s32 [96] x, s32 [96]& pairs) {
            parallel t by 64 foreach k in 7, j in k + 1 {
                d = (1 << k) >> j;
                low = 2 * t - (t & (d - 1));
                a = sorted.at(low);
                b = sorted.at(low ^ d);
                rises = (low & (2 << k)) == 0;
                sorted.at(low) = rises ? __min(a, b) : __max(a, b);
                sorted.at(low ^ d) = rises ? __max(a, b) : __min(a, b);
            }
            parallel t by 128 foreach r in 8 {
                d = N >> (r + 1);
                if (t < d) tree.at(t) += tree.at(t + d);
            }
            parallel t by 96 foreach r in 5 pairs.at(t) += x.at(t ^ (16 >> r));
        }
    }
    let text = kernels(networks::cuda_source());
    assert!(!text.contains("faults"), "{text}");
    let device = checked_device(networks::runs_on)?;
    let (mut sorted, mut expected) = integers(&device, shape![128], 2)?;
    let (mut tree, leaves) = integers(&device, shape![256], 3)?;
    let (x, xs) = integers(&device, shape![96], 4)?;
    let mut pairs = filled(&device, shape![96], 0)?;
    networks(&mut sorted, &mut tree, &x, &mut pairs)?;
    expected.sort_unstable();
    assert_eq!(sorted.to_vec()?, expected);
    assert_eq!(tree.to_vec()?[0], leaves.iter().sum::<i32>());
    assert_eq!(
        pairs.to_vec()?,
        (0..96).map(|t| (0..5).map(|r| xs[t ^ (1 << r)]).sum()).collect::<Vec<i32>>()
    );
    Ok(())
}

#[test]
fn an_index_that_is_one_step_further_keeps_its_guard() -> Result<()> {
    croq! {
        __co__ void further(s32 [N] x, s32 [N]& y, int form) {
            assert(N % 2 == 0, "pairs");
            parallel i by N : block {
                if (form == 0) y.at(i) = x.at(i ^ 2);
                if (form == 1) y.at(i) = x.at(i + 1 <= N ? i + 1 : 0);
                if (form == 2) foreach r in 2 if (i < N >> r) y.at(i) = x.at(i + (N >> r));
                if (form == 3 && (i + 1 < N || x.at(i) == 1)) y.at(i) = x.at(i + 1);
            }
        }
    }
    let device = Device::auto()?;
    let x = filled(&device, shape![6], 1)?;
    for form in 0..4 {
        let mut y = filled(&device, shape![6], POISON)?;
        let result = further(&x, &mut y, form).and_then(|()| y.to_vec());
        assert_fails(result, ErrorKind::Fault, &["out of bounds for extent 6"]);
    }
    Ok(())
}
