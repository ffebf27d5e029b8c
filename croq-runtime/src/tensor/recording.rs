//! The steps of a graph as a thread records them, and the tensors that the graph keeps alive.
//!
//! A replay uses those tensors without borrowing them. On a GPU, streams order it with their other uses. On the CPU, a lock does.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use croq_core::plan::Type;
use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::part::Part;
use super::storage::{Ownership, Storage};
use crate::backend::cpu::checked::Output;
use crate::backend::launch::PreparedLaunch;
use crate::backend::{cpu, cuda};
use crate::base::error::{Error, Result};
use crate::device::Device;
use crate::device::memory::Access;
use crate::device::recorder::Recorder;
use crate::device::rows::Rows;

/// One piece of work, with the addresses of tensors that its recording keeps.
pub(crate) enum Step {
    Fill {
        rows: Rows,
        element: Vec<u8>,
    },
    Copy {
        to: Rows,
        from: Rows,
    },
    /// The rows have no gaps.
    NormaliseBools(Rows),
    Launch(RecordedLaunch),
}

pub(crate) struct RecordedLaunch {
    pub prepared: PreparedLaunch,
    pub module: Module,
    /// The number by which its guards report.
    pub function: u64,
}

/// The code that a launch was prepared for.
pub(crate) enum Module {
    Gpu(Arc<cuda::module::Module>),
    /// It has outputs if it is built for the checked device.
    Cpu(Arc<cpu::module::Module>, Option<Vec<Output>>),
}

/// A tensor that some steps use.
pub(crate) struct Kept {
    pub storage: Arc<Storage>,
    pub access: Access,
    /// A replay does not depend on what it held before.
    pub is_replaced: bool,
    /// Its first use is a step that writes to all of it, and which may read it too.
    pub is_first_written_whole: bool,
}

#[derive(Default)]
pub(crate) struct Recording {
    pub steps: Vec<Step>,
    pub tensors: Vec<Kept>,
    /// The position of each of those, by the address of its storage.
    positions: HashMap<usize, usize>,
    /// The positions of those that were made during the recording, by their sizes in bytes.
    made: HashMap<usize, Vec<usize>>,
}

thread_local! {
    /// It is empty unless the thread has a [`Recorder`].
    static RECORDING: RefCell<Recording> = RefCell::default();
}

/// Runs `work`, and records what it gives to `device` instead of running that.
pub(crate) fn record<T>(device: &Device, work: impl FnOnce() -> Result<T>) -> Result<(Recording, T)> {
    /// Lets go of the tensors if the work fails or panics.
    struct Reset;
    impl Drop for Reset {
        fn drop(&mut self) {
            RECORDING.take();
        }
    }
    let _recorder = Recorder::start(device)?;
    let _reset = Reset;
    let output = work()?;
    Ok((RECORDING.take(), output))
}

/// Adds a step, which uses only tensors that have been kept.
pub(crate) fn push(step: Step) {
    RECORDING.with_borrow_mut(|recording| recording.steps.push(step));
}

/// Keeps the tensor of `part` for the next step. With `overwrites`, that step writes all of the part, and reads none of it.
pub(crate) fn keep(part: Part<'_>, access: Access, overwrites: bool) -> Result<()> {
    let storage = part.storage;
    if storage.ownership != Ownership::Owned && !storage.outlives_graphs {
        return Err(Error::argument(
            "a graph cannot keep borrowed memory alive; before `capture`, copy it to a `Tensor` with `copy_from`",
        ));
    }
    storage.is_in_a_graph.store(true, Ordering::Relaxed);
    storage.is_written_by_a_graph.fetch_or(access == Access::Write, Ordering::Relaxed);
    RECORDING.with_borrow_mut(|Recording { tensors, positions, .. }| {
        let position = *positions.entry(Arc::as_ptr(storage).addr()).or_insert(tensors.len());
        match tensors.get_mut(position) {
            Some(kept) if access == Access::Write => kept.access = access,
            Some(_) => {}
            None => tensors.push(Kept {
                storage: storage.clone(),
                access,
                is_replaced: overwrites && part.is_whole(),
                is_first_written_whole: access == Access::Write && part.is_whole(),
            }),
        }
    });
    Ok(())
}

/// Keeps a tensor that has just been made, and that each replay is to give new values.
pub(super) fn keep_new(storage: &Arc<Storage>) -> Result<()> {
    keep(storage.whole(), Access::Write, true)?;
    RECORDING.with_borrow_mut(|Recording { tensors, made, .. }| {
        made.entry(storage.memory.bytes()).or_default().push(tensors.len() - 1);
    });
    Ok(())
}

/// A new tensor in the memory of one of as many `bytes` that was made during the recording and has been dropped, if there is
/// one. The steps run in order, so they are done with that by then.
pub(super) fn reuse(device: &Device, element: Type, dims: &[usize], bytes: usize) -> Option<Arc<Storage>> {
    RECORDING.with_borrow_mut(|Recording { tensors, made, .. }| {
        made.get(&bytes)?.iter().find_map(|&position| {
            let kept = &mut tensors[position].storage;
            let unused = Arc::get_mut(kept).filter(|unused| unused.device.is(device))?;
            unused.element = element;
            unused.dims = dims.into();
            Some(kept.clone())
        })
    })
}

/// A replay on the CPU holds this exclusively, and any other use there of a tensor of a graph shares it.
static REPLAYS: RwLock<()> = RwLock::new(());

pub(crate) fn lock_for_a_replay() -> RwLockWriteGuard<'static, ()> {
    REPLAYS.write()
}

/// Keeps replays away from the memory of `parts` on the CPU. A graph comes to hold a tensor only through a borrow, so one that
/// starts to do so meanwhile cannot conflict with the caller's own borrow.
pub(crate) fn hold_off_replays<'a>(
    parts: impl IntoIterator<Item = Part<'a>>,
) -> Option<RwLockReadGuard<'static, ()>> {
    let is_shared = |part: Part<'_>| -> bool {
        part.storage.is_in_a_graph.load(Ordering::Relaxed) && part.storage.device.gpu().is_none()
    };
    parts.into_iter().any(is_shared).then(|| REPLAYS.read_recursive())
}
