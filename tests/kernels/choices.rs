//! `select`, `after`, and futures whose destinations change as the kernel runs.

use croqtile::prelude::*;
use croqtile::{ErrorKind, Result};

use crate::support::{POISON, assert_fails, device_for, filled, integers, matrix};

croq! {
    __co__ void by_turns(s32 [M, 8] x, s32 [M, 8] y) {
        parallel by 1 : block {
            shared s32 [8] even{1000}, odd{2000};
            foreach row in M parallel t by 8 : thread {
                local s32 [1] a{5}, b, c{7};
                sums = select(row % 2, even, odd);
                sums.at(7 - t) += x.at(row, t);
                select(t % 3, a, b, c).at(0) += 100;
                y.at(row, t) = sums.at(t) + a.at(0) - b.at(0) * c.at(0);
            }
        }
    }

    __co__ void one_of_two_rows(s32 [M, 8] x, s32 [8] y, int which) {
        parallel t by 8 y.at(t) = select(which, x.view(1, 8), x.view(1, 8).from(M - 1, 0)).at(0, t);
    }

    // The futures trade two named buffers, and the last one is picked by the number of turns.
    __co__ void named_buffers(s32 [M, 32] x, s32 [M, 32] y) {
        parallel by 1 : block {
            shared s32 [1, 32] ping, pong;
            with row in M {
                now = dma.copy.async x.chunkat(row, _) => ping;
                next = dma.any;
                foreach row(1:) {
                    next = dma.copy.async x.chunkat(row, _) => select(row % 2, ping, pong);
                    wait now;
                    parallel t by 32 : thread y.at(row - 1, t) = now.at(0, 31 - t);
                    swap(now, next);
                }
                last = select(0, now, next);
                wait last;
                parallel t by 32 : thread y.at(M - 1, t) = last.at(0, 31 - t);
            }
        }
    }

    __co__ void one_future(s32 [2, 32] x, s32 [32] y, int which) {
        parallel t by 32 : thread {
            first = dma.copy.async x.view(1, 32) => shared;
            second = dma.copy.async x.view(1, 32).from(1, 0) => shared;
            chosen = select(which, first, second);
            wait chosen;
            y.at(t) = chosen.at(0, 31 - t);
        }
    }

    __co__ void chained(s32 [N] x, s32 [N] y) {
        stored = dma.any;
        parallel b by cdiv(N, 64) : block, t by 16 : thread {
            far = dma.copy.async x.chunkat(b) => shared;
            outer = dma.any;
            foreach half in 2 {
                near = dma.copy.async far.chunkat(half) => shared after far;
                swap(outer, near);
                stored = dma.copy.async outer => y.subspan(32).at(b # half) after outer;
            }
            wait stored;
            if (b * 64 + 32 + t < N) stored.at(t) += 1;
        }
    }
}

#[test]
fn select_picks_a_buffer_at_run_time() -> Result<()> {
    let device = Device::auto()?;
    let ((x, values), mut y) = (integers(&device, shape![7, 8], 1)?, filled(&device, shape![7, 8], POISON)?);
    by_turns(&x, &mut y)?;
    let expected = matrix(7, 8, |row, t| {
        let sum: i32 = (row % 2..=row).step_by(2).map(|earlier| values[earlier * 8 + 7 - t]).sum();
        1000 * (1 + row as i32 % 2) + sum + [105, -695, 5][t % 3]
    });
    assert_eq!(y.to_vec()?, expected);
    Ok(())
}

#[test]
fn select_picks_a_part_of_one_tensor_and_checks_its_index() -> Result<()> {
    let device = Device::auto()?;
    let ((x, values), mut y) = (integers(&device, shape![5, 8], 2)?, filled(&device, shape![8], POISON)?);
    for (which, row) in [(0, 0), (1, 4)] {
        one_of_two_rows(&x, &mut y, which)?;
        assert_eq!(y.to_vec()?, values[row * 8..][..8]);
    }
    let outcome = one_of_two_rows(&x, &mut y, 2).and_then(|()| device.sync());
    assert_fails(outcome, ErrorKind::Fault, &["slot 2 is out of bounds: `select` has 2"]);
    Ok(())
}

#[test]
fn swapped_futures_keep_their_named_destinations() -> Result<()> {
    let device = device_for(named_buffers::runs_on)?;
    for rows in [1, 2, 7] {
        let ((x, values), mut y) =
            (integers(&device, shape![rows, 32], 3)?, filled(&device, shape![rows, 32], POISON)?);
        named_buffers(&x, &mut y)?;
        assert_eq!(y.to_vec()?, matrix(rows, 32, |row, t| values[row * 32 + 31 - t]));
    }
    Ok(())
}

#[test]
fn select_picks_a_future_in_flight() -> Result<()> {
    let device = device_for(one_future::runs_on)?;
    let ((x, values), mut y) = (integers(&device, shape![2, 32], 4)?, filled(&device, shape![32], POISON)?);
    for which in 0..2 {
        one_future(&x, &mut y, which as i32)?;
        assert_eq!(y.to_vec()?, matrix(1, 32, |_, t| values[which * 32 + 31 - t]));
    }
    Ok(())
}

#[test]
fn a_copy_starts_after_another_and_its_future_follows_it() -> Result<()> {
    let device = device_for(chained::runs_on)?;
    let ((x, values), mut y) = (integers(&device, shape![169], 5)?, filled(&device, shape![169], POISON)?);
    chained(&x, &mut y)?;
    assert_eq!(y.to_vec()?, matrix(1, 169, |_, at| values[at] + i32::from((32..48).contains(&(at % 64)))));
    Ok(())
}
