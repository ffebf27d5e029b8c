//! What a second process finds: the cache, precompiled kernels, and the report of a crash.

use std::ffi::OsStr;
use std::process::Command;

use croqtile::prelude::*;
use croqtile::{ErrorKind, LaunchConfig, raw_cuda};
use tempfile::TempDir;

use crate::{Result, Test, add_to, tests};

pub const WITH_NVRTC: &[Test] = tests![
    resources_are_known_without_a_gpu,
    spills_are_counted_and_logged,
    a_cubin_has_the_source_s_lines,
    what_cannot_be_precompiled_says_why,
    a_multiply_of_tiles_compiles_for_each_architecture
];
pub const TESTS: &[Test] = tests![
    a_second_process_compiles_nothing,
    precompiled_kernels_need_no_nvrtc,
    precompiled_kernels_take_tensors_that_tma_cannot_reach,
    a_crash_names_its_suspects
];

/// Set in a new process, to what it is to do.
pub const SCENARIO: &str = "GPU_TEST_SCENARIO";

include_croq!("examples/matmul/hopper.co");
croq! {
    #[tune(STEP = [1, 2])]
    __co__ void reverse(s32 [K] x) {
        parallel t by K { shared s32 [K] staged; staged.at(t) = x.at(t) * STEP; x.at(t) = staged.at(K - 1 - t) / STEP; }
    }

    __co__ void gram(bf16 [M, K] a, f32 [M, M]& c) {
        parallel {i, j} by [cdiv(M, 128), cdiv(M, 128)] : block {
            sum = mma.fill.f32 0;
            foreach k in cdiv(K, 64) mma.row.row sum, a.subspan(128, 64).at(i, k), a.subspan(128, 64).at(j, k);
            mma.store sum, c.subspan(128, 128).at(i, j);
        }
    }
}
raw_cuda! {
    __global__ void stray(int* x, long long offset) { x[offset] = 1; }

    __global__ void __launch_bounds__(1024, 2) crowded(volatile float* x) {
        __shared__ volatile float staged[100];
        float own[64];
        #pragma unroll
        for (int i = 0; i < 64; ++i) own[i] = x[i];
        #pragma unroll
        for (int i = 0; i < 64; ++i) x[i] = staged[i] = own[63 - i];
    }
}

const ONCE: LaunchConfig = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };

pub fn act(scenario: &str) -> Result {
    tracing_subscriber::fmt().with_max_level(tracing_subscriber::filter::LevelFilter::DEBUG).init();
    if scenario == "spill" {
        return Ok(crowded::kernel().resources("sm_80").map(drop)?);
    }
    let device = Device::cuda(0)?;
    if scenario == "gram" {
        for k in [128, 100] {
            let mut c = Tensor::zeros(&device, shape![70, 70])?;
            gram(&Tensor::full(&device, shape![70, k], bf16::ONE)?, &mut c)?;
            assert_eq!(c.to_vec()?, vec![k as f32; 70 * 70]);
        }
        return Ok(());
    }
    let mut x = Tensor::from_slice(&device, shape![3], &[1, 2, 3])?;
    if scenario == "crash" {
        reverse(&mut x).and_then(|()| device.sync())?;
        let ones = Tensor::full(&device, shape![3], 1)?;
        add_to::kernel().warm_up(&device)?;
        // SAFETY: it is not sound, but no memory lies there, and this process is for crashing.
        let outcome = unsafe { stray(ONCE, &mut x, 1 << 42) }
            .and_then(|()| add_to(&ones, &mut x))
            .and_then(|()| device.sync());
        let error = outcome.err().ok_or("no crash")?;
        println!("{error}");
        assert!(
            error.is_context_lost()
                && Tensor::<u8, _>::zeros(&device, shape![1]).is_err_and(|later| later.is_context_lost())
        );
        return Ok(());
    }
    let (a, mut c) =
        (Tensor::full(&device, shape![64, 64], bf16::ONE)?, Tensor::zeros(&device, shape![64, 64])?);
    matmul_hopper(&a, &a, &mut c, 1)?;
    // SAFETY: `x` has this element.
    reverse(&mut x).and_then(|()| unsafe { stray(ONCE, &mut x, 1) })?;
    assert_eq!((c.to_vec()?, x.to_vec()?), (vec![bf16::from_f32(64.0); 64 * 64], vec![3, 1, 1]));
    println!("NVRTC is loaded: {}", std::fs::read_to_string("/proc/self/maps")?.contains("libnvrtc"));
    Ok(())
}

/// All that a new process prints.
fn printed(scenario: &str, variables: &[(&str, &OsStr)]) -> Result<String> {
    let output = Command::new(std::env::current_exe()?)
        .env(SCENARIO, scenario)
        .env_remove("CROQ_DUMP")
        .envs(variables.iter().copied())
        .output()?;
    Ok(format!(
        "{}{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr),
        output.status
    ))
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} are not all in {text}");
}

fn resources_are_known_without_a_gpu() -> Result {
    let [matmul] = &matmul_hopper::kernel().resources("sm_90a")?[..] else {
        return Err("one launch is expected".into());
    };
    assert_eq!((&*matmul.name, matmul.registers, matmul.spill_bytes), ("matmul_hopper_kernel", 168, 0));
    assert_eq!(matmul.shared_bytes / 1024, 3 * (16 + 32) + 64);
    let candidates = reverse::kernel().with("K", 100).resources("sm_80")?;
    let seen: Vec<(&str, u32)> = candidates.iter().map(|each| (&*each.settings, each.shared_bytes)).collect();
    assert_eq!(seen, [("STEP = 1", 400), ("STEP = 2", 400)]);
    Ok(())
}

