//! The host's side of calls on a GPU, against a mock driver: what threads wait for, what is compiled, and what is logged.
//!
//! Nothing here is timed. One thread is held inside a call of the driver or of NVRTC, and another must finish meanwhile.

mod mock;
mod targets;
mod work;

use std::fs::File;

use croqtile::prelude::*;
use cudarc::driver::CudaContext;
use libtest_mimic::{Arguments, Trial};
use mock::{last_address, last_threads, launches, while_held};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

croq! {
    __co__ void bump(s32 [N] x) { parallel b by N : block x.at(b) += 1; }

    __co__ void sized(s32 [N] x) { parallel t by N : thread x.at(t) += 1; }

    __co__ void guarded(s32 [N] x) { parallel by 1 x.at(x.at(0)) = 1; }

    __co__ void halved(s32 [N] x) { parallel b by N : block while (x.at(b) % 2 == 0) x.at(b) /= 2; }

    #[tune(THREADS = [32, 64, 128])]
    __co__ void tuned(s32 [N] x) {
        parallel b by cdiv(N, THREADS) : block, t by THREADS : thread if (b # t < N) x.at(b # t) = 1;
    }

    __co__ void first_rows(f32 [M, 64] x, f32 [8, 64]& y) {
        parallel by 1 : block {
            tile = tma.copy x.subspan(8, 64).at(0, 0) => shared;
            dma.copy tile.data => y;
        }
    }

    __co__ void chatty(bf16 [64, 64] a, f32 [64, 64] c) {
        parallel by 1 : block {
            shared bf16 [64, 64] tile;
            dma.copy a => tile;
            parallel by 1 : group-4 {
                sum = mma.fill.f32 0;
                foreach k in 4 {
                    mma.row.row sum, tile, tile;
                    println("step ", k);
                }
                mma.store sum, c;
            }
        }
    }
}

type Vector = Tensor<i32, (usize,)>;

/// Calls `kernel` on a new tensor, and requires that the launch gets that tensor's address.
fn call(kernel: fn(&mut Vector) -> croqtile::Result<()>, device: &Device, length: usize) -> Result<Vector> {
    let mut x = Tensor::zeros(device, shape![length])?;
    kernel(&mut x)?;
    assert_eq!(last_address(), x.address());
    Ok(x)
}

fn a_launch_holds_up_no_other_call_of_its_kernel() -> Result {
    let gpu = Device::cuda(0)?;
    let _first = call(bump, &gpu, 4)?;
    while_held(c"cuLaunchKernel", || call(bump, &gpu, 4).map(drop), || call(bump, &gpu, 4).map(drop))
}

fn a_build_for_another_context_holds_up_no_warm_call() -> Result {
    let gpu = Device::cuda(0)?;
    // The mock gives a new context each time.
    let other = Device::from_stream(&CudaContext::new(0)?.new_stream()?)?;
    call(bump, &gpu, 5)?;
    while_held(c"cuModuleLoadData", || call(bump, &other, 5).map(drop), || call(bump, &gpu, 5).map(drop))
}

fn a_compile_for_another_size_holds_up_no_warm_call() -> Result {
    let gpu = Device::cuda(0)?;
    call(sized, &gpu, 8)?;
    while_held(c"nvrtcCompileProgram", || call(sized, &gpu, 9).map(drop), || call(sized, &gpu, 8).map(drop))
}

fn tuning_for_another_key_holds_up_no_warm_call() -> Result {
    let gpu = Device::cuda(0)?;
    let runs_the_fastest = |length: usize| -> Result {
        call(tuned, &gpu, length)?;
        assert_eq!(last_threads(), 64);
        Ok(())
    };
    runs_the_fastest(1000)?;
    while_held(c"cuStreamSynchronize", || runs_the_fastest(2000), || runs_the_fastest(1000))
}

fn reading_fault_records_holds_up_no_guarded_call() -> Result {
    let gpu = Device::cuda(0)?;
    call(guarded, &gpu, 4)?;
    // These fill several batches of records.
    let many_calls = || -> Result { (0..3000).try_for_each(|_| call(guarded, &gpu, 4).map(drop)) };
    while_held(c"cuMemcpyDtoHAsync", || Ok(gpu.sync()?), many_calls)
}

fn only_a_loop_on_data_that_may_be_spoiled_takes_another_launch() -> Result {
    let launches_of = |kernel: fn(&mut Vector) -> croqtile::Result<()>, x: &mut Vector| -> Result<u32> {
        let before = launches();
        kernel(x)?;
        assert_eq!(last_address(), x.address());
        Ok(launches() - before)
    };
    let mut x = call(bump, &Device::cuda(0)?, 4)?;
    assert_eq!(launches_of(halved, &mut x)?, 1);
    assert_eq!(launches_of(guarded, &mut x)?, 1);
    assert_eq!(launches_of(bump, &mut x)?, 1);
    assert_eq!(launches_of(halved, &mut x)?, 2);
    x.to_vec()?;
    assert_eq!(launches_of(halved, &mut x)?, 1);
    Ok(())
}

fn a_graph_takes_the_winner_holds_up_no_call_and_keeps_its_memory() -> Result {
    let gpu = Device::cuda(0)?;
    let mut x = call(tuned, &gpu, 3000)?;
    let mut graph = None;
    let capture = || -> Result {
        graph = Some(gpu.capture(|| tuned(&mut x))?);
        assert_eq!((launches(), last_threads(), last_address()), (1, 64, x.address()));
        Ok(())
    };
    while_held(c"cuStreamBeginCapture", capture, || Ok(call(bump, &gpu, 4)?.to_vec().map(drop)?))?;

    let graph = graph.ok_or("there is no graph")?;
    let frees_of = |value: Box<dyn Send>| -> Result<u32> {
        mock::count(c"cuMemFree", || {
            drop(value);
            Ok(())
        })
    };
    assert_eq!(frees_of(Box::new(x))?, 0);
    let before = launches();
    assert_eq!(mock::count(c"cuGraphLaunch", || Ok(graph.launch()?))?, 1);
    assert_eq!(launches(), before);
    assert_eq!(frees_of(Box::new(graph))?, 1);
    Ok(())
}

fn remarks_are_logged_by_the_first_build_only() -> Result {
    let log = tempfile::NamedTempFile::new()?;
    let subscriber = tracing_subscriber::fmt().with_writer(File::create(log.path())?).finish();
    let _default = tracing_subscriber::util::SubscriberInitExt::set_default(subscriber);
    chatty::kernel().resources("sm_90a")?;
    chatty::kernel().resources("sm_90a")?;
    let text = std::fs::read_to_string(log.path())?;
    let remarks: Vec<&str> = text.lines().filter(|line| line.contains("ptxas may serialise")).collect();
    assert_eq!(remarks.len(), 1, "{text}");
    assert!(["INFO", "chatty", "main.rs:"].iter().all(|part| remarks[0].contains(part)), "{text}");
    Ok(())
}

fn blackwell_s_maps_of_small_tensors_have_bit_85_clear() -> Result {
    for (capability, rows, expected) in [(120, 511, &[85][..]), (120, 512, &[]), (90, 511, &[])] {
        let gpu = mock::gpu_of(capability, 99)?;
        let mut y = Tensor::zeros(&gpu, shape![8, 64])?;
        // The second call only replaces the address in the first one's map.
        for x in [Tensor::zeros(&gpu, shape![rows, 64])?, Tensor::zeros(&gpu, shape![rows, 64])?].iter() {
            assert_eq!(mock::clear_bits_of_map(|| first_rows(x, &mut y))?, expected);
        }
    }
    Ok(())
}

fn main() -> Result {
    const CAN_RUN: bool = cfg!(target_os = "linux");
    let folder = tempfile::tempdir()?;
    if CAN_RUN {
        // SAFETY: no other thread has started.
        unsafe { mock::install(folder.path())? };
    }
    macro_rules! trials {
        ($($name:path),*) => {
            vec![$(Trial::test(stringify!($name), || Ok($name()?)).with_ignored_flag(!CAN_RUN)),*]
        };
    }
    let trials = trials![
        a_launch_holds_up_no_other_call_of_its_kernel,
        a_build_for_another_context_holds_up_no_warm_call,
        a_compile_for_another_size_holds_up_no_warm_call,
        tuning_for_another_key_holds_up_no_warm_call,
        reading_fault_records_holds_up_no_guarded_call,
        only_a_loop_on_data_that_may_be_spoiled_takes_another_launch,
        a_graph_takes_the_winner_holds_up_no_call_and_keeps_its_memory,
        remarks_are_logged_by_the_first_build_only,
        blackwell_s_maps_of_small_tensors_have_bit_85_clear,
        targets::the_code_without_tma_is_compiled_once_and_only_when_it_is_needed,
        work::an_argument_that_changes_is_passed_and_checked_and_encodes_no_map,
        work::the_sizes_that_have_gone_unused_the_longest_are_unloaded,
        work::a_result_is_zeroed_only_if_its_call_may_leave_an_element_out,
        work::the_sizes_of_one_bucket_are_tuned_once,
        targets::a_warm_up_takes_the_code_that_its_sizes_need,
        targets::a_loop_on_the_host_keeps_tma,
        targets::an_axis_too_long_for_tma_is_copied_by_the_threads,
        targets::each_gpu_gets_code_that_it_has_the_instructions_and_the_room_for,
        targets::the_candidates_that_do_not_fit_a_gpu_are_dropped
    ];
    // The mock holds one thread at a time.
    let conclusion =
        libtest_mimic::run(&Arguments { test_threads: Some(1), ..Arguments::from_args() }, trials);
    drop(folder);
    conclusion.exit()
}
