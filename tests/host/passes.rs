//! The IR before and after each pass. `UPDATE_EXPECT=1` rewrites the snapshots.
//!
//! `passes/NAME.co` is a small program that the pass NAME changes or refuses, and `passes/NAME.ir` is its snapshot.

use std::path::Path;

use croq_core::{Compilation, IrDump, KERNELS_MARKER, Options, pass_names};
use expect_test::expect_file;

use crate::support::compile_with;

fn up_to(pass: &str, text: &str) -> Compilation {
    let ir_dump = Some(IrDump::After(pass.to_string()));
    compile_with(text, &Options { ir_dump, validates_ir: true, ..Options::default() })
}

/// The IR after `pass`, or the errors if it does not get so far.
fn after(pass: &str, text: &str) -> String {
    let compilation = up_to(pass, text);
    if !compilation.ir.is_empty() {
        return compilation.ir;
    }
    compilation
        .errors
        .iter()
        .map(|error| format!("error: {}\n", error.summary(&compilation.sources)))
        .collect()
}

#[test]
fn each_pass_does_what_its_snapshot_shows() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/host/passes");
    let names: Vec<&str> = pass_names().collect();
    let mut idle = Vec::new();
    for (previous, pass) in names.iter().zip(&names[1..]) {
        let text = std::fs::read_to_string(folder.join(format!("{pass}.co"))).unwrap_or_default();
        let (before, after) = (after(previous, &text), after(pass, &text));
        if before == after {
            idle.push(format!("{pass}: {}", before.lines().next().unwrap_or("it has no program")));
            continue;
        }
        expect_file![folder.join(format!("{pass}.ir"))]
            .assert_eq(&format!("# Before\n\n{before}\n# After\n\n{after}"));
    }
    assert!(idle.is_empty(), "these passes do nothing to their programs:\n{}", idle.join("\n"));
    assert_eq!(
        std::fs::read_dir(folder).unwrap().count(),
        2 * (names.len() - 1),
        "some files belong to no pass"
    );
}

#[test]
fn the_architecture_page_shows_what_the_stages_give() {
    let page = include_str!("../../docs/architecture.md");
    let text = page
        .split("```croqtile\n")
        .nth(1)
        .and_then(|rest| rest.split("```").next())
        .expect("it has a kernel");
    for pass in ["sema", "barriers", pass_names().last().expect("there are passes")] {
        let ir = after(pass, text);
        assert!(
            page.contains(&ir[ir.find("kernel 0").expect("it compiles")..]),
            "after `{pass}`, the IR is:\n{ir}"
        );
    }
    let cuda = compile_with(text, &Options::default()).functions.remove(0).cuda;
    let kernel = cuda.split_once(KERNELS_MARKER).expect("the prelude ends in the marker").1.trim_start();
    assert!(page.contains(kernel), "the kernel is:\n{kernel}");
    for pass in pass_names().skip(1) {
        assert!(page.contains(&format!("`{pass}`")), "the page leaves out `{pass}`");
    }
}