fn spills_are_counted_and_logged() -> Result {
    let all = crowded::kernel().resources("sm_80")?;
    let seen: Vec<(&str, bool, u32)> =
        all.iter().map(|each| (&*each.name, each.spill_bytes > 0, each.shared_bytes)).collect();
    assert_eq!(seen, [("stray", false, 0), ("crowded", true, 400)]);
    assert_has(&printed("spill", &[])?, &["WARN", "bytes spill stores"]);
    Ok(())
}

fn a_cubin_has_the_source_s_lines() -> Result {
    let folder = TempDir::new()?;
    add_to::kernel().precompile("sm_80", &folder)?;
    let bytes = std::fs::read(std::fs::read_dir(&folder)?.next().ok_or("nothing was written")??.path())?;
    assert_has(&String::from_utf8_lossy(&bytes), &[".debug_line", "main.rs", "add_to_kernel"]);
    Ok(())
}

fn what_cannot_be_precompiled_says_why() -> Result {
    let folder = TempDir::new()?;
    let cases = [
        (matmul_hopper::kernel().precompile("sm_75", &folder), ErrorKind::Unsupported, "sm_80 or newer"),
        (add_to::kernel().precompile("hopper", &folder), ErrorKind::Setup, "such as `sm_80`"),
        (add_to::kernel().precompile("sm_80", "/dev/null/x"), ErrorKind::Setup, "name a writable folder"),
        (reverse::kernel().precompile("sm_80", &folder), ErrorKind::Argument, "`.with(\"K\", 128)`"),
        (
            reverse::kernel().with("k", 1).precompile("sm_80", &folder),
            ErrorKind::Argument,
            "`k` is not one of its extents",
        ),
    ];
    for (outcome, kind, cause) in cases {
        assert!(
            outcome.as_ref().is_err_and(|error| error.kind() == kind && error.to_string().contains(cause)),
            "{outcome:?}"
        );
    }
    Ok(())
}

fn a_multiply_of_tiles_compiles_for_each_architecture() -> Result {
    // A stage takes 32 KiB. Hopper has a text with TMA and one without, and each text has two index widths.
    for (arch, stages, files) in [("sm_90a", 4, 4), ("sm_80", 4, 2), ("sm_120", 3, 2)] {
        let [used] = &gram::kernel().resources(arch)?[..] else {
            return Err("one launch is expected".into());
        };
        assert_eq!((used.shared_bytes / (32 * 1024), used.spill_bytes), (stages, 0), "{arch}");
        let folder = TempDir::new()?;
        gram::kernel().precompile(arch, &folder)?;
        assert_eq!(std::fs::read_dir(&folder)?.count(), files, "{arch}");
    }
    Ok(())
}

fn a_second_process_compiles_nothing() -> Result {
    let cache = TempDir::new()?;
    let run = || -> Result<String> { printed("run", &[("CROQ_CACHE_DIR", cache.path().as_os_str())]) };
    assert_has(&run()?, &["compiled in", "NVRTC is loaded: true"]);
    let second = run()?;
    assert_has(&second, &["cache hit", "NVRTC is loaded: false"]);
    assert!(!second.contains("compil"), "{second}");
    Ok(())
}

fn precompiled_kernels_need_no_nvrtc() -> Result {
    let (folder, cache) = (TempDir::new()?, TempDir::new()?);
    let variables = [
        ("CROQ_PRECOMPILED", folder.path().as_os_str()),
        ("CROQ_CACHE_DIR", cache.path().as_os_str()),
        ("CROQ_NVRTC", "/hidden".as_ref()),
    ];
    assert_has(
        &printed("run", &variables)?,
        &["cannot load NVRTC", "has no intact build of this kernel for sm_90a"],
    );
    for kernel in [matmul_hopper::kernel(), reverse::kernel().with("K", 3), stray::kernel()] {
        kernel.precompile("sm_90a", &folder)?;
    }
    assert_has(&printed("run", &variables)?, &["NVRTC is loaded: false", "exit status: 0"]);
    Ok(())
}

fn precompiled_kernels_take_tensors_that_tma_cannot_reach() -> Result {
    let folder = TempDir::new()?;
    let cache = TempDir::new()?;
    gram::kernel().precompile("sm_90a", &folder)?;
    let variables = [
        ("CROQ_PRECOMPILED", folder.path().as_os_str()),
        ("CROQ_CACHE_DIR", cache.path().as_os_str()),
        ("CROQ_NVRTC", "/hidden".as_ref()),
    ];
    assert_has(&printed("gram", &variables)?, &["again for tensors that TMA cannot reach", "exit status: 0"]);
    Ok(())
}

fn a_crash_names_its_suspects() -> Result {
    let late = printed("crash", &[])?;
    assert_has(
        &late,
        &[
            "failed with CUDA_ERROR_ILLEGAL_ADDRESS: an illegal memory access",
            "lost for good",
            "since the last wait",
            "`stray`",
            "exit status: 0",
        ],
    );
    assert!(!late.contains("`reverse`"), "{late}");
    assert_has(
        &printed("crash", &[("CROQ_SYNC", "1".as_ref())])?,
        &["`stray`: cuStreamSynchronize failed", "last wait: `stray`.", "exit status: 0"],
    );
    Ok(())
}
