//! Selects TMA or `cp.async` for an asynchronous copy.
//!
//! Whether TMA can reach a tile depends on the swizzle of its buffer, so `check_descriptors` tests that later.

use crate::ir::{AsyncCopy, StmtKind, TmaRequest};
use crate::target::Feature;
use crate::transform::Context;

pub(super) fn select(copy: AsyncCopy, context: &mut Context<'_>) -> StmtKind {
    match copy.tma.filter(|_| context.options.target.has(Feature::Tma)) {
        Some(request) => by_tma(copy, request),
        None => by_threads(copy, context),
    }
}

fn by_tma(copy: AsyncCopy, TmaRequest { eviction, multicast }: TmaRequest) -> StmtKind {
    let AsyncCopy { source, destination, mbarrier, .. } = copy;
    match mbarrier {
        Some(mbarrier) => StmtKind::TmaLoad { source, destination, mbarrier, eviction, multicast },
        None => StmtKind::TmaStore { source, destination },
    }
}

/// The threads share the copy, and each makes the mbarrier wait for its `cp.async` instructions. A store has no
/// mbarrier, and is complete at once.
fn by_threads(copy: AsyncCopy, context: &mut Context<'_>) -> StmtKind {
    let AsyncCopy { source, destination, padding, mbarrier, tma, .. } = copy;
    if let Some(mbarrier) = &mbarrier {
        let mbarrier = &mut context.tables.mbarriers[mbarrier.id];
        mbarrier.is_by_threads = true;
        mbarrier.tracks_dma |= tma.is_none();
    }
    StmtKind::Copy { source, destination, padding, mbarrier }
}
