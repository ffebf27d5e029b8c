//! Atomics in an `apply`.

use croqtile::Result;
use croqtile::prelude::*;

use super::checked_device;
use crate::support::{POISON, filled, integers, matrix};

#[test]
fn an_atomic_runs_once_for_each_element_or_for_each_row_of_a_vector() -> Result<()> {
    croq! {
        __co__ void scatter(
            s32 [B, 20, 16] x, s32 [20, 16]& sums, s32 [16]& columns, s32 [20, 3]& rows, s32 [B]& counts, s32 [B, 20, 16]& tickets
        ) {
            parallel b by B : block, g by 1 : group {
                frag s32 [20, 16] tile;
                frag s32 [20] total;
                mma.load x.chunkat(b, _, _), tile;
                reduce_sum(total, tile, 1);
                apply {i, j} in tile.span {
                    __atomic_add(sums.at(i, j), tile.at(i, j));
                    if (tile.at(i, j) > 0) __atomic_max(columns.at(j), tile.at(i, j));
                    __atomic_add(rows.at(i, 0), total.at(i));
                    __atomic_add(rows.at(i, 1), 1);
                    tickets.at(b, i, j) = __atomic_add(counts.at(b), 1);
                }
                apply i in total.span __atomic_sub(rows.at(i, 2), total.at(i));
            }
        }
    }
    let device = checked_device(scatter::runs_on)?;
    let (x, xs) = integers(&device, shape![3, 20, 16], 1)?;
    let mut sums = filled(&device, shape![20, 16], 0)?;
    let mut columns = filled(&device, shape![16], 0)?;
    let mut rows = filled(&device, shape![20, 3], 0)?;
    let mut counts = filled(&device, shape![3], 0)?;
    let mut tickets = filled(&device, shape![3, 20, 16], POISON)?;
    scatter(&x, &mut sums, &mut columns, &mut rows, &mut counts, &mut tickets)?;
    let expected = matrix(20, 16, |i, j| xs.iter().skip(i * 16 + j).step_by(320).sum::<i32>());
    assert_eq!(sums.to_vec()?, expected);
    assert_eq!(
        columns.to_vec()?,
        matrix(1, 16, |_, j| xs.iter().skip(j).step_by(16).copied().fold(0, i32::max))
    );
    let row = |elements: &[i32]| -> [i32; 3] { [elements.iter().sum(), 48, -elements.iter().sum::<i32>()] };
    assert_eq!(rows.to_vec()?, expected.chunks(16).flat_map(row).collect::<Vec<i32>>());
    for block in tickets.to_vec()?.chunks_mut(320) {
        block.sort_unstable();
        assert_eq!(block, (0..320).collect::<Vec<i32>>());
    }
    Ok(())
}
