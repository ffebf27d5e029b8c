//! Code outside `parallel`: loops and branches around launches, scalars, results and streams.

use croqtile::prelude::*;
use croqtile::{ErrorKind, Result};

use crate::support::{POISON, assert_fails, filled, integers};

croq! {
    // A scan in log N launches, each reading what the one before wrote.
    __co__ s32 [N] running_sums(s32 [N] x, int rounds) {
        s32 [N] y, before;
        dma.copy x => y;
        mutable s32 distance = 1;
        foreach round in rounds {
            dma.copy y => before;
            parallel b by cdiv(N, 32) : block, t by 32 : thread
                if (b # t < N && b # t >= distance) y.at(b # t) += before.at(b # t - distance);
            distance *= 2;
        }
        return y;
    }

    __co__ void triangle(s32 [N, N] y) {
        foreach row in N {
            if (row % 3 == 1) continue;
            if (row == 8) break;
            s32 [N] marks;
            parallel column by row + 1 : block {
                marks.at(column) += 1;
                y.at(row, column) = marks.at(column) * 100 + row;
            }
        }
    }

    __co__ void pick_a_path(s32 [N] y, bool doubles, float shift) {
        if (N == 1) return;
        if (N % 4 == 0 && !doubles) {
            parallel quarter by 4 : block foreach i in N / 4 y.chunkat(quarter).at(i) = quarter;
        } else if (shift > 0.5f) {
            parallel i by N : block y.at(i) = 60 / (N - 1) + shift;
        } else {
            parallel i by N : block y.at(i) = doubles ? 2 * i : i;
        }
    }

    __co__ int halvings(s32 [N]& x) {
        mutable int count = 0;
        while (x.at(0) > 1) {
            parallel i by N : block x.at(i) /= 2;
            count++;
        }
        return count;
    }

    __co__ auto first_then_sum(s32 [N]& x) {
        first = x.at(0);
        parallel i by N : block x.at(i) += first;
        mutable s64 sum = first;
        foreach i in N sum += x.at(i);
        return sum;
    }

    __co__ float scaled(int n, float by_how_much) { return n * by_how_much; }

    __co__ auto same(s32 [M, N] x) { return x; }

    __co__ auto second_half(s32 [M, N] x) {
        s32 [M, N] halves[2] {7};
        f = dma.copy x => global;
        wait f;
        dma.copy f.view(M / 2, N) => halves[1].view(M / 2, N);
        return halves[1].view(M > 3 ? M - 1 : M, N);
    }

    __co__ void rows_in_turn(s32 [M, 6] y) {
        foreach row in M parallel part by row + 1 : block, t by 1 : thread
            y.view(1, 6).from(row, 0).chunkat(_, part).at(0, 0) = row;
    }

    __co__ void on_two_streams(stream first, s32 [N] x, stream second, s32 [N] y) {
        parallel.async<first> i by N : block y.at(i) = x.at(i) + 1;
        parallel<second> i by N : block y.at(i) *= 2;
    }

    __co__ s32 [4] on_the_only_stream(stream s) {
        s32 [4] y;
        parallel.async i by 4 y.at(i) = i;
        return y;
    }
}

#[test]
fn a_loop_of_launches_carries_a_scalar() -> Result<()> {
    let (x, values) = integers(&Device::auto()?, shape![77], 1)?;
    let sums: Vec<i32> = (1..=77).map(|length| values[..length].iter().sum()).collect();
    assert_eq!(running_sums(&x, 7)?.to_vec()?, sums);
    assert_eq!(running_sums(&x, 0)?.to_vec()?, values);
    Ok(())
}

#[test]
fn a_grid_follows_the_index_of_a_loop_and_a_buffer_starts_anew() -> Result<()> {
    let mut y = filled(&Device::auto()?, shape![11, 11], POISON)?;
    triangle(&mut y)?;
    let is_written = |row: usize, column: usize| -> bool { row % 3 != 1 && row < 8 && column <= row };
    let expected = |row: usize, column: usize| -> i32 {
        if is_written(row, column) { 100 + row as i32 } else { POISON }
    };
    assert_eq!(y.to_vec()?, crate::support::matrix(11, 11, expected));
    Ok(())
}

#[test]
fn only_the_branch_taken_is_checked_and_launched() -> Result<()> {
    let device = Device::auto()?;
    for (n, doubles, shift, expected) in [
        (1, false, 9.0, vec![POISON]),
        (8, false, 9.0, vec![0, 0, 1, 1, 2, 2, 3, 3]),
        (3, false, 9.0, vec![39; 3]),
        (4, true, 0.0, vec![0, 2, 4, 6]),
        (3, false, 0.0, vec![0, 1, 2]),
    ] {
        let mut y = filled(&device, shape![n], POISON)?;
        pick_a_path(&mut y, doubles, shift)?;
        assert_eq!(y.to_vec()?, expected);
    }
    Ok(())
}

#[test]
fn a_rule_that_a_later_turn_breaks_stops_the_first_turn_too() -> Result<()> {
    let mut y = filled(&Device::auto()?, shape![4, 6], POISON)?;
    assert_fails(rows_in_turn(&mut y), ErrorKind::Argument, &["equal chunks (2 left over)"]);
    assert_eq!(y.to_vec()?, [POISON; 24]);
    Ok(())
}

#[test]
fn data_decides_how_often_the_host_launches() -> Result<()> {
    let mut x = Tensor::from_slice(&Device::auto()?, shape![3], &[40, -100, 64])?;
    assert_eq!((halvings(&mut x)?, x.to_vec()?), (5, vec![1, -3, 2]));
    Ok(())
}

#[test]
fn a_scalar_keeps_what_it_read_and_can_be_returned() -> Result<()> {
    let (mut x, values) = integers(&Device::auto()?, shape![9], 2)?;
    let expected: i64 = values.iter().map(|value| i64::from(value + values[0])).sum();
    assert_eq!(first_then_sum(&mut x)?, expected + i64::from(values[0]));
    assert_eq!(scaled(3, 0.5)?, 1.5);
    Ok(())
}

#[test]
fn an_argument_or_a_view_is_returned_as_a_copy() -> Result<()> {
    let device = Device::auto()?;
    for (m, n) in [(1, 1), (0, 5), (131, 97)] {
        let (x, values) = integers(&device, shape![m, n], 3)?;
        assert_eq!(same(&x)?.to_vec()?, values);
        let mut expected = values[..m / 2 * n].to_vec();
        expected.resize(if m > 3 { m - 1 } else { m } * n, 7);
        assert_eq!(second_half(&x)?.to_vec()?, expected);
    }
    Ok(())
}

#[test]
fn a_stream_is_a_device() -> Result<()> {
    let (device, other) = (Device::auto()?, Device::auto()?);
    let ((x, values), mut y) = (integers(&device, shape![33], 4)?, filled(&device, shape![33], POISON)?);
    on_two_streams(&other, &x, &device, &mut y)?;
    assert_eq!(y.to_vec()?, values.iter().map(|value| (value + 1) * 2).collect::<Vec<i32>>());
    let counted = on_the_only_stream(&Device::cpu())?;
    assert_eq!((counted.device().to_string(), counted.to_vec()?), ("cpu".to_string(), vec![0, 1, 2, 3]));
    Ok(())
}
