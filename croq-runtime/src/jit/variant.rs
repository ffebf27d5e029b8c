//! A function with its tuning settled: an executable, or a source that is specialised into one for each call.

use croq_core::plan::{Body, Dialect, Signature, SpecializationSource};

use super::launch_cache::LaunchCache;
use super::module_cache::ModuleCache;
use crate::backend::source::ModuleSource;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::once_map::OnceMap;
use crate::device::Device;

/// A function without `#[tune]`, or one candidate of a function with it.
pub(crate) enum Variant {
    Fixed(Box<Runnable>),
    Specialised(Specialiser),
}

impl Variant {
    /// This is `None` for a body that has candidates.
    pub fn new(text: &'static str, signature: &'static Signature, body: &'static Body) -> Option<Variant> {
        match body {
            Body::Executable(executable) => {
                Some(Variant::Fixed(Box::new(Runnable::new(ModuleSource { text, signature, executable }))))
            }
            Body::Source(source) => {
                Some(Variant::Specialised(Specialiser { signature, source, compiled: OnceMap::new() }))
            }
            Body::Candidates(_) => None,
        }
    }

    /// Whether `device` has all that it is known to need before a call.
    pub fn runs_on(&self, device: &Device) -> bool {
        match self {
            Variant::Fixed(runnable) => runnable.check_device(device).is_ok(),
            Variant::Specialised(specialiser) => device.check_features(specialiser.source.features).is_ok(),
        }
    }
}

/// Compiles a source once for each set of the values that it needs as constants.
pub(crate) struct Specialiser {
    signature: &'static Signature,
    pub source: &'static SpecializationSource,
    compiled: OnceMap<Vec<i64>, &'static Runnable>,
}

impl Specialiser {
    /// The executable for these constants, which come in the order of [`SpecializationSource::values`].
    pub fn for_constants(&self, constants: &[i64]) -> Result<&'static Runnable> {
        self.compiled.get_or_try_init(constants, || {
            let (text, executable) =
                croq_core::specialise(self.signature, self.source, constants).map_err(Error::argument)?;
            let executable = Box::leak(Box::new(executable));
            let source = ModuleSource { text: text.leak(), signature: self.signature, executable };
            Ok(&*Box::leak(Box::new(Runnable::new(source))))
        })
    }
}

/// One executable, with what has been built and prepared for it.
pub(crate) struct Runnable {
    pub modules: ModuleCache,
    pub launches: LaunchCache,
}

impl Runnable {
    fn new(source: ModuleSource) -> Runnable {
        Runnable { modules: ModuleCache::new(source), launches: LaunchCache::default() }
    }

    pub fn source(&self) -> ModuleSource {
        self.modules.source
    }

    /// Fails unless `device` has the instructions and the shared memory that the executable needs.
    pub fn check_device(&self, device: &Device) -> Result<()> {
        let ModuleSource { signature, executable, .. } = self.source();
        device.check_features(executable.features)?;
        let Some(gpu) = device.gpu() else { return Ok(()) };
        let needed = executable.launches.iter().map(|launch| launch.shared_bytes).max().unwrap_or(0);
        let message = if signature.dialect == Dialect::RawCpp {
            format!("plain C++ runs only on the CPU, not on {device}; put its tensors on `Device::cpu()`")
        } else if needed > gpu.max_shared_bytes {
            const FIX: &str = "use smaller tiles or fewer stages";
            let available = gpu.max_shared_bytes;
            format!("a block needs {needed} bytes of shared memory, but {device} has {available}; {FIX}")
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Unsupported, message))
    }
}
