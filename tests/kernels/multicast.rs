//! Loads that some of the blocks of a cluster share, and the end of such a cluster.

use croq_core::Feature;
use croqtile::__private::{Argument, Function};
use croqtile::Result;
use croqtile::prelude::*;

use crate::architectures::{has_passed_as_hopper, needing, target_has};
use crate::sources::{assert_refused, compiled};
use crate::support::{POISON, filled, gpu_or_checker, gpu_or_checker_for, integers, kernels, matrix};

croq! {
    // The blocks of a cluster stand in two rows of `width`. A row shares a tile of `x`, and a column shares one of `w`.
    __co__ void grid(s32 [2, K, 128] x, s32 [4, K, 128] w, s32 [B, 128]& y, int width) {
        parallel rank by 2 * width : cluster, b by B : block, role by 2 : group-4, t by 128 : thread {
            shared s32 [4, 128] of_row[2], of_column[2];
            shared event full[2], empty[2] = ready;
            inthreads.async (role == 0) foreach k in cdiv(K, 4) {
                wait empty.at(k);
                tma.copy.async<full.at(k)>.multicast<width, 2> x.subspan(1, 4, 128).at(rank % 2, k, 0) => of_row[k % 2];
                tma.copy.async<full.at(k)>.multicast<2> w.subspan(1, 4, 128).at(rank / 2, k, 0) => of_column[k % 2];
                trigger full.at(k);
            }
            inthreads.async (role == 1) {
                s32 sum = 0;
                foreach k in cdiv(K, 4) {
                    wait full.at(k);
                    foreach i in 4 sum += of_row[k % 2].at(i, t) * of_column[k % 2].at(i, t);
                    trigger.cluster empty.at(k);
                }
                y.at(b, t) = sum;
            }
        }
    }
}

#[test]
fn rows_and_columns_of_a_cluster_each_share_a_load() -> Result<()> {
    let device = gpu_or_checker_for(grid::runs_on)?;
    for (width, k) in [(1, 5), (2, 23), (4, 9)] {
        let (x, xs) = integers(&device, shape![2, k, 128], 1)?;
        let (w, ws) = integers(&device, shape![4, k, 128], 2)?;
        let mut y = filled(&device, shape![8, 128], POISON)?;
        grid(&x, &w, &mut y, width as i32)?;
        let sum = |b: usize, t: usize| -> i32 {
            let rank = b % (2 * width);
            (0..k).map(|i| xs[(rank % 2 * k + i) * 128 + t] * ws[(rank / 2 * k + i) * 128 + t]).sum()
        };
        assert_eq!(y.to_vec()?, matrix(8, 128, sum));
    }
    Ok(())
}

#[test]
fn each_set_gets_the_tile_that_its_first_block_names() -> Result<()> {
    croq! {
        __co__ void from_the_first(s32 [B, 32] x, s32 [B, 32]& y, int blocks, int stride) {
            parallel by 8 : cluster, b by B : block, t by 32 : thread {
                tile = tma.copy.multicast<blocks, stride> x.chunkat(b, _) => shared;
                y.at(b, t) = tile.at(0, t);
            }
        }
    }
    let device = gpu_or_checker_for(from_the_first::runs_on)?;
    let (x, xs) = integers(&device, shape![16, 32], 1)?;
    for (blocks, stride) in [(2, 2), (4, 1), (2, 4), (1, 8)] {
        let mut y = filled(&device, shape![16, 32], POISON)?;
        from_the_first(&x, &mut y, blocks as i32, stride as i32)?;
        assert_eq!(y.to_vec()?, matrix(16, 32, |b, t| xs[(b - b / stride % blocks * stride) * 32 + t]));
    }
    Ok(())
}

#[test]
fn blocks_that_take_different_branches_get_the_tile_of_the_first() -> Result<()> {
    croq! {
        __co__ void apart(s32 [4, 32] x, s32 [2, 2, 32]& y) {
            parallel rank by 2 : cluster, b by 2 : block, t by 32 : thread {
                shared s32 [2, 32] s;
                shared event e;
                if (rank == 0) tma.copy.async<e>.multicast x.view(2, 32).from(0, 0) => s;
                else tma.copy.async<e>.multicast x.view(2, 32).from(2, 0) => s;
                trigger e;
                wait e;
                foreach i in 2 y.at(b, i, t) = s.at(i, t);
            }
        }
    }
    let device = gpu_or_checker_for(apart::runs_on)?;
    let (x, xs) = integers(&device, shape![4, 32], 1)?;
    let mut y = filled(&device, shape![2, 2, 32], POISON)?;
    let results = apart(&x, &mut y).and_then(|()| y.to_vec());
    needing(Feature::Clusters, results.map(|results| assert_eq!(results, xs[..64].repeat(2))))
}

