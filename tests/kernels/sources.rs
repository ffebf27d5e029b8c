//! Sources that a test compiles as it runs.

use croq_core::{Headers, Options, Source};
use croqtile::__private::Function;

pub struct NoHeaders;

impl Headers for NoHeaders {
    fn read(&mut self, name: &str, _: &str) -> Result<Source, String> {
        Err(format!("no header `{name}`"))
    }
}

/// The first function of `text`, or the compiler's first error.
pub fn compile(text: &str, options: &Options) -> Result<&'static Function, String> {
    let mut compilation = croq_core::compile(Source::new("test.co", text), options, &mut NoHeaders);
    if let Some(error) = compilation.errors.first() {
        return Err(error.render(&compilation.sources));
    }
    let function = compilation.functions.remove(0);
    // SAFETY: the compiler has just produced both together.
    Ok(Box::leak(Box::new(unsafe { Function::new(function.cuda.leak(), function.plan.to_bytes().leak()) })))
}

/// The first function of `text`, which must compile.
#[track_caller]
pub fn compiled(text: &str) -> &'static Function {
    compile(text, &Options::default()).unwrap_or_else(|error| panic!("{error}\nin:\n{text}"))
}

/// `text` does not compile, and the first error has all of `parts`.
#[track_caller]
pub fn assert_refused(text: &str, parts: &[&str]) {
    let Err(error) = compile(text, &Options::default()) else { panic!("this compiles:\n{text}") };
    for part in parts {
        assert!(error.contains(part), "`{part}` is not in: {error}");
    }
}

/// The remarks on `text`, which must compile, as the command shows them.
#[track_caller]
pub fn remarks(text: &str) -> String {
    let compilation = croq_core::compile(Source::new("test.co", text), &Options::default(), &mut NoHeaders);
    assert_eq!(compilation.errors, [], "{text}");
    compilation.remarks.iter().map(|remark| remark.render(&compilation.sources) + "\n").collect()
}
