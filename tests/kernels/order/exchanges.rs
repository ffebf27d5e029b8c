//! Threads that pass values to each other under conditions that differ between them.

use croqtile::Result;

use super::{data, expected, run};
use crate::sources::compiled;
use crate::support::kernels;

#[test]
fn a_broadcast_under_the_bounds_guard_reaches_every_thread() -> Result<()> {
    let body = "parallel b by cdiv(N, 128) : block {
        shared s32 [1] s{0};
        parallel t by 128 : thread if (b # t < N) {
            if (t == 127) s.at(0) = x.at(b # t);
            y.at(b # t) = s.at(0);
        }
    }";
    let x = data(300);
    assert_eq!(run(body, &x, 0)?, expected(300, |i| Some(x.get(i / 128 * 128 + 127).copied().unwrap_or(0))));
    Ok(())
}

#[test]
fn a_tree_sum_under_the_bounds_guard_adds_every_element() -> Result<()> {
    let body = "parallel b by cdiv(N, 128) : block {
        shared s32 [128] s;
        parallel t by 128 : thread s.at(t) = b # t < N ? x.at(b # t) : 0;
        parallel t by 128 : thread if (b # t < N)
            foreach r in 7 { d = 64 >> r; if (t < d) s.at(t) += s.at(t + d); }
        y.at(b) = s.at(0);
    }";
    let x = data(333);
    assert_eq!(run(body, &x, 0)?, expected(333, |b| Some(x.chunks(128).nth(b)?.iter().sum())));
    Ok(())
}

#[test]
fn a_while_loop_under_a_guard_goes_on_for_the_threads_that_are_in_it() -> Result<()> {
    let body = "parallel b by 1 : block {
        shared s32 [128] s{0};
        parallel t by 128 : thread if (t < N) {
            s.at(t) = x.at(t);
            mutable int d = n;
            while (d > 0) { if (t < d) s.at(t) += s.at(t + d); d = d / 2; }
            y.at(t) = s.at(0);
        }
    }";
    let x = data(100);
    assert_eq!(run(body, &x, 64)?, vec![x.iter().sum::<i32>(); 100]);
    Ok(())
}

#[test]
fn the_threads_that_have_not_yielded_still_meet() -> Result<()> {
    let x = data(128);
    let stays: [(&str, &dyn Fn(usize) -> bool); 3] =
        [("t >= 64", &|t| t < 64), ("t >= n", &|t| t < 70), ("x.at(t) > x.at(63)", &|t| x[t] <= x[63])];
    for (leaves, stays) in stays {
        let body = format!(
            "parallel b by 1 : block {{
                shared s32 [1] s{{0}};
                parallel t by 128 : thread {{
                    if ({leaves}) yield;
                    if (t == 63) s.at(0) = 7;
                    y.at(t) = s.at(0);
                }}
            }}"
        );
        assert_eq!(run(&body, &x, 70)?, expected(128, |t| stays(t).then_some(7)), "{leaves}");
    }
    Ok(())
}

#[test]
fn a_store_for_the_block_is_made_though_its_first_threads_have_yielded() -> Result<()> {
    let body = "parallel b by 1 : block {
        y.at(1) = 0;
        parallel t by 64 : thread { if (t < n) yield; __atomic_add(y.at(1), 1); }
        y.at(0) = y.at(1) + 100;
        __atomic_add(y.at(1), 1000);
    }";
    assert_eq!(run(body, &data(2), 37)?, [127, 1027]);
    Ok(())
}

#[test]
fn the_later_of_two_writes_wins() -> Result<()> {
    let body = "parallel b by 1 : block, t by 128 : thread {
        y.at(127 - t) = 1;
        if (x.at(t) > 0) y.at(t) = 2;
    }";
    let x = data(128);
    assert_eq!(run(body, &x, 0)?, expected(128, |t| Some(if x[t] > 0 { 2 } else { 1 })));
    Ok(())
}

