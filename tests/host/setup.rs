//! A machine that lacks something gives an `Err` that says what, and what to do. Each case runs in
//! a process of its own, with the environment of such a machine.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Output};

use croqtile::prelude::*;
use tempfile::TempDir;

include_croq!("examples/matmul/hopper.co");
croq! {
    __co__ void bump(s32 [4] x) { parallel i by 4 x.at(i) += 1; }
    #define VALUE 7
    __co__ void misspelt(s32 [4]& x) { parallel by 1 __cpp__("x[0] = VALUE;"); }

    __co__ void blank(s32 [4] x) { parallel by 1 { local s32 [4] r; r.at(0) = 1; r.at(1) = 1; dma.copy r => x; } }
    __co__ void zeroed(s32 [4] x) { parallel by 1 { local s32 [4] r{0}, s; dma.copy x => s; x.at(0) = r.at(1) + s.at(2); } }

    __device__ int descend(int depth) {
        volatile int frame[4096];
        frame[depth % 4096] = 1;
        return depth == 0 ? 0 : descend(depth - 1) + frame[depth % 4096];
    }
    __co__ void recurse(s32 [4] x, int depth) { parallel i by 4 x.at(i) = call descend(depth); }

    __co__ void roomy(s32 [4] x) { parallel i by 4 { shared s32 [20000] s{0}; x.at(i) = s.at(i); } }
}

/// Set in the new process, to the scenario that it is to run.
const SCENARIO: &str = "SETUP_TEST_SCENARIO";

fn scenario(name: &str) -> croqtile::Result<String> {
    let device = Device::auto()?;
    let mut x = Tensor::zeros(&device, shape![4])?;
    let matrix =
        || -> croqtile::Result<Tensor<bf16, (Const<8>, Const<8>)>> { Tensor::zeros(&device, shape![8, 8]) };
    match name {
        "hopper" => matmul_hopper(&matrix()?, &matrix()?, &mut matrix()?, 1)?,
        "mixed" => {
            matmul_hopper(&matrix()?, &Tensor::zeros(&Device::cpu(), shape![8, 8])?, &mut matrix()?, 1)?
        }
        "roomy" => roomy(&mut x)?,
        "blank" => blank(&mut x)?,
        "zeroed" => zeroed(&mut x)?,
        // SAFETY: it touches only its own stack.
        "deep" | "bottomless" => unsafe { recurse(&mut x, if name == "deep" { 32 } else { 1 << 20 })? },
        // SAFETY: it writes one element.
        "misspelt" => unsafe { misspelt(&mut x)? },
        _ => bump(&mut x)?,
    }
    Ok(format!("{:?} on {device}", x.to_vec()?))
}

/// What `scenario` gives in a new process with these variables. That process runs the calling test
/// again, and ends here.
fn run(name: &str, variables: &[(&str, &str)]) -> Output {
    if let Ok(name) = std::env::var(SCENARIO) {
        println!("\noutcome: {:?}", scenario(&name).map_err(|error| (error.kind(), error)));
        std::process::exit(0);
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    for variable in ["CROQ_DEVICE", "CROQ_ARCH", "CROQ_DUMP"] {
        command.env_remove(variable);
    }
    command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
    command.env(SCENARIO, name).envs(variables.iter().copied()).output().unwrap()
}

#[track_caller]
fn check(name: &str, variables: &[(&str, &str)], parts: &[&str]) {
    let output = run(name, variables);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let outcome = String::from_utf8_lossy(&output.stdout);
    assert!(parts.iter().all(|part| outcome.contains(part)), "{parts:?} are not all in {outcome}");
}

/// A folder for `LD_LIBRARY_PATH`, with a mock driver built with these flags.
fn driver(flags: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    if std::env::var_os(SCENARIO).is_none() {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/host/mock_driver.cpp");
        let mut command = Command::new("c++");
        command
            .args(["-shared", "-fPIC"])
            .args(flags.split(' '))
            .arg(source)
            .arg("-o")
            .arg(folder.path().join("libcuda.so"));
        assert!(command.status().unwrap().success());
    }
    folder
}

fn path(folder: &TempDir) -> &str {
    folder.path().to_str().unwrap()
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
    check(
        "hopper",
        &[turing],
        &["Err((Unsupported", "needs sm_90a for `setreg`", "Mock GPU, sm_75", "CROQ_DEVICE=cpu"],
    );
    check("roomy", &[turing], &["Err((Unsupported", "80000 bytes of shared memory", "has 65536"]);
    check("bump", &[turing, ("CROQ_ARCH", "sm_80")], &["Err((Setup", "CROQ_ARCH asks for sm_80"]);
    check(
        "hopper",
        &[("CROQ_DEVICE", "cpu"), ("CROQ_ARCH", "sm_80")],
        &["Err((Unsupported", "CROQ_ARCH asks for sm_80"],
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
fn a_damaged_or_unwritable_cache_only_costs_time() {
    let cache = TempDir::new().unwrap();
    for folder in [path(&cache), path(&cache), "/dev/null/x"] {
        check(
            "bump",
            &[("CROQ_DEVICE", "check"), ("CROQ_CACHE_DIR", folder)],
            &["[1, 1, 1, 1] on cpu (checked)"],
        );
        let entries: Vec<std::fs::DirEntry> = std::fs::read_dir(&cache).unwrap().flatten().collect();
        assert_eq!(entries.len(), 2, "the kernel and the checker");
        for entry in entries {
            std::fs::write(entry.path(), "not an entry, though long enough to have a checksum").unwrap();
        }
    }
}

#[test]
fn cpp_that_does_not_compile_is_blamed_on_its_own_line() {
    check(
        "misspelt",
        &[("CROQ_DEVICE", "cpu")],
        &["Err((Compile", "setup.rs:", "`VALUE` is a macro, and macros do not expand"],
    );
}

#[test]
fn a_local_buffer_that_nothing_wrote_is_zeros_or_on_request_a_report() {
    let [checked, strict] = [("CROQ_DEVICE", "check"), ("CROQ_CHECK_LOCALS", "1")];
    check("blank", &[checked], &["[1, 1, 0, 0]"]);
    check("blank", &[checked, strict], &["Err((Fault", "element 2 of `r` is uninitialised", "setup.rs:"]);
    check("zeroed", &[checked, strict], &["[0, 0, 0, 0]"]);
}

#[test]
fn a_thread_has_the_stack_of_a_gpu_and_cannot_run_past_it() {
    const SEGMENTATION_FAULT: i32 = 11;
    check("deep", &[("CROQ_DEVICE", "cpu")], &["[32, 32, 32, 32]"]);
    assert_eq!(run("bottomless", &[("CROQ_DEVICE", "cpu")]).status.signal(), Some(SEGMENTATION_FAULT));
}
