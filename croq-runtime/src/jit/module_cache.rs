//! The modules that one text has been built to, for each device.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use croq_core::plan::{Body, Dialect, Plan};
use once_cell::sync::OnceCell;

use crate::backend::cpu::model::BuildOptions;
use crate::backend::cuda::build::Build;
use crate::backend::cuda::gpu::Gpu;
use crate::backend::cuda::nvrtc::Arch;
use crate::backend::source::{Code, ModuleSource};
use crate::backend::{cpu, cuda};
use crate::base::cache::Compiled;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::once_list::OnceList;
use crate::base::settings;
use crate::device::faults::record;
use crate::device::{Backend, Device};

#[derive(Clone, Copy, PartialEq, Eq)]
struct GpuKey {
    /// The address of the context's [`Gpu`].
    context: usize,
    arch: Arch,
    is_wide: bool,
}

/// Threads that meet on a cold module build it once, and hold up no thread that needs another.
pub(crate) struct ModuleCache {
    pub code: Arc<Code>,
    /// Indexed by whether the build is checked, and then by whether it is wide.
    on_cpu: [[OnceCell<Arc<cpu::module::Module>>; 2]; 2],
    on_gpus: OnceList<GpuKey, Arc<cuda::module::Module>>,
    number: OnceCell<u64>,
    has_logged_remarks: AtomicBool,
}

impl ModuleCache {
    pub fn new(code: Code) -> ModuleCache {
        ModuleCache {
            code: Arc::new(code),
            on_cpu: Default::default(),
            on_gpus: OnceList::new(),
            number: OnceCell::new(),
            has_logged_remarks: AtomicBool::new(false),
        }
    }

    pub fn source(&self) -> ModuleSource<'_> {
        self.code.source()
    }

    /// The number by which the text's guards say which function they belong to.
    pub fn number(&self) -> u64 {
        *self.number.get_or_init(|| record::register(self.source()))
    }

    /// Compiles and loads the text for `device`.
    pub fn load(&self, device: &Device, is_wide: bool) -> Result<()> {
        match device.backend() {
            Backend::Cuda(stream) => self.for_gpu(stream.gpu, device, is_wide).map(drop),
            Backend::Cpu { is_checked } => {
                let is_checked = *is_checked && !self.source().is_raw();
                self.for_cpu(BuildOptions { is_wide, is_checked }).map(drop)
            }
        }
    }

    pub fn for_cpu(&self, options: BuildOptions) -> Result<&Arc<cpu::module::Module>> {
        let cell = &self.on_cpu[usize::from(options.is_checked)][usize::from(options.is_wide)];
        cell.get_or_try_init(|| {
            self.build("cpu", |stem| cpu::module::Module::build(self.source(), options, stem)).map(Arc::new)
        })
    }

    pub fn for_gpu(
        &self,
        gpu: &'static Gpu,
        device: &Device,
        is_wide: bool,
    ) -> Result<&Arc<cuda::module::Module>> {
        let arch = gpu.arch_as(device.capability()?);
        let key = GpuKey { context: std::ptr::from_ref(gpu).addr(), arch, is_wide };
        self.on_gpus.cell(&key).get_or_try_init(|| {
            let build = Build { source: self.source(), arch, is_wide };
            let module =
                self.build(&arch.to_string(), |stem| cuda::module::Module::build(gpu, build, stem))?;
            if !self.code.is_evictable {
                module.pin();
            }
            Ok(Arc::new(module))
        })
    }

    /// Compiles the text for `arch` with 32-bit indices, and loads nothing.
    pub fn compile(&self, arch: Arch) -> Result<Compiled> {
        self.compiling(&arch.to_string(), || {
            Build { source: self.source(), arch, is_wide: false }.compiled(None)
        })
    }

    /// Writes into `folder` the code for each index width that a call can need.
    pub fn precompile(&self, arch: Arch, folder: &Path) -> Result<()> {
        let narrow = Build { source: self.source(), arch, is_wide: false };
        self.compiling(&arch.to_string(), || {
            narrow.precompile(folder)?;
            if self.source().is_raw() { Ok(()) } else { Build { is_wide: true, ..narrow }.precompile(folder) }
        })
    }

    /// Writes the text to `CROQ_DUMP`, and its plan too if it builds. `build` gets the name that the files share.
    fn build<T>(&self, target: &str, build: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        let ModuleSource { text, signature, executable } = self.source();
        let stem = format!("{}-{:08x}", signature.name, xxhash_rust::xxh3::xxh3_64(text.as_bytes()) as u32);
        self.compiling(target, || {
            if signature.dialect == Dialect::RawCpp || settings::path("CROQ_DUMP").is_none() {
                return build(&stem);
            }
            settings::dump(&format!("{stem}.cu"), text)?;
            let built = build(&stem)?;
            let plan = Plan { signature: signature.clone(), body: Body::Executable(executable.clone()) };
            settings::dump(&format!("{stem}.plan"), plan.to_bytes())?;
            Ok(built)
        })
    }

    /// Runs `compile` in a span that names the kernel. The first time, this logs the optimisations that did not apply.
    fn compiling<T>(&self, target: &str, compile: impl FnOnce() -> Result<T>) -> Result<T> {
        let _span = tracing::warn_span!("kernel", name = self.source().signature.name, target).entered();
        if !self.has_logged_remarks.swap(true, Ordering::Relaxed) {
            for remark in &self.source().executable.remarks {
                tracing::info!("{remark}");
            }
        }
        compile().map_err(|error| self.with_hints(error))
    }

    /// Adds the likely causes to an error that says that C++ does not compile.
    fn with_hints(&self, error: Error) -> Error {
        if error.kind() != ErrorKind::Compile {
            return error;
        }
        let hints = self.source().executable.hints.iter();
        hints.fold(error, |error, hint| error.and(&format!("\nnote: {hint}")))
    }
}
