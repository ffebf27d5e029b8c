//! Each construct that a target without WGMMA, TMA or `setmaxnreg` has an equivalent for.

use croqtile::__private::Argument;
use croqtile::Result;
use croqtile::prelude::*;

use super::{assert_refused_for, compiled_with, options_for};
use crate::support::{
    POISON, assert_close, filled, floats, gpu_or_checker, integers, matrix, product, transposed, widened,
};

#[test]
fn a_warpgroup_multiplies_from_each_place_that_wgmma_reads() -> Result<()> {
    let text = "__co__ void products(f16 [128, 64] a, f16 [24, 64] b, f32 [5, 128, 24]& c) {
        parallel by 1 : group-4 {
            left = dma.copy a => shared;
            right = dma.copy b => shared;
            left_down = dma.transp<1, 0> a => shared;
            shared f16 [64, 32] right_down{0};
            dma.transp<1, 0> b => right_down.subspan(64, 24).at(0, 0);

            plain = mma.fill.f32 0;
            mma.row.row plain, left, right;
            mma.store plain, c.subspan(1, 128, 24).at(0, 0, 0);

            turned = mma.fill.f32 0;
            mma.col.col turned, left_down, right_down.subspan(64, 24).at(0, 0);
            mma.store turned, c.subspan(1, 128, 24).at(1, 0, 0);

            from_global = mma.fill.f32 0;
            mma.row.row from_global, a, right;
            mma.store from_global, c.subspan(1, 128, 24).at(2, 0, 0);

            frag f16 [128, 64] held;
            apply {i, j} in held.span held.at(i, j) = a.at(i, j);
            from_frag = mma.fill.f32 0;
            mma.row.row from_frag, held, right;
            mma.store from_frag, c.subspan(1, 128, 24).at(3, 0, 0);

            in_slices = mma.fill.f32 0;
            foreach k in 2 mma.row.row in_slices, left.chunkat(_, k), right.chunkat(_, k);
            mma.store in_slices, c.subspan(1, 128, 24).at(4, 0, 0);
        }
    }";
    let (function, kernels) = compiled_with(text, &options_for(80, &[]));
    assert!(kernels.contains("load_matrices<true>") && !kernels.contains("wgmma"), "{kernels}");
    let device = gpu_or_checker(function)?;
    let (a, left) = floats::<f16, _>(&device, shape![128, 64], 1)?;
    let (b, right) = floats::<f16, _>(&device, shape![24, 64], 2)?;
    let mut c = filled(&device, shape![5, 128, 24], f32::NAN)?;
    function.call(&[Argument::tensor(&a), Argument::tensor(&b), Argument::tensor_mut(&mut c)])?;
    assert_close(&widened(&c)?, &product(&left, &right, [128, 24, 64]).repeat(5), 1e-4);
    Ok(())
}

#[test]
fn one_thread_may_release_what_its_warpgroup_has_multiplied() -> Result<()> {
    let text = "__co__ void released(f16 [64, K] a, f16 [K, 64] b, f32 [64, 64]& c) {
        parallel role by 2 : group-4, t by 128 : thread {
            shared f16 [64, 32] left;
            shared f16 [32, 64] right;
            shared event full, empty = ready;
            inthreads.async (role == 0) foreach k in cdiv(K, 32) {
                wait empty;
                tma.copy.async<full> a.subspan(64, 32).at(0, k) => left;
                tma.copy.async<full> b.subspan(32, 64).at(k, 0) => right;
                trigger full;
            }
            inthreads.async (role == 1) {
                sum = mma.fill.f32 0;
                foreach k in cdiv(K, 32) {
                    wait full;
                    mma.row.col sum, left, right;
                    if (t == 0) trigger empty;
                }
                mma.store sum, c;
            }
        }
    }";
    let (function, _) = compiled_with(text, &options_for(80, &[]));
    let device = gpu_or_checker(function)?;
    let k = 104;
    let (a, left) = floats::<f16, _>(&device, shape![64, k], 1)?;
    let (b, right) = floats::<f16, _>(&device, shape![k, 64], 2)?;
    let mut c = filled(&device, shape![64, 64], f32::NAN)?;
    function.call(&[Argument::tensor(&a), Argument::tensor(&b), Argument::tensor_mut(&mut c)])?;
    assert_close(&widened(&c)?, &product(&left, &transposed(&right, k, 64), [64, 64, k]), 1e-4);
    Ok(())
}

