//! Places the mbarriers in shared memory, after the buffers, and checks the total against the limit of the target.
//!
//! ```text
//! shared s: f32[64] at 0              shared s: f32[64] at 0
//! mbarrier full[2]              =>    mbarrier full[2] at 256
//! ```

use std::collections::BTreeSet;

use super::smem_alloc::over_the_limit;
use crate::base::diagnostic::Result;
use crate::ir::{Id, Launch, MBarrier, flatten};
use crate::target::Feature;
use crate::transform::Context;

const MBARRIER_BYTES: u64 = 8;

pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    let target = &context.options.target;
    let used: BTreeSet<Id<MBarrier>> =
        flatten(&launch.body).into_iter().filter_map(|stmt| Some(stmt.mbarrier()?.id)).collect();
    let mut end = u64::from(launch.layout.shared_bytes);
    for id in used {
        let mbarrier = &context.tables.mbarriers[id];
        // The program's own mbarriers have been checked, but a barrier for parts of warps becomes an mbarrier too.
        if !target.has(Feature::MBarriers) {
            return Err(target.lacks(Feature::MBarriers, mbarrier.span));
        }
        launch.layout.mbarriers.insert(id, end as u32);
        end += MBARRIER_BYTES * mbarrier.arrivals.len() as u64;
    }
    if end > target.shared_bytes.into() {
        return Err(over_the_limit(launch, end, context));
    }
    launch.layout.shared_bytes = end as u32;
    Ok(())
}
