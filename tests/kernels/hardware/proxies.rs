//! The proxy fences between what threads do and what TMA and WGMMA do.

use croq_core::{Feature, Options};
use croqtile::__private::{Argument, Function};
use croqtile::prelude::*;
use croqtile::{ErrorKind, Result};

use super::gpu_or_checker;
use crate::architectures::{has_passed_as_hopper, needing, target_has};
use crate::sources::{assert_refused, compile, compiled};
use crate::support::{POISON, assert_fails, filled, integers, kernels, matrix};

/// The reads have bank conflicts, so on a GPU they are still queued when the stage is released.
const RING: &str = "__co__ void ring(s32 [64, 32] x, s32 [B, 16, 32] sums, int turns) {
    parallel b by B : block {
        shared s32 [32, 32] stage;
        shared event full, empty = ready;
        parallel w by 17 : group, t by 32 : thread {
            inthreads.async (w == 16 && t == 0) foreach k in turns {
                wait empty;
                tma.copy.async<full> x.subspan(32, 32).at(k % 2, 0) => stage;
                trigger full;
            }
            inthreads.async (w < 16) {
                s32 sum = 0;
                foreach k in turns {
                    local s32 [16] own;
                    wait full;
                    foreach j in 16 own.at(j) = stage.at(t, 2 * j);
                    trigger empty;
                    foreach j in 16 sum += own.at(j) * (k % 2 + 1);
                }
                sums.at(b, w, t) = sum;
            }
        }
    }
}";

fn run_ring(function: &'static Function, device: &Device) -> Result<()> {
    let (blocks, turns) = if device.arch().is_some() { (528, 2048) } else { (1, 4) };
    let (x, xs) = integers(device, shape![64, 32], 1)?;
    let mut sums = filled(device, shape![blocks, 16, 32], POISON)?;
    function.call(&[Argument::tensor(&x), Argument::tensor_mut(&mut sums), Argument::scalar(turns)])?;
    let of_row = |row: usize| -> i32 { xs[row * 32..][..32].iter().step_by(2).sum() };
    let expected: Vec<i32> = (0..32).map(|t| (of_row(t) + 2 * of_row(32 + t)) * (turns / 2)).collect();
    assert!(sums.to_vec()? == expected.repeat(blocks * 16), "some reads saw the next tile");
    Ok(())
}

#[test]
fn tma_does_not_overtake_the_reads_of_a_stage() -> Result<()> {
    let function = compiled(RING);
    run_ring(function, &gpu_or_checker(function)?)
}

fn without_fences(text: &str) -> &'static Function {
    compile(text, &Options { omits_barriers: true, ..Options::default() }).expect("it compiles")
}

#[test]
fn the_checked_device_reports_a_load_that_may_overtake_a_read() -> Result<()> {
    if has_passed_as_hopper(Feature::Tma)? {
        return Ok(());
    }
    let report =
        ["of `stage`", "no proxy fence", "test.co:16", "reads it", "test.co:8", "starts a TMA load into it"];
    assert_fails(run_ring(without_fences(RING), &Device::cpu_checked()), ErrorKind::Fault, &report);
    Ok(())
}

/// One thread does it all, so these need nothing from the compiler but proxy fences.
const CROSSINGS: &str = "__co__ void crossings(s32 [8] x, s32 [8] y, s32 [8] z, int which) {
    parallel by 1 : block {
        shared s32 [8] tile, other;
        tma.copy x => tile;
        if (which == 0) { z.at(0) = tile.at(1); tma.copy y => tile; }
        if (which == 1) { dma.copy tile => z; tma.copy y => tile; }
        if (which == 2) { tile.at(1) = 5; tma.copy y => tile; }
        if (which == 3) { __atomic_add(tile.at(1), 5); tma.copy tile => y; }
        if (which == 4) { z.at(0) = y.at(1); tma.copy tile => y; }
        if (which == 5) { dma.copy y => other; tma.copy tile => y; }
        if (which == 6) { __atomic_add(y.at(1), 5); tma.copy y => tile; }
        if (which == 7) { y.at(1) = 5; tma.copy tile => y; }
        if (which == 8) { f = dma.copy.async y => other; wait f; tma.copy tile => y; }
    }
}";

