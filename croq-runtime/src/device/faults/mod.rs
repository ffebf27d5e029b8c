//! Carries a kernel's fault to whoever reads what its call wrote.
//!
//! On a GPU a call returns before its guards have run, so each call with guards gets a record of its own there. The
//! tensors that it writes are tainted by that record, and taint passes from a call's arguments to what it writes:
//!
//! ```text
//! let a = gather(&table, &wild)?;    // record 0; `a` is tainted by {0}
//! let b = gather(&table, &good)?;    // record 1; `b` is tainted by {1}
//! let c = add(&a, &b)?;              // no guards; `c` is tainted by {0, 1}
//! b.to_vec()                         // waits, finds record 1 clear, and is Ok
//! c.to_vec()                         // finds the fault in record 0, and is an Err, as `a.to_vec()` is
//! ```
//!
//! On the CPU a fault is known at once, and taints tensors in the same way. Each device also keeps a ledger of all its
//! calls, from which `Device::sync` reports the faults that nobody has read.
//!
//! Invariant: once a tensor's stream has been waited for, the calls of all the records that taint it are complete.
//! That holds because a launch follows the streams of all its tensors, and those of the written ones follow it.

pub(crate) mod batch;
pub(crate) mod fault;
pub(crate) mod ledger;
pub(crate) mod record;
pub(crate) mod replay;
pub(crate) mod taint;
