//! After a failed guard, every launch ends, the call gives the guard's error, and the device stays usable.
//!
//! Each function here follows a list, `next`, and leaves its length in all of `y`. In the bad list one link points
//! outside. The failed guard reads 0 there, which leads back to the start.

use croq_core::Feature;
use croqtile::__private::{Argument, Function};
use croqtile::prelude::*;
use croqtile::{ErrorKind, Result};

use super::gpu_or_checker;
use crate::architectures::has_passed_as_hopper;
use crate::sources::compiled;
use crate::support::{POISON, assert_close, filled, floats, kernels, product, widened};

const OUT_OF_BOUNDS: &str = "index 5000 is out of bounds";

/// Defines `length`, in a loop that a failed guard would keep going for ever.
const WALK: &str = "s32 length = 0, at = 0; while (at >= 0) { at = next.at(at); length += 1; }";
/// Defines `count` as the length, or where its guard fails, as a number that no loop would reach.
const HUGE: &str = "count = next.at(next.at(N - 3)) == N - 1 ? __to<s64>(N) : __to<s64>(1) << 60;";
/// Defines `count` as the length, or where its guard fails, as 0.
const NONE: &str = "count = next.at(next.at(N - 3)) == N - 1 ? N : 0;";

fn function(body: &str) -> &'static Function {
    compiled(&format!("__co__ void k(s32 [N] next, s32 [2, 64] y) {{ {body} }}"))
}

fn run(function: &'static Function, device: &Device, links: &[i32]) -> Result<Vec<i32>> {
    let next = Tensor::from_slice(device, shape![links.len()], links)?;
    let mut y = filled(device, shape![2, 64], POISON)?;
    function.call(&[Argument::tensor(&next), Argument::tensor_mut(&mut y)])?;
    y.to_vec()
}

/// On the usual device and on the checked one, the bad list gives an error, and the good one then its length.
#[track_caller]
fn assert_ends_with(body: &str, message: &str) -> Result<()> {
    let function = function(body);
    let usual = Device::auto()?;
    let usual = if function.runs_on(&usual) { usual } else { Device::cpu() };
    for device in [usual, Device::cpu_checked()] {
        // A good run must get past several polls. A GPU makes one in 1,024 turns, and the CPU one in each.
        let length = if device.arch().is_some() { 2100 } else { 21 };
        let good: Vec<i32> = (1..length).chain([-1]).collect();
        let mut bad = good.clone();
        bad[good.len() - 3] = 5000;

        let error = run(function, &device, &bad).expect_err(body);
        assert_eq!(error.kind(), ErrorKind::Fault, "{error}");
        assert!(error.to_string().contains(message), "{error}\nin:\n{body}");
        assert!(!error.to_string().contains("deadlock"), "{error}\nin:\n{body}");
        assert_eq!(run(function, &device, &good)?, [length; 128], "{body}");
    }
    Ok(())
}

#[track_caller]
fn assert_ends(body: &str) -> Result<()> {
    assert_ends_with(body, OUT_OF_BOUNDS)
}

fn in_threads(body: &str) -> String {
    format!("parallel b by 2 : block, t by 64 : thread {{ {body} }}")
}

#[test]
fn a_while_loop_ends() -> Result<()> {
    assert_ends(&in_threads(&format!("{WALK} y.at(b, t) = length;")))
}

