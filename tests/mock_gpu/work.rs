//! The work that a call does not do again: preparing, loading, tuning and zeroing.

use std::alloc::System;

use croqtile::prelude::*;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

use crate::Result;
use crate::mock::{blocks_and_integer, count};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

croq! {
    __co__ void mark(s32 [64000] x, int position) {
        assert(position < 1000, "the position is too far");
        parallel b by position : block x.at(b) = position;
    }

    __co__ void row_at(f32 [M, 64] x, f32 [8, 64]& y, int position) {
        parallel by 1 : block {
            tile = tma.copy x.subspan(8, 64).at(position, 0) => shared;
            dma.copy tile.data => y;
        }
    }

    __co__ void sized(s32 [N] x) { parallel t by N : thread x.at(t) = 1; }

    __co__ s32 [N] first_ones(s32 [N] x, int count) {
        s32 [N] y;
        parallel i by count : block if (i < N) y.at(i) = 1;
        return y;
    }

    #[tune(THREADS = [32, 64], key = [pow2(N)])]
    __co__ void bucketed(s32 [N] x) {
        parallel b by cdiv(N, THREADS) : block, t by THREADS : thread if (b # t < N) x.at(b # t) = 1;
    }
}

pub fn an_argument_that_changes_is_passed_and_checked_and_encodes_no_map() -> Result {
    let gpu = Device::cuda(0)?;
    let mut x = Tensor::zeros(&gpu, shape![64000])?;
    for position in (1..100).chain([7, 99, 98]) {
        assert_eq!(blocks_and_integer(|| mark(&mut x, position))?, [position; 2]);
    }
    let region = Region::new(ALLOCATOR);
    (100..1000).try_for_each(|position| mark(&mut x, position))?;
    assert_eq!(region.change().allocations, 0);
    assert!(mark(&mut x, 1000).is_err_and(|error| error.to_string().contains("too far")));

    let gpu = crate::mock::gpu_of(90, 227)?;
    let rows = 8000;
    let (x, mut y) = (Tensor::zeros(&gpu, shape![rows, 64])?, Tensor::zeros(&gpu, shape![8, 64])?);
    let mut maps_for = |rows: usize, mut positions: std::ops::Range<i32>| -> Result<u32> {
        let x = x.narrow(0, 0, rows)?;
        count(c"cuTensorMapEncodeTiled", || {
            Ok(positions.try_for_each(|position| row_at(&x, &mut y, position))?)
        })
    };
    maps_for(rows, 0..100)?;
    assert_eq!(maps_for(rows, 100..200)?, 0);
    assert_eq!(maps_for(rows - 1, 200..201)?, 1);
    Ok(())
}

pub fn the_sizes_that_have_gone_unused_the_longest_are_unloaded() -> Result {
    let gpu = Device::cuda(0)?;
    let call = |length: usize| -> Result { Ok(sized(&mut Tensor::zeros(&gpu, shape![length])?)?) };
    let unloaded = count(c"cuModuleUnload", || (2..=270).try_for_each(|length| call(1).and(call(length))))?;
    assert_eq!(unloaded, 270 - 256);
    let region = Region::new(ALLOCATOR);
    (271..400).try_for_each(|length| call(1).and(call(length)))?;
    let change = region.change();
    let kept = change.bytes_allocated as i64 - change.bytes_deallocated as i64;
    assert!(kept < 32 * 1024, "129 more sizes have kept {kept} bytes");
    assert_eq!(count(c"cuModuleLoadData", || call(1).and(call(270)))?, 0);
    assert_eq!(
        count(c"nvrtcCompileProgram", || count(c"cuModuleLoadData", || call(2))
            .map(|loads| assert_eq!(loads, 1)))?,
        0
    );
    Ok(())
}

pub fn the_sizes_of_one_bucket_are_tuned_once() -> Result {
    let gpu = Device::cuda(0)?;
    let mut x = Tensor::zeros(&gpu, shape![300])?;
    for (length, is_tuned) in [(100, true), (65, false), (128, false), (129, true), (256, false), (64, true)]
    {
        let launches = count(c"cuLaunchKernel", || Ok(bucketed(&mut x.narrow_mut(0, 0, length)?)?))?;
        assert_eq!(launches > 1, is_tuned, "{length}");
    }
    Ok(())
}

pub fn a_result_is_zeroed_only_if_its_call_may_leave_an_element_out() -> Result {
    let x = Tensor::zeros(&Device::cuda(0)?, shape![10])?;
    for (written, sets) in [(10, 0), (9, 1), (11, 0), (0, 1)] {
        assert_eq!(count(c"cuMemsetD8Async", || Ok(first_ones(&x, written).map(drop)?))?, sets);
    }
    Ok(())
}
