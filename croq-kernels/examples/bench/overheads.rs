//! What the host spends: on a warm launch, and on the first call of all.

use std::time::Instant;

use croq_runtime::__testing::{Arch, Nvrtc};
use croqtile::prelude::*;
use cudarc::driver::{CudaFunction, CudaStream, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;

use crate::report::{Figure, Rate};
use crate::{Bench, Matrix, Result, timing};

include_croq!("../examples/kernels/add.co");
include_croq!("../examples/kernels/gemm.co", TILE_M = 128, TILE_N = 256, CLUSTER = 2);

/// Makes this program time its own first call, for the run that started it.
pub const FIRST_CALL: &str = "first-call";
/// Few enough that the driver's queue never fills, which would time the GPU instead.
const LAUNCHES: u32 = 200;
const BARE: &str = r#"extern "C" __global__ void bare(float* a, float* b, float* c) { if (!a) *c = *b; }"#;

fn operands(device: &Device) -> Result<[Matrix; 3]> {
    let side = 64;
    let new = |shape: (usize, usize)| -> Result<Matrix> { Ok(Tensor::zeros(device, shape)?) };
    Ok([new(shape![side, side])?, new(shape![side, side])?, new(shape![side, side])?])
}

/// A kernel that does nothing with three addresses, for cudarc to launch directly.
pub fn bare_kernel(stream: &CudaStream) -> Result<(CudaFunction, LaunchConfig)> {
    let cubin = Nvrtc::find()?.compile(BARE, Arch { capability: 90, is_virtual: false }, false)?.code;
    let bare = stream.context().load_module(Ptx::from_binary(cubin))?.load_function("bare")?;
    Ok((bare, LaunchConfig { grid_dim: (2, 1, 1), block_dim: (256, 1, 1), shared_mem_bytes: 0 }))
}

pub fn time_first_call() -> Result<()> {
    let device = Device::auto()?;
    let [a, b, mut c] = operands(&device)?;
    let start = Instant::now();
    gemm(&a, &b, &mut c, 2)?;
    device.sync()?;
    println!("{}", start.elapsed().as_secs_f64());
    Ok(())
}

pub fn run(bench: &mut Bench) -> Result<()> {
    let Some(stream) = bench.device.cuda_stream().filter(|_| !bench.is_small).cloned() else { return Ok(()) };
    let mut sets = [operands(&bench.device)?, operands(&bench.device)?];
    let device = bench.device.clone();
    let on_host = |launch: &mut dyn FnMut() -> Result<()>| -> Result<f64> {
        launch()?;
        device.sync()?;
        let start = Instant::now();
        (0..LAUNCHES).try_for_each(|_| launch())?;
        let seconds = start.elapsed().as_secs_f64() / f64::from(LAUNCHES);
        Ok(device.sync().map(|()| seconds)?)
    };
    for (work, has_tma, changes) in [
        ("Host time of a launch", false, true),
        ("Host time with TMA", true, false),
        ("Host time with TMA, on new tensors", true, true),
    ] {
        if !bench.wants(work) {
            continue;
        }
        let (bare, config) = bare_kernel(&stream)?;
        let address = sets[0][0].address();
        let mut peer = || -> Result<()> {
            // SAFETY: it takes three addresses, and touches none unless the first is null.
            Ok(unsafe {
                stream.launch_builder(&bare).arg(&address).arg(&address).arg(&address).launch(config)
            }
            .map(drop)?)
        };
        let mut turn = 0;
        let mut ours = || -> Result<()> {
            turn ^= usize::from(changes);
            let [a, b, c] = &mut sets[turn];
            Ok(if has_tma { gemm(a, b, c, 2) } else { add(a, b, c) }?)
        };
        let (ours, peer) = timing::in_turns(&mut || on_host(&mut ours), Some(&mut || on_host(&mut peer)))?;
        bench.record(Figure {
            work: work.to_string(),
            ours: (Rate::Time, ours),
            peer: peer.map(|times| ("bare cudarc".to_string(), Rate::Time, times)),
        });
    }
    let work = "First call of one GEMM, with an empty cache";
    if bench.wants(work) {
        let once = |_| -> Result<f64> {
            // NVRTC has a cache of its own.
            let cache = tempfile::tempdir()?;
            let mut command = std::process::Command::new(std::env::current_exe()?);
            Ok(String::from_utf8(
                command
                    .arg(format!("--{FIRST_CALL}"))
                    .env("CROQ_CACHE_DIR", cache.path())
                    .env("CUDA_CACHE_DISABLE", "1")
                    .output()?
                    .stdout,
            )?
            .trim()
            .parse()?)
        };
        let times = timing::Times::new((0..3).map(once).collect::<Result<_>>()?);
        bench.record(Figure { work: work.to_string(), ours: (Rate::Time, times), peer: None });
    }
    Ok(())
}
