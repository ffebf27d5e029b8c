//! Which NVRTC is chosen for a GPU and its driver, and what a machine with none that suits is told. All are mocks.

use std::fs;

use tempfile::TempDir;

use crate::process::{assert_printed, path, run};
use crate::setup::{build_mock, driver};

const NVRTC_12_0: &str = "-DMAJOR=12 -DMINOR=0 -DARCHS=75,80,86,89,90";
const NVRTC_12_4: &str = "-DMAJOR=12 -DMINOR=4 -DARCHS=75,80,86,89,90";
const NVRTC_12_8: &str = "-DMAJOR=12 -DMINOR=8 -DARCHS=75,80,86,89,90,100,101,120";
const NVRTC_13_0: &str = "-DMAJOR=13 -DMINOR=0 -DARCHS=75,80,86,89,90,100,103,110,120,121";

/// A toolkit with one NVRTC.
fn toolkit(flags: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::create_dir(folder.path().join("lib")).unwrap();
    build_mock("mock_nvrtc.cpp", flags, &folder.path().join("lib/libnvrtc.so"));
    folder
}

/// A driver, its GPU and a cache.
struct Machine {
    driver: TempDir,
    cache: TempDir,
}

impl Machine {
    /// The driver's `cuda_version` is 12040 for 12.4.
    fn new(capability: u32, cuda_version: u32) -> Machine {
        let gpu = format!("-DMAJOR={} -DMINOR={}", capability / 10, capability % 10);
        let driver = driver(&format!("{gpu} -DCUDA_VERSION={cuda_version} -DINIT_RESULT=0"));
        Machine { driver, cache: TempDir::new().unwrap() }
    }

    /// Requires that `scenario` prints these `parts`, and returns all that it prints.
    #[track_caller]
    fn check(&self, scenario: &str, settings: &[(&str, &str)], parts: &[&str]) -> String {
        let own = [("LD_LIBRARY_PATH", path(&self.driver)), ("CROQ_CACHE_DIR", path(&self.cache))];
        let output = run(scenario, &[&own, settings].concat());
        assert_printed(&output, parts);
        String::from_utf8_lossy(&output.stdout).into_owned()
    }
}

/// The settings under which the search comes to these two before any other.
fn in_order<'a>(first: &'a TempDir, second: &'a TempDir) -> [(&'a str, &'a str); 3] {
    [("CROQ_NVRTC", ""), ("CUDA_HOME", path(first)), ("CUDA_PATH", path(second))]
}

fn only(toolkit: &TempDir) -> [(&str, &str); 1] {
    [("CROQ_NVRTC", path(toolkit))]
}

#[test]
fn of_two_nvrtcs_the_one_that_suits_the_card_and_the_driver_is_chosen() {
    let [oldest, old, new] = [NVRTC_12_0, NVRTC_12_4, NVRTC_13_0].map(toolkit);
    let blackwell = Machine::new(120, 13000);
    blackwell.check("bump", &in_order(&old, &new), &["NVRTC 13.0 builds sm_120a", "outcome: Ok"]);
    let again = blackwell.check("bump", &in_order(&old, &new), &["outcome: Ok"]);
    assert!(!again.contains("mock NVRTC"), "{again}");

    let hopper = Machine::new(90, 12040);
    hopper.check("bump", &in_order(&new, &old), &["NVRTC 12.4 builds sm_90a", "outcome: Ok"]);
    hopper.check("limited", &in_order(&oldest, &old), &["NVRTC 12.4 builds sm_90a", "outcome: Ok"]);
    hopper.check("zeroed", &in_order(&oldest, &old), &["NVRTC 12.4 builds sm_90a", "outcome: Ok"]);
}

#[test]
fn a_card_that_is_newer_than_every_nvrtc_runs_ptx() {
    let nvrtc = toolkit(NVRTC_12_8);
    let parts = ["builds compute_120", "WARN", "needs NVRTC 12.9", "nvidia-cuda-nvrtc~=13.0", "outcome: Ok"];
    Machine::new(121, 13000).check("bump", &only(&nvrtc), &parts);
}

#[test]
fn a_driver_that_is_older_than_nvrtc_needs_says_what_to_install() {
    let [old, new] = [NVRTC_12_8, NVRTC_13_0].map(toolkit);
    let machine = Machine::new(89, 12040);
    let cause = "needs a driver for CUDA 13, but the driver is for CUDA 12.4";
    machine.check("bump", &only(&new), &["Err((Setup", cause, "pip install nvidia-cuda-nvrtc-cu12~=12.0 "]);
    machine.check("bump", &only(&old), &["NVRTC 12.8 builds sm_89", "outcome: Ok"]);
    machine.check(
        "bump",
        &[("CROQ_NVRTC", path(&old)), ("CROQ_ARCH", "sm_80")],
        &["Err((Setup", "PTX that is too new", "pip install nvidia-cuda-nvrtc-cu12~=12.4.0 "],
    );
    Machine::new(86, 11080).check(
        "bump",
        &only(&old),
        &["Err((Setup", "CUDA 11.8; update it to release 525"],
    );
}

#[test]
fn an_nvrtc_that_is_too_old_for_a_kernel_names_the_version() {
    let nvrtc = toolkit(NVRTC_12_0);
    let machine = Machine::new(90, 12080);
    machine.check("bump", &only(&nvrtc), &["WARN", "serialises WGMMAs", "outcome: Ok"]);
    machine.check(
        "limited",
        &only(&nvrtc),
        &["Err((Setup", "`[[maxnreg]]`, which needs NVRTC 12.4 or newer"],
    );
}

#[test]
fn a_kernel_with_cpp_is_compiled_again_when_the_headers_change() {
    let nvrtc = toolkit(NVRTC_13_0);
    let machine = Machine::new(80, 13000);
    let compiles =
        || -> bool { machine.check("deep", &only(&nvrtc), &["outcome: Ok"]).contains("builds sm_80") };
    assert!(compiles());
    let headers = nvrtc.path().join("include");
    fs::create_dir(&headers).unwrap();
    fs::write(headers.join("cooperative_groups.h"), "").unwrap();
    assert!(compiles());
    assert!(!compiles());
    fs::write(headers.join("cuda_runtime_api.h"), "#define CUDART_VERSION 13010").unwrap();
    assert!(compiles());
}
