//! The barriers that the compiler inserts: all that are needed, and no others.

use croqtile::Result;
use croqtile::prelude::*;

use crate::support::{POISON, device_for, filled, integers, kernels, matrix};

/// How many block, named and warp barriers a function has.
fn barriers(cuda_source: &str) -> [usize; 3] {
    ["__syncthreads(", "sync_named(", "__syncwarp("].map(|call| kernels(cuda_source).matches(call).count())
}

#[test]
fn a_tiled_product_has_one_barrier_each_side_of_its_copies() -> Result<()> {
    croq! {
        __co__ auto tiled(s32 [M, K] a, s32 [K, N] b) {
            s32 [M, N] c;
            parallel {i, j} by [cdiv(M, 8), cdiv(N, 8)] : block
                foreach step in cdiv(K, 16) {
                    left = dma.copy a.chunkat(i, step) => shared;
                    right = dma.copy b.chunkat(step, j) => shared;
                    parallel {r, s} by [8, 8] : thread
                        if (i # r < M && j # s < N)
                            foreach k in 16 c.at(i # r, j # s) += left.at(r, k) * right.at(k, s);
                }
            return c;
        }
    }
    assert_eq!(barriers(tiled::cuda_source()), [2, 0, 0]);
    let device = Device::auto()?;
    let ((a, left), (b, right)) =
        (integers(&device, shape![19, 50], 1)?, integers(&device, shape![50, 13], 2)?);
    assert_eq!(
        tiled(&a, &b)?.to_vec()?,
        matrix(19, 13, |r, s| (0..50).map(|k| left[r * 50 + k] * right[k * 13 + s]).sum::<i32>())
    );
    Ok(())
}

#[test]
fn threads_that_keep_to_their_own_elements_never_meet() -> Result<()> {
    croq! {
        __co__ void private(s32 [R, 256] x) {
            parallel t by 64 {
                shared s32 [256] staged;
                foreach r in R {
                    foreach k in 4 staged.at(t # k) = x.at(r, k # t);
                    x.at(r, t) = staged.at(4 * t) + staged.at(4 * t + 3);
                }
            }
        }
    }
    assert_eq!(barriers(private::cuda_source()), [0, 0, 0]);
    let (mut x, xs) = integers(&Device::auto()?, shape![3, 256], 3)?;
    private(&mut x)?;
    assert_eq!(
        x.to_vec()?,
        matrix(3, 256, |r, c| xs[r * 256 + c] + if c < 64 { xs[r * 256 + 192 + c] } else { 0 })
    );
    Ok(())
}

#[test]
fn a_barrier_is_as_narrow_as_the_exchange() -> Result<()> {
    croq! {
        __co__ void in_warps(s32 [256] x) {
            parallel w by 8 : group, t by 32 : thread x.at(w # t) = x.at(w * 32 + 31 - t);
        }
        __co__ void in_warpgroups(s32 [256] x) {
            parallel g by 2 : group-4, t by 128 : thread x.at(g # t) = x.at(g * 128 + 127 - t);
        }
        __co__ void in_block(s32 [256] x) {
            parallel t by 256 x.at(t) = x.at(255 - t);
        }
    }
    let sources = [in_warps::cuda_source(), in_warpgroups::cuda_source(), in_block::cuda_source()];
    assert_eq!(sources.map(barriers), [[0, 0, 1], [0, 1, 0], [1, 0, 0]]);
    let (mut x, xs) = integers(&Device::auto()?, shape![256], 4)?;
    in_warps(&mut x)?;
    in_warpgroups(&mut x)?;
    in_block(&mut x)?;
    assert_eq!(x.to_vec()?, (0..256).map(|t| xs[t ^ 31 ^ 127 ^ 255]).collect::<Vec<i32>>());
    Ok(())
}

#[test]
fn a_tree_sum_synchronises_outside_its_divergent_branch() -> Result<()> {
    croq! {
        __co__ void tree(s32 [R, 128] x, s32 [R] sums) {
            parallel r by R, t by 128 {
                shared s32 [128] partial;
                partial.at(t) = x.at(r, t);
                foreach level in 7 {
                    width = 64 >> level;
                    if (t < width) partial.at(t) += partial.at(t + width);
                }
                inthreads (t == 127) sums.at(r) = partial.at(0);
            }
        }
    }
    let device = Device::auto()?;
    let ((x, xs), mut sums) = (integers(&device, shape![5, 128], 5)?, filled(&device, shape![5], POISON)?);
    tree(&x, &mut sums)?;
    assert_eq!(sums.to_vec()?, xs.chunks(128).map(|row| row.iter().sum()).collect::<Vec<i32>>());
    Ok(())
}

#[test]
fn a_condition_is_read_before_its_branch_overwrites_it() -> Result<()> {
    croq! {
        __co__ void claim(s32 [96] seen) {
            parallel by 1 : block {
                shared s32 [1] flag{1};
                if (flag.at(0) == 1) {
                    flag.at(0) = 2;
                    parallel t by 96 seen.at(t) = flag.at(0);
                }
            }
        }
    }
    let mut seen = filled(&Device::auto()?, shape![96], POISON)?;
    claim(&mut seen)?;
    assert_eq!(seen.to_vec()?, [2; 96]);
    Ok(())
}

#[test]
fn any_subset_of_a_block_can_synchronise() -> Result<()> {
    croq! {
        __co__ void subsets(s32 [128] x) {
            parallel t by 128 {
                inthreads (t >= 5 && t < 53) foreach round in 3 x.at(t) = x.at(57 - t) + round;
                inthreads (t >= 64) x.at(t) = x.at(191 - t);
                inthreads (t < 4) { value = x.at(3 - t); sync.shared; x.at(t) = value; }
            }
        }
    }
    let (mut x, xs) = integers(&device_for(subsets::runs_on)?, shape![128], 6)?;
    subsets(&mut x)?;
    let expected = (0..128).map(|t| match t {
        0..=3 => xs[3 - t],
        5..53 => xs[57 - t] + 3,
        64.. => xs[191 - t],
        _ => xs[t],
    });
    assert_eq!(x.to_vec()?, expected.collect::<Vec<i32>>());
    Ok(())
}

#[test]
fn explicit_barriers_and_fences_take_a_level() -> Result<()> {
    croq! {
        __co__ void explicit(s32 [64] x, int rounds) {
            parallel w by 2 : group, t by 32 : thread {
                foreach round in rounds + w {
                    value = x.at(w * 32 + 31 - t);
                    sync.barrier : group;
                    x.at(w # t) = value;
                    sync.fence : thread;
                }
                sync.fence : block;
                sync.barrier : block;
            }
        }
    }
    assert_eq!(barriers(explicit::cuda_source()), [1, 0, 2]);
    let (mut x, xs) = integers(&Device::auto()?, shape![64], 7)?;
    explicit(&mut x, 2)?;
    assert_eq!(x.to_vec()?, (0..64).map(|t| xs[if t < 32 { t } else { t ^ 31 }]).collect::<Vec<i32>>());
    Ok(())
}
