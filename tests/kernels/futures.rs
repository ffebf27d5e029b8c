//! Asynchronous copies, and futures that are swapped or bound again.

use croqtile::Result;
use croqtile::prelude::*;

use crate::support::{POISON, device_for, filled, integers, kernels};

/// Sums the tiles of `x`, each reversed and weighted by its position, so that any mix-up shows.
macro_rules! pipeline_test {
    ($test:ident, $kernel:ident, $($body:tt)*) => {
        croq! {
            __co__ void $kernel(s32 [N] x, s32 [64] out) {
                parallel t by 64 with k in cdiv(N, 64) {
                    s32 sum = 0;
                    $($body)*
                    out.at(t) = sum;
                }
            }
        }

        #[test]
        fn $test() -> Result<()> {
            let device = device_for($kernel::runs_on)?;
            for n in [3, 64, 100, 64 * 5, 64 * 7 + 2] {
                let ((x, xs), mut out) = (integers(&device, shape![n], 1)?, filled(&device, shape![64], POISON)?);
                $kernel(&x, &mut out)?;
                let sum = |t: usize| -> i32 { xs.iter().skip(63 - t).step_by(64).zip(1..).map(|(x, weight)| x * weight).sum() };
                assert_eq!(out.to_vec()?, (0..64).map(sum).collect::<Vec<i32>>(), "N = {n}");
            }
            Ok(())
        }
    };
}

pipeline_test!(two_futures_swap, double_buffered,
    now = dma.copy.async x.chunkat(k) => shared;
    next = dma.any;
    foreach k(1:) {
        next = dma.copy.async x.chunkat(k) => shared;
        wait now;
        sum += k * now.data.at(63 - t);
        swap(now, next);
    }
    wait now;
    sum += #k * now.data.at(63 - t);
);

pipeline_test!(three_tma_futures_rotate_and_drain_at_the_end, triple_buffered,
    first = tma.copy.async x.chunkat(k(0)) => shared;
    second = tma.copy.async x.chunkat(k(1)) => shared;
    third = tma.any;
    foreach k {
        third = tma.copy.async x.chunkat(k + 2) => shared;
        wait first;
        sum += (k + 1) * first.data.at(63 - t);
        rotate(first, second, third);
    }
);

pipeline_test!(a_future_is_bound_again_and_awaited_in_an_inner_block, rebound,
    shared s32 [64] staged;
    tile = dma.copy.async x.chunkat(k) => staged;
    foreach k {
        wait tile;
        sum += (k + 1) * tile.at(63 - t);
        tile = dma.copy.async x.chunkat(k + 1) => staged;
    }
);

pipeline_test!(local_futures_swap, in_registers,
    now = dma.any;
    before = dma.any;
    foreach k {
        now = dma.copy.async x.chunkat(k) => local;
        swap now, before;
        wait before;
        sum += (k + 1) * before.data.at(63 - t);
    }
);

pipeline_test!(a_jump_may_skip_a_wait, skipping,
    foreach k, again in 2 {
        tile = dma.copy.async x.chunkat(k) => shared;
        if (again == 0) continue;
        wait tile;
        sum += (k + 1) * tile.data.at(63 - t);
    }
);

#[test]
fn an_asynchronous_copy_is_not_waited_for_where_it_starts() {
    let text = kernels(double_buffered::cuda_source());
    assert!(text.contains("croq::cp_async_aligned<4>") && !text.contains("cp_async_wait"), "{text}");
}

pipeline_test!(a_copy_further_down_a_loop_moves_the_destination, moved_later,
    shared s32 [128] ring;
    tile = dma.copy.async x.chunkat(k) => ring.subspan(64).at(0);
    foreach k {
        wait tile;
        sum += (k + 1) * tile.data.at(63 - t);
        half = (k + 1) % 2;
        tile = dma.copy.async x.chunkat(k + 1) => ring.subspan(64).at(half);
    }
);

pipeline_test!(a_buffer_that_is_declared_further_in_joins_the_first, joined_later,
    shared s32 [64] first;
    tile = dma.copy.async x.chunkat(k) => first;
    foreach k {
        wait tile;
        sum += (k + 1) * tile.data.at(63 - t);
        shared s32 [64] second;
        tile = dma.copy.async x.chunkat(k + 1) => second;
    }
);

pipeline_test!(a_future_is_bound_again_to_an_unlike_place, unlike_places,
    shared s32 [64] flat;
    shared s32 [2, 64] rows;
    tile = dma.copy.async x.chunkat(k) => flat;
    wait tile;
    sum += flat.at(63 - t);
    foreach k(1:) {
        tile = dma.copy.async x.chunkat(k) => rows.subspan(1, 64).at(1, 0);
        wait tile;
        sum += (k + 1) * rows.at(1, 63 - t);
    }
);
