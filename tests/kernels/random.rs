//! Seeded choices for the generators of random programs.

use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Mutex;

use croqtile::Result;

pub struct Random(pub u64);

impl Random {
    pub fn within(&mut self, least: i64, most: i64) -> i64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        least + (self.0 >> 33) as i64 % (most - least + 1)
    }
}

/// The seeds of a generator: `usual` of them, or `CROQ_RANDOM_SCALE` times as many.
pub fn seeds(usual: u64) -> Range<u64> {
    let scale = std::env::var("CROQ_RANDOM_SCALE").map_or(1, |text| text.parse().expect("a whole number"));
    0..usual * scale
}

/// Spreads the seeds over the cores, since compiling takes most of a generator's time. It tries them all.
pub fn for_each_seed(seeds: Range<u64>, check: fn(u64) -> Result<()>) {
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

pub fn pick<T: Copy>(random: &mut Random, choices: &[T]) -> T {
    choices[random.within(0, choices.len() as i64 - 1) as usize]
}

pub fn one_in(random: &mut Random, times: i64) -> bool {
    random.within(1, times) == 1
}
