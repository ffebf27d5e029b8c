//! What the compiler overlaps in time or in memory, which must not change a result.

use croq_core::Feature;
use croqtile::Result;
use croqtile::prelude::*;

use crate::architectures::has_passed_as_hopper;
use crate::sources::remarks;
use crate::support::{
    POISON, assert_close, device_for, filled, floats, gpu_or_checker_for, integers, kernels, product, widened,
};

macro_rules! pinned {
    ($($name:ident: $rows:literal by $columns:literal in $cluster:literal;)*) => {$(
        #[test]
        fn $name() -> Result<()> {
            include_croq!("examples/kernels/gemm.co", TILE_M = $rows, TILE_N = $columns, CLUSTER = $cluster);
            let cuda = kernels(gemm::cuda_source());
            assert!(cuda.contains("wgmma_wait<1>") && cuda.contains("tma_store_wait_read<1>"));
            // Only Hopper has the registers and the shared memory for all these tiles.
            if !gemm::runs_on(&Device::auto()?) && has_passed_as_hopper(Feature::Wgmma)? {
                return Ok(());
            }
            let device = device_for(gemm::runs_on)?;
            for [m, n, k] in [[270, 296, 520], [1, 8, 8]] {
                let ((a, left), (b, right)) = (floats(&device, shape![m, k], 1)?, floats(&device, shape![n, k], 2)?);
                let mut c = filled(&device, shape![m, n], bf16::NAN)?;
                gemm(&a, &b, &mut c, 2)?;
                assert_close(&widened(&c)?, &product(&left, &right, [m, n, k]), 1.0 / 250.0);
            }
            Ok(())
        }
    )*};
}

pinned! {
    the_gemm_with_tall_tiles: 256 by 160 in 2;
    the_gemm_with_narrow_tiles: 128 by 112 in 1;
    the_gemm_with_unswizzled_slabs: 128 by 240 in 2;
}

#[test]
fn a_stage_is_released_at_once_if_the_next_load_waits_for_it() -> Result<()> {
    croq! {
        __co__ void lockstep(f16 [64, K] a, f32 [64, 64] c) {
            parallel by 1 : block {
                shared f16 [64, 64] tiles[2];
                shared event full[2], empty = ready;
                parallel role by 2 : group-4 {
                    inthreads.async (role == 0) foreach k in cdiv(K, 64) {
                        wait empty;
                        load = tma.load.async a.subspan(64, 64).at(0, k) => tiles[k % 2];
                        trigger full.at(k) after load;
                    }
                    inthreads.async (role == 1) {
                        sum = mma.fill.f32 0;
                        foreach k in cdiv(K, 64) {
                            wait full.at(k);
                            mma.row.row sum, tiles[k % 2], tiles[k % 2];
                            trigger empty;
                        }
                        mma.store sum, c;
                    }
                }
            }
        }
    }
    let device = device_for(lockstep::runs_on)?;
    for k in [200, 0] {
        let ((a, values), mut c) =
            (floats::<f16, _>(&device, shape![64, k], 1)?, filled(&device, shape![64, 64], f32::NAN)?);
        lockstep(&a, &mut c)?;
        assert_close(&widened(&c)?, &product(&values, &values, [64, 64, k]), 1e-4);
    }
    Ok(())
}