#[test]
fn the_thread_that_would_issue_a_load_waits_and_triggers_for_all_that_share_it() -> Result<()> {
    let launch = |row: usize, event: &str, wait: &str, trigger: &str| -> String {
        format!(
            "parallel role by 2 : group-4, t by 128 : thread {{
                shared s32 [4, 128] stage;
                shared {event} full;
                shared event empty = ready;
                inthreads.async (role == 0) foreach k in cdiv(M, 4) {{
                    {wait} wait empty;
                    tma.copy.async<full> x.subspan(4, 128).at(k, 0) => stage;
                    {trigger} trigger full;
                }}
                inthreads.async (role == 1) {{
                    s32 sum = 0;
                    foreach k in cdiv(M, 4) {{
                        wait full;
                        foreach i in 4 sum += stage.at(i, 127 - t);
                        trigger empty;
                    }}
                    sums.at({row}, t) = sum;
                }}
            }}\n"
        )
    };
    let first = "if (t == 0)";
    let launches = [
        launch(0, "event", "", first),
        launch(1, "event", first, first),
        launch(2, "event<1>", "", "if (t == zero)"),
        launch(3, "event<128>", "", ""),
    ];
    let text =
        format!("__co__ void led(s32 [M, 128] x, s32 [4, 128]& sums, int zero) {{ {} }}", launches.concat());
    let (function, kernels) = compiled_with(&text, &options_for(80, &[]));
    assert!(kernels.contains("cp_async_arrive"), "{kernels}");
    let device = gpu_or_checker(function)?;
    let (x, xs) = integers(&device, shape![14, 128], 1)?;
    let mut sums = filled(&device, shape![4, 128], POISON)?;
    function.call(&[Argument::tensor(&x), Argument::tensor_mut(&mut sums), Argument::scalar(0)])?;
    assert_eq!(sums.to_vec()?, matrix(4, 128, |_, t| xs[127 - t..].iter().step_by(128).sum::<i32>()));
    Ok(())
}

#[test]
fn a_block_gets_threads_for_its_tma_copies_and_loses_its_setreg() -> Result<()> {
    let text = "__co__ void moved(s32 [M, N] x, s32 [M, N]& y) {
        parallel {i, j} by [cdiv(M, 16), cdiv(N, 64)] : block {
            tile = tma.copy.swiz<128>.evict_first x.subspan(16, 64).at(i, j) => shared;
            tma.copy tile => y.subspan(16, 64).at(i, j);
        }
        parallel g by 3 : group-4, t by 128 : thread {
            if (g == 0) setreg.dec 40; else setreg.inc 232;
            if (g < M && t < N) y.at(g, t) += 1;
        }
    }";
    let (function, kernels) = compiled_with(text, &options_for(80, &[]));
    assert!(kernels.contains("__launch_bounds__(256") && !kernels.contains("setreg"), "{kernels}");
    let device = gpu_or_checker(function)?;
    let (x, xs) = integers(&device, shape![19, 76], 1)?;
    let mut y = filled(&device, shape![19, 76], POISON)?;
    function.call(&[Argument::tensor(&x), Argument::tensor_mut(&mut y)])?;
    assert_eq!(y.to_vec()?, matrix(19, 76, |row, column| xs[row * 76 + column] + i32::from(row < 3)));
    Ok(())
}

#[test]
fn eight_bit_floats_need_a_card_that_multiplies_them() {
    let text = |sum: &str| -> String {
        format!(
            "__co__ void narrow(f8_e4m3 [64, 32] a, f32 [64, 64]& c) {{
                parallel by 1 : group-4 {{
                    tile = dma.copy a => shared;
                    sum = mma.fill.{sum} 0;
                    mma.row.row sum, tile, tile;
                    mma.store sum, c;
                }}
            }}"
        )
    };
    assert_refused_for(86, &text("f32"), &["sm_89 or newer for an MMA on 8-bit floats", "test.co:5"]);
    assert_refused_for(120, &text("f16"), &["products of `f8_e4m3` in `f16` needs sm_90a", "`mma.fill.f32`"]);
}
