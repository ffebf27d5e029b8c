//! Early returns, references, and calls in operands that may not be evaluated.

use croqtile::Result;
use croqtile::prelude::*;

use crate::support::{POISON, filled, integers};

/// Each of `columns` values for each element, as plain Rust has them.
fn table<const COLUMNS: usize>(count: usize, row: impl Fn(usize) -> [i32; COLUMNS]) -> Vec<i32> {
    (0..count).flat_map(row).collect()
}

#[test]
fn a_return_leaves_branches_and_loops() -> Result<()> {
    croq! {
        __co__ inline int clamped(int i, int n) {
            if (i < 0) return 0;
            if (i >= n) return n - 1;
            return i;
        }
        __co__ inline s32 or_minus_one(s32 [N] x, int i) {
            if (i < 0 || i >= N) return -1;
            v = x.at(i);
            return v + 1;
        }
        __co__ inline int first_above(s32 [N] x, int from, s32 least) {
            foreach outer in cdiv(N, 4) {
                foreach inner in 4 {
                    i = outer # inner;
                    if (i >= N) break;
                    if (i < from) continue;
                    if (x.at(i) > least) return i;
                }
            }
            return N;
        }
        __co__ inline auto nested(s32 v) {
            mutable sum = 0;
            if (v > 0) {
                if (v % 2 == 0) return 0.5f;
                sum += 10;
            } else if (v < -500) {
                return v;
            }
            sum += 1;
            return sum;
        }
        __co__ inline auto steps_to_zero(s32 v) {
            mutable left = v;
            mutable steps = 0;
            while (true) {
                if (left == 0) return steps;
                left /= 2;
                steps++;
            }
        }
        __co__ inline void store_if_odd(s32& place, s32 v) {
            place = 0;
            if (v % 2 == 0) return;
            place = v;
        }
        __co__ inline auto chosen(auto a, auto b, int which) {
            if (which == 0) return a;
            return b;
        }
        __co__ void run(s32 [N] x, s32 [N, 7] y) {
            parallel b by cdiv(N, 32) : block, t by 32 : thread {
                i = b # t;
                if (i < N) {
                    y.at(i, 0) = x.at(clamped(3 * i - 20, N));
                    y.at(i, 1) = or_minus_one(x, 3 * i - 20);
                    y.at(i, 2) = first_above(x, i, 800);
                    y.at(i, 3) = nested(x.at(i)) * 2;
                    y.at(i, 4) = steps_to_zero(x.at(i));
                    store_if_odd(y.at(i, 5), x.at(i));
                    y.at(i, 6) = chosen(y, x, 1).at(i) + chosen(y, x, 0).at(i, 0);
                }
            }
        }
    }
    let device = Device::auto()?;
    let count = 45;
    let (x, values) = integers(&device, (count,), 1)?;
    let mut y = filled(&device, (count, Const::<7>), POISON)?;
    run(&x, &mut y)?;
    let expected = table(count, |i| {
        let v = values[i];
        let far = 3 * i as i32 - 20;
        let nearest = values[far.clamp(0, count as i32 - 1) as usize];
        let twice_nested = match v {
            1.. if v % 2 == 0 => 1,
            1.. => 22,
            ..-500 => 2 * v,
            _ => 2,
        };
        [
            nearest,
            values.get(far as usize).map_or(-1, |v| v + 1),
            (i..count).find(|&at| values[at] > 800).unwrap_or(count) as i32,
            twice_nested,
            (32 - v.abs().leading_zeros()) as i32,
            if v % 2 == 0 { 0 } else { v },
            v + nearest,
        ]
    });
    assert_eq!(y.to_vec()?, expected);
    Ok(())
}

