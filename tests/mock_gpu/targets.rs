//! Which executable a call gets where the compiler chooses the instructions, and how often that is compiled.
//!
//! A block of these kernels has one warpgroup that multiplies, and a second only if that loads with TMA.

use std::fs::File;

use croqtile::prelude::*;
use croqtile::{ErrorKind, TensorRef};

use crate::Result;
use crate::mock::{compiles, gpu_of, last_shared_bytes, last_threads};

const WITH_TMA: u32 = 256;
const WITHOUT_TMA: u32 = 128;

croq! {
    __co__ inline void multiply(bf16 [R, L] a, bf16 [128, L] b, f32 [64, 128] c) {
        sum = mma.fill.f32 0;
        foreach k in cdiv(L, 128) mma.row.row sum, a.subspan(64, 128).at(0, k), b.subspan(128, 128).at(0, k);
        mma.store sum, c;
    }

    __co__ void alternating(bf16 [M, K] a, bf16 [128, K] b, f32 [64, 128]& c) { parallel by 1 : block multiply(a, b, c); }

    __co__ void warmed(bf16 [M, K] a, bf16 [128, K] b, f32 [64, 128]& c) { parallel by 1 : block multiply(a, b, c); }

    __co__ void product(bf16 [M, K] a, bf16 [128, K] b, f32 [64, 128]& c) { parallel by 1 : block multiply(a, b, c); }

    __co__ void by_halves(bf16 [M, K] a, bf16 [128, K] b, f32 [64, 128]& c) {
        foreach half in 2 parallel by 1 : block multiply(a.chunkat(half, _), b, c);
    }

    __co__ void doubled(f32 [M, N] x) {
        parallel i by cdiv(M, 8) : block x.subspan(8, 128).at(i, 0).store(2 * x.subspan(8, 128).at(i, 0).load());
    }

    #[tune(STAGES = [4, 3, 2])]
    __co__ void staged(bf16 [M, K] a, bf16 [128, K] b, f32 [64, 128]& c) {
        parallel i by 1 : block {
            sum = mma.fill.f32 0;
            [[stages(STAGES)]]
            foreach k in cdiv(K, 128) mma.row.row sum, a.subspan(64, 128).at(i, k), b.subspan(128, 128).at(0, k);
            mma.store sum, c;
        }
    }
}

/// The kibibytes of shared memory in one stage of these kernels.
const STAGE: u32 = 48;

type Rows<'a> = TensorRef<'a, bf16, (usize, usize)>;
type Columns<'a> = TensorRef<'a, bf16, (Const<128>, usize)>;
type Sums = Tensor<f32, (Const<64>, Const<128>)>;
type Multiply = fn(&Rows<'_>, &Columns<'_>, &mut Sums) -> croqtile::Result<()>;

/// Calls `kernel` with an `a` of this shape that starts `offset` bytes past a multiple of 16, and gives its block's threads.
fn threads(kernel: Multiply, gpu: &Device, [m, k]: [usize; 2], offset: u64) -> croqtile::Result<u32> {
    // SAFETY: the mock runs no kernel, so nothing reads these addresses.
    let a = unsafe { TensorRef::from_raw(gpu, shape![m, k], (1 << 50) + offset)? };
    // SAFETY: as above.
    let b = unsafe { TensorRef::from_raw(gpu, shape![128, k], 1 << 51)? };
    kernel(&a, &b, &mut Tensor::zeros(gpu, shape![64, 128])?)?;
    Ok(last_threads())
}

pub fn the_code_without_tma_is_compiled_once_and_only_when_it_is_needed() -> Result {
    let log = tempfile::NamedTempFile::new()?;
    let subscriber = tracing_subscriber::fmt().with_writer(File::create(log.path())?).finish();
    let _default = tracing_subscriber::util::SubscriberInitExt::set_default(subscriber);
    let hopper = gpu_of(90, 227)?;
    let before = compiles();
    // How many times Croqtile and CUDA have been compiled.
    let counts = || -> Result<(usize, u32)> {
        let recompiles = std::fs::read_to_string(log.path())?.matches("`alternating` again").count();
        Ok((recompiles, compiles() - before))
    };
    let call = |k: usize, offset: u64| threads(|a, b, c| alternating(a, b, c), &hopper, [64, k], offset);
    assert_eq!(call(256, 0)?, WITH_TMA);
    assert_eq!(counts()?, (0, 1));
    for _ in 0..2 {
        assert_eq!([call(100, 0)?, call(256, 0)?, call(101, 0)?], [WITHOUT_TMA, WITH_TMA, WITHOUT_TMA]);
        assert_eq!(counts()?, (1, 2));
    }
    // A view that is not aligned takes the same wide build as those rows.
    for _ in 0..2 {
        assert_eq!([call(256, 2)?, call(256, 16)?], [WITHOUT_TMA, WITH_TMA]);
        assert_eq!(counts()?, (1, 2));
    }
    Ok(())
}

