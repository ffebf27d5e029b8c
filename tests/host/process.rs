//! Runs a few calls in a process of its own, with an environment of the test's choosing.

use std::process::{Command, Output, Stdio};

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

    __co__ void limited(s32 [4] x) { [[maxnreg(64)]] parallel by 1 : block, i by 4 : thread x.at(i) = 1; }
    __co__ void stray(s32 [4] x) { parallel by 1 x.at(x.at(0) + 9) = 1; }
    __co__ void roomy(s32 [4] x) { parallel i by 4 { shared s32 [20000] s{0}; x.at(i) = s.at(i); } }
}

/// Set in the new process, to the scenario that it is to run.
pub const SCENARIO: &str = "SETUP_TEST_SCENARIO";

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
        "limited" => limited(&mut x)?,
        "nothing" => {}
        "stray" => stray(&mut x).map(|()| println!("after the call"))?,
        "warm" => bump::kernel().warm_up(&device)?,
        "crowd" => std::thread::scope(|scope| {
            let threads = [(); 8].map(|()| scope.spawn(|| bump(&mut Tensor::zeros(&device, shape![4])?)));
            threads.into_iter().try_for_each(|thread| thread.join().unwrap())
        })?,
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

/// A new process with these variables, which prints its log and what `scenario` gives. It runs the calling test
/// again, and ends here.
pub fn command(name: &str, variables: &[(&str, &str)]) -> Command {
    if let Ok(name) = std::env::var(SCENARIO) {
        tracing_subscriber::fmt().with_max_level(tracing_subscriber::filter::LevelFilter::DEBUG).init();
        println!("\noutcome: {:?}", scenario(&name).map_err(|error| (error.kind(), error)));
        std::process::exit(0);
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    for variable in ["CROQ_DEVICE", "CROQ_ARCH", "CROQ_DUMP"] {
        command.env_remove(variable);
    }
    command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
    command.env(SCENARIO, name).envs(variables.iter().copied()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub fn run(name: &str, variables: &[(&str, &str)]) -> Output {
    command(name, variables).output().unwrap()
}

#[track_caller]
pub fn check(name: &str, variables: &[(&str, &str)], parts: &[&str]) {
    assert_printed(&run(name, variables), parts);
}

#[track_caller]
pub fn assert_printed(output: &Output, parts: &[&str]) {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let outcome = String::from_utf8_lossy(&output.stdout);
    assert!(parts.iter().all(|part| outcome.contains(part)), "{parts:?} are not all in {outcome}");
}

pub fn path(folder: &TempDir) -> &str {
    folder.path().to_str().unwrap()
}
