//! Reads the parameters of a C++ function.

use std::collections::HashMap;

use super::{RawFunction, RawKind, spelled};
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::source::Sources;
use crate::base::types::Type;
use crate::syntax::cpp::items::Item;
use crate::syntax::lex::{Kind, Token};

/// Words that say nothing of what a parameter holds.
const QUALIFIERS: [&str; 11] = [
    "const",
    "volatile",
    "__restrict__",
    "__restrict",
    "restrict",
    "__grid_constant__",
    "struct",
    "std",
    "croq",
    "choreo",
    "::",
];

const INTEGER_WORDS: [&str; 6] = ["signed", "unsigned", "char", "short", "int", "long"];

fn words(tokens: &[Token]) -> Vec<&str> {
    tokens.iter().map(|token| &*token.text).filter(|word| !QUALIFIERS.contains(word)).collect()
}

/// The names that `typedef` and `using` have given to number types.
#[derive(Default)]
pub(super) struct Aliases(HashMap<String, Option<Type>>);

impl Aliases {
    pub fn learn(&mut self, item: &Item) {
        if let ["typedef", ty @ .., name, ";"] | ["using", name, "=", ty @ .., ";"] = &words(&item.0)[..] {
            let own = self.number(ty);
            // One that has two meanings, in two namespaces, has none here.
            self.0
                .entry(name.to_string())
                .and_modify(|known| *known = own.filter(|_| *known == own))
                .or_insert(own);
        }
    }

    fn number(&self, words: &[&str]) -> Option<Type> {
        if !words.is_empty() && words.iter().all(|word| INTEGER_WORDS.contains(word)) {
            let bits = [("char", 8), ("short", 16), ("long", 64)]
                .iter()
                .find(|(word, _)| words.contains(word))
                .map_or(32, |(_, bits)| *bits);
            return Type::from_name(&format!(
                "{}{bits}",
                if words.contains(&"unsigned") { 'u' } else { 's' }
            ));
        }
        let &[name] = words else { return None };
        let sized = name.strip_suffix("_t").and_then(|name| {
            name.strip_prefix("int")
                .map(|bits| format!("s{bits}"))
                .or(name.strip_prefix("uint").map(|bits| format!("u{bits}")))
        });
        let own = match name {
            "size_t" => "u64",
            "ptrdiff_t" | "ssize_t" => "s64",
            "uint" => "u32",
            "__half" => "f16",
            "__nv_bfloat16" | "nv_bfloat16" => "bf16",
            _ => sized.as_deref().unwrap_or(name.trim_start_matches("__nv_")),
        };
        self.0.get(name).copied().unwrap_or_else(|| Type::from_name(&own.replace("fp8_", "f8_")))
    }
}

/// Counts open brackets. Inside parentheses, `<` and `>` may be operators, and do not count.
#[derive(Default)]
struct Nesting {
    parentheses: i32,
    angles: i32,
}

impl Nesting {
    fn after(&mut self, token: &Token) -> i32 {
        self.parentheses += i32::from(token.is("(")) - i32::from(token.is(")"));
        if self.parentheses == 0 {
            self.angles +=
                i32::from(token.is("<")) - i32::from(token.is(">")) - 2 * i32::from(token.is(">>"));
        }
        self.parentheses + self.angles
    }
}

/// Where a function's name stands. An attribute before it may have parentheses of its own.
pub(super) fn name_position(item: &Item) -> Option<usize> {
    let mut depth = 0;
    let mut nesting = Nesting::default();
    // What follows `=` is a value, except among the parameters of a template.
    let is_declarator = |token: &&Token| -> bool { nesting.after(token) > 0 || !token.is("=") };
    item.0[..item.head().iter().take_while(is_declarator).count()].windows(2).position(|pair| {
        depth += i32::from(pair[0].is("(")) - i32::from(pair[0].is(")"));
        depth == 0
            && pair[0].kind == Kind::Name
            && pair[1].is("(")
            && !(pair[0].text.starts_with("__") && pair[0].text.ends_with("__"))
            && !["alignas", "alignof", "sizeof", "decltype"].iter().any(|word| pair[0].is(word))
    })
}

pub(super) fn name(item: &Item) -> Option<&Token> {
    name_position(item).map(|at| &item.0[at])
}

/// The tokens of each parameter of a function.
pub(super) fn lists(item: &Item) -> Vec<&[Token]> {
    split_list(name_position(item).map_or(&[][..], |at| &item.0[at + 2..]))
}

