//! C's `for`.

use croqtile::Result;
use croqtile::prelude::*;

use crate::support::{POISON, filled, integers, kernels};

#[test]
fn a_strided_loop_covers_a_tensor_with_no_guard() -> Result<()> {
    croq! {
        __co__ void negate(s32 [N] x, s32 [N] y) {
            parallel b by 3 : block, t by 32 : thread
                #pragma unroll 2 * 2
                for (int i = b # t; i < N; i += #b * #t) y.at(i) = -x.at(i);
        }
    }
    assert!(!kernels(negate::cuda_source()).contains("in_bounds"), "{}", negate::cuda_source());
    assert!(kernels(negate::cuda_source()).contains("#pragma unroll 4"));
    let device = Device::auto()?;
    for count in [5, 301] {
        let (x, values) = integers(&device, (count,), 1)?;
        let mut y = filled(&device, (count,), POISON)?;
        negate(&x, &mut y)?;
        assert_eq!(y.to_vec()?, values.iter().map(|v| -v).collect::<Vec<i32>>());
    }
    Ok(())
}

#[test]
fn every_form_of_header_runs_as_in_c() -> Result<()> {
    croq! {
        __co__ inline void advance(s32& i) { i += 2; }
        __co__ void sums(s32 [N] x, s32 [9] y) {
            parallel by 1 {
                foreach k in 9 y.at(k) = 0;
                for (int i = 2; i <= N - 2; i++) y.at(0) += x.at(i);
                for (int d = 16; d > 0; d /= 2) y.at(1) += x.at(d);
                for (int i = N - 1; i >= 0; --i) { if (x.at(i) < 0) continue; if (i < 3) break; y.at(2) += x.at(i); }
                for (int i = 0; i < N; ++i) { y.at(3) += x.at(i); (i) += 1; }
                mutable end = N;
                for (int i = 0; i < end; i++) { y.at(4) += x.at(i); end--; }
                for (int i = 0, j = N - 1; i < j; i++, j -= 2) y.at(5) += x.at(i) - x.at(j);
                for (int i = 0; i < N; i++) { y.at(6) += x.at(i); advance(i); }
                for (end = 0;; end++) if (end == 7) break;
                y.at(7) = end;
                for (int i = N; i < 3; i += 2) y.at(8) += 1;
            }
            for (int round = 0; round < 3; round++) parallel by 1 y.at(8) += round;
        }
    }
    let device = Device::auto()?;
    let (x, values) = integers(&device, (21,), 2)?;
    let mut y = filled(&device, shape![9], POISON)?;
    sums(&x, &mut y)?;
    let expected = [
        values[2..20].iter().sum(),
        [16, 8, 4, 2, 1].map(|at| values[at]).iter().sum(),
        values[3..].iter().filter(|v| **v >= 0).sum(),
        values.iter().step_by(2).sum(),
        values[..11].iter().sum(),
        (0..7).map(|i| values[i] - values[20 - 2 * i]).sum(),
        values.iter().step_by(3).sum(),
        7,
        3,
    ];
    assert_eq!(y.to_vec()?, expected);
    Ok(())
}
