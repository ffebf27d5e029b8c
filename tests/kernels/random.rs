//! Seeded choices for the generators of random programs.

pub struct Random(pub u64);

impl Random {
    pub fn within(&mut self, least: i64, most: i64) -> i64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        least + (self.0 >> 33) as i64 % (most - least + 1)
    }
}

/// The seeds of a generator: `usual` of them, or `CROQ_RANDOM_SCALE` times as many.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    let scale = std::env::var("CROQ_RANDOM_SCALE").map_or(1, |text| text.parse().expect("a whole number"));
    0..usual * scale
}
