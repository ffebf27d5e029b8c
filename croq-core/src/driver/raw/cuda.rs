//! Makes a CUDA file fit for NVRTC and for the CPU: it takes the host's part out, and adds what headers would.

use std::collections::BTreeSet;

use super::{signature, spelled};
use crate::base::source::{Sources, Span};
use crate::base::types::Type;
use crate::codegen::cuda::print;
use crate::codegen::cuda::tree::Section;
use crate::syntax::cpp::items::{Item, is_asm, needs_half_types, on_the_cpu};
use crate::syntax::cpp::verbatim::Edit;
use crate::syntax::lex::{Kind, Token, spaced};

const LIMITS: &str = include_str!("../../codegen/cuda/prelude/limits.cuh");
const ON_DEVICE: [&str; 4] = ["__global__", "__device__", "__shared__", "__constant__"];
/// What the host and the device may both use starts with, or has, one of these.
const DECLARING: [&str; 8] = ["struct", "class", "union", "enum", "typedef", "using", "const", "constexpr"];
const OTHER_KEYWORDS: &str = "template typename static inline extern public private protected final unsigned signed long short char void auto size_t std";

#[derive(PartialEq, Eq)]
enum Side {
    Device,
    /// The item is kept if device code uses it.
    Either,
    Host,
}

/// Whether it includes a header for device code that brings the toolkit's narrow floats.
pub(crate) fn needs_toolkit_floats(item: &Item) -> bool {
    item.includes_one_of(&["mma.h", "cub/"])
}

fn side(item: &Item) -> Side {
    let first = &item.0[0];
    let head = item.head();
    let has = |words: &[&str]| -> bool { head.iter().any(|token| words.iter().any(|word| token.is(word))) };
    let is_function = signature::name(item).is_some() || has(&["operator"]);
    if first.kind == Kind::Directive {
        let is_hosts = first.text.contains("include")
            && !item.is_arch_test()
            && !item.is_toolkit_header()
            && !needs_toolkit_floats(item);
        if is_hosts { Side::Host } else { Side::Device }
    } else if has(&["__co__"]) {
        Side::Host
    } else if item.names().any(|name| ON_DEVICE.contains(&name))
        || first.is("static_assert")
        || first.is("_Pragma")
    {
        Side::Device
    } else if first.is("using") && has(&["namespace"]) {
        if item.names().any(|name| name == "std") { Side::Host } else { Side::Device }
    } else if has(&["constexpr", "typedef", "using"]) || (!is_function && has(&DECLARING)) {
        Side::Either
    } else {
        Side::Host
    }
}

/// The names that it may declare, and a few more.
fn declared(item: &Item) -> Vec<&str> {
    if let Some([_, alias, _]) = item.head().windows(3).find(|three| three[0].is("using") && three[2].is("="))
    {
        return vec![&alias.text];
    }
    let is_enum = item.head().iter().any(|token| token.is("enum"));
    let mut depth = 0;
    let mut is_outside = |token: &&Token| -> bool {
        depth += i32::from(token.is("{")) - i32::from(token.is("}"));
        token.kind == Kind::Name && (depth == 0 || is_enum)
    };
    let is_keyword = |word: &str| -> bool {
        DECLARING.contains(&word)
            || OTHER_KEYWORDS.split(' ').any(|known| known == word)
            || Type::from_name(word).is_some()
    };
    item.0.iter().filter(&mut is_outside).map(|token| &*token.text).filter(|word| !is_keyword(word)).collect()
}

