//! A function with its tuning settled: an executable, or a source that is specialised into one for each call.

use std::convert::Infallible;

use croq_core::Target;
use croq_core::plan::{Body, MAX_SHARED_BYTES, Signature, SpecializationSource};

use super::runnable::Runnable;
use crate::backend::source::ModuleSource;
use crate::base::error::{Error, Result};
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
            Body::Source(source) => Some(Variant::Specialised(Specialiser {
                signature,
                source,
                compiled: OnceMap::new(),
                targets: OnceMap::new(),
            })),
            Body::Candidates(_) => None,
        }
    }

    /// Whether `device` has all that it is known to need before a call.
    pub fn runs_on(&self, device: &Device) -> bool {
        match self {
            Variant::Fixed(runnable) => {
                runnable.for_device(device).is_ok_and(|runnable| runnable.check_device(device).is_ok())
            }
            Variant::Specialised(specialiser) => specialiser.runs_on(device),
        }
    }
}

/// Compiles a source once for each set of the values that it needs as constants.
pub(crate) struct Specialiser {
    signature: &'static Signature,
    pub source: &'static SpecializationSource,
    compiled: OnceMap<Vec<i64>, &'static Runnable>,
    /// Whether it compiles with stand-in values, for each target that has been asked about.
    targets: OnceMap<Target, bool>,
}

impl Specialiser {
    /// The executable for these constants, which come in the order of [`SpecializationSource::values`].
    pub fn for_constants(&self, constants: &[i64]) -> Result<&'static Runnable> {
        self.compiled.get_or_try_init(constants, || {
            let compiled = croq_core::specialise(self.signature, self.source, constants);
            Ok(Runnable::leak(self.signature, compiled.map_err(Error::argument)?))
        })
    }

    /// Whether `device` has the instructions that it needs. Its shared memory depends on the values of a call.
    fn runs_on(&self, device: &Device) -> bool {
        if device.check_features(self.source.features).is_ok() {
            return true;
        }
        let Some(target) = device.target().filter(|_| self.source.is_portable) else { return false };
        let compiles = || -> Result<bool, Infallible> {
            let roomy = Target { shared_bytes: MAX_SHARED_BYTES, ..target };
            Ok(croq_core::compiles(self.signature, &self.source.function.for_target(roomy)))
        };
        self.targets.get_or_try_init(&target, compiles) == Ok(true)
    }
}