fn cross(function: &'static Function, device: &Device, which: i32) -> Result<[Vec<i32>; 2]> {
    let x = Tensor::from_slice(device, shape![8], &[10, 11, 12, 13, 14, 15, 16, 17])?;
    let mut y = filled(device, shape![8], 20)?;
    let mut z = filled(device, shape![8], 0)?;
    function.call(&[
        Argument::tensor(&x),
        Argument::tensor_mut(&mut y),
        Argument::tensor_mut(&mut z),
        Argument::scalar(which),
    ])?;
    Ok([y.to_vec()?, z.to_vec()?])
}

#[test]
fn every_access_by_a_thread_needs_a_fence_before_tma_conflicts_with_it() -> Result<()> {
    let (fenced, unfenced) = (compiled(CROSSINGS), without_fences(CROSSINGS));
    let device = gpu_or_checker(fenced)?;
    let wanted = [(20, 11), (20, 10), (20, 0), (16, 0), (11, 20), (11, 0), (25, 0), (11, 0), (11, 0)];
    for (which, wanted) in (0..).zip(wanted) {
        let [y, z] = cross(fenced, &device, which)?;
        assert_eq!((y[1], z[0]), wanted, "case {which}");
        if !target_has(Feature::Tma) {
            continue;
        }
        let line = format!("test.co:{}", 5 + which);
        assert_fails(
            cross(unfenced, &Device::cpu_checked(), which),
            ErrorKind::Fault,
            &["no proxy fence", &line],
        );
    }
    Ok(())
}

/// Runs `body` on a tensor `y` of 2 by 32, and expects it to leave the first row of `x` in `z`.
fn assert_handed_over(body: &str) -> Result<()> {
    let function = compiled(&format!(
        "__co__ void handed(s32 [2, 32] x, s32 [2, 32]& y, s32 [2, 32]& z) {{\n{body}\n}}"
    ));
    let device = gpu_or_checker(function)?;
    let (x, xs) = integers(&device, shape![2, 32], 2)?;
    let mut y = filled(&device, shape![2, 32], POISON)?;
    let mut z = filled(&device, shape![2, 32], POISON)?;
    function.call(&[Argument::tensor(&x), Argument::tensor_mut(&mut y), Argument::tensor_mut(&mut z)])?;
    assert_eq!(z.to_vec()?, matrix(2, 32, |row, column| if row == 0 { xs[column] } else { POISON }));
    Ok(())
}

/// Block 0 writes the first row of `y`, and block 1 reads it after `signal` and `wait`.
fn between_blocks(launch: &str, signal: &str, wait: &str) -> Result<()> {
    let crossings = [("dma", "tma"), ("tma", "dma")].map(|(writer, reader)| {
        format!(
            "{{ s32 [1] flag;
            parallel {launch} {{
                shared s32 [1, 32] row;
                shared event done;
                if (b == 0) {{ dma.copy x.subspan(1, 32).at(0, 0) => row; {writer}.copy row => y.subspan(1, 32).at(b, 0); }}
                {signal}
                {wait}
                if (b == 1) {{ {reader}.copy y.subspan(1, 32).at(b - 1, 0) => row; dma.copy row => z.subspan(1, 32).at(0, 0); }}
            }} }}"
        )
    });
    crossings.iter().try_for_each(|crossing| assert_handed_over(crossing))
}

#[test]
fn a_flag_between_blocks_orders_tma_too() -> Result<()> {
    between_blocks(
        "b by 2 : block<cooperative>, by 1 : thread",
        "if (b == 0) { sync.fence : block; __atomic_exch(flag.at(0), 1); }",
        "if (b == 1) { s32 seen = 0; while (seen == 0) { seen = __atomic_add(flag.at(0), 0); } sync.fence : block; }",
    )
}

