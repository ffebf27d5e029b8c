//! Clusters, cooperative launches and named barriers.

use croq_core::Feature;
use croqtile::prelude::*;
use croqtile::{ErrorKind, Result};

use crate::architectures::needing;
use crate::support::{POISON, assert_fails, device_for, filled, integers, kernels, matrix};

croq! {
    // Each block sums its rows of `x`, weighted by `w`, which a cluster loads once for all its blocks.
    __co__ void weighted(s32 [M, K] x, s32 [8, K] w, s32 [M, 8] y) {
        parallel by 4 : cluster, b by __alignup(cdiv(M, 8), 4) : block, {row, column} by [8, 8] : thread {
            mutable s32 sum = 0;
            foreach k in cdiv(K, 32) {
                own = tma.copy x.subspan(8, 32).at(b, k) => shared;
                common = tma.copy.multicast w.chunkat(_, k) => shared;
                foreach i in 32 sum += own.at(row, i) * common.at(column, i);
            }
            if (b * 8 + row < M) y.at(b * 8 + row, column) = sum;
        }
    }

    // The tile is the one that the first block of each cluster names.
    __co__ void from_the_first(s32 [M, 32] x, s32 [M, 32] y) {
        parallel rank by 2 : cluster {
            marker = 1000 * rank;
            parallel b by M : block, t by 32 : thread {
                tile = tma.copy.multicast x.chunkat(b, _) => shared;
                y.at(b, t) = tile.at(0, t) + marker;
            }
        }
    }

    __co__ void pipelined(s32 [M, 64] x, s32 [2, 3, 64] y) {
        parallel by 2 : cluster, {b, part} by [2, 3] : block {
            shared event full[2], empty[2];
            shared s32 [8, 64] rows[2];
            parallel role by 3 : group, t by 32 : thread {
                inthreads.async (role == 0) foreach k in cdiv(M, 8) {
                    wait empty[k % 2];
                    loaded = tma.load.async.multicast.evict_last x.chunkat(k, _) => rows[k % 2];
                    trigger full[k % 2] after loaded;
                }
                inthreads.async (role > 0) {
                    trigger empty;
                    mutable s32 sum = 0;
                    foreach k in cdiv(M, 8) {
                        wait full[k % 2];
                        foreach row in 8 sum += rows[k % 2].at(row, (role - 1) * 32 + t) * (b + 2 * part + 1);
                        trigger.cluster empty[k % 2];
                    }
                    y.at(b, part, (role - 1) * 32 + t) = sum;
                }
            }
        }
    }

    __co__ void from_the_next_block(s32 [B, 40] x, s32 [B, 40] y) {
        s32 [B, 40] doubled;
        parallel rank by 3 : cluster, b by B : block, t by 40 : thread {
            doubled.at(b, t) = 2 * x.at(b, t);
            sync.barrier : cluster;
            if (t == 39) yield;
            y.at(b, t) = doubled.at(b - rank + (rank + 1) % 3, 39 - t);
        }
    }

    __co__ void rotated(s32 [B, 48]& x, int turns) {
        parallel b by B : block<cooperative>, t by 48 : thread foreach turn in turns {
            next = x.at((b + 1) % B, 47 - t);
            sync.barrier : block;
            x.at(b, t) = next + 1;
            sync.barrier : block;
        }
    }

    __co__ void handed_over(s32 [M, 32] x, s32 [M, 32] y) {
        parallel by 1 : block {
            shared s32 [32] row;
            shared event done[2][2];
            parallel w by 2 : group, t by 32 : thread {
                inthreads.async (w == 0) foreach i in M {
                    row.at(t) = x.at(i, t);
                    __bar_arrive(1, 64);
                    __bar_sync(2 + i % 2, 64);
                }
                inthreads.async (w == 1) foreach i in M {
                    __bar_sync(1, 64);
                    y.at(i, t) = row.at(31 - t);
                    __bar_arrive(2 + i % 2, 64);
                }
                trigger done[w];
                wait done;
            }
        }
    }
}