#[test]
fn so_do_blocks_whose_branch_comes_from_cpp() -> Result<()> {
    let function = compiled(
        "__co__ void apart(s32 [4, 32] x, s32 [2, 2, 32]& y) {
            parallel by 2 : cluster, b by 2 : block, t by 32 : thread {
                shared s32 [2, 32] s;
                shared event e;
                shared s32 [1] rank;
                if (t == 0) __cpp__(\"rank[0] = blockIdx.x % 2;\");
                if (rank.at(0) == 0) tma.copy.async<e>.multicast x.view(2, 32).from(0, 0) => s;
                else tma.copy.async<e>.multicast x.view(2, 32).from(2, 0) => s;
                trigger e;
                wait e;
                foreach i in 2 y.at(b, i, t) = s.at(i, t);
            }
        }",
    );
    if has_passed_as_hopper(Feature::Clusters)? {
        return Ok(());
    }
    let device = gpu_or_checker(function)?;
    let (x, xs) = integers(&device, shape![4, 32], 1)?;
    let mut y = filled(&device, shape![2, 2, 32], POISON)?;
    function.call(&[Argument::tensor(&x), Argument::tensor_mut(&mut y)])?;
    assert_eq!(y.to_vec()?, xs[..64].repeat(2));
    Ok(())
}

#[test]
fn sets_that_cannot_be_are_errors() {
    for (body, part) in [
        ("s = tma.copy.multicast<3> x => shared;", "a cluster of 4 does not divide into sets of 3 blocks"),
        ("s = tma.copy.multicast<2, 4> x => shared;", "whose ranks are 4 apart"),
        ("s = tma.copy.multicast<0> x => shared;", "two positive numbers"),
        ("s = tma.copy.multicast<2, 1, 1> x => shared;", "takes `<blocks>` or `<blocks, stride>`"),
        ("s = tma.copy.multicast<rank> x => shared;", "must be known when the function is called"),
        // Only what all the blocks share is the same in all.
        (
            "s = tma.copy.multicast<2> x.view(1, 32).from(rank, 0) => shared; if (s.at(0, 0) > 0) sync.barrier : cluster;",
            "some blocks may not reach this barrier",
        ),
    ] {
        let text = format!(
            "__co__ void k(s32 [4, 32] x) {{ parallel rank by 4 : cluster, b by 4 : block, t by 32 : thread {{ {body} }} }}"
        );
        assert_refused(&text, &[part]);
    }
}

#[test]
fn no_block_exits_while_a_signal_is_on_its_way_to_it() -> Result<()> {
    croq! {
        // The last signals are still queued when the blocks come to their end.
        __co__ void flood(s32 [B]& y) {
            parallel by 8 : cluster, b by B : block, t by 256 : thread {
                shared event unread[16];
                foreach i in 16 trigger.cluster unread[i];
                if (t == 0) y.at(b) += 1;
            }
        }
    }
    let last_barrier = kernels(flood::cuda_source()).rsplit("_cluster();").nth(1).unwrap();
    assert!(last_barrier.ends_with("sync"), "{last_barrier}");
    let device = gpu_or_checker_for(flood::runs_on)?;
    let is_hardware = device.arch().is_some() && target_has(Feature::Clusters);
    let (blocks, calls) = if is_hardware { (960, 5000) } else { (8, 2) };
    let mut y = filled(&device, shape![blocks], 0)?;
    (0..calls).try_for_each(|_| flood(&mut y))?;
    assert_eq!(y.to_vec()?, vec![calls; blocks]);
    Ok(())
}

