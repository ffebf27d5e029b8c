//! The CPU back end. It builds the generated text against a model of the GPU and runs it: blocks
//! spread over the cores, and the threads of a block take turns as fibers.
//!
//! Synchronisation is modelled here in Rust. Whatever loops over elements is in `model.hpp`,
//! because that is optimised even when this crate is not.

mod block;
mod checked;
pub(crate) mod compiler;
mod machine;
mod progress;

use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicU64, Ordering};

use croq_core::plan::{Dialect, Plan};
use libloading::Library;
use once_cell::sync::Lazy;

use block::{Entry, Runner};
use progress::Progress;

use crate::binding::Binding;
use crate::error::{Error, ErrorKind, Result};
use crate::launch::Ready;
use crate::settings;

pub(crate) fn cores() -> usize {
    static CORES: Lazy<usize> = Lazy::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// What `CROQ_ENTRY` in `native.hpp` defines.
type Native = unsafe extern "C" fn(*const *mut c_void) -> *const c_char;

/// A function's kernels, one for each launch of its plan.
pub(crate) struct Module {
    entries: Vec<Entry>,
    /// Those of plain C++, instead.
    natives: Vec<Native>,
    _library: Library,
}

impl Module {
    pub fn build(
        text: &str,
        plan: &Plan,
        [is_wide, is_checked]: [bool; 2],
        dump_stem: &str,
    ) -> Result<Module> {
        let is_native = plan.dialect == Dialect::RawCpp;
        let mut source = if is_native {
            [include_str!("native.hpp"), text, "\n#line 1 \"generated\"\n"].concat()
        } else {
            model_source(text, plan, [is_wide, is_checked])?
        };
        for index in 0..plan.launches.len() {
            source += &format!("CROQ_ENTRY(croq_entry_{index}, {})\n", plan.entry(index));
        }
        settings::dump(&format!("{dump_stem}.cpp"), &source)?;
        let library = compiler::build(&source, is_native)?;
        let counts = if is_native { [0, plan.launches.len()] } else { [plan.launches.len(), 0] };
        // SAFETY: `CROQ_ENTRY` gives them these types, and the module keeps the library loaded.
        unsafe {
            Ok(Module {
                entries: entries(&library, counts[0])?,
                natives: entries(&library, counts[1])?,
                _library: library,
            })
        }
    }

    /// # Safety
    ///
    /// The module was built for the plan and index width that `ready` was prepared for, its
    /// parameters point to live memory, and nothing else uses what it writes.
    pub unsafe fn run(&self, ready: &Ready<'_>) -> Result<()> {
        if let Some(native) = self.natives.get(ready.index) {
            // SAFETY: by the caller's promise, and what it returns is null or a string that lasts until its next call.
            let thrown = unsafe {
                Some(native(ready.pointers().as_ptr()))
                    .filter(|text| !text.is_null())
                    .map(|text| CStr::from_ptr(text).to_string_lossy())
            };
            return thrown.map_or(Ok(()), |message| Err(Error::new(ErrorKind::Fault, message)));
        }
        let ((size, gangs), next, progress) = (block::gangs(ready)?, AtomicU64::new(0), Progress::default());
        let work = || -> Result<()> {
            // SAFETY: by the caller's promise.
            let mut runner = unsafe { Runner::new(self.entries[ready.index], ready, size, &progress) };
            let mut taken = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
                .take_while(|&gang| gang < gangs);
            taken.try_for_each(|gang| runner.run(gang)).inspect_err(|_| next.store(gangs, Ordering::Relaxed))
        };
        std::thread::scope(|scope| {
            // A helper that cannot be started leaves its share to the others.
            let spawn = |_| -> Option<_> { std::thread::Builder::new().spawn_scoped(scope, work).ok() };
            let helpers: Vec<_> = (1..gangs.min(cores() as u64)).filter_map(spawn).collect();
            let own = work();
            helpers
                .into_iter()
                .map(|helper| helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .fold(own, Result::and)
        })
    }

    /// Runs the launch on one core, and reports the first access that it finds unordered.
    ///
    /// # Safety
    ///
    /// As for [`Module::run`], and it was built as checked.
    pub unsafe fn run_checked(&self, ready: &Ready<'_>, binding: &Binding<'_>) -> Result<()> {
        let ((size, gangs), progress) = (block::gangs(ready)?, Progress::default());
        // SAFETY: by the caller's promise.
        let mut runner = unsafe { Runner::new(self.entries[ready.index], ready, size, &progress) };
        runner.check(binding)?;
        (0..gangs).try_for_each(|gang| runner.run(gang))
    }
}

/// The error of a launch in which a guard has failed. Whatever else went wrong only follows from that, but a deadlock
/// is told too, since a GPU would hang there.
pub(crate) fn after_failed_guard(fault: Error, outcome: Result<()>) -> Error {
    match outcome {
        Err(later) if later.to_string().contains(block::DEADLOCK) => {
            Error::new(ErrorKind::Fault, format!("{fault}\nAfter that, {later}"))
        }
        _ => fault,
    }
}

/// CUDA text, after all that the CPU needs for it.
pub fn model_source(text: &str, plan: &Plan, [is_wide, is_checked]: [bool; 2]) -> Result<String> {
    let width = if is_wide { "#define CROQ_WIDE\n" } else { "" };
    let extras = if plan.is_unsafe { include_str!("device_code.hpp") } else { "" };
    let has_gangs = plan.launches.iter().any(|launch| launch.cluster > 1 || launch.is_cooperative);
    Ok([
        width,
        if has_gangs { "#define CROQ_GANGS\n" } else { "" },
        if is_checked { "#define CROQ_CHECKED\n" } else { "" },
        if is_checked && settings::is_on("CROQ_CHECK_LOCALS")? { "#define CROQ_CHECK_LOCALS\n" } else { "" },
        include_str!("notes.hpp"),
        include_str!("model.hpp"),
        include_str!("locals.hpp"),
        include_str!("builtins.hpp"),
        extras,
        if plan.dialect == Dialect::RawCuda { include_str!("raw_cuda.hpp") } else { "" },
        if is_checked {
            text.rsplit_once(croq_core::KERNELS_MARKER).map_or(text, |(prelude, _)| prelude)
        } else {
            text
        },
        if is_checked { &plan.checked_kernels } else { "" },
    ]
    .concat())
}

/// # Safety
///
/// The entries have this type, and are used only while the library is loaded.
unsafe fn entries<T: Copy>(library: &Library, count: usize) -> Result<Vec<T>> {
    let entry = |index: usize| -> Result<T> {
        // SAFETY: by the caller's promise.
        let symbol = unsafe { library.get::<T>(format!("croq_entry_{index}")) };
        symbol.map(|symbol| *symbol).map_err(|error| {
            Error::new(ErrorKind::Compile, format!("the compiled kernel has no entry point: {error}"))
        })
    };
    (0..count).map(entry).collect()
}