/// Adds the edits, and returns whether what is left uses the types of `cuda_fp16.h` and its like.
/// It keeps the items for which `is_wanted` holds, even if no device code names them.
pub(super) fn adapt(
    items: &[Item],
    is_wanted: impl Fn(&Item) -> bool,
    sources: &Sources,
    edits: &mut Vec<(Span, Edit)>,
) -> bool {
    let (mut kept, mut rest): (Vec<&Item>, Vec<&Item>) =
        items.iter().partition(|item| side(item) == Side::Device || is_wanted(item));
    let mut used: BTreeSet<String> = BTreeSet::new();
    let mut seen: usize = 0;
    while seen < kept.len() {
        used.extend(kept[seen..].iter().flat_map(|item| item.names()).map(String::from));
        seen = kept.len();
        // C++ declares before use, so from the end one pass finds nearly everything.
        for at in (0..rest.len()).rev() {
            if side(rest[at]) == Side::Either && declared(rest[at]).iter().any(|name| used.contains(*name)) {
                used.extend(rest[at].names().map(String::from));
                kept.push(rest.remove(at));
            }
        }
    }
    // One use of a macro may give items of both kinds.
    let starts: BTreeSet<(usize, usize)> =
        kept.iter().map(|item| (item.span().file, item.span().start)).collect();
    let dropped =
        rest.iter().map(|item| item.span()).filter(|span| !starts.contains(&(span.file, span.start)));
    edits.extend(dropped.map(|span| (span, Edit::Replace(String::new()))));
    for together in items.chunk_by(|a, b| a.span() == b.span()) {
        let sides: Vec<Side> = together.iter().map(side).collect();
        if sides.contains(&Side::Host) && sides.contains(&Side::Device) {
            let own = together.iter().filter(|item| side(item) != Side::Host);
            edits.push((together[0].span(), Edit::Replace(own.map(|item| spaced(&item.0)).collect())));
        }
    }
    for item in kept.iter() {
        give_forms_for_the_cpu(&item.0, sources, edits);
    }
    used.contains("half") || needs_half_types(&[], &used)
}

/// Croqtile's own types, with the names that CUDA's headers give them.
pub(super) fn own_prelude(has_halves: bool) -> String {
    let sections = [Section::NarrowFloats, Section::DeviceCode].into_iter();
    let own = print::prelude(sections.chain(has_halves.then_some(Section::HalfTypes)));
    format!("#define index_t croq_index_t\n{own}#undef index_t\n{LIMITS}")
}

/// A GPU gets the toolkit's own narrow floats if it has them. The prelude stands in elsewhere.
pub(super) fn prelude(has_halves: bool) -> String {
    const STANDARD_NAMES: &str = include_str!("../../codegen/cuda/prelude/standard_names.cuh");
    let own = own_prelude(has_halves);
    let (test, headers) = match has_halves {
        true => (
            " || !__has_include(<cuda_fp16.h>)",
            "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n#include <cuda_fp8.h>\n",
        ),
        false => ("", ""),
    };
    format!("#if defined(CROQ_CPU){test}\n{own}#else\n{headers}{STANDARD_NAMES}{LIMITS}#endif\n")
}

/// Adds the forms that the CPU needs for inline PTX, and for `extern __shared__ T name[];`, since shared memory has
/// no fixed address there.
fn give_forms_for_the_cpu(tokens: &[Token], sources: &Sources, edits: &mut Vec<(Span, Edit)>) {
    for (at, first) in tokens.iter().enumerate().filter(|(_, token)| token.is("extern") || is_asm(token)) {
        let Some(end) =
            tokens[at..].iter().position(|token| token.is(";") || token.is("{")).map(|length| at + length)
        else {
            continue;
        };
        let statement = &tokens[at..end];
        let span = first.span.to(tokens[end].span);
        let instead = match statement {
            // What a macro has put here cannot be changed here.
            _ if sources.text(first.span) != *first.text || !tokens[end].is(";") => continue,
            _ if is_asm(first) => on_the_cpu(statement, &sources.place(span)),
            [head @ .., name, _, _] if head.iter().any(|token| token.is("__shared__")) => {
                // An alignment ends in a parenthesis.
                let words = head.rsplit(|token| token.is(")")).next().unwrap_or_default().iter();
                let element = spelled(
                    &words
                        .filter(|token| !token.is("extern") && !token.is("__shared__"))
                        .cloned()
                        .collect::<Vec<Token>>(),
                );
                match at {
                    0 => format!("croq::model::Dynamic<{element}> {}", name.text),
                    _ => format!("auto* const {} = ({element}*)croq::shared_memory()", name.text),
                }
            }
            _ => continue,
        };
        let text = format!(
            "#ifdef CROQ_CPU\n{instead};\n#else\n{}{};\n#endif",
            sources.line_marker(span),
            spaced(statement)
        );
        edits.push((span, Edit::Replace(text)));
    }
}
