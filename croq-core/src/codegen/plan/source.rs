//! The source of a function that is compiled for the values of each call.

use serde::{Deserialize, Serialize};

use super::formula::Requirement;
use crate::base::source::Source;
use crate::base::types::Type;
use crate::options::{Headers, Options};
use crate::target::Features;

/// Everything needed to compile one function again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SpecializationSource {
    /// The entries of [`super::Signature::values`] that become constants.
    pub values: Vec<usize>,
    /// Conditions on the signature's values, which a call checks before it compiles anything.
    pub requirements: Vec<Requirement>,
    /// The features that the function used when it was compiled with stand-in values.
    pub features: Features,
    pub(crate) main: Source,
    pub(crate) headers: Recorded,
    pub(crate) options: Options,
    pub(crate) instance: Vec<(String, Type)>,
    pub(crate) settings: Vec<(String, i64)>,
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
