//! A whole function: its signature, and the code behind that.

use serde::{Deserialize, Serialize};

use super::executable::Executable;
use super::signature::Signature;
use super::source::SpecializationSource;
use crate::target::Features;

/// Everything needed to run one `__co__` function, apart from its CUDA text.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    /// What callers see.
    pub signature: Signature,
    /// What a call runs.
    pub body: Body,
}

impl Plan {
    /// Encodes the plan for a macro to embed. Only the same version of this crate can read the bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_allocvec(self).expect("a plan is plain data")
    }

    /// Decodes the result of [`Plan::to_bytes`].
    pub fn from_bytes(bytes: &[u8]) -> Option<Plan> {
        postcard::from_bytes(bytes).ok()
    }
}

/// Where a call gets its executable from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Body {
    /// One executable serves every call.
    Executable(Executable),
    /// Each call compiles this source with its own values as constants.
    Source(SpecializationSource),
    /// Each call runs one of several candidates.
    Candidates(Tuning),
}

impl Body {
    /// The executable that the function's text belongs to, unless that is compiled only when it is called.
    pub fn first_executable(&self) -> Option<&Executable> {
        match self {
            Body::Executable(executable) => Some(executable),
            Body::Source(_) => None,
            Body::Candidates(tuning) => tuning.candidates[0].body.first_executable(),
        }
    }

    /// The stream parameter of the first launch, if every launch has one, whichever candidate runs.
    pub fn stream(&self) -> Option<usize> {
        let streams: Option<Vec<usize>> = match self {
            Body::Executable(executable) => executable.launches.iter().map(|launch| launch.stream).collect(),
            Body::Source(source) => return source.stream,
            Body::Candidates(tuning) => tuning.candidates.iter().map(|each| each.body.stream()).collect(),
        };
        streams?.first().copied()
    }

    /// The features that the function's text uses.
    pub fn features(&self) -> Features {
        match self {
            Body::Executable(executable) => executable.features,
            Body::Source(source) => source.features,
            Body::Candidates(tuning) => tuning.candidates[0].body.features(),
        }
    }

    /// Whether the function is compiled again for a GPU that cannot run its text.
    pub fn is_portable(&self) -> bool {
        match self {
            Body::Executable(executable) => executable.is_portable,
            Body::Source(source) => source.is_portable,
            Body::Candidates(tuning) => tuning.candidates[0].body.is_portable(),
        }
    }
}

/// The candidates of a function with `#[tune]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tuning {
    /// The fastest candidate is sought anew for each set of these values.
    pub key: Vec<KeyPart>,
    /// The candidates that compile, in the order that the source lists them. There are at least two.
    pub candidates: Vec<Candidate>,
}

/// One number of a tuning key.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct KeyPart {
    /// An index into [`Signature::values`].
    pub value: usize,
    /// Its size is rounded up to a power of two.
    pub is_bucketed: bool,
}

impl KeyPart {
    /// The number for a call with these values of the signature.
    pub fn evaluate(self, values: &[i64]) -> i64 {
        let value = values[self.value];
        let bucket = || -> i64 { value.unsigned_abs().min(1 << 62).next_power_of_two() as i64 };
        if self.is_bucketed { value.signum() * bucket() } else { value }
    }
}

/// A function, compiled with one value for each parameter of its `#[tune]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Candidate {
    /// The values, as `TILE = 64, STAGES = 3`.
    pub settings: String,
    /// The text of its kernels.
    pub cuda: String,
    /// Its executable, or its source to specialise.
    pub body: Body,
}