#[test]
fn a_loop_ends_after_a_failed_assertion_or_a_division_by_zero() -> Result<()> {
    for (step, message) in [
        (r#"assert(link < N, "a wild link"); at = link < N ? link : 0;"#, "a wild link"),
        ("at = link * (1 / (link < N ? 1 : 0));", "division by zero"),
    ] {
        let walk = format!(
            "s32 length = 0, at = 0;
            while (at >= 0) {{ link = next.at(at); {step} length += 1; }}
            y.at(b, t) = length;"
        );
        assert_ends_with(&in_threads(&walk), message)?;
    }
    Ok(())
}

#[test]
fn nested_loops_with_huge_counts_end() -> Result<()> {
    assert_ends(&in_threads(&format!(
        "{HUGE} s32 length = 0;
        more = count - N + 1;
        foreach i in count foreach j in more foreach k in more foreach l in more length = length * more + 1;
        y.at(b, t) = length;"
    )))
}

#[test]
fn a_search_with_a_huge_fixed_bound_ends() -> Result<()> {
    assert_ends(&in_threads(
        "s32 at = 0;
        foreach i in 1 << 50 { at = next.at(at); if (at < 0) { y.at(b, t) = i + 1; break; } }",
    ))
}

#[test]
fn threads_and_blocks_stop_waiting_for_a_flag_that_will_not_be_set() -> Result<()> {
    assert_ends(&format!(
        "s32 [1] flag;
        parallel b by 2 : block<cooperative>, t by 64 : thread {{
            if (b == 1 && t == 63) {{ {NONE} __atomic_exch(flag.at(0), count); }}
            s32 seen = 0;
            while (seen == 0) {{ seen = __atomic_add(flag.at(0), 0); }}
            y.at(b, t) = seen;
        }}"
    ))
}

#[test]
fn a_launch_with_no_guard_ends_after_a_fault_in_an_earlier_one() -> Result<()> {
    assert_ends(&format!(
        "s32 [1] step;
        parallel by 1 {{ {NONE} step.at(0) = count / N; }}
        {}",
        in_threads("s32 length = 0; while (length < N) length += step.at(0); y.at(b, t) = length;")
    ))
}

#[test]
fn a_loop_around_launches_ends() -> Result<()> {
    assert_ends(&format!(
        "s32 [1] at, length;
        while (at.at(0) >= 0) parallel by 1 {{ at.at(0) = next.at(at.at(0)); length.at(0) += 1; }}
        {}",
        in_threads("y.at(b, t) = length.at(0);")
    ))
}

#[test]
fn a_loop_outside_parallel_ends() -> Result<()> {
    let fill = in_threads("y.at(b, t) = length;");
    assert_ends(&format!("{WALK} {fill}"))
}

#[test]
fn a_block_leaves_a_loop_with_barriers_together() -> Result<()> {
    assert_ends(
        "parallel b by 2 : block {
            shared s32 [1] at{0};
            shared s32 [64] lengths{0};
            parallel t by 64 : thread {
                while (at.at(0) >= 0) {
                    length = lengths.at(63 - t);
                    lengths.at(t) = length + 1;
                    if (t == 40) at.at(0) = next.at(at.at(0));
                }
                y.at(b, t) = lengths.at(63 - t);
            }
        }",
    )
}

#[test]
fn the_threads_of_a_role_leave_a_loop_with_their_own_barrier_together() -> Result<()> {
    for threads in [24, 32, 48, 64] {
        assert_ends(&format!(
            "parallel b by 2 : block {{
                shared s32 [64] lengths{{0}};
                parallel t by 96 : thread {{
                    inthreads.async (t < {threads}) {{
                        s32 at = 0;
                        while (at >= 0) {{
                            length = lengths.at({threads} - 1 - t);
                            lengths.at(t) = length + 1;
                            at = next.at(at);
                        }}
                    }}
                    sync.shared;
                    if (t < 64) y.at(b, t) = lengths.at(0);
                }}
            }}"
        ))?;
    }
    Ok(())
}

#[test]
fn a_cluster_or_a_grid_leaves_a_loop_with_its_barrier_together() -> Result<()> {
    for (levels, barrier) in
        [("b by 2 : block<cooperative>", "block"), ("by 2 : cluster, b by 2 : block", "cluster")]
    {
        if barrier == "cluster" && has_passed_as_hopper(Feature::Clusters)? {
            break;
        }
        assert_ends(&format!(
            "s32 [1] at;
            parallel {levels}, t by 64 : thread {{
                s32 length = 0;
                while (at.at(0) >= 0) {{
                    sync.barrier : {barrier};
                    if (b == 1 && t == 5) at.at(0) = next.at(at.at(0));
                    length += 1;
                    sync.barrier : {barrier};
                }}
                y.at(b, t) = length;
            }}"
        ))?;
    }
    Ok(())
}

