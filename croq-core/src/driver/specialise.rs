//! Functions that are compiled again for the values that they are called with.
//!
//! Buffers, thread counts and template arguments need constants. Where a run-time extent or an `int`
//! argument decides one, the function's plan holds a [`SpecializationSource`] instead of an executable.

use crate::base::source::Source;
use crate::base::types::Type;
use crate::codegen::plan::{Body, Executable, Recorded, Signature, SpecializationSource};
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
    pub instance: &'a [(String, Type)],
    pub constants: &'a [(String, i64)],
    pub settings: &'a [(String, i64)],
}

/// Compiles `source` with these values for its constants. The result is a text and an executable for `signature`, or
/// the compile errors.
pub fn specialise(
    signature: &Signature,
    source: &SpecializationSource,
    values: &[i64],
) -> Result<(String, Executable), String> {
    let names = source.values.iter().map(|&index| signature.values[index].name.clone());
    let constants: Vec<(String, i64)> = names.zip(values.iter().copied()).collect();
    let request = Request {
        name: &signature.name,
        instance: &source.instance,
        constants: &constants,
        settings: &source.settings,
    };
    let mut headers = source.headers.clone();
    let mut compilation =
        crate::driver::on_own_stack(&source.main, &source.options, &mut headers, Some(&request));
    let Some(function) = compilation.functions.pop() else {
        let errors: Vec<String> =
            compilation.errors.iter().map(|error| error.render(&compilation.sources)).collect();
        return Err(format!("with {}, {}", listed(&constants), errors.join("\n")));
    };
    match function.plan.body {
        Body::Executable(executable) if signature.covers(&function.plan.signature) => {
            Ok((function.cuda, executable))
        }
        _ => Err("these values change what kind of function it is; make them constants".to_string()),
    }
}

/// `K = 3, N = 4`.
pub(crate) fn listed(constants: &[(String, i64)]) -> String {
    let each: Vec<String> = constants.iter().map(|(name, value)| format!("{name} = {value}")).collect();
    each.join(", ")
}