#[test]
fn a_barrier_of_a_cluster_orders_tma_too() -> Result<()> {
    needing(
        Feature::Clusters,
        between_blocks("by 2 : cluster, b by 2 : block", "sync.barrier : cluster;", ""),
    )
}

#[test]
fn a_store_does_not_overtake_the_reads_of_another_role_or_block() -> Result<()> {
    assert_handed_over(
        "dma.copy x => y;
        parallel by 1 : block {
            shared s32 [1, 32] zeros{0}, row;
            shared event read;
            parallel w by 2 : group {
                inthreads.async (w == 0) { f = dma.copy.async y.view(1, 32) => row; wait f; trigger read; }
                inthreads.async (w == 1) { wait read; tma.copy zeros => y.view(1, 32); tma.copy row => z.view(1, 32); }
            }
        }",
    )?;
    let between_blocks = assert_handed_over(
        "dma.copy x => y;
        parallel by 2 : cluster, b by 2 : block {
            shared s32 [1, 32] zeros{0};
            if (b == 0) dma.copy y.subspan(1, 32).at(b, 0) => z.view(1, 32);
            sync.barrier : cluster;
            if (b == 1) tma.copy zeros => y.subspan(1, 32).at(b - 1, 0);
        }",
    );
    needing(Feature::Clusters, between_blocks)
}

#[test]
fn a_write_waits_for_the_loads_of_other_warps_from_its_place() -> Result<()> {
    let launch = |load: &str| {
        format!(
            "dma.copy x => y;
            parallel by 1 : block, w by 2 : group, t by 32 : thread {{
                row = {load} y.subspan(1, 32).at(w, 0) => shared;
                wait row;
                y.at(1 - w, t) = 0;
                if (w == 0) z.at(0, t) = row.at(0, t);
            }}"
        )
    };
    assert_handed_over(&["tma.copy", "tma.copy.async", "dma.copy.async"].map(launch).concat())
}

#[test]
fn one_thread_may_raise_the_flag_for_the_store_of_another() -> Result<()> {
    assert_handed_over(
        "s32 [1] flag;
        parallel b by 2 : block<cooperative>, w by 2 : group, t by 32 : thread {
            if (b == 0 && w == 1) { row = tma.copy x.view(1, 32) => shared; tma.copy row => y.subspan(1, 32).at(b, 0); }
            sync.shared;
            if (b == 0 && w # t == 0) { sync.fence : block; __atomic_exch(flag.at(0), 1); }
            if (b == 1 && w == 0) {
                s32 seen = 0;
                while (seen == 0) { seen = __atomic_add(flag.at(0), 0); }
                sync.fence : block;
                z.at(0, t) = y.at(b - 1, t);
            }
        }",
    )
}

#[test]
fn a_flag_between_roles_frees_a_buffer_for_tma() -> Result<()> {
    assert_handed_over(
        "parallel by 1 : block {
            shared s32 [1] flag{0};
            row = dma.copy x.view(1, 32) => shared;
            parallel w by 2 : group, t by 32 : thread {
                inthreads.async (w == 0) { z.at(0, t) = row.at(0, t); sync.fence : thread; __atomic_add(flag.at(0), 1); }
                inthreads.async (w == 1 && t == 0) {
                    s32 seen = 0;
                    while (seen < 32) { seen = __atomic_add(flag.at(0), 0); }
                    sync.fence : thread;
                    tma.copy y.view(1, 32) => row.data;
                }
            }
        }",
    )
}

#[test]
fn one_warp_may_release_a_buffer_that_another_has_read() -> Result<()> {
    assert_handed_over(
        "parallel by 1 : block {
            shared event empty;
            row = dma.copy x.view(1, 32) => shared;
            parallel w by 3 : group, t by 32 : thread {
                inthreads.async (w < 2) { if (w == 0) z.at(0, t) = row.at(0, t); sync.shared; if (w == 1) trigger empty; }
                inthreads.async (w == 2) { wait empty; tma.copy y.view(1, 32) => row.data; }
            }
        }",
    )
}