#[test]
fn the_first_arm_of_a_branch_comes_before_the_second() -> Result<()> {
    let body = "parallel b by 1 : block {
        shared s32 [128] s{-1};
        parallel t by 128 : thread {
            if (x.at(t) > 0) s.at(127 - t) = t; else y.at(t) = s.at(t);
        }
    }";
    let x = data(128);
    let seen = |t: usize| if x[127 - t] > 0 { 127 - t as i32 } else { -1 };
    assert_eq!(run(body, &x, 0)?, expected(128, |t| (x[t] <= 0).then(|| seen(t))));
    Ok(())
}

#[test]
fn atomics_are_ordered_with_plain_accesses_and_with_other_atomics() -> Result<()> {
    let body = "parallel b by 1 : block {
        shared s32 [2] s;
        parallel t by 128 : thread if (t < n) {
            if (t == 99) { s.at(0) = 5; s.at(1) = 0; }
            __atomic_add(s.at(0), x.at(t));
            __atomic_add(s.at(1), 1);
            __atomic_max(s.at(1), 50);
            y.at(t) = s.at(0) + s.at(1);
        }
    }";
    let x = data(128);
    let total = 5 + x[..100].iter().sum::<i32>() + 100;
    assert_eq!(run(body, &x, 100)?, expected(128, |t| (t < 100).then_some(total)));
    Ok(())
}

#[test]
fn indices_with_bit_operations_are_exchanges_too() -> Result<()> {
    let x = data(128);
    let places: [fn(usize) -> usize; 3] = [|t| t ^ 64, |t| t >> 1, |t| t & 96];
    for (index, place) in ["t ^ 64", "t >> 1", "t & 96"].into_iter().zip(places) {
        let body = format!(
            "parallel b by 1 : block {{
                shared s32 [128] s{{0}};
                parallel t by 128 : thread if (t < n) {{ s.at(t) = x.at(t); y.at(t) = s.at({index}); }}
            }}"
        );
        let seen = |t: usize| if place(t) < 90 { x[place(t)] } else { 0 };
        assert_eq!(run(&body, &x, 90)?, expected(128, |t| (t < 90).then(|| seen(t))), "{index}");
    }
    Ok(())
}

#[test]
fn threads_that_skip_an_iteration_meet_the_others_in_the_next() -> Result<()> {
    let body = "parallel b by 1 : block {
        shared s32 [64] s;
        parallel t by 64 : thread {
            s.at(t) = x.at(t);
            foreach i in n {
                if ((t + i) % 3 == 0) continue;
                s.at(t) += s.at(63 - t);
            }
            y.at(t) = s.at(t);
        }
    }";
    let mut model = data(64);
    for i in 0..4 {
        model = (0..64).map(|t| model[t] + if (t + i) % 3 == 0 { 0 } else { model[63 - t] }).collect();
    }
    assert_eq!(run(body, &data(64), 4)?, model);
    Ok(())
}

#[test]
fn threads_that_leave_a_loop_early_still_come_to_its_barriers() -> Result<()> {
    let x = data(128);
    let tree_sum = "parallel t by 128 : thread {
        shared s32 [128] s;
        s.at(t) = x.at(t);
        foreach r in 7 { d = 64 >> r; if (t >= d) break; s.at(t) += s.at(t + d); }
        y.at(t) = s.at(0);
    }";
    assert_eq!(run(tree_sum, &x, 0)?, vec![x.iter().sum::<i32>(); 128]);
    let broadcast = "parallel t by 64 : thread {
        shared s32 [1] s{0};
        foreach c in 2 { i = c * 64 + t; if (i >= n) break; if (t == 33) s.at(0) = x.at(i); y.at(i) = s.at(0); }
    }";
    assert_eq!(run(broadcast, &x, 100)?, expected(128, |i| (i < 100).then(|| x[i / 64 * 64 + 33])));
    Ok(())
}

