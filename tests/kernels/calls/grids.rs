//! Which launches run, and the grid that their C++ sees.

use croqtile::prelude::*;
use croqtile::{ErrorKind, Result, TensorMut};

use crate::support::{POISON, assert_fails, device_for, filled};

croq! {
    __device__ void report(int* to) {
        to[0] = blockIdx.x, to[1] = blockIdx.y, to[2] = blockIdx.z;
        to[3] = gridDim.x, to[4] = gridDim.y, to[5] = gridDim.z;
    }

    // A large `gap` makes its index arithmetic outgrow 32 bits.
    __co__ void places(s32 [X, Y, Z, 7] seen, int gap) {
        parallel {x, y, z} by [X, Y, Z] : block {
            call report(&seen.at(x, y, z, 0));
            seen.at(x, y, z, 6) = (y + 1) * gap * gap % 7;
        }
    }

    __co__ void places_in_clusters(s32 [4, 3, 7] seen, int gap) {
        parallel rank by 2 : cluster, {x, y} by [4, 3] : block {
            call report(&seen.at(x, y, 0));
            seen.at(x, y, 6) = (y + 1) * gap * gap % 7;
        }
    }
}

fn expected([x, y, z]: [usize; 3], grid: [usize; 3], gap: i32) -> Vec<i32> {
    let last = (y as i64 + 1) * i64::from(gap) * i64::from(gap) % 7;
    [x, y, z].iter().chain(&grid).map(|&value| value as i32).chain([last as i32]).collect()
}

fn all_expected(grid @ [across, down, deep]: [usize; 3], gap: i32) -> Vec<i32> {
    let place = |block: usize| [block / deep / down, block / deep % down, block % deep];
    (0..across * down * deep).flat_map(|block| expected(place(block), grid, gap)).collect()
}

#[test]
fn cpp_sees_the_grid_of_the_source_in_narrow_wide_and_misaligned_launches() -> Result<()> {
    let device = Device::auto()?;
    for (grid @ [x, y, z], gap, offset) in
        [([2, 3, 4], 1, 0), ([2, 3, 4], 1_000_003, 0), ([3, 1, 2], 1, 1), ([1, 5, 1], 1_000_003, 3)]
    {
        let whole = filled(&device, (offset + x * y * z * 7,), POISON)?;
        // SAFETY: the view is the end of `whole`, and each block writes its own row of it.
        unsafe {
            let address = whole.address() + 4 * offset as u64;
            places(&mut TensorMut::from_raw(&device, (x, y, z, Const::<7>), address)?, gap)?;
        }
        assert_eq!(whole.to_vec()?, [vec![POISON; offset], all_expected(grid, gap)].concat());
    }
    Ok(())
}

#[test]
fn cpp_sees_the_grid_of_the_source_in_clusters() -> Result<()> {
    let mut seen = filled(&device_for(places_in_clusters::runs_on)?, shape![4, 3, 7], POISON)?;
    for gap in [1, 1_000_003] {
        // SAFETY: each block writes its own row.
        unsafe { places_in_clusters(&mut seen, gap)? };
        assert_eq!(seen.to_vec()?, all_expected([4, 3, 1], gap));
    }
    Ok(())
}

#[test]
fn an_axis_that_cuda_cannot_hold_is_refused_only_if_cpp_could_see_it() -> Result<()> {
    croq! {
        __device__ int twice(int n) { return 2 * n; }
        __co__ void doubled(s32 [2, Y] out) { parallel {x, y} by [2, Y] : block out.at(x, y) = call twice(x + y); }
        __co__ void by_ptx(s32 [2, Y] out) {
            parallel {x, y} by [2, Y] : block asm("mov.u32 %0, %%ctaid.y;" : "=r"(out.at(x, y)));
        }
    }
    let (device, long) = (Device::auto()?, 65_536);
    let mut seen = filled(&device, shape![1, long, 1, 7], POISON)?;
    let mut out = filled(&device, shape![2, long], POISON)?;
    // SAFETY: each block writes its own elements.
    unsafe {
        assert_fails(places(&mut seen, 1), ErrorKind::Argument, &["[1, 65536, 1]", "`blockIdx`"]);
        assert_fails(by_ptx(&mut out), ErrorKind::Argument, &["[2, 65536]", "`blockIdx`"]);
        doubled(&mut out)?;
    }
    assert!(out.to_vec()? == crate::support::matrix(2, long, |x, y| 2 * (x + y) as i32));
    Ok(())
}

#[test]
fn a_launch_with_nothing_to_write_still_makes_its_checks() -> Result<()> {
    croq! {
        __co__ void checks(s32 [N] y, s32 [2] data, int mode) {
            if (mode == 0) parallel by 1 y.at(0) = 1;
            if (mode == 1) parallel by 1 y.at(data.at(0)) = 1;
            if (mode == 2) parallel by 1 { assert(data.at(1) == 0, "it is set"); foreach i in N y.at(i) = 1; }
            if (mode == 3) parallel t by 4 if (t < N) y.at(t) = 1;
        }
        __co__ void first(s32 [N] y) { parallel by 1 y.at(0) = 1; }
        __co__ void sized(s32 [N] y, s32 [2] data) {
            parallel by 1 : block {
                shared s32 [N] staged{1};
                assert(data.at(1) == 0, "it is set");
                dma.copy staged => y;
            }
        }
    }
    let device = Device::auto()?;
    let (mut y, data) = (filled(&device, (0,), POISON)?, Tensor::from_slice(&device, shape![2], &[0, 1])?);
    let mut run = |mode: i32| checks(&mut y, &data, mode).and_then(|()| y.to_vec());
    assert_fails(run(0), ErrorKind::Fault, &["out of bounds"]);
    assert_fails(run(1), ErrorKind::Fault, &["index 0 is out of bounds for extent 0"]);
    assert_fails(run(2), ErrorKind::Fault, &["it is set"]);
    assert_eq!(run(3)?, [0; 0]);
    assert_fails(first(&mut y).and_then(|()| y.to_vec()), ErrorKind::Fault, &["out of bounds"]);
    assert_fails(sized(&mut y, &data).and_then(|()| y.to_vec()), ErrorKind::Fault, &["it is set"]);
    sized(&mut y, &filled(&device, shape![2], 0)?)?;
    device.sync()
}