/// The members of the list that `inside` starts with, up to its closing bracket.
pub(super) fn split_list(inside: &[Token]) -> Vec<&[Token]> {
    let mut nesting = Nesting::default();
    let depths: Vec<i32> =
        inside.iter().map(|token| nesting.after(token)).take_while(|&depth| depth >= 0).collect();
    let commas = (0..depths.len()).filter(|&at| depths[at] == 0 && inside[at].is(","));
    let mut start = 0;
    let each = commas.chain([depths.len()]).map(|end| &inside[std::mem::replace(&mut start, end + 1)..end]);
    each.filter(|list| !matches!(words(list)[..], [] | ["void"])).collect()
}

/// Whether it is a function of the file's own interface, with a tensor among its parameters.
pub(super) fn takes_a_tensor(item: &Item) -> bool {
    let is_private = name_position(item).is_none_or(|at| {
        item.0[..at].iter().any(|token| token.is("static"))
            || item.0[..at].last().is_none_or(|last| last.is("::"))
    });
    !is_private && lists(item).iter().any(|list| matches!(words(list)[..], ["Tensor" | "TensorOf", ..]))
}

pub(super) fn params(item: &Item, aliases: &Aliases) -> Result<Vec<(String, RawKind)>> {
    let at = name_position(item).unwrap_or(0);
    if !item.0[..at].iter().any(|token| token.is("void")) || item.0[at - 1].is("*") {
        return Err(Diagnostic::new(item.0[at].span, format!("`{}` must return `void`", item.0[at].text))
            .help("write the result to a tensor that is not `const`, or make a helper `static`"));
    }
    lists(item).into_iter().enumerate().map(|(index, list)| param(list, index, aliases)).collect()
}

fn param(list: &[Token], index: usize, aliases: &Aliases) -> Result<(String, RawKind)> {
    let tokens = list.split(|token| token.is("=")).next().unwrap_or(list);
    let declarator = tokens.split(|token| token.is("[")).next().unwrap_or(tokens);
    let mut ty = words(declarator);
    let is_name = |word: &mut &str| -> bool {
        word.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') && !INTEGER_WORDS.contains(word)
    };
    let name =
        if ty.len() > 1 { ty.pop_if(is_name) } else { None }.map_or(format!("argument{index}"), String::from);
    ty.extend((declarator.len() < tokens.len()).then_some("*"));
    let is_mutable = !tokens.iter().take_while(|token| !token.is("*")).any(|token| token.is("const"));
    let kind = match &ty[..] {
        ["Tensor"] | ["Tensor", "&"] => Some(RawKind::Tensor { element: None, is_mutable }),
        ["TensorOf", "<", element @ .., ">"] | ["TensorOf", "<", element @ .., ">", "&"] => {
            aliases.number(element).map(|element| RawKind::Tensor { element: Some(element), is_mutable })
        }
        [element @ .., "*"] if !element.contains(&"*") && !element.contains(&"Tensor") => {
            Some(RawKind::Tensor { element: aliases.number(element), is_mutable })
        }
        number => aliases.number(number).map(RawKind::Scalar),
    };
    kind.map(|kind| (name, kind)).ok_or_else(|| {
        Diagnostic::new(
            list[0].span.to(list[list.len() - 1].span),
            format!("Rust cannot pass `{}`", spelled(list)),
        )
        .help("take numbers by value and tensors by a plain pointer; pass the fields of a struct one by one")
    })
}

/// C++ that fails to compile unless its compiler gives the parameters the sizes that the wrappers pass. It leaves
/// `CROQ_KERNEL_n` naming each function, or `croq_absent` for one that is left out.
pub(super) fn assertions(functions: &[RawFunction], is_cuda: bool, sources: &Sources) -> String {
    let size = |(_, kind): &(String, RawKind)| -> String {
        let (RawKind::Scalar(ty) | RawKind::Tensor { element: Some(ty), .. }) = *kind else {
            return ", 0".to_string();
        };
        format!(", {}{}", if ty >= Type::F32 { "-" } else { "" }, ty.bytes())
    };
    let assertion = |(index, function): (usize, &RawFunction)| -> String {
        let sizes: String = function.params.iter().map(size).collect();
        let name: &str = &function.name;
        let message = format!("a condition gives `{name}` other types than its wrapper has; spell them out");
        let marker = sources.line_marker(function.span);
        let kernel = format!("CROQ_KERNEL_{index}");
        format!(
            "#ifdef {kernel}\n{marker}static_assert(croq_takes<decltype({kernel}){sizes}>::value, \"{message}\");\n#else\n#define {kernel} croq_absent\n#endif\n"
        )
    };
    let absent = if is_cuda {
        "#ifndef CROQ_CPU\nextern \"C\" __global__ void croq_absent() {}\n#endif\n"
    } else {
        ""
    };
    ["\n#line 1 \"generated\"\n", include_str!("sizes.hpp"), absent]
        .into_iter()
        .map(String::from)
        .chain(functions.iter().enumerate().map(assertion))
        .collect()
}
