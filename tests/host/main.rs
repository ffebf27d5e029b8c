//! Tests that run no kernel of their own on a GPU: generated text, compile errors, and machines
//! that lack something.

#[cfg(unix)]
mod cache;
mod diagnostics;
mod layers;
mod manual;
mod mutation;
mod passes;
#[cfg(unix)]
mod process;
#[cfg(target_os = "linux")]
mod setup;
mod snapshots;
mod support;
#[cfg(target_os = "linux")]
mod toolkits;

#[test]
fn mistakes_fail_cargo_check() {
    trybuild::TestCases::new().compile_fail("ui-tests/*.rs");
}
