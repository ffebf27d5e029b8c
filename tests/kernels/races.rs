//! What the checked device makes of blocks that talk through global memory.

use croqtile::prelude::*;
use croqtile::{ErrorKind, Result};

use crate::support::{assert_fails, filled};

croq! {
    __co__ void hand_over(s32 [4] x, s32 [4] y, int mistake) {
        parallel b by 2 : block, by 1 : thread {
            if (b == 0) {
                if (mistake != 1) x.at(1) = 5;
                if (mistake == 2) { sync.fence : thread; } else if (mistake != 3) { sync.fence : block; }
                if (mistake == 1) x.at(1) = 5;
                __atomic_add(x.at(2), 1);
                __atomic_exch(x.at(0), 1);
            } else {
                s32 flag = __atomic_add(x.at(0), 0);
                sync.fence : block;
                if (flag == 1) y.at(0) = x.at(1);
            }
        }
    }

    __co__ void last_block_sums(s32 [4] x, s32 [4] y) {
        s32 [4, 8] parts;
        parallel b by 4 : block {
            shared s32 [1] ticket;
            parallel t by 8 : thread {
                parts.at(b, t) = b + t;
                sync.fence : block;
                sync.barrier : block;
                if (t == 0) ticket.at(0) = __atomic_add(x.at(0), 1);
                sync.barrier : block;
                sync.fence : block;
                if (ticket.at(0) == 3) foreach k in 4 __atomic_add(y.at(0), parts.at(k, t));
            }
        }
    }

    __co__ void set_together(s32 [4] x, s32 [4] y, int step) {
        parallel b by 2 : block, by 1 : thread {
            if (b == 0) { y.at(0) = 1; } else { foreach k in 2 y.at(x.at(k)) = 1 + k * step; }
        }
    }
}

type Four = Tensor<i32, (Const<4>,)>;

/// The first element of `y`, after a run on zeros.
fn first(run: impl FnOnce(&mut Four, &mut Four) -> Result<()>) -> Result<i32> {
    let device = Device::cpu_checked();
    let (mut x, mut y) = (filled(&device, (Const,), 0)?, filled(&device, (Const,), 0)?);
    run(&mut x, &mut y)?;
    Ok(y.to_vec()?[0])
}

#[test]
fn a_flag_needs_a_wide_fence_between_it_and_the_data() -> Result<()> {
    assert_eq!(first(|x, y| hand_over(x, y, 0))?, 5);
    for mistake in 1..4 {
        assert_fails(
            first(|x, y| hand_over(x, y, mistake)),
            ErrorKind::Fault,
            &["race on element [1] of `x`, between blocks"],
        );
    }
    Ok(())
}

#[test]
fn one_thread_may_raise_the_flag_for_all_that_fenced_before_a_barrier() -> Result<()> {
    assert_eq!(first(last_block_sums)?, (0..32).map(|at| at / 8 + at % 8).sum::<i32>());
    Ok(())
}

#[test]
fn unordered_writes_pass_only_while_they_agree() -> Result<()> {
    assert_eq!(first(|x, y| set_together(&*x, y, 0))?, 1);
    assert_fails(first(|x, y| set_together(&*x, y, 1)), ErrorKind::Fault, &["race on element [0] of `y`"]);
    Ok(())
}
