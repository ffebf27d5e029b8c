//! A machine that lacks something gives an `Err` that says what, and what to do. Each case runs in
//! a process of its own, with the environment of such a machine.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;

use croqtile::prelude::*;
use tempfile::TempDir;

use crate::process::{SCENARIO, check, path, run};

/// Builds a mock in this folder's `source` into `library`, unless this is the process of a scenario.
pub fn build_mock(source: &str, flags: &str, library: &Path) {
    if std::env::var_os(SCENARIO).is_none() {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/host").join(source);
        let mut command = Command::new("c++");
        command.args(["-shared", "-fPIC"]).args(flags.split(' ')).arg(source).arg("-o").arg(library);
        assert!(command.status().unwrap().success());
    }
}

/// A folder for `LD_LIBRARY_PATH`, with a mock driver built with these flags.
pub fn driver(flags: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    build_mock("mock_driver.cpp", flags, &folder.path().join("libcuda.so"));
    folder
}

#[test]
fn no_driver() {
    // A machine that has a driver cannot hide it, but it can hide its GPUs.
    let has_driver =
        Device::cuda(usize::MAX).is_err_and(|error| error.to_string().contains("there is no GPU"));
    let cause = if has_driver { "there is no GPU 0" } else { "NVIDIA driver was not found" };
    check(
        "bump",
        &[("CROQ_DEVICE", "cuda"), ("CUDA_VISIBLE_DEVICES", "")],
        &["Err((Setup", cause, "CROQ_DEVICE=cpu"],
    );
}

#[test]
fn a_driver_that_is_too_old_or_broken_or_has_no_such_gpu() {
    for (flags, device, cause) in [
        ("-DMAJOR=8 -DINIT_RESULT=0 -DANCIENT", "cuda", "too old: it lacks `cuMemAllocAsync`; update it"),
        (
            "-DMAJOR=8 -DINIT_RESULT=803",
            "cuda",
            "does not start (cuInit failed with MOCK_ERROR: mock failure)",
        ),
        ("-DMAJOR=8 -DINIT_RESULT=0", "cuda:1", "there is no GPU 1: the NVIDIA driver shows 1"),
    ] {
        check(
            "bump",
            &[("LD_LIBRARY_PATH", path(&driver(flags))), ("CROQ_DEVICE", device)],
            &["Err((Setup", cause],
        );
    }
    check(
        "bump",
        &[("LD_LIBRARY_PATH", path(&driver("-DMAJOR=8 -DINIT_RESULT=100")))],
        &["[1, 1, 1, 1] on cpu"],
    );
}

#[test]
fn no_nvrtc() {
    let driver = driver("-DMAJOR=7 -DINIT_RESULT=0");
    for named in ["/no/such/libnvrtc.so", path(&driver)] {
        let variables = [("LD_LIBRARY_PATH", path(&driver)), ("CROQ_NVRTC", named)];
        check(
            "bump",
            &variables,
            &["Err((Setup", "cannot load NVRTC", named, "pip install nvidia-cuda-nvrtc"],
        );
    }
}

#[test]
fn a_gpu_too_old_for_the_kernel() {
    let driver = driver("-DMAJOR=7 -DINIT_RESULT=0");
    let turing = ("LD_LIBRARY_PATH", path(&driver));
    check("hopper", &[turing], &["Err((Unsupported", "it does not compile for sm_75", "Mock GPU, sm_75"]);
    check("roomy", &[turing], &["Err((Unsupported", "80000 bytes of shared memory", "has 65536"]);
    check("bump", &[turing, ("CROQ_ARCH", "sm_80")], &["Err((Setup", "CROQ_ARCH asks for sm_80"]);
    check(
        "hopper",
        &[("CROQ_DEVICE", "cpu"), ("CROQ_ARCH", "sm_75")],
        &["Err((Unsupported", "CROQ_ARCH asks for sm_75"],
    );
    check("mixed", &[turing], &["Err((Argument", "`b` is on cpu, but `c` is on cuda:0"]);
}

#[test]
fn no_cpp_compiler() {
    let cpu = ("CROQ_DEVICE", "cpu");
    check(
        "bump",
        &[cpu, ("PATH", "/no/such/folder"), ("CXX", "")],
        &["Err((Setup", "needs a C++ compiler", "install g++"],
    );
    check(
        "bump",
        &[cpu, ("CXX", "no-such-compiler")],
        &["Err((Setup", "CXX, `no-such-compiler`, does not run"],
    );
}

#[test]
fn settings_that_make_no_sense() {
    check("bump", &[("CROQ_DEVICE", "gpu")], &["Err((Setup", "CROQ_DEVICE is `gpu`", "`cuda:N`"]);
    check("bump", &[("CROQ_DEVICE", "cpu"), ("CROQ_ARCH", "ampere")], &["Err((Setup", "`sm_80`"]);
    check("bump", &[("CROQ_DEVICE", "cpu"), ("CROQ_DUMP", "/dev/null/x")], &["Err((Setup", "CROQ_DUMP"]);
}

#[test]
fn cpp_that_does_not_compile_is_blamed_on_its_own_line() {
    check(
        "misspelt",
        &[("CROQ_DEVICE", "cpu")],
        &["Err((Compile", "process.rs:", "`VALUE` is a macro, and macros do not expand"],
    );
}

#[test]
fn a_local_buffer_that_nothing_wrote_is_zeros_or_on_request_a_report() {
    let [checked, strict] = [("CROQ_DEVICE", "check"), ("CROQ_CHECK_LOCALS", "1")];
    check("blank", &[checked], &["[1, 1, 0, 0]"]);
    check("blank", &[checked, strict], &["Err((Fault", "element 2 of `r` is uninitialised", "process.rs:"]);
    check("zeroed", &[checked, strict], &["[0, 0, 0, 0]"]);
}

#[test]
fn a_thread_has_the_stack_of_a_gpu_and_cannot_run_past_it() {
    const SEGMENTATION_FAULT: i32 = 11;
    check("deep", &[("CROQ_DEVICE", "cpu")], &["[32, 32, 32, 32]"]);
    assert_eq!(run("bottomless", &[("CROQ_DEVICE", "cpu")]).status.signal(), Some(SEGMENTATION_FAULT));
}

#[test]
fn a_switch_makes_each_launch_report_its_own_fault() {
    check("stray", &[("CROQ_DEVICE", "cpu")], &["after the call", "Err((Fault", "`stray`", "out of bounds"]);
    let output = run("stray", &[("CROQ_DEVICE", "cpu"), ("CROQ_SYNC", "1")]);
    let outcome = String::from_utf8_lossy(&output.stdout);
    assert!(
        outcome.contains("Err((Fault, `stray`: tests") && !outcome.contains("after the call"),
        "{outcome}"
    );
    check("bump", &[("CROQ_DEVICE", "cpu"), ("CROQ_SYNC", "maybe")], &["Err((Setup", "CROQ_SYNC is `maybe`"]);
}

#[test]
fn a_crash_names_the_call_the_error_and_the_suspects() {
    let driver = driver("-DMAJOR=7 -DINIT_RESULT=0 -DSYNC_RESULT=700");
    let parts = [
        "Err((Driver",
        "cuStreamSynchronize failed with MOCK_ERROR: mock failure",
        "lost for good",
        "since the last wait",
    ];
    check("nothing", &[("LD_LIBRARY_PATH", path(&driver))], &parts);
}
