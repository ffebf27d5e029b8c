//! Rules of the hardware that the generated code and the CPU model must both keep.

mod proxies;
mod random_pipelines;
mod random_windows;
mod register_budgets;
mod stores;

use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Mutex;

use croqtile::__private::Function;
use croqtile::{Device, Result};

use crate::random::Random;

/// The GPU that tests run on, if it can run `function`. Otherwise the checked device, since a missing fence changes
/// no value on the CPU.
fn gpu_or_checker(function: &'static Function) -> Result<Device> {
    let device = Device::auto()?;
    let is_asked_for = std::env::var_os("CROQ_DEVICE").is_some();
    let suits = device.arch().is_some() && (is_asked_for || function.runs_on(&device));
    Ok(if suits { device } else { Device::cpu_checked() })
}

/// Spreads the seeds over the cores, since compiling takes most of a generator's time. It tries them all.
fn for_each_seed(seeds: Range<u64>, check: fn(u64) -> Result<()>) {
    let seeds = Mutex::new(seeds);
    let failed = Mutex::new(Vec::new());
    let next = || seeds.lock().unwrap().next();
    let work = || {
        while let Some(seed) = next() {
            if catch_unwind(|| check(seed).unwrap_or_else(|error| panic!("seed {seed}: {error}"))).is_err() {
                failed.lock().unwrap().push(seed);
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    assert_eq!(failed.into_inner().unwrap(), Vec::<u64>::new(), "these seeds fail");
}

fn pick<T: Copy>(random: &mut Random, choices: &[T]) -> T {
    choices[random.within(0, choices.len() as i64 - 1) as usize]
}

fn one_in(random: &mut Random, times: i64) -> bool {
    random.within(1, times) == 1
}