/// The blocks pass rows through a ring of three stages, and release each stage with `release`.
fn ring(release: &str) -> &'static Function {
    compiled(&format!(
        "__co__ void k(s32 [N, 128] x, s32 [B, 128]& y) {{
            parallel rank by 4 : cluster, b by B : block, role by 2 : group-4, t by 128 : thread {{
                shared s32 [1, 128] stages[3];
                shared event full[3], empty[3] = ready;
                turns = __min(N, b / 4 % 8);
                inthreads.async (role == 0) foreach turn in turns {{
                    wait empty.at(turn);
                    load = tma.load.async.multicast x.subspan(1, 128).at(turn, 0) => stages[turn % 3];
                    trigger full.at(turn) after load;
                }}
                inthreads.async (role == 1) {{
                    s32 sum = 0;
                    foreach turn in turns {{
                        wait full.at(turn);
                        sum += stages[turn % 3].at(0, t);
                        {release}
                    }}
                    y.at(b, t) += sum;
                }}
            }}
        }}"
    ))
}

#[test]
fn a_ring_is_drained_only_if_all_the_blocks_release_it_alike() -> Result<()> {
    if has_passed_as_hopper(Feature::Clusters)? {
        return Ok(());
    }
    let release = "trigger.cluster empty.at(turn);";
    for (release, is_drained) in [
        (release.to_string(), true),
        (format!("if (turn % 2 == 0) {release} else {release}"), false),
        // The last releases come from one block alone, so their phases never end.
        (format!("if (turn + 3 < turns || rank == 0) {release}"), false),
    ] {
        let function = ring(&release);
        assert_eq!(kernels(function.cuda_source()).contains("drain<"), is_drained, "{release}");
        let device = gpu_or_checker(function)?;
        let (blocks, calls) = if device.arch().is_some() { (960, 3000) } else { (32, 1) };
        let (x, xs) = integers(&device, (7, 128), 1)?;
        let mut y = filled(&device, (blocks, 128), 0)?;
        for _ in 0..calls {
            function.call(&[Argument::tensor(&x), Argument::tensor_mut(&mut y)])?;
        }
        let sum = |b: usize, t: usize| -> i32 { (0..b / 4 % 8).map(|turn| xs[turn * 128 + t]).sum() };
        assert_eq!(y.to_vec()?, matrix(blocks, 128, |b, t| calls * sum(b, t)), "{release}");
    }
    Ok(())
}

#[test]
fn no_ring_is_drained_whose_blocks_may_differ_or_run_ahead() -> Result<()> {
    if has_passed_as_hopper(Feature::Clusters)? {
        return Ok(());
    }
    let ring = "foreach i in turns { wait e; trigger.cluster e; }";
    // The second block reads `flag` after the first has changed it.
    let handover = |read: &str| -> String {
        format!(
            "if (rank == 1) {{ while (__atomic_add(flag.at(1), 0) == 0) {{}} sync.fence : block; }}
             turns = 3 + {read};
             sync.shared;
             if (rank == 0 && t == 0) {{ flag.at(0) = 1; sync.fence : block; __atomic_exch(flag.at(1), 1); }}
             {ring}"
        )
    };
    for (body, is_drained) in [
        (format!("turns = 3; {ring}"), true),
        (
            format!("s32 own = 0; __cpp__(\"own = blockIdx.x % 2;\"); turns = 3 + __shuffle(own, 0); {ring}"),
            false,
        ),
        (handover("flag.at(0)"), false),
        (handover("__shuffle(__atomic_add(flag.at(0), 0), 0)"), false),
        ("shared event g; foreach i in 3 { trigger g; wait g; trigger.cluster e; }".to_string(), false),
    ] {
        let function = compiled(&format!(
            "__co__ void k(s32 [2]& flag, s32 [2]& y) {{
                parallel rank by 2 : cluster, b by 2 : block, t by 32 : thread {{
                    shared event e = ready;
                    {body}
                    y.at(b) = b;
                }}
            }}"
        ));
        assert_eq!(kernels(function.cuda_source()).contains("drain<"), is_drained, "{body}");
        let device = gpu_or_checker(function)?;
        let (mut flag, mut y) = (filled(&device, shape![2], 0)?, filled(&device, shape![2], POISON)?);
        function.call(&[Argument::tensor_mut(&mut flag), Argument::tensor_mut(&mut y)])?;
        assert_eq!(y.to_vec()?, [0, 1], "{body}");
    }
    Ok(())
}