#[test]
fn a_write_after_a_barrier_of_a_cluster_follows_the_store_of_another_block() -> Result<()> {
    let outcome = assert_handed_over(
        "parallel by 2 : cluster, b by 2 : block {
            shared s32 [1, 32] zeros{0};
            if (b == 0) tma.copy zeros => z.subspan(1, 32).at(b, 0);
            sync.barrier : cluster;
            if (b == 1) dma.copy x.view(1, 32) => z.subspan(1, 32).at(b - 1, 0);
        }",
    );
    needing(Feature::Clusters, outcome)
}

#[test]
fn a_write_under_a_load_in_flight_is_an_error() {
    for load in ["tma.copy.async", "dma.copy.async"] {
        for (write, words) in [
            ("x.at(t) = 0;", "written while a load from it is in flight"),
            ("tma.copy other => x;", "written while a load from it is in flight"),
            ("tile.at(t) = 0;", "written while a load into it is in flight"),
            ("dma.copy other => tile;", "written while a load into it is in flight"),
        ] {
            let text = format!(
                "__co__ void k(s32 [32] x) {{ parallel by 1 : block {{
                    shared s32 [32] tile, other{{1}};
                    parallel t by 32 : thread {{ f = {load} x => tile; {write} wait f; }}
                }} }}"
            );
            assert_refused(&text, &[words]);
        }
    }
}

#[test]
fn stages_that_only_wgmma_reads_are_released_with_no_fence() {
    for text in [
        include_str!("../../../examples/kernels/attention.co"),
        include_str!("../../../examples/matmul/hopper.co"),
    ] {
        let fences = kernels(compiled(text).cuda_source()).matches("croq::fence_").count();
        assert_eq!(fences, 1, "only the store of the result needs one");
    }
}

#[test]
fn what_the_last_trip_wrote_is_uninitialised_though_no_barrier_ends_the_trip() -> Result<()> {
    croq! {
        __co__ void stale(s32 [4] y, int skipped) {
            parallel by 1 : block, t by 4 : thread foreach trip in 2 {
                shared s32 [2, 4] staged;
                if (trip == 1) { sync.barrier : block; y.at(t) = staged.at(skipped, 3 - t); }
                if (trip == 0) staged.at(1, t) = 5;
            }
        }
    }
    let mut y = filled(&Device::cpu_checked(), shape![4], POISON)?;
    assert_fails(
        stale(&mut y, 1).and_then(|()| y.to_vec()),
        ErrorKind::Fault,
        &["of `staged` is uninitialised"],
    );
    Ok(())
}

#[test]
fn a_barrier_follows_the_wait_for_a_store_wherever_that_is() -> Result<()> {
    let store = "tma.copy b => y.view(1, 128).from(1, 0);";
    for rest in [
        // The loop has a wait of its own, for its stores to one row.
        format!("foreach i in m {{ {store} a.at(0, t) = -t; }}"),
        // The role makes the barrier go before it, and the wait comes after it.
        format!("inthreads.async (t < 32) y.at(2, t) = 0; {{ {store} {store} }} a.at(0, t) = -t;"),
    ] {
        let function = compiled(&format!(
            "__co__ void k(s32 [3, 128]& y, int m) {{
                parallel by 1 : block, t by 128 : thread {{
                    shared s32 [1, 128] a, b;
                    a.at(0, t) = t;
                    b.at(0, t) = 128 + t;
                    tma.copy a => y.view(1, 128).from(0, 0);
                    {rest}
                }}
            }}"
        ));
        let device = gpu_or_checker(function)?;
        let mut y = filled(&device, shape![3, 128], POISON)?;
        function.call(&[Argument::tensor_mut(&mut y), Argument::scalar(2)])?;
        assert_eq!(y.to_vec()?[..256], (0..256).collect::<Vec<i32>>());
    }
    Ok(())
}