#[test]
fn a_scan_in_a_loop_that_is_longer_for_later_threads_is_right() -> Result<()> {
    let body = "parallel t by 128 : thread {
        y.at(t) = x.at(t);
        s32 d = 1;
        while (d <= t) { y.at(t) += y.at(t - d); d *= 2; }
    }";
    let x = data(128);
    assert_eq!(run(body, &x, 0)?, expected(128, |t| Some(x[..=t].iter().sum())));
    Ok(())
}

#[test]
fn each_thread_runs_its_own_number_of_iterations() -> Result<()> {
    let body = "parallel t by 128 : thread {
        y.at(t) = 0;
        foreach r in t % 3 { y.at(t) += 1; y.at(127 - t) *= 2; }
    }";
    let mut model = vec![0; 128];
    for iteration in 0..2 {
        let running = || (0..128).filter(|t| iteration < t % 3);
        running().for_each(|t| model[t] += 1);
        running().for_each(|t| model[127 - t] *= 2);
    }
    assert_eq!(run(body, &data(128), 0)?, model);
    Ok(())
}

#[test]
fn a_grid_stride_loop_needs_no_barrier() -> Result<()> {
    let x = data(300);
    for (levels, start, step) in [
        ("b by 2 : block, t by 64 : thread", "mutable int i = b # t;", "i += 128;"),
        (
            "b by cdiv(N, 200) : block, t by 96 : thread",
            "mutable i = b # t; stride = #b * #t;",
            "i = stride + i;",
        ),
        (
            "b by 2 : block, w by 2 : group, t by 32 : thread",
            "s64 i = b # w # t; s32 stride = 128;",
            "i += stride;",
        ),
    ] {
        let body = format!(
            "parallel {levels} {{ {start} while (i < N) {{ y.at(i) = x.at(i); y.at(i) += 1; {step} }} }}"
        );
        let function = compiled(&format!("__co__ void k(s32 [N] x, s32 [N]& y) {{ {body} }}"));
        assert!(!kernels(function.cuda_source()).contains("sync"), "{body}");
        assert_eq!(run(&body, &x, 0)?, expected(300, |i| Some(x[i] + 1)), "{body}");
    }
    Ok(())
}

#[test]
fn threads_whose_counters_come_to_the_same_element_take_turns() -> Result<()> {
    let x = data(200);
    for (step, size) in [("1", 1), ("32", 32), ("96", 96), ("n", 5)] {
        let body = format!(
            "parallel t by 64 {{
                foreach k in cdiv(N, 64) if (k # t < N) y.at(k # t) = x.at(k # t);
                mutable int i = t;
                while (i < N) {{ y.at(i) = y.at(i) * 3 + t; i += {step}; }}
            }}"
        );
        let mut expected = x.clone();
        for first in (0..x.len()).step_by(size) {
            for (t, element) in (0..64).zip(&mut expected[first..]) {
                *element = element.wrapping_mul(3).wrapping_add(t);
            }
        }
        assert_eq!(run(&body, &x, 5)?, expected, "a step of {step}");
    }
    Ok(())
}

#[test]
fn the_threads_that_pass_a_guard_may_all_make_the_same_copy() -> Result<()> {
    let x = data(128);
    let reversed = "y.at(t) = s.at(63 - t);";
    for (guarded, is_whole) in [
        (format!("dma.copy x.view(64) => s; {reversed}"), false),
        (format!("f = dma.copy.async x.view(64) => s; wait f; {reversed}"), false),
        (format!("f = tma.copy x.view(64) => s; {reversed}"), false),
        ("dma.copy x.view(64) => y.view(64);".to_string(), true),
        ("dma.copy x.view(64) => s; tma.copy s => y.view(64);".to_string(), true),
    ] {
        let body = format!("parallel t by 64 {{ shared s32 [64] s; if (t < n) {{ {guarded} }} }}");
        let value = |i: usize| -> Option<i32> {
            if is_whole { (i < 64).then(|| x[i]) } else { (i < 40).then(|| x[63 - i]) }
        };
        assert_eq!(run(&body, &x, 40)?, expected(128, value), "{guarded}");
    }
    Ok(())
}
