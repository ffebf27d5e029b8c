//! The source of a function that is compiled at run time: for the values or the views of a call, or for the target of a device.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::formula::Requirement;
use crate::base::source::Source;
use crate::base::types::Type;
use crate::options::{Headers, Options};
use crate::target::{Features, Target};

/// A function that is compiled for the values of each call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SpecializationSource {
    /// The entries of [`super::Signature::values`] that become constants.
    pub values: Vec<usize>,
    /// Conditions on the signature's values, which a call checks before it compiles anything.
    pub requirements: Vec<Requirement>,
    /// The features that the function used when it was compiled with stand-in values.
    pub features: Features,
    /// With those values, its executable [was portable](super::Executable::is_portable).
    pub is_portable: bool,
    /// What [`super::Body::stream`] gives.
    pub stream: Option<usize>,
    /// The function, with no constants yet.
    pub function: FunctionSource,
}

/// Everything needed to compile one function again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FunctionSource {
    #[serde(with = "shared")]
    pub(crate) files: Arc<SourceFiles>,
    pub(crate) options: Options,
    pub(crate) instance: Vec<(String, Type)>,
    /// The values of the parameters of its `#[tune]`.
    pub(crate) settings: Vec<(String, i64)>,
    /// The extents and `int` arguments that it is specialised for.
    pub(crate) constants: Vec<(String, i64)>,
    /// If the source uses a macro that describes the target, the [`super::Signature::interface`] that it has had. No
    /// other target may change that.
    pub(crate) interface: Option<Vec<u8>>,
}

impl FunctionSource {
    /// Whether its macros have told it of another target than `target`, so that its code means something else there.
    pub fn assumes_other_target(&self, target: Target) -> bool {
        self.interface.is_some() && self.options.target != target
    }

    /// The same function, to be compiled for `target`.
    pub fn for_target(&self, target: Target) -> FunctionSource {
        let mut source = self.clone();
        source.options.target = target;
        source
    }

    /// The same function, to be compiled with TMA only where it asks for that.
    pub fn avoiding_tma(&self) -> FunctionSource {
        let mut source = self.clone();
        source.options.avoids_tma = true;
        source
    }

    /// The same function, to be compiled for strided views as the tensor arguments with these numbers.
    pub fn with_strided(&self, tensors: &[usize]) -> FunctionSource {
        let mut source = self.clone();
        source.options.strided_tensors = tensors.to_vec();
        source
    }
}

/// The texts that all the functions of one source have in common.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SourceFiles {
    pub main: Source,
    pub headers: Recorded,
}

/// Encodes an `Arc` as its contents.
mod shared {
    use serde::{Deserializer, Serializer};

    use super::{Arc, Deserialize, Serialize, SourceFiles};

    pub fn serialize<S: Serializer>(files: &Arc<SourceFiles>, serializer: S) -> Result<S::Ok, S::Error> {
        SourceFiles::serialize(files, serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<SourceFiles>, D::Error> {
        SourceFiles::deserialize(deserializer).map(Arc::new)
    }
}

/// Headers, each with the two arguments that it was read by.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Recorded(pub Vec<([String; 2], Source)>);

impl Headers for Recorded {
    fn read(&mut self, name: &str, from: &str) -> Result<Source, String> {
        let found = self.0.iter().find(|(key, _)| *key == [name, from]);
        found.map(|(_, source)| source.clone()).ok_or_else(|| format!("`{name}` was not recorded"))
    }
}
