//! What lets the tests run for any architecture, whether `CROQ_ARCH` or the GPU decides it.

use std::process::Command;

use croq_core::{Feature, Target};
use croq_runtime::__command::capability;
use croqtile::prelude::*;
use croqtile::{ErrorKind, Result};

/// Set in a process that runs one test again under `CROQ_ARCH`.
const ACTING: &str = "KERNELS_TEST_IS_ACTING";

fn target_named(arch: &str) -> Option<Target> {
    Target::of(capability("CROQ_ARCH", arch).ok()?)
}

/// The target that `CROQ_ARCH` names.
pub fn acted_target() -> Option<Target> {
    target_named(&std::env::var("CROQ_ARCH").ok()?)
}

/// The target whose code the usual device runs.
fn target() -> Target {
    acted_target().or_else(|| target_named(&Device::auto().ok()?.arch()?)).unwrap_or_default()
}

pub fn target_has(feature: Feature) -> bool {
    target().has(feature)
}

/// Whether a block can have more than 128 KiB of shared memory.
pub fn target_is_roomy() -> bool {
    target().shared_bytes > 128 * 1024
}

/// Passes on the `outcome` of a check that uses what only `feature` can do. Under an architecture without that, the check
/// must have been refused for this reason.
#[track_caller]
pub fn needing(feature: Feature, outcome: Result<()>) -> Result<()> {
    match outcome {
        Err(error) if !target_has(feature) => {
            let is_refusal =
                error.kind() == ErrorKind::Unsupported && error.to_string().contains(feature.name());
            assert!(is_refusal, "{error}");
            Ok(())
        }
        Ok(()) if acted_target().is_some_and(|target| !target.has(feature)) => {
            panic!("this ran without {}", feature.name())
        }
        outcome => outcome,
    }
}

/// For a test of the rules of `feature` itself. If the target lacks that, this runs the calling test again as Hopper.
pub fn has_passed_as_hopper(feature: Feature) -> Result<bool> {
    Ok(!target_has(feature) && under_each(["sm_90"], &Device::auto()?).is_some())
}

/// Runs the calling test again for each architecture, and gives the CUDA that each process has built. The result is
/// `None` in those processes.
pub fn under_each<const N: usize>(architectures: [&str; N], device: &Device) -> Option<[String; N]> {
    if std::env::var_os(ACTING).is_some() {
        return None;
    }
    let run = |arch: &str| -> String {
        let dump = tempfile::tempdir().unwrap();
        // A Hopper card can act only as an older one.
        let is_for_gpu = device.arch().is_some_and(|own| own == "sm_90a") && arch.len() == "sm_80".len();
        let output = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", std::thread::current().name().unwrap()])
            .envs([
                (ACTING, "1"),
                ("CROQ_ARCH", arch),
                ("CROQ_DEVICE", if is_for_gpu { "cuda" } else { "check" }),
            ])
            .env("CROQ_DUMP", dump.path())
            .output()
            .unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && printed.contains("1 passed"), "under {arch}: {printed}");
        let files = std::fs::read_dir(dump.path()).unwrap().map(|entry| entry.unwrap().path());
        let texts = files.filter(|path| path.extension().is_some_and(|ending| ending == "cu"));
        texts.map(|path| std::fs::read_to_string(path).unwrap()).collect()
    };
    Some(architectures.map(run))
}