pub fn a_warm_up_takes_the_code_that_its_sizes_need() -> Result {
    let hopper = gpu_of(90, 227)?;
    for (kernel, k, expected) in
        [(warmed::kernel(), 256, WITH_TMA), (warmed::kernel().with("K", 100), 100, WITHOUT_TMA)]
    {
        let before = compiles();
        kernel.warm_up(&hopper)?;
        assert_eq!(compiles(), before + 1);
        assert_eq!(threads(|a, b, c| warmed(a, b, c), &hopper, [64, k], 0)?, expected);
        assert_eq!(compiles(), before + 1);
    }
    // Tiles whose rows are not aligned need the wide build.
    for n in [101, 100] {
        let before = compiles();
        doubled::kernel().with("N", n as i64).warm_up(&hopper)?;
        assert_eq!(compiles(), before + 1);
        doubled(&mut Tensor::zeros(&hopper, shape![8, n])?)?;
        assert_eq!(compiles(), before + 1);
    }
    Ok(())
}

pub fn a_loop_on_the_host_keeps_tma() -> Result {
    let hopper = gpu_of(90, 227)?;
    let call = |shape: [usize; 2]| threads(|a, b, c| by_halves(a, b, c), &hopper, shape, 0);
    assert_eq!(
        [call([100, 256])?, call([100, 100])?, call([1 << 31, 8])?],
        [WITH_TMA, WITHOUT_TMA, WITHOUT_TMA]
    );
    Ok(())
}

pub fn an_axis_too_long_for_tma_is_copied_by_the_threads() -> Result {
    let hopper = gpu_of(90, 227)?;
    let call = |shape: [usize; 2]| threads(|a, b, c| product(a, b, c), &hopper, shape, 0);
    assert_eq!([call([1 << 20, 1 << 20])?, call([0, 8])?], [WITH_TMA; 2]);
    assert_eq!([call([1 << 31, 8])?, call([8, 1 << 31])?, call([0, 1 << 31])?], [WITHOUT_TMA; 3]);
    Ok(())
}

pub fn each_gpu_gets_code_that_it_has_the_instructions_and_the_room_for() -> Result {
    let kernel: Multiply = |a, b, c| product(a, b, c);
    for (capability, kibibytes, expected, stages) in [
        (90, 227, WITH_TMA, 4),
        (90, 150, WITH_TMA, 3),
        (80, 163, WITHOUT_TMA, 3),
        (89, 99, WITHOUT_TMA, 2),
        (100, 227, WITHOUT_TMA, 4),
        (120, 99, WITHOUT_TMA, 2),
    ] {
        let gpu = gpu_of(capability, kibibytes)?;
        assert!(product::runs_on(&gpu));
        assert_eq!(threads(kernel, &gpu, [64, 256], 0)?, expected, "{gpu}");
        assert_eq!(last_shared_bytes() / 1024 / STAGE, stages, "{gpu}");
        assert_eq!(threads(kernel, &gpu, [64, 100], 0)?, WITHOUT_TMA, "{gpu}");
        assert_eq!(last_shared_bytes() / 1024 / STAGE, stages, "{gpu}");
    }
    for (gpu, cause) in
        [(gpu_of(75, 64)?, "sm_80 or newer for `mma`"), (gpu_of(86, 40)?, "bytes of shared memory")]
    {
        assert!(!product::runs_on(&gpu));
        let error = threads(kernel, &gpu, [64, 256], 0).err().ok_or("it has run")?;
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(
            [cause, "the device is cuda:0"].iter().all(|part| error.to_string().contains(part)),
            "{error}"
        );
    }
    Ok(())
}

pub fn the_candidates_that_do_not_fit_a_gpu_are_dropped() -> Result {
    // All the candidates take equally long here, so the first that fits wins.
    for (capability, kibibytes, stages) in [(90, 227, 4), (80, 163, 3), (86, 99, 2)] {
        let gpu = gpu_of(capability, kibibytes)?;
        assert!(staged::runs_on(&gpu));
        // The mock's GPUs all have one ordinal, so each needs a key of its own.
        threads(|a, b, c| staged(a, b, c), &gpu, [capability as usize, 256], 0)?;
        assert_eq!(last_shared_bytes() / 1024 / STAGE, stages, "{gpu}");
    }
    Ok(())
}
