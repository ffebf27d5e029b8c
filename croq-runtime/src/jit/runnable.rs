//! One executable, and those that take its place where it cannot run.
//!
//! Where the compiler has chosen the instructions, an executable has its source. That is compiled again for a device
//! that lacks what was chosen, and for tensors that TMA cannot reach. It also has its source if it can be given a
//! strided view, and that is compiled again with the strides as parameters. Each result is kept, even if it is an error.

use std::borrow::Cow;
use std::fmt::Display;

use croq_core::Target;
use croq_core::plan::{Dialect, Executable, FunctionSource, Signature};
use once_cell::sync::OnceCell;

use super::launch_cache::LaunchCache;
use super::module_cache::ModuleCache;
use super::optional_maps::OptionalMap;
use crate::backend::source::{Code, ModuleSource};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::once_list::OnceList;
use crate::device::Device;

type Recompiled = Result<Box<Runnable>>;

/// One executable, with what has been built and prepared for it.
pub(crate) struct Runnable {
    pub modules: ModuleCache,
    pub launches: LaunchCache,
    /// The tensor maps that [`Runnable::without_optional_maps`] does without.
    pub optional_maps: Vec<OptionalMap>,
    without_optional_maps: OnceCell<Recompiled>,
    for_targets: OnceList<Target, Recompiled>,
    for_strided: OnceList<Vec<usize>, Recompiled>,
}

impl Runnable {
    pub fn new(code: Code) -> Runnable {
        Runnable {
            optional_maps: OptionalMap::all_of(code.source()),
            modules: ModuleCache::new(code),
            launches: LaunchCache::default(),
            without_optional_maps: OnceCell::new(),
            for_targets: OnceList::new(),
            for_strided: OnceList::new(),
        }
    }

    /// Takes over what the compiler has produced at run time.
    pub fn compiled(
        signature: &'static Signature,
        (text, executable): (String, Executable),
        is_evictable: bool,
    ) -> Runnable {
        Runnable::new(Code::new(text.into(), signature, Cow::Owned(executable), is_evictable))
    }

    pub fn source(&self) -> ModuleSource<'_> {
        self.modules.source()
    }

    /// The executable to run on `device`, which [`Runnable::check_device`] may still refuse.
    pub fn for_device(&self, device: &Device) -> Result<&Runnable> {
        let Some(target) = device.target() else { return Ok(self) };
        self.for_target(target).map_err(|error| {
            if device.gpu().is_some_and(|gpu| gpu.capability == target.capability) {
                error.and(&format!("\nnote: the device is {device}"))
            } else {
                error.and(&format!("\nnote: CROQ_ARCH asks for {target}"))
            }
        })
    }

    /// This executable, unless it does not suit `target` and the compiler can make one that does.
    pub fn for_target(&self, target: Target) -> Result<&Runnable> {
        let executable = self.source().executable;
        let Some(source) = executable.source.as_ref().filter(|_| executable.is_portable) else {
            return Ok(self);
        };
        let fits =
            target.features.includes(executable.features) && executable.shared_bytes() <= target.shared_bytes;
        if fits && !source.assumes_other_target(target) {
            return Ok(self);
        }
        let compile =
            || -> Recompiled { self.recompile(&source.for_target(target), &format!("for {target}")) };
        self.for_targets.cell(&target).get_or_init(compile).as_deref().map_err(Error::clone)
    }

    /// The executable for calls in which just the tensor arguments with these numbers, in ascending order, are strided.
    pub fn for_strided(&self, tensors: &[usize]) -> Result<&Runnable> {
        if tensors.is_empty() {
            return Ok(self);
        }
        let ModuleSource { signature, executable, .. } = self.source();
        if let Some(dense) = executable.dense_tensors.iter().find(|dense| tensors.contains(&dense.tensor)) {
            return Err(Error::argument(format!(
                "`{}` is a strided view, but must be dense, since {}; copy it to a tensor of its own with `copy_from`",
                signature.tensors[dense.tensor].name, dense.reason
            )));
        }
        let source =
            executable.source.as_ref().expect("a function that can be given a strided view has its source");
        let compile = || -> Recompiled {
            let names: Vec<String> =
                tensors.iter().map(|&tensor| format!("`{}`", signature.tensors[tensor].name)).collect();
            self.recompile(
                &source.with_strided(tensors),
                &format!("for strided views as {}", names.join(", ")),
            )
        };
        self.for_strided.cell(tensors).get_or_init(compile).as_deref().map_err(Error::clone)
    }

    /// The executable for calls whose tensors do not suit one of [`Runnable::optional_maps`].
    pub fn without_optional_maps(&self) -> Result<&Runnable> {
        let Some(source) = &self.source().executable.source else { return Ok(self) };
        let compile =
            || -> Recompiled { self.recompile(&source.avoiding_tma(), "for tensors that TMA cannot reach") };
        self.without_optional_maps.get_or_init(compile).as_deref().map_err(Error::clone)
    }

    fn recompile(&self, source: &FunctionSource, purpose: &str) -> Recompiled {
        let signature = self.source().signature;
        tracing::info!("compiling `{}` again {purpose}", signature.name);
        match croq_core::recompile(signature, source) {
            Ok(compiled) => {
                Ok(Box::new(Runnable::compiled(signature, compiled, self.modules.code.is_evictable)))
            }
            Err(errors) => {
                Err(Error::new(ErrorKind::Unsupported, format!("it does not compile {purpose}: {errors}")))
            }
        }
    }

    /// Fails unless `device` has the instructions and the shared memory that the executable needs.
    pub fn check_device(&self, device: &Device) -> Result<()> {
        let ModuleSource { signature, executable, .. } = self.source();
        device.check_features(executable.features)?;
        let needed = executable.shared_bytes();
        let too_large = |holder: &dyn Display, available: u32| -> String {
            const FIX: &str = "use smaller tiles or fewer stages";
            format!("a block needs {needed} bytes of shared memory, but {holder} has {available}; {FIX}")
        };
        let message = match (device.gpu(), device.target()) {
            (Some(_), _) if signature.dialect == Dialect::RawCpp => {
                format!("plain C++ runs only on the CPU, not on {device}; put its tensors on `Device::cpu()`")
            }
            (Some(gpu), _) if needed > gpu.max_shared_bytes => too_large(device, gpu.max_shared_bytes),
            (_, Some(target)) if needed > target.shared_bytes => too_large(&target, target.shared_bytes),
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Unsupported, message))
    }
}