#[test]
fn a_block_leaves_together_a_loop_that_its_threads_would_end_at_different_turns() -> Result<()> {
    assert_ends(
        "parallel b by 2 : block {
            shared s32 [64] lengths{0};
            parallel t by 64 : thread {
                s32 at = 0;
                if (t < N) foreach i in 1 << 40 {
                    length = lengths.at(t ^ 1);
                    lengths.at(t) = length + 1;
                    at = next.at(at);
                    if (at < 0) break;
                }
                y.at(b, t) = lengths.at(0);
            }
        }",
    )
}

#[test]
fn a_warp_leaves_a_loop_of_multiplies_together() -> Result<()> {
    assert_ends(&format!(
        "parallel b by 2 : block {{
            shared f16 [16, 16] ones{{1}};
            shared f32 [16, 16] sums;
            parallel by 1 : group {{
                {HUGE}
                sum = mma.fill.f32 0;
                foreach i in count mma.row.row sum, ones, ones;
                mma.store sum, sums;
            }}
            parallel t by 64 : thread y.at(b, t) = sums.at(t / 16, t % 16) / 16;
        }}"
    ))
}

/// The definitions of `count` for a producer and for its consumer, which after a fault disagree in every way.
fn disagreements() -> [[&'static str; 2]; 5] {
    let exact = "count = N;";
    [[HUGE, HUGE], [HUGE, exact], [exact, HUGE], [NONE, exact], [exact, NONE]]
}

#[test]
fn a_pipeline_ends_whichever_side_has_the_wrong_count() -> Result<()> {
    for [producer, consumer] in disagreements() {
        assert_ends(&format!(
            "s32 [64] ones{{1}};
            parallel b by 2 : block {{
                shared s32 [64] stages[2];
                shared event full[2], empty[2] = ready;
                parallel w by 3 : group, t by 32 : thread {{
                    inthreads.async (w == 2) {{
                        {producer}
                        foreach k in count {{
                            wait empty.at(k);
                            loaded = tma.load.async ones => stages[k % 2];
                            trigger full.at(k) after loaded;
                        }}
                    }}
                    inthreads.async (w < 2) {{
                        {consumer}
                        s32 length = 0;
                        foreach k in count {{
                            wait full.at(k);
                            length += stages[k % 2].at(w # t);
                            trigger empty.at(k);
                        }}
                        y.at(b, w # t) = length;
                    }}
                }}
            }}"
        ))?;
    }
    Ok(())
}

#[test]
fn a_handover_by_named_barriers_ends_whichever_side_has_the_wrong_count() -> Result<()> {
    for [producer, consumer] in disagreements() {
        assert_ends(&format!(
            "parallel b by 2 : block {{
                shared s32 [32] row;
                parallel w by 3 : group, t by 32 : thread {{
                    inthreads.async (w == 2) {{
                        {producer}
                        foreach k in count {{ row.at(t) = k + 1; __bar_arrive(1, 96); __bar_sync(2, 96); }}
                    }}
                    inthreads.async (w < 2) {{
                        {consumer}
                        foreach k in count {{ __bar_sync(1, 96); y.at(b, w # t) = row.at(31 - t); __bar_arrive(2, 96); }}
                    }}
                }}
            }}"
        ))?;
    }
    Ok(())
}

#[test]
fn a_wait_ends_whose_trigger_a_fault_has_skipped() -> Result<()> {
    for trigger in ["if (count > 0) trigger done;", "if (count == 0) yield; trigger done;"] {
        assert_ends(&format!(
            "parallel b by 2 : block {{
                shared event<32> done;
                parallel w by 3 : group, t by 32 : thread {{
                    inthreads.async (w == 2) {{ {NONE} {trigger} }}
                    inthreads.async (w < 2) {{ wait done; y.at(b, w # t) = N; }}
                }}
            }}"
        ))?;
    }
    Ok(())
}

#[test]
fn a_cluster_with_multicast_loads_ends_when_one_block_has_the_wrong_count() -> Result<()> {
    if has_passed_as_hopper(Feature::Clusters)? {
        return Ok(());
    }
    for count in [HUGE, NONE] {
        let count = count.replace("count =", "own =");
        assert_ends(&format!(
            "s32 [64] ones{{1}};
            parallel by 2 : cluster, b by 2 : block {{
                shared s32 [64] stage;
                shared event full, empty = ready;
                parallel w by 3 : group, t by 32 : thread {{
                    inthreads.async (w == 2) foreach k in N {{
                        wait empty;
                        loaded = tma.load.async.multicast ones => stage;
                        trigger full after loaded;
                    }}
                    inthreads.async (w < 2) {{
                        {count}
                        s32 length = 0;
                        foreach k in (b == 0 ? N : own) {{
                            wait full;
                            length += stage.at(w # t);
                            trigger.cluster empty;
                        }}
                        y.at(b, w # t) = length;
                    }}
                }}
            }}"
        ))?;
    }
    Ok(())
}

#[test]
fn a_loop_with_loads_in_flight_between_its_turns_ends() -> Result<()> {
    for load in ["dma.copy.async", "tma.copy.async"] {
        assert_ends(&format!(
            "s32 [64] ones{{1}};
            parallel b by 2 : block {{
                parallel t by 64 : thread {{
                    {HUGE}
                    s32 length = 0;
                    current = {load} ones => shared;
                    ahead = dma.any;
                    foreach k in count {{
                        ahead = {load} ones => shared;
                        wait current;
                        length += current.data.at(t);
                        swap(current, ahead);
                    }}
                    wait current;
                    y.at(b, t) = length;
                }}
            }}"
        ))?;
    }
    Ok(())
}

#[test]
fn the_hopper_matmul_ends_with_a_depth_from_bad_data() -> Result<()> {
    let example = include_str!("../../../examples/matmul/hopper.co");
    let text = example.replace("int blocks)", "int blocks, s64 [2] depths, s32 [1] pick)").replace(
        "foreach wave in waves {",
        "depth = steps + (__to<s64>(1 - depths.at(pick.at(0))) << 30); foreach wave in waves {",
    );
    let function = compiled(&text.replace("foreach k in steps", "foreach k in depth"));
    let device = gpu_or_checker(function)?;
    let [m, n, k] = [70, 72, 320];
    let (a, left) = floats::<bf16, _>(&device, shape![m, k], 5)?;
    let (b, right) = floats::<bf16, _>(&device, shape![n, k], 6)?;
    let depths = filled(&device, shape![2], 1_i64)?;
    let multiply = |pick: i32| -> Result<Vec<f64>> {
        let mut c = filled(&device, shape![m, n], bf16::from_f32(99.0))?;
        let pick = filled(&device, shape![1], pick)?;
        function.call(&[
            Argument::tensor(&a),
            Argument::tensor(&b),
            Argument::tensor_mut(&mut c),
            Argument::scalar(1),
            Argument::tensor(&depths),
            Argument::tensor(&pick),
        ])?;
        widened(&c)
    };
    let error = multiply(5000).unwrap_err().to_string();
    assert!(error.contains(OUT_OF_BOUNDS) && !error.contains("deadlock"), "{error}");
    assert_close(&multiply(1)?, &product(&left, &right, [m, n, k]), 0.01);
    Ok(())
}

#[test]
fn only_what_a_fault_could_keep_going_polls_for_one() {
    let polls = |text: &str| -> bool {
        let kernels = kernels(compiled(text).cuda_source());
        kernels.contains("iterations") || kernels.contains("waiter")
    };
    let around =
        |body: &str| format!("__co__ void k(s32 [N] x, s32 [8] y) {{ parallel t by 8 {{ {body} }} }}");
    assert!(polls(&around("while (y.at(t) > 0) y.at(t) = x.at(y.at(t));")));
    assert!(!polls(&around("while (y.at(t) > 0) y.at(t) -= 1;")), "it has no guard");
    assert!(!polls(&around("foreach i in N y.at(t) += x.at(x.at(i));")), "the host sets the count");
    assert!(!polls(&around("foreach i in __to<u8>(y.at(t)) y.at(t) += x.at(i);")), "the loop is short");

    let hopper = include_str!("../../../examples/matmul/hopper.co");
    let guarded = hopper.replace("mma.store sum,", r#"assert(c.at(0, 0) != 1, "one"); mma.store sum,"#);
    assert!(kernels(compiled(&guarded).cuda_source()).contains("faults"));
    assert!(!polls(&guarded), "no data steers its events");
}