#[test]
fn a_multiply_is_complete_before_its_operand_is_overwritten_or_its_sums_are_read() -> Result<()> {
    croq! {
        __co__ void chained(f16 [64, 64] a, f16 [64, 64] b, f32 [64, 64] c, f32 [64, 64] d) {
            parallel by 1 : group-4 {
                tile = dma.copy a => shared;
                other = dma.copy b => shared;
                first = mma.fill.f32 0;
                second = mma.fill.f32 0;
                mma.row.row first, tile, tile;
                mma.row.row second, tile, other;
                foreach piece in 4 mma.store first.chunkat(_, piece), c.chunkat(_, piece);
                dma.copy b => tile.data;
                mma.row.row second, tile, other;
                mma.store second, d;
            }
        }
    }
    let device = device_for(chained::runs_on)?;
    let ((a, left), (b, right)) =
        (floats::<f16, _>(&device, shape![64, 64], 1)?, floats::<f16, _>(&device, shape![64, 64], 2)?);
    let (mut c, mut d) =
        (filled(&device, shape![64, 64], f32::NAN)?, filled(&device, shape![64, 64], f32::NAN)?);
    chained(&a, &b, &mut c, &mut d)?;
    assert_close(&widened(&c)?, &product(&left, &left, [64; 3]), 1e-4);
    let both: Vec<f64> = product(&left, &right, [64; 3])
        .iter()
        .zip(product(&right, &right, [64; 3]))
        .map(|(a, b)| a + b)
        .collect();
    assert_close(&widened(&d)?, &both, 1e-4);
    Ok(())
}

#[test]
fn buffers_that_are_used_in_turn_share_memory() -> Result<()> {
    croq! {
        // The three large ones would not fit side by side.
        __co__ void in_turn(s32 [3, 160, 128] x, s32 [3, 160, 128] y, s32 [128] kept) {
            parallel by 1 : block, t by 128 : thread {
                shared s32 [160, 128] first, second, third;
                shared s32 [128] lasting;
                lasting.at(127 - t) = t;
                #define REVERSE(tile, at_) dma.copy x.subspan(1, _, _).at(at_, 0, 0) => tile; foreach i in 160 y.at(at_, i, t) = tile.at(159 - i, 127 - t);
                REVERSE(first, 0)
                REVERSE(second, 1)
                REVERSE(third, 2)
                kept.at(t) = lasting.at(t);
            }
        }
    }
    let device = device_for(in_turn::runs_on)?;
    let ((x, xs), mut y, mut kept) = (
        integers(&device, shape![3, 160, 128], 1)?,
        filled(&device, shape![3, 160, 128], POISON)?,
        filled(&device, shape![128], POISON)?,
    );
    in_turn(&x, &mut y, &mut kept)?;
    assert_eq!(
        y.to_vec()?,
        xs.chunks(160 * 128).flat_map(|tile| tile.iter().rev().copied()).collect::<Vec<i32>>()
    );
    assert_eq!(kept.to_vec()?, (0..128).rev().collect::<Vec<i32>>());
    Ok(())
}

#[test]
fn sums_are_complete_before_they_are_an_operand() -> Result<()> {
    croq! {
        __co__ void fed_back(f16 [64, 64] ones, f32 [64, 64] looped, f32 [64, 64] paired) {
            parallel by 1 : group-4 {
                s = dma.copy ones => shared;
                c = mma.fill.f16 0;
                d = mma.fill.f32 0;
                foreach i in 2 { mma.row.row c, s, s; mma.row.row d, c, s; }
                mma.store d, looped;
                frag.f16 pair[2] {0};
                mma.row.row pair[0], s, s;
                mma.row.row pair[1], pair[0], s;
                mma.row.row pair[0], s, s;
                mma.store pair[1], paired;
            }
        }
    }
    let device = device_for(fed_back::runs_on)?;
    let (mut looped, mut paired) =
        (filled(&device, shape![64, 64], f32::NAN)?, filled(&device, shape![64, 64], f32::NAN)?);
    fed_back(&filled(&device, shape![64, 64], f16::ONE)?, &mut looped, &mut paired)?;
    assert_eq!((looped.to_vec()?, paired.to_vec()?), (vec![3.0 * 4096.0; 4096], vec![4096.0; 4096]));
    Ok(())
}