#[test]
fn a_cluster_shares_each_load() -> Result<()> {
    let (device, [m, k]) = (device_for(weighted::runs_on)?, [43, 100]);
    let ((x, left), (w, right)) = (integers(&device, shape![m, k], 1)?, integers(&device, shape![8, k], 2)?);
    let mut y = filled(&device, shape![m, 8], POISON)?;
    weighted(&x, &w, &mut y)?;
    assert_eq!(
        y.to_vec()?,
        matrix(m, 8, |row, column| (0..k).map(|i| left[row * k + i] * right[column * k + i]).sum::<i32>())
    );
    assert!(!kernels(weighted::cuda_source()).contains("if (index0 == 0)"), "each block loads a part");
    Ok(())
}

#[test]
fn a_multicast_loads_what_the_first_block_names_into_whole_clusters() -> Result<()> {
    let device = device_for(from_the_first::runs_on)?;
    let ((x, values), mut y) =
        (integers(&device, shape![6, 32], 3)?, filled(&device, shape![6, 32], POISON)?);
    from_the_first(&x, &mut y)?;
    assert_eq!(y.to_vec()?, matrix(6, 32, |row, t| values[row / 2 * 64 + t] + 1000 * (row as i32 % 2)));
    let ((x, _), mut y) = (integers(&device, shape![5, 32], 3)?, filled(&device, shape![5, 32], POISON)?);
    assert_fails(from_the_first(&x, &mut y), ErrorKind::Argument, &["whole clusters of 2", "leaves 1 over"]);
    Ok(())
}

#[test]
fn a_stage_is_free_when_every_block_is_done_with_it() -> Result<()> {
    let device = device_for(pipelined::runs_on)?;
    for m in [0, 5, 83] {
        let ((x, values), mut y) =
            (integers(&device, shape![m, 64], 4)?, filled(&device, shape![2, 3, 64], POISON)?);
        pipelined(&x, &mut y)?;
        let sum = |column: usize| -> i32 { values.iter().skip(column).step_by(64).sum() };
        assert_eq!(
            y.to_vec()?,
            matrix(6, 64, |block, column| sum(column) * (block / 3 + 2 * (block % 3) + 1) as i32)
        );
    }
    Ok(())
}

#[test]
fn a_cluster_meets_at_a_barrier() -> Result<()> {
    let device = device_for(from_the_next_block::runs_on)?;
    let ((x, values), mut y) =
        (integers(&device, shape![9, 40], 5)?, filled(&device, shape![9, 40], POISON)?);
    let expected = |b: usize, t: usize| -> i32 {
        if t == 39 { POISON } else { 2 * values[(b / 3 * 3 + (b + 1) % 3) * 40 + 39 - t] }
    };
    let results = from_the_next_block(&x, &mut y).and_then(|()| y.to_vec());
    needing(Feature::Clusters, results.map(|results| assert_eq!(results, matrix(9, 40, expected))))
}

#[test]
fn a_cooperative_grid_meets_at_a_barrier_if_it_fits() -> Result<()> {
    let device = Device::auto()?;
    let (mut x, values) = integers(&device, shape![23, 48], 6)?;
    rotated(&mut x, 5)?;
    assert_eq!(x.to_vec()?, matrix(23, 48, |b, t| values[(b + 5) % 23 * 48 + 47 - t] + 5));
    let mut large = filled(&device, shape![100_000, 48], 0)?;
    assert_fails(rotated(&mut large, 1), ErrorKind::Argument, &["100000 of 48 threads do not fit"]);
    Ok(())
}

#[test]
fn named_barriers_hand_a_buffer_back_and_forth() -> Result<()> {
    let device = device_for(handed_over::runs_on)?;
    let ((x, values), mut y) =
        (integers(&device, shape![7, 32], 7)?, filled(&device, shape![7, 32], POISON)?);
    handed_over(&x, &mut y)?;
    assert_eq!(y.to_vec()?, matrix(7, 32, |row, t| values[row * 32 + 31 - t]));
    Ok(())
}
