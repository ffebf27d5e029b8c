//! Arguments that share memory, which C++ and raw addresses can pass and the compiler assumes that none do.
//!
//! A launch that reads one of them and writes the other reads a copy instead, if the plan says that this changes nothing
//! that its statements mean. Any other launch that uses both, and writes either, is refused.

use croq_core::plan::{Executable, Launch, Signature};

use crate::base::error::{Error, Result};
use crate::device::memory::Access;
use crate::tensor::storage::{Operands, Ownership, Storage};

/// The numbers of two tensor arguments that share some bytes.
pub(crate) struct Overlap {
    /// The call may write this one.
    pub written: usize,
    pub other: usize,
    /// Each element of one is the same element of the other.
    has_same_layout: bool,
}

/// The overlaps among the tensors of a call's arguments.
pub(crate) fn overlaps<'a>(operands: impl Operands<'a>) -> Vec<Overlap> {
    let mut found = Vec::new();
    if operands.clone().all(|(storage, _)| storage.ownership == Ownership::Owned) {
        return found;
    }
    let all = || -> _ { operands.clone().enumerate() };
    for (written, (target, _)) in all().filter(|(_, (_, access))| *access == Access::Write) {
        for (other, (storage, _)) in all().filter(|(other, _)| *other != written) {
            if share_bytes(target, storage) {
                let has_same_layout = target.memory.address() == storage.memory.address()
                    && target.element.bytes() == storage.element.bytes()
                    && target.dims == storage.dims;
                found.push(Overlap { written, other, has_same_layout });
            }
        }
    }
    found
}

fn share_bytes(one: &Storage, other: &Storage) -> bool {
    let end =
        |storage: &Storage| -> u64 { storage.memory.address().saturating_add(storage.memory.bytes() as u64) };
    one.memory.address().max(other.memory.address()) < end(one).min(end(other))
}

impl Overlap {
    /// Whether `launch` writes the one and uses the other.
    fn concerns(&self, launch: &Launch) -> bool {
        launch.outputs.contains(&self.written)
            && (launch.inputs.contains(&self.other) || launch.outputs.contains(&self.other))
    }

    /// Whether the call is to read a copy of the other tensor, which it never writes.
    pub fn needs_a_copy(&self, executable: &Executable) -> bool {
        executable.launches.iter().any(|launch| self.concerns(launch))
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
            _ if !self.needs_a_copy(executable) => "both are written".to_string(),
            Some(pair) if self.has_same_layout || !pair.needs_same_layout => return Ok(()),
            _ => format!("a launch may read through `{other}` what it has written through `{written}`"),
        };
        Err(Error::argument(format!(
            "`{written}` and `{other}` overlap in memory, and {obstacle}; pass a copy for one of them, or give the function one parameter for both"
        )))
    }
}
