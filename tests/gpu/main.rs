//! Tests that need a GPU, or only NVRTC. Each shows as ignored on a machine that lacks what it needs.
//!
//! They run one at a time, since some measure the whole process or fill the whole GPU.

mod deployment;
mod faults;
mod graphs;
mod replays;
mod streams;

use std::sync::Arc;

use croqtile::prelude::*;
use cudarc::driver::sys::CUmemPool_attribute;
use cudarc::driver::{CudaContext, CudaStream, result};
use libtest_mimic::{Arguments, Trial};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
type Test = (&'static str, fn() -> Result);

/// Pairs each test with its name.
#[macro_export]
macro_rules! tests {
    ($($name:ident),* $(,)?) => { &[$((stringify!($name), $name)),*] };
}

croq! {
    pub __co__ void add_to(s32 [N] x, s32 [N] sum) {
        parallel b by cdiv(N, 256) : block, t by 256 : thread if (b # t < N) sum.at(b # t) += x.at(b # t);
    }

    pub __co__ s32 [N] gather(s32 [M] table, s32 [N] picks) {
        s32 [N] picked;
        parallel b by cdiv(N, 256) : block, t by 256 : thread if (b # t < N) picked.at(b # t) = table.at(picks.at(b # t));
        return picked;
    }
}

/// A stream as a caller of cudarc has it.
fn callers_stream() -> Result<Arc<CudaStream>> {
    Ok(CudaContext::new(0)?.new_stream()?)
}

/// Runs `work` on a thread of its own, and waits for it.
fn on_another_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| scope.spawn(work).join().map_err(|_| "the other thread has panicked")?)
}

/// An attribute of the memory pool of `device` that counts bytes, after a wait.
fn pool_bytes(device: &Device, attribute: CUmemPool_attribute) -> Result<u64> {
    device.sync()?;
    let context = device.cuda_stream().ok_or("not a GPU")?.context();
    let mut bytes = 0_u64;
    // SAFETY: the context is live, and every attribute that counts bytes is a 64-bit integer.
    unsafe {
        let pool = result::device::get_mem_pool(context.cu_device())?;
        result::mem_pool::get_attribute(pool, attribute, (&raw mut bytes).cast())?;
    }
    Ok(bytes)
}

fn main() -> Result {
    if let Ok(scenario) = std::env::var(deployment::SCENARIO) {
        return deployment::act(&scenario);
    }
    let has_nvrtc = croq_runtime::__testing::Nvrtc::find().is_ok();
    let has_hopper = Device::cuda(0).is_ok_and(|gpu| gpu.arch().is_some_and(|arch| arch == "sm_90a"));
    let groups = [
        (deployment::WITH_NVRTC, has_nvrtc),
        (deployment::TESTS, has_hopper),
        (faults::TESTS, has_hopper),
        (graphs::TESTS, has_hopper),
        (replays::TESTS, has_hopper),
        (streams::TESTS, has_hopper),
    ];
    let trials = groups.into_iter().flat_map(|(tests, can_run)| {
        tests
            .iter()
            .map(move |&(name, test)| Trial::test(name, move || Ok(test()?)).with_ignored_flag(!can_run))
    });
    libtest_mimic::run(&Arguments { test_threads: Some(1), ..Arguments::from_args() }, trials.collect())
        .exit()
}
