//! Functions that are compiled again for the values that they are called with.
//!
//! Buffers, thread counts and template arguments need constants. Where a run-time extent or an `int`
//! argument decides one, the function's plan holds a [`Recipe`] instead of launches.

use serde::{Deserialize, Serialize};

use crate::plan::{Plan, Type};
use crate::source::Source;
use crate::{Headers, Options};

/// Everything needed to compile one function again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recipe {
    /// The entries of [`Plan::values`] that become constants.
    pub values: Vec<usize>,
    pub(crate) main: Source,
    pub(crate) headers: Recorded,
    pub(crate) options: Options,
    pub(crate) instance: Option<Type>,
    pub(crate) settings: Vec<(String, i64)>,
}

/// Headers, each with the two arguments that it was read by.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Recorded(Vec<([String; 2], Source)>);

impl Headers for Recorded {
    fn read(&mut self, name: &str, from: &str) -> Result<Source, String> {
        let found = self.0.iter().find(|(key, _)| *key == [name, from]);
        found.map(|(_, source)| source.clone()).ok_or_else(|| format!("`{name}` was not recorded"))
    }
}

/// Reads headers, and keeps a copy of each.
pub(crate) struct Recorder<'a>(pub &'a mut dyn Headers, pub Recorded);

impl Headers for Recorder<'_> {
    fn read(&mut self, name: &str, from: &str) -> Result<Source, String> {
        let source = self.0.read(name, from)?;
        self.1.0.push(([name, from].map(String::from), source.clone()));
        Ok(source)
    }
}

/// The one function to compile, and its constants.
pub(crate) struct Request<'a> {
    pub name: &'a str,
    pub instance: Option<Type>,
    pub constants: &'a [(String, i64)],
    pub settings: &'a [(String, i64)],
}

/// The text and the plan of a function for these values of its recipe's, or the compile errors.
pub fn specialise(plan: &Plan, recipe: &Recipe, values: &[i64]) -> Result<(String, Plan), String> {
    let constants: Vec<(String, i64)> = recipe
        .values
        .iter()
        .map(|&index| plan.values[index].name.clone())
        .zip(values.iter().copied())
        .collect();
    let request = Request {
        name: &plan.name,
        instance: recipe.instance,
        constants: &constants,
        settings: &recipe.settings,
    };
    let mut compilation =
        crate::on_own_stack(&recipe.main, &recipe.options, &mut recipe.headers.clone(), Some(&request));
    compilation.functions.pop().map(|function| (function.cuda, function.plan)).ok_or_else(|| {
        let errors: Vec<String> =
            compilation.errors.iter().map(|error| error.render(&compilation.sources)).collect();
        format!("with {}, {}", listed(&constants), errors.join("\n"))
    })
}

/// `K = 3, N = 4`.
pub(crate) fn listed(constants: &[(String, i64)]) -> String {
    let each: Vec<String> = constants.iter().map(|(name, value)| format!("{name} = {value}")).collect();
    each.join(", ")
}
