//! Arguments that share memory, which C++ and raw addresses can pass and the compiler assumes that none do.
//!
//! A launch that reads one of them and writes the other reads a copy instead, if the plan says that this changes nothing
//! that its statements mean. Any other launch that uses both, and writes either, is refused.

use croq_core::plan::{Executable, Launch, Signature};

use crate::base::error::{Error, Result};
use crate::device::memory::Access;
use crate::tensor::part::{Operands, Part};
use crate::tensor::storage::Ownership;

/// The numbers of two tensor arguments that share some bytes.
pub(crate) struct Overlap {
    /// The call may write this one.
    pub written: usize,
    pub other: usize,
    /// Each element of one is the same element of the other.
    has_same_layout: bool,
    /// A dense copy can take the place of the other.
    is_other_dense: bool,
}

/// The overlaps among the tensors of a call's arguments.
pub(crate) fn overlaps<'a>(operands: impl Operands<'a>) -> Vec<Overlap> {
    let mut found = Vec::new();
    if operands.clone().all(|(part, _)| part.storage.ownership == Ownership::Owned) {
        return found;
    }
    let all = || -> _ { operands.clone().enumerate() };
    for (written, (target, _)) in all().filter(|(_, (_, access))| *access == Access::Write) {
        for (other, (part, _)) in all().filter(|(other, _)| *other != written) {
            if may_alias(target, part) && target.overlaps(part) {
                let has_same_layout = target.address() == part.address()
                    && target.storage.element.bytes() == part.storage.element.bytes()
                    && target.dims() == part.dims()
                    && target.is_dense();
                found.push(Overlap { written, other, has_same_layout, is_other_dense: part.is_dense() });
            }
        }
    }
    found
}

/// Whether the borrow checker can have missed an overlap. It keeps apart the views of one tensor, and what safe code lends.
fn may_alias(one: Part<'_>, other: Part<'_>) -> bool {
    !std::ptr::eq(one.storage, other.storage)
        && (one.storage.ownership == Ownership::Raw || other.storage.ownership == Ownership::Raw)
}

impl Overlap {
    /// Whether `launch` writes the one and uses the other.
    fn concerns(&self, launch: &Launch) -> bool {
        launch.outputs.contains(&self.written)
            && (launch.inputs.contains(&self.other) || launch.outputs.contains(&self.other))
    }

    /// Whether the call is to read a copy of the other tensor, which it never writes.
    pub fn needs_a_copy(&self, executable: &Executable) -> bool {
        self.is_other_dense
            && executable.launches.iter().any(|launch| self.concerns(launch))
            && executable.launches.iter().all(|launch| !launch.outputs.contains(&self.other))
    }

    /// Fails if the overlap would change what `launch` computes.
    pub fn check(&self, launch: &Launch, signature: &Signature, executable: &Executable) -> Result<()> {
        if !self.concerns(launch) {
            return Ok(());
        }
        let written = &signature.tensors[self.written].name;
        let other = &signature.tensors[self.other].name;
        let pair =
            launch.in_place.iter().find(|pair| pair.read == self.other && pair.written == self.written);
        let obstacle = match pair {
            _ if !self.is_other_dense => format!("`{other}` is a strided view"),
            _ if !self.needs_a_copy(executable) => "both are written".to_string(),
            Some(pair) if self.has_same_layout || !pair.needs_same_layout => return Ok(()),
            _ => format!("a launch may read through `{other}` what it has written through `{written}`"),
        };
        Err(Error::argument(format!(
            "`{written}` and `{other}` overlap in memory, and {obstacle}; pass a copy for one of them, or give the function one parameter for both"
        )))
    }
}
