//! Explicit kernels on targets that lack the instructions which they ask for.

mod clusters;
mod constants;
mod constructs;
mod examples;

use croq_core::{Options, Source, Target};
use croqtile::__private::Function;

use crate::sources::{NoHeaders, compile};
use crate::support::kernels;

fn options_for(capability: u32, defines: &[(&str, &str)]) -> Options {
    Options {
        target: Target::of(capability).expect("it is a known architecture"),
        defines: defines.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect(),
        ..Options::default()
    }
}

/// The first function of `text`, which must compile, with the text of its kernels.
#[track_caller]
fn compiled_with(text: &str, options: &Options) -> (&'static Function, String) {
    let mut compilation = croq_core::compile(Source::new("test.co", text), options, &mut NoHeaders);
    if let Some(error) = compilation.errors.first() {
        panic!("for {}: {}", options.target, error.render(&compilation.sources));
    }
    let function = compilation.functions.remove(0);
    let own_text = kernels(&function.cuda).to_string();
    // SAFETY: the compiler has just produced both together.
    let function = unsafe { Function::new(function.cuda.leak(), function.plan.to_bytes().leak()) };
    (Box::leak(Box::new(function)), own_text)
}

/// `text` compiles for Hopper, and its first error for `capability` has all of `parts`.
#[track_caller]
fn assert_refused_for(capability: u32, text: &str, parts: &[&str]) {
    compiled_with(text, &Options::default());
    let Err(error) = compile(text, &options_for(capability, &[])) else { panic!("this compiles:\n{text}") };
    for part in parts {
        assert!(error.contains(part), "`{part}` is not in: {error}");
    }
}
