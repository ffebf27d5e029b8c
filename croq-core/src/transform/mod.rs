//! The passes between sema and code generation. The driver says in which order they run.
//!
//! Invariant: a pass changes one launch, and never runs another pass.

pub(crate) mod alloc;
pub(crate) mod sync;
pub(crate) mod tile;

use crate::analysis::cpp::DeviceCode;
use crate::analysis::uniformity::Uniformity;
use crate::base::diagnostic::Diagnostic;
use crate::base::source::Sources;
use crate::ir::Tables;
use crate::options::Options;

/// What a pass is given beside its launch.
pub(crate) struct Context<'a> {
    pub tables: &'a mut Tables,
    pub options: &'a Options,
    pub sources: &'a Sources,
    pub cpp: &'a DeviceCode<'a>,
    /// How the launch's values vary between threads, from when the pass `thread_assignment` has worked that out.
    pub uniformity: &'a mut Option<Uniformity>,
    /// The errors after which the pass has gone on, to find others. With any, no later pass runs on the launch.
    pub errors: &'a mut Vec<Diagnostic>,
    /// The optimisations that did not apply, each with the statement that prevented it.
    pub remarks: &'a mut Vec<Diagnostic>,
}
