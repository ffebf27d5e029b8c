//! Dynamic futures, whose state is known only at run time. The pass `lower_futures` replaces them.

use std::collections::BTreeSet;

use super::{Id, MBarrier, View};
use crate::base::sym::{Sym, Var};

/// Futures of one launch that are swapped with each other.
#[derive(Clone)]
pub(crate) struct FutureGroup {
    /// The name of each future.
    pub members: Vec<String>,
    /// It has a slot for each member. A group none of whose copies is asynchronous has none.
    pub mbarrier: Option<Id<MBarrier>>,
    pub destination: Option<GroupDestination>,
}

/// Where the copies of a group of futures go.
#[derive(Clone)]
pub(crate) enum GroupDestination {
    /// The group has a buffer with a slot for each member. This is the first.
    Allocated(View),
    /// The program names the destinations, which are like `first` but for the [`View::coordinates`] in `moving`.
    Named { first: View, moving: BTreeSet<usize> },
}

impl GroupDestination {
    pub fn first(&self) -> &View {
        match self {
            GroupDestination::Allocated(first) | GroupDestination::Named { first, .. } => first,
        }
    }
}

/// An operation on the members of a [`FutureGroup`].
#[derive(Clone, Debug)]
pub(crate) enum FutureOp {
    /// Brings the group into scope. No member is in flight, and member `n` has slot `n`.
    Declare,
    /// Marks the member as in flight.
    Issue {
        member: usize,
    },
    /// Waits for the member's copy if it is in flight.
    Wait {
        member: usize,
    },
    /// Each of these members takes the state of the next, and the last takes that of the first.
    Rotate(Vec<usize>),
    /// Defines `var` as the member's slot.
    GetSlot {
        member: usize,
        var: Var,
    },
    /// Defines `var` as a moving coordinate of the member's destination.
    GetCoordinate {
        member: usize,
        coordinate: usize,
        var: Var,
    },
    SetCoordinate {
        member: usize,
        coordinate: usize,
        value: Sym,
    },
}
