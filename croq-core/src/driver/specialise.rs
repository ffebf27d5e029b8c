//! Functions that are compiled again at run time.
//!
//! Buffers, thread counts and template arguments need constants. Where a run-time extent or an `int`
//! argument decides one, the function's plan holds a [`SpecializationSource`] instead of an executable.
//!
//! Where the target decides which instructions a function uses, its executable holds a [`FunctionSource`], from which the
//! runtime gets an executable for another target, or one for tensors that TMA cannot reach. So does the executable of a
//! function that can be given a strided view, which is compiled again with the strides as run-time values.

use super::compilation::Function;
use crate::base::source::Source;
use crate::base::types::Type;
use crate::codegen::plan::{Body, Executable, FunctionSource, Recorded, Signature, SpecializationSource};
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
    let constants = names.zip(values.iter().copied()).collect();
    recompile(signature, &FunctionSource { constants, ..source.function.clone() })
}

/// Compiles `source`, which has all the constants that it needs. The result is a text and an executable for `signature`,
/// or the compile errors.
pub fn recompile(signature: &Signature, source: &FunctionSource) -> Result<(String, Executable), String> {
    let function = compile_one(signature, source)?;
    if let Some(interface) = &source.interface
        && (*interface != function.plan.signature.interface() || !signature.covers(&function.plan.signature))
    {
        let rule =
            "its parameters, its results, the tensors that it writes and its use of C++ must be the same";
        return Err(format!("the target changes what callers see of it; {rule} for each target"));
    }
    match function.plan.body {
        Body::Executable(executable) if signature.covers(&function.plan.signature) => {
            Ok((function.cuda, executable))
        }
        _ => Err("these values change what kind of function it is; make them constants".to_string()),
    }
}

/// Whether `source` has no errors. Stand-in values take the place of any constants that it lacks.
pub fn compiles(signature: &Signature, source: &FunctionSource) -> bool {
    compile_one(signature, source).is_ok()
}

fn compile_one(signature: &Signature, source: &FunctionSource) -> Result<Function, String> {
    let request = Request {
        name: &signature.name,
        instance: &source.instance,
        constants: &source.constants,
        settings: &source.settings,
    };
    let mut headers = source.files.headers.clone();
    let mut compilation =
        crate::driver::on_own_stack(&source.files.main, &source.options, &mut headers, Some(&request));
    let errors: Vec<String> =
        compilation.errors.iter().map(|error| error.render(&compilation.sources)).collect();
    match (compilation.functions.pop(), &source.constants[..]) {
        (Some(function), _) if errors.is_empty() => Ok(function),
        (None, _) if errors.is_empty() => Err("an `#if` leaves the function out for this target".to_string()),
        (_, []) => Err(errors.join("\n")),
        (_, constants) => Err(format!("with {}, {}", listed(constants), errors.join("\n"))),
    }
}

/// `K = 3, N = 4`.
pub(crate) fn listed(constants: &[(String, i64)]) -> String {
    let each: Vec<String> = constants.iter().map(|(name, value)| format!("{name} = {value}")).collect();
    each.join(", ")
}