#[test]
fn a_producer_may_drain_its_ring_between_batches() -> Result<()> {
    croq! {
        __co__ void batched(f16 [64, 256] a, f32 [64, 64] c) {
            parallel by 1 : block {
                shared f16 [64, 64] s[2];
                shared event full[2], empty[2] = ready;
                parallel role by 2 : group-4 {
                    inthreads.async (role == 0) foreach batch in 2 {
                        foreach k in 3 {
                            wait empty.at(batch # k);
                            load = tma.load.async a.subspan(64, 64).at(0, batch # k) => s[batch # k % 2];
                            trigger full.at(batch # k) after load;
                        }
                        wait empty.at(batch * 3 + 4);
                    }
                    inthreads.async (role == 1) {
                        sum = mma.fill.f32 0;
                        foreach k in 6 { wait full.at(k); mma.row.row sum, s[k % 2], s[k % 2]; trigger empty.at(k); }
                        mma.store sum, c;
                    }
                }
            }
        }
    }
    let device = device_for(batched::runs_on)?;
    let ((a, values), mut c) =
        (floats::<f16, _>(&device, shape![64, 256], 1)?, filled(&device, shape![64, 64], f32::NAN)?);
    batched(&a, &mut c)?;
    assert_close(&widened(&c)?, &product(&values, &values, [64, 64, 256]), 1e-4);
    Ok(())
}

#[test]
fn warps_may_store_through_rings_that_overlap() -> Result<()> {
    croq! {
        __co__ void relayed(s32 [8, 4] x, s32 [8, 4] y) {
            parallel by 1 : block {
                shared s32 [1, 4] s[3];
                parallel g by 2 : group foreach i in 4 {
                    dma.copy x.view(1, 4).from(i # g, 0) => s[g + i % 2];
                    tma.copy s[g + i % 2] => y.view(1, 4).from(i # g, 0);
                }
            }
        }
    }
    let device = device_for(relayed::runs_on)?;
    let ((x, xs), mut y) = (integers(&device, shape![8, 4], 1)?, filled(&device, shape![8, 4], POISON)?);
    relayed(&x, &mut y)?;
    assert_eq!(y.to_vec()?, xs);
    Ok(())
}

#[test]
fn stores_from_several_rings_overlap_beside_another_store() -> Result<()> {
    croq! {
        __co__ void rings(s32 [6, 32] x, s32 [5, 32] y, s32 [5, 32] z, s32 [1, 32] last) {
            parallel by 1 : block {
                shared s32 [1, 32] first[2], second[2], single;
                foreach pass in 2 {
                    dma.copy x.view(1, 32).from(5, 0) => single;
                    tma.copy single => last;
                    foreach i in 5 {
                        dma.copy x.view(1, 32).from(i, 0) => first[i % 2];
                        dma.copy x.view(1, 32).from(i + 1, 0) => second[i % 2];
                        tma.copy first[i % 2] => y.view(1, 32).from(i, 0);
                        tma.copy second[i % 2] => z.view(1, 32).from(i, 0);
                    }
                }
            }
        }
    }
    assert!(kernels(rings::cuda_source()).contains("tma_store_wait_read<2>"));
    let device = gpu_or_checker_for(rings::runs_on)?;
    let (x, xs) = integers(&device, shape![6, 32], 1)?;
    let mut y = filled(&device, shape![5, 32], POISON)?;
    let mut z = filled(&device, shape![5, 32], POISON)?;
    let mut last = filled(&device, shape![1, 32], POISON)?;
    rings(&x, &mut y, &mut z, &mut last)?;
    assert_eq!(y.to_vec()?, xs[..160]);
    assert_eq!(z.to_vec()?, xs[32..]);
    assert_eq!(last.to_vec()?, xs[160..]);
    Ok(())
}

#[test]
fn stores_overlap_though_their_ring_is_written_after_the_loop() -> Result<()> {
    croq! {
        __co__ void reused(s32 [N, 128] x, s32 [N, 128]& y, s32 [2, 128]& last) {
            parallel by 1 : block, role by 2 : group-4, t by 128 : thread inthreads.async (role == 1) {
                shared s32 [1, 128] ring[2];
                foreach i in N {
                    ring[i % 2].at(0, t) = x.at(i, t);
                    tma.copy ring[i % 2] => y.view(1, 128).from(i, 0);
                }
                ring[0].at(0, t) = t;
                ring[1].at(0, t) = -t;
                foreach slot in 2 last.at(slot, t) = ring[slot].at(0, 127 - t);
            }
        }
    }
    // One thread issues all the stores, and they write different rows, so none waits until another has reached memory.
    let cuda = kernels(reused::cuda_source());
    assert!(cuda.contains("tma_store_wait_read<1>") && !cuda.contains("tma_store_wait()"), "{cuda}");
    let device = gpu_or_checker_for(reused::runs_on)?;
    for rows in [1, 4, 7] {
        let (x, xs) = integers(&device, shape![rows, 128], 1)?;
        let mut y = filled(&device, shape![rows, 128], POISON)?;
        let mut last = filled(&device, shape![2, 128], POISON)?;
        reused(&x, &mut y, &mut last)?;
        assert_eq!(y.to_vec()?, xs);
        assert_eq!(last.to_vec()?, (0..128).rev().chain(-127..=0).collect::<Vec<i32>>());
    }
    Ok(())
}

#[test]
fn copies_stay_in_flight_past_independent_statements() -> Result<()> {
    croq! {
        __co__ void apart(s32 [2, 64] x, s32 [64] y, s32 [1] mark) {
            parallel by 1 : block {
                shared s32 [1, 64] a, b;
                dma.copy x.view(1, 64).from(0, 0) => a;
                mark.at(0) = 7;
                dma.copy x.view(1, 64).from(1, 0) => b;
                parallel t by 64 : thread y.at(t) = a.at(0, 63 - t) + b.at(0, t);
            }
        }
    }
    assert_eq!(kernels(apart::cuda_source()).matches("_wait()").count(), 1);
    let device = gpu_or_checker_for(apart::runs_on)?;
    let (x, xs) = integers(&device, shape![2, 64], 1)?;
    let mut y = filled(&device, shape![64], POISON)?;
    apart(&x, &mut y, &mut filled(&device, shape![1], POISON)?)?;
    assert_eq!(y.to_vec()?, (0..64).map(|t| xs[63 - t] + xs[64 + t]).collect::<Vec<i32>>());
    Ok(())
}

#[test]
fn a_missed_overlap_gets_a_remark_at_the_statement_that_prevents_it() {
    let large = "shared f32 [10000] a, b; a.at(t) = 1; x.at(0, t) = a.at(63 - t);";
    let then_b = "b.at(t) = 1; x.at(1, t) = b.at(63 - t);";
    let ring = "shared f32 [1, 64] s[2]; foreach i in 4 { s[i % 2].at(0, t) = i;";
    let store = "tma.copy s[i % 2] => x.view(1, 64).from(i, 0);";
    for (body, parts) in [
        (
            format!("{large} if (n == 0) yield; {then_b}"),
            ["`b` does not reuse the shared memory of `a`", "exit here"],
        ),
        (
            format!("{large} call keep(a); {then_b}"),
            ["`b` does not reuse the shared memory of `a`", "keep its pointer"],
        ),
        (
            format!("{ring} if (n > i) {store} }}"),
            ["TMA stores of this loop do not overlap", "may skip the store"],
        ),
        (
            format!("{ring} {store} if (n == i) break; }}"),
            ["TMA stores of this loop do not overlap", "iteration early"],
        ),
    ] {
        let text = format!(
            "__device__ void keep(float*) {{}} __co__ void k(f32 [4, 64] x, int n) {{ parallel t by 64 : thread {{ {body} }} }}"
        );
        let remarks = remarks(&text);
        assert!(parts.iter().all(|part| remarks.contains(part)), "{body}: {remarks}");
    }
}
