//! The plan of a `__co__` function: what it does on the host, as data for the runtime.
//!
//! A [`Plan`] is a [`Signature`], which callers see, and a [`Body`], from which each call gets an [`Executable`].

mod executable;
mod formula;
mod function;
mod launch;
mod reciprocal;
mod signature;
mod source;

pub use executable::{Action, DenseTensor, Executable, Test};
pub use formula::{Formula, Requirement, Step};
pub use function::{Body, Candidate, KeyPart, Plan, Tuning};
pub use launch::{Arg, InPlace, Launch, Shared, TensorMap};
pub use reciprocal::Reciprocal;
pub use signature::{Param, Returned, Signature, Solution, Tensor, Value};
pub use source::{FunctionSource, SpecializationSource};
pub(crate) use source::{Recorded, SourceFiles};

pub use crate::base::diagnostic::fill_in;
pub use crate::base::operators::Relation;
pub use crate::base::sym::INDEX_LIMIT;
pub use crate::base::types::Type;
pub use crate::options::Dialect;
pub use crate::target::MAX_SHARED_BYTES;
