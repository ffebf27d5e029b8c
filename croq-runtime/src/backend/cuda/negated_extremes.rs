//! Finds the PTX that ptxas miscompiles when it fuses two minima or two maxima of integers into one `VIMNMX3`.
//!
//! In releases 12.4 to 13.0 at least, that instruction can lose the negation of an operand, so this gives `max(a, b, c)`:
//!
//! ```text
//! neg.s32 %r4, %r1;
//! max.s32 %r5, %r4, %r2;
//! max.s32 %r6, %r5, %r3;
//! ```
//!
//! NVRTC also makes such negations itself, of the bounds of a loop.

use std::collections::{HashMap, HashSet};

use super::nvrtc::Arch;

/// The ways around it, from the cheapest, each as an option of NVRTC. The first makes the prelude's `min` and `max` opaque.
pub(super) const MASKED: &str = "-DCROQ_MASKED_EXTREMES";
/// The second is for those that come from conditions.
pub(super) const UNOPTIMISED: &str = "--ptxas-options=-O0";

/// Whether code for `arch` may come to a GPU that has the instruction.
pub(super) fn concerns(arch: Arch) -> bool {
    arch.is_virtual || (90..120).contains(&arch.capability)
}

/// Whether a negated integer goes into a minimum or a maximum that could be fused with another.
pub(super) fn are_in(ptx: &str) -> bool {
    ptx.split(".entry").flat_map(|part| part.split(".func")).any(are_in_function)
}

fn are_in_function(ptx: &str) -> bool {
    // The register that each is a copy of.
    let mut originals: HashMap<&str, &str> = HashMap::new();
    let mut negated: HashSet<&str> = HashSet::new();
    // Each is `min` or `max`, with its result and its two operands.
    let mut extremes: Vec<(&str, &str, [&str; 2])> = Vec::new();
    for line in ptx.lines() {
        let words: Vec<&str> = line.split([' ', '\t', ',', ';']).filter(|word| !word.is_empty()).collect();
        let original = |register| -> &str { originals.get(register).copied().unwrap_or(register) };
        let [instruction, result, ref operands @ ..] = words[..] else { continue };
        match (instruction.split_once('.'), operands) {
            (Some(("neg", "s16" | "s32")), _) => _ = negated.insert(result),
            (Some(("mov" | "cvt", _)), &[source]) if source.starts_with('%') => {
                let source = original(source);
                originals.insert(result, source);
            }
            (Some((kind @ ("min" | "max"), "s16" | "u16" | "s32" | "u32")), &[a, b]) => {
                extremes.push((kind, result, [original(a), original(b)]));
            }
            _ => {}
        }
    }
    let results: HashSet<(&str, &str)> = extremes.iter().map(|&(kind, result, _)| (kind, result)).collect();
    let operands: HashSet<(&str, &str)> =
        extremes.iter().flat_map(|&(kind, _, operands)| operands.map(|operand| (kind, operand))).collect();
    extremes.iter().any(|&(kind, result, own)| {
        let is_chained = operands.contains(&(kind, result))
            || own.iter().any(|operand| results.contains(&(kind, *operand)));
        is_chained && own.iter().any(|operand| negated.contains(operand))
    })
}
