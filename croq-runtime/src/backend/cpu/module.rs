//! A function's kernels, built by the host's compiler and loaded.

use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicU64, Ordering};

use croq_core::plan::Dialect;
use libloading::Library;

use super::block::{Entry, Groups, Runner};
use super::checked::Subject;
use super::compiler::{self, Exceptions};
use super::model::{self, BuildOptions};
use super::progress::Progress;
use crate::backend::launch::PreparedLaunch;
use crate::backend::source::ModuleSource;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::{parallel, settings};

/// What `CROQ_ENTRY` in `native.hpp` defines. It returns the message of an exception, or null.
type Native = unsafe extern "C" fn(*const *mut c_void) -> *const c_char;

/// One entry point for each launch of an executable.
enum Entries {
    /// Kernels, which run once for each thread of a grid.
    Kernels(Vec<Entry>),
    /// Functions of plain C++, which run once.
    Natives(Vec<Native>),
}

pub(crate) struct Module {
    entries: Entries,
    _library: Library,
}

impl Module {
    pub fn build(source: ModuleSource<'_>, options: BuildOptions, dump_stem: &str) -> Result<Module> {
        let is_native = source.signature.dialect == Dialect::RawCpp;
        let count = source.executable.launches.len();
        let mut text = if is_native {
            [include_str!("export.hpp"), include_str!("native.hpp"), source.text, "\n#line 1 \"generated\"\n"]
                .concat()
        } else {
            model::module_text(source, options)?
        };
        for index in 0..count {
            text += &format!("CROQ_ENTRY(croq_entry_{index}, {})\n", source.entry(index));
        }
        settings::dump(&format!("{dump_stem}.cpp"), &text)?;
        let library = compiler::build(&text, if is_native { Exceptions::On } else { Exceptions::Off })?;
        // SAFETY: `CROQ_ENTRY` gives them these types, and the module keeps the library loaded.
        let entries = unsafe {
            if is_native {
                Entries::Natives(entries(&library, count)?)
            } else {
                Entries::Kernels(entries(&library, count)?)
            }
        };
        Ok(Module { entries, _library: library })
    }

    /// Runs the launch on all cores. With a `subject`, it runs on one, and reports the first access that is unordered.
    ///
    /// # Safety
    ///
    /// The module was built for the executable and the index width of `prepared`, and as checked exactly if there is a
    /// subject. The parameters point to live memory, and nothing else uses what the launch writes.
    pub unsafe fn run(&self, prepared: &PreparedLaunch, subject: Option<Subject<'_>>) -> Result<()> {
        let entry = match &self.entries {
            Entries::Kernels(kernels) => kernels[prepared.index],
            // SAFETY: by the caller's promise.
            Entries::Natives(natives) => return unsafe { run_native(natives[prepared.index], prepared) },
        };
        let groups = Groups::of(prepared)?;
        let progress = Progress::default();
        if let Some(subject) = subject {
            // SAFETY: by the caller's promise.
            let mut runner = unsafe { Runner::new(entry, prepared, groups.size, &progress) };
            runner.check(subject)?;
            return (0..groups.count).try_for_each(|group| runner.run(group));
        }
        let next = AtomicU64::new(0);
        let work = || -> Result<()> {
            // SAFETY: by the caller's promise.
            let mut runner = unsafe { Runner::new(entry, prepared, groups.size, &progress) };
            loop {
                let group = next.fetch_add(1, Ordering::Relaxed);
                if group >= groups.count {
                    return Ok(());
                }
                runner.run(group).inspect_err(|_| next.store(groups.count, Ordering::Relaxed))?;
            }
        };
        parallel::on_each_core(usize::try_from(groups.count).unwrap_or(usize::MAX), work)
            .into_iter()
            .collect()
    }
}

/// # Safety
///
/// It is sound to call `native` with the parameters of `prepared`.
unsafe fn run_native(native: Native, prepared: &PreparedLaunch) -> Result<()> {
    // SAFETY: by the caller's promise.
    let thrown = unsafe { native(prepared.pointers().as_ptr()) };
    if thrown.is_null() {
        return Ok(());
    }
    // SAFETY: the message is a string that lasts until this thread's next call.
    Err(Error::new(ErrorKind::Fault, unsafe { CStr::from_ptr(thrown) }.to_string_lossy()))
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