#[test]
fn a_call_is_made_only_where_its_operand_is_evaluated() -> Result<()> {
    croq! {
        __co__ inline int next(s32& count) { count++; return count; }
        __co__ inline s32 twice_at(s32 [N] x, int i) { v = x.at(i); return v + v; }
        __co__ inline s32 sum_from(s32 [N] x, int i) {
            s32 sum = x.at(i);
            foreach k in N - i - 1 sum += x.at(i + k + 1);
            return sum;
        }
        __co__ inline int share(int total, int parts, s32& calls) { calls += 1; each = total / parts; return each; }
        __co__ inline bool takes_one(s32& left) { left -= 1; return left >= 0; }
        __co__ inline void swap(auto& a, auto& b) { old = a; a = b; b = old; }
        __co__ inline s32 pair(s32 high, s32 low) { return high * 100 + low; }
        __co__ inline s32 after_change(s32 v, s32& same) { same = 0; return v; }
        __co__ inline s32 current(s32& v) { return v; }
        __co__ void run(s32 [N] x, s32 [N, 11] y) {
            parallel i by N : block {
                mutable count = 0;
                y.at(i, 0) = (x.at(i) > 0 && next(count) > 0) + (x.at(i) > 500 || next(count) > 1) * 10;
                y.at(i, 1) = count;
                y.at(i, 2) = i + 5 < N ? twice_at(x, i + 5) : -1;
                y.at(i, 3) = i + 5 < N && x.at(i) > 0 ? sum_from(x, i + 5) : -1;
                count = 0;
                y.at(i, 4) = (i == 0 ? 0 : share(N, i, count)) + (count == 0 ? next(count) : -7) * 1000;
                mutable left = i;
                mutable turns = 0;
                while (takes_one(left)) turns += 2;
                y.at(i, 5) = turns + left;
                count = 1;
                y.at(i, 6) = pair(count, next(count));
                y.at(i, 7) = after_change(count, count) + pair(current(count), next(count)) * 0;
                y.at(i, 8) = x.at(i);
                swap(y.at(i, 8), turns);
                y.at(i, 9) = turns;
                // The call after the choice changes its test, which must not undo what the choice has read ahead.
                count = 0;
                mutable place = i;
                y.at(i, 10) = (count > 0 ? x.at(place) : 7) + next(count);
            }
        }
    }
    let device = Device::auto()?;
    let count = 23;
    let (x, values) = integers(&device, (count,), 2)?;
    let mut y = filled(&device, (count, Const::<11>), POISON)?;
    run(&x, &mut y)?;
    let expected = table(count, |i| {
        let v = values[i];
        let calls = i32::from(v > 0) + i32::from(v <= 500);
        let turns = 2 * i as i32;
        [
            i32::from(v > 0) + i32::from(v > 500 || calls > 1) * 10,
            calls,
            values.get(i + 5).map_or(-1, |v| 2 * v),
            if i + 5 < count && v > 0 { values[i + 5..].iter().sum() } else { -1 },
            count.checked_div(i).map_or(1000, |each| each as i32 - 7000),
            turns - 1,
            102,
            2,
            turns,
            v,
            8,
        ]
    });
    assert_eq!(y.to_vec()?, expected);
    Ok(())
}

#[test]
fn a_function_and_its_caller_have_their_own_names() -> Result<()> {
    croq! {
        __co__ inline s32 total(s32 [N] x) {
            s32 sum = 0;
            foreach i in N sum += x.at(i);
            return sum;
        }
        __co__ void run(s32 [M, N] y, s32 [M] x) {
            parallel i by M : block {
                s32 sum = 1;
                sum += total(y.subspan(1, N).at(i, 0).sqz()) + total(y.view(1, 2).from(i, 0).sqz());
                x.at(i) = sum + N;
            }
        }
    }
    let device = Device::auto()?;
    let (y, values) = integers(&device, (5, 7), 3)?;
    let mut x = filled(&device, (5,), POISON)?;
    run(&y, &mut x)?;
    let expected: Vec<i32> =
        values.chunks(7).map(|row| 8 + row.iter().sum::<i32>() + row[0] + row[1]).collect();
    assert_eq!(x.to_vec()?, expected);
    Ok(())
}

#[test]
fn the_host_calls_functions_on_sizes_and_functions_that_launch() -> Result<()> {
    croq! {
        __co__ inline int threads_for(int n) {
            if (n > 64) return 64;
            return 32;
        }
        __co__ inline void add(s32 [N]& y, s32 v) {
            parallel b by cdiv(N, threads_for(N)) : block, t by threads_for(N) : thread
                if (b # t < N) y.at(b # t) += v;
        }
        __co__ inline s32 [N] copied(s32 [N] x) {
            s32 [N] fresh;
            dma.copy x => fresh;
            return fresh;
        }
        __co__ inline s32 total(s32 [N] x) {
            s32 sum = 0;
            foreach i in N sum += x.at(i);
            return sum;
        }
        __co__ inline bool takes_one(s32& left) { left -= 1; return left >= 0; }
        __co__ s32 [N] run(s32 [N] x) {
            y = copied(x);
            mutable left = 2;
            while (takes_one(left)) add(y, left + 1);
            add(y, total(x));
            y.at(0) = total(y);
            return y;
        }
    }
    let (x, values) = integers(&Device::auto()?, (70,), 4)?;
    let total: i32 = values.iter().sum();
    let mut expected: Vec<i32> = values.iter().map(|v| v + 3 + total).collect();
    expected[0] = expected.iter().sum();
    assert_eq!(run(&x)?.to_vec()?, expected);
    Ok(())
}
