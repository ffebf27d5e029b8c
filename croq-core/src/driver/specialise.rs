//! Functions that are compiled again for the values that they are called with.
//!
//! Buffers, thread counts and template arguments need constants. Where a run-time extent or an `int`
//! argument decides one, the function's plan holds a [`SpecializationSource`] instead of launches.

use crate::base::source::Source;
use crate::base::types::Type;
use crate::codegen::plan::{Plan, Recorded, SpecializationSource};
use crate::options::Headers;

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
pub fn specialise(
    plan: &Plan,
    recipe: &SpecializationSource,
    values: &[i64],
) -> Result<(String, Plan), String> {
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
    let mut compilation = crate::driver::on_own_stack(
        &recipe.main,
        &recipe.options,
        &mut recipe.headers.clone(),
        Some(&request),
    );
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
