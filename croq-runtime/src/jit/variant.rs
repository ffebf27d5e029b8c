//! A function with its tuning settled: an executable, or a source that is specialised into one for each call.

use std::borrow::Cow;
use std::convert::Infallible;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use croq_core::Target;
use croq_core::plan::{Body, MAX_SHARED_BYTES, Signature, SpecializationSource};

use super::runnable::Runnable;
use crate::backend::source::Code;
use crate::base::error::{Error, Result};
use crate::base::once_map::OnceMap;
use crate::device::Device;

/// The most specialisations that one variant keeps. Those that have gone unused the longest are dropped.
const MAX_SPECIALISATIONS: usize = 256;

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
                let code = Code::new(text.into(), signature, Cow::Borrowed(executable), false);
                Some(Variant::Fixed(Box::new(Runnable::new(code))))
            }
            Body::Source(source) => Some(Variant::Specialised(Specialiser {
                signature,
                source,
                compiled: OnceMap::new(),
                compilations: AtomicU64::new(0),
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

/// The executable of a variant for one call. It stays loaded while this lives, even if the cache drops it.
pub(crate) enum Selected<'a> {
    Fixed(&'a Runnable),
    Specialised(Arc<Specialisation>),
}

impl Deref for Selected<'_> {
    type Target = Runnable;

    fn deref(&self) -> &Runnable {
        match self {
            Selected::Fixed(runnable) => runnable,
            Selected::Specialised(specialisation) => &specialisation.runnable,
        }
    }
}

pub(crate) struct Specialisation {
    runnable: Runnable,
    /// What [`Specialiser::compilations`] was at its latest use.
    last_use: AtomicU64,
}

/// Compiles a source once for each set of the values that it needs as constants.
pub(crate) struct Specialiser {
    signature: &'static Signature,
    pub source: &'static SpecializationSource,
    compiled: OnceMap<Vec<i64>, Arc<Specialisation>>,
    /// The number of its compilations so far. It serves as a clock that warm calls only read.
    compilations: AtomicU64,
    /// Whether it compiles with stand-in values, for each target that has been asked about.
    targets: OnceMap<Target, bool>,
}

impl Specialiser {
    /// The executable for these constants, which come in the order of [`SpecializationSource::values`].
    pub fn for_constants(&self, constants: &[i64]) -> Result<Selected<'_>> {
        let mut is_new = false;
        let specialisation =
            self.compiled.get_or_try_init(constants, || -> Result<Arc<Specialisation>> {
                let compiled = croq_core::specialise(self.signature, self.source, constants);
                let runnable = Runnable::compiled(self.signature, compiled.map_err(Error::argument)?, true);
                is_new = true;
                let now = self.compilations.fetch_add(1, Ordering::Relaxed);
                Ok(Arc::new(Specialisation { runnable, last_use: AtomicU64::new(now) }))
            })?;
        if is_new {
            self.compiled.shrink_to(MAX_SPECIALISATIONS, |each| each.last_use.load(Ordering::Relaxed));
        } else {
            specialisation.last_use.store(self.compilations.load(Ordering::Relaxed), Ordering::Relaxed);
        }
        Ok(Selected::Specialised(specialisation))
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
