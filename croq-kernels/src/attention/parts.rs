//! The choice of how many warpgroups share a tile of keys in `prefill.co`. Each computes one part of a tile of queries.

use croqtile::Device;

use crate::card::Card;

/// The queries of one part.
pub(super) const PART: usize = 64;

/// What a job costs with some number of parts, as timed on an H200 with heads of 64.
struct JobCost {
    parts: usize,
    nanoseconds_per_key: f32,
    /// Its start and its end take as long as this many keys.
    fixed_keys: f32,
    /// So do the edges of a mask.
    mask_keys: f32,
}

/// Three parts keep the tensor cores busiest. Four take fewer keys in a step, and so waste less beside the edge of a mask.
const JOB_COSTS: [JobCost; 3] = [
    JobCost { parts: 2, nanoseconds_per_key: 9.8, fixed_keys: 87.0, mask_keys: 100.0 },
    JobCost { parts: 3, nanoseconds_per_key: 13.1, fixed_keys: 82.0, mask_keys: 115.0 },
    JobCost { parts: 4, nanoseconds_per_key: 19.5, fixed_keys: 73.0, mask_keys: 65.0 },
];

/// The sizes of a call. The lengths of its sequences are on the device, so they are taken to be equal.
pub(super) struct Prompts {
    pub sequences: usize,
    pub queries: usize,
    pub keys: usize,
    pub heads: usize,
    pub head_size: usize,
    /// The most keys that a query sees on each side of its own.
    pub before: usize,
    pub after: usize,
}

impl Prompts {
    /// Only small heads leave registers for more than two parts.
    pub fn choose_parts(&self, device: &Device) -> usize {
        if self.head_size != 64 {
            return 2;
        }
        let card = Card::of(device);
        if !card.has_wgmma {
            return if self.mean(self.queries) > 1024 { 3 } else { 2 };
        }
        let time = |cost: &&JobCost| -> u64 { self.nanoseconds(cost, card.multiprocessors) as u64 };
        JOB_COSTS.iter().min_by_key(time).map_or(2, |cost| cost.parts)
    }

    fn mean(&self, tokens: usize) -> usize {
        tokens / self.sequences.max(1)
    }

    /// The jobs take some waves of the mean job, and no less than the longest one.
    fn nanoseconds(&self, cost: &JobCost, multiprocessors: usize) -> f32 {
        let [queries, keys] = [self.mean(self.queries), self.mean(self.keys)];
        let jobs = self.sequences * self.heads * queries.div_ceil(cost.parts * PART);
        let seen = |later: usize| -> f32 {
            (keys.saturating_sub(later).min(self.before) + later.min(self.after)).min(keys) as f32
        };
        let is_masked = self.before < keys || self.after < keys;
        let extra = cost.fixed_keys + if is_masked { cost.mask_keys } else { 0.0 };
        let waves = jobs.div_ceil(multiprocessors) as f32;
        cost.nanoseconds_per_key * (waves * (seen(queries / 2) + extra)).max(seen(0) + extra)
    }
}
