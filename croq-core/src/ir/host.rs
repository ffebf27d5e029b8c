//! What the host does in a call: launches and requirements, with the loops, branches and jumps around them.

use super::{Buffer, Id, Jump, Requirement};
use crate::base::sym::{Sym, Var};

#[derive(Clone, Debug)]
pub(crate) enum HostStmt {
    /// Launches an entry of [`super::Function::launches`].
    Launch(usize),
    /// Fails the call unless this holds. It stands where not every call comes.
    Require(Requirement),
    /// Counts `var` from 0 to below `bound`. With no bound, only a jump ends it.
    Loop {
        var: Var,
        bound: Option<Sym>,
        body: Vec<HostStmt>,
    },
    If {
        test: HostTest,
        then: Vec<HostStmt>,
        otherwise: Vec<HostStmt>,
    },
    /// [`Jump::Exit`] ends the call.
    Jump(Jump),
}

/// The condition of a branch on the host.
#[derive(Clone, Debug)]
pub(crate) enum HostTest {
    /// This value, which the host can work out, is not zero.
    Known(Sym),
    /// The one `bool` in this buffer equals `truth`. The host waits for the device to read it.
    Fetched { cell: Id<Buffer>, truth: bool },
}
