//! C++ that is passed through: device functions, and the text of `__cpp__`.

use std::collections::BTreeSet;

use crate::base::source::{Sources, Span};
use crate::base::types::Type;
use crate::syntax::ast::Name;
use crate::syntax::lex::{Kind, Token, lex};

/// Inline PTX that starts with one of these only orders or tunes things, so the CPU may skip it.
const HINTS: [&str; 6] = ["setmaxnreg", "fence", "membar", "prefetch", "nanosleep", "pmevent"];

/// The words that start a declaration which both host and device code may use.
const NEUTRAL: [&str; 8] = ["constexpr", "const", "struct", "class", "union", "enum", "typedef", "using"];

const TOOLKIT_HEADERS: [&str; 6] =
    ["cooperative_groups", "cuda/", "cuda_pipeline", "cuda_awbarrier", "curand_kernel", "math_constants"];

/// One top-level piece of C++.
#[derive(Clone, Debug)]
pub(crate) struct Item(pub Vec<Token>);

/// What can be read off the declaration of a device function.
#[derive(Default)]
pub(crate) struct Signature {
    pub result: Option<Type>,
    /// Whether each parameter is a plain value, or points or refers to constants.
    pub is_read_only: Vec<bool>,
}

impl Item {
    pub fn is_device_code(&self) -> bool {
        self.0
            .iter()
            .any(|token| ["__device__", "__co_device__", "__cok__"].iter().any(|word| token.is(word)))
    }

    /// A directive that the preprocessor has left for the C++ compiler to decide.
    pub fn is_arch_test(&self) -> bool {
        matches!(&self.0[..], [Token { kind: Kind::Directive, text, .. }] if ["#if", "#e", "#undef"].iter().any(|start| text.starts_with(start)))
    }

    pub fn span(&self) -> Span {
        self.0.first().zip(self.0.last()).map(|(first, last)| first.span.to(last.span)).unwrap_or_default()
    }

    /// What stands before its body.
    pub fn head(&self) -> &[Token] {
        self.0.split(|token| token.is("{")).next().unwrap_or_default()
    }

    /// The items that `tokens` hold, each through its `;` or its closing brace.
    pub fn split(tokens: &[Token]) -> Vec<Item> {
        let mut items: Vec<Item> = Vec::new();
        let mut depth: i32 = 0;
        let mut is_open: bool = false;
        for token in tokens {
            let is_first = !is_open && !token.is(";");
            match items.last_mut().filter(|_| !is_first) {
                Some(item) => item.0.push(token.clone()),
                None => items.push(Item(vec![token.clone()])),
            }
            depth += i32::from(token.is("{") || token.is("(")) - i32::from(token.is("}") || token.is(")"));
            let is_end = token.is(";")
                || (is_first && token.kind == Kind::Directive)
                || (depth <= 0 && token.is("}") && !items[items.len() - 1].goes_on());
            is_open = depth > 0 || !is_end;
        }
        items
    }

    /// Whether names may follow its closing brace, as they do after a type or an initialiser.
    fn goes_on(&self) -> bool {
        self.is_type() || self.head().last().is_some_and(|last| last.is("="))
    }

    fn is_type(&self) -> bool {
        let head = self.head();
        let kind = head
            .iter()
            .rposition(|token| ["struct", "class", "union", "enum"].iter().any(|word| token.is(word)));
        kind.is_some_and(|at| {
            head[at..]
                .windows(2)
                .all(|pair| !pair[1].is("(") || pair[0].text.starts_with("__") || pair[0].is("alignas"))
        })
    }

    /// What the body of a class holds, without its labels.
    pub fn class_members(&self, depth: usize) -> Option<Vec<Item>> {
        let is_label = |tokens: &[Token]| -> bool {
            matches!(tokens, [word, colon, ..] if word.kind == Kind::Name && colon.is(":"))
        };
        let unlabelled =
            |Item(tokens): Item| -> Item { Item(tokens[if is_label(&tokens) { 2 } else { 0 }..].to_vec()) };
        Some(self.inside(depth).filter(|_| self.is_type())?.into_iter().map(unlabelled).collect())
    }

    fn inside(&self, depth: usize) -> Option<Vec<Item>> {
        const MAX_NESTING: usize = 64;
        let start = self.head().len();
        let end = self
            .0
            .iter()
            .rposition(|token| token.is("}"))
            .filter(|&end| end > start && depth < MAX_NESTING)?;
        Some(Item::split(&self.0[start + 1..end]))
    }

    /// What a namespace, a `__cok__` or an `extern "C"` block holds, unless it is nested too deep to look into.
    pub fn members(&self, depth: usize) -> Option<Vec<Item>> {
        let head = self.head();
        let is_block = head.iter().take(2).any(|token| token.is("namespace") || token.is("__cok__"))
            || matches!(head, [first, language] if first.is("extern") && language.kind == Kind::Text);
        is_block.then(|| self.inside(depth))?
    }

    /// What qualifies the names of its members, if `outer` qualifies its own. Each is empty or ends in `::`.
    pub fn inner_namespace(&self, outer: &str) -> String {
        let words = self.head().iter().skip_while(|token| !token.is("namespace")).skip(1);
        let names = words.filter(|token| token.kind == Kind::Name);
        names.fold(outer.to_string(), |path, name| format!("{path}{}::", name.text))
    }

    /// An `#include` of a header for device code that only the CUDA toolkit has.
    pub fn is_toolkit_header(&self) -> bool {
        self.includes_one_of(&TOOLKIT_HEADERS)
    }

    /// An `#include <..>` of a name that starts with one of `starts`.
    pub fn includes_one_of(&self, starts: &[&str]) -> bool {
        let [Token { kind: Kind::Directive, text, .. }] = &self.0[..] else { return false };
        text.split_once('<').is_some_and(|(_, name)| starts.iter().any(|start| name.starts_with(start)))
    }

    /// Types and constants, which go to the device if its code names them.
    pub fn is_neutral(&self) -> bool {
        let head = self.0.iter().take_while(|token| !token.is("{") && !token.is("="));
        head.clone().any(|token| NEUTRAL.iter().any(|word| token.is(word)))
            && !head.clone().any(|token| token.is("("))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|token| token.kind == Kind::Name).map(|token| &*token.text)
    }

    /// The names that a neutral item declares.
    pub fn declared(&self) -> impl Iterator<Item = &str> {
        let is_enum = self.0.iter().any(|token| token.is("enum"));
        let mut depth = 0;
        self.0.windows(2).filter_map(move |pair| {
            depth += i32::from(pair[0].is("{")) - i32::from(pair[0].is("}"));
            let is_declarator = ["=", ";", "{", "[", ":", ",", "}"].iter().any(|next| pair[1].is(next));
            (pair[0].kind == Kind::Name && is_declarator && (depth == 0 || is_enum)).then_some(&*pair[0].text)
        })
    }

    /// The function that it declares or defines, if it is one.
    pub fn function_name(&self) -> Option<Name> {
        let head = self.0.split(|token| token.is("{") || token.is("=")).next()?;
        let is_name = |three: &&[Token]| -> bool {
            let follows_type =
                three[0].kind == Kind::Name || ["*", "&", ">"].iter().any(|mark| three[0].is(mark));
            follows_type
                && three[1].kind == Kind::Name
                && three[2].is("(")
                && !three[1].text.starts_with("__")
        };
        head.windows(3).find(is_name).map(|three| Name::new(three[1].text.to_string(), three[1].span))
    }

    /// The functions that it plainly calls, leaving out any name that it also uses in another way.
    pub fn calls(&self) -> Vec<Name> {
        let is_call = |three: &[Token]| -> bool {
            let is_operand = ["return", "else", "=", "(", ",", ";", "{", "}", ")", "+", "-", "/", "+=", "?"];
            three[2].is("(") && is_operand.iter().any(|before| three[0].is(before))
        };
        let (calls, others): (Vec<&[Token]>, Vec<&[Token]>) =
            self.0.windows(3).filter(|three| three[1].kind == Kind::Name).partition(|three| is_call(three));
        let others: std::collections::HashSet<&str> = others.iter().map(|three| &*three[1].text).collect();
        // What stands under `#if __CUDA_ARCH__` may not be for the device.
        let is_conditional =
            self.0.iter().any(|token| token.kind == Kind::Directive && token.text.starts_with("#if"));
        let calls = calls
            .iter()
            .map(|three| &three[1])
            .filter(|name| !is_conditional && !others.contains(&*name.text));
        calls.map(|name| Name::new(name.text.to_string(), name.span)).collect()
    }

    pub fn signature(&self, function: &str) -> Option<Signature> {
        let at = self.0.windows(2).position(|pair| pair[0].is(function) && pair[1].is("("))?;
        let head = self.0[..at].rsplit(|token| [";", "{", "}"].iter().any(|end| token.is(end))).next()?;
        head.iter().find(|token| token.is("__device__") || token.is("__co_device__"))?;
        let params = self.0[at + 2..].split(|token| token.is(")")).next()?;
        let is_read_only = |param: &[Token]| -> bool {
            let indirection =
                param.iter().position(|token| ["*", "&", "&&", "["].iter().any(|mark| token.is(mark)));
            // A bare template parameter may be a pointer.
            let is_number = param.iter().any(|token| {
                Type::from_name(&token.text).is_some() || token.is("unsigned") || token.text.ends_with("_t")
            });
            indirection.map_or(is_number, |at| param[..at].iter().any(|token| token.is("const")))
        };
        let is_qualified = head.iter().any(|token| token.is("unsigned") || token.is("long"));
        let result = Type::from_name(&head.last()?.text).filter(|_| !is_qualified);
        Some(Signature {
            result,
            is_read_only: params.split(|token| token.is(",")).map(is_read_only).collect(),
        })
    }

    pub fn text(&self, sources: &Sources) -> String {
        let tokens = match &self.0[..] {
            [block, open, inside @ .., close] if block.is("__cok__") && open.is("{") && close.is("}") => {
                inside
            }
            all => all,
        };
        pieces(tokens, None, sources)
            .into_iter()
            .map(|piece| piece.text.replace("__co_device__", "__device__"))
            .collect()
    }
}

/// All the device code, with the types and constants that it or the `used` names need.
pub(crate) fn device_code(items: &[Item], used: &mut BTreeSet<String>, sources: &Sources) -> String {
    let mut kept = Vec::new();
    // C++ declares before use, so one pass from the end finds everything.
    for item in items.iter().rev() {
        if item.is_device_code() || !item.is_neutral() || item.declared().any(|name| used.contains(name)) {
            used.extend(item.names().map(String::from));
            kept.push(item.text(sources));
        }
    }
    kept.into_iter().rev().collect()
}

/// Whether the C++ uses what CUDA's headers for narrow floats declare, and defines none of it itself.
pub(crate) fn needs_half_types(items: &[Item], used: &BTreeSet<String>) -> bool {
    const STARTS: &str = "__half __nv_ __bfloat16 __float2half __float2bfloat16 __floats2 __float22 __low2 __high2 __int2half \
        __ushort_as __hadd __hsub __hmul __hdiv __hfma __hmax __hmin __hneg __habs half2 nv_bfloat16 make_half2 make_bfloat162";
    let mut wanted =
        used.iter().filter(|name| STARTS.split(' ').any(|start| name.starts_with(start))).peekable();
    let defines = |item: &Item, name: &str| -> bool {
        item.signature(name).is_some() || (item.is_neutral() && item.declared().any(|own| own == name))
    };
    (wanted.peek().is_some() || items.iter().any(Item::is_toolkit_header))
        && !wanted.any(|name| items.iter().any(|item| defines(item, name)))
}

/// A stretch of passed-through text.
pub(crate) struct Piece {
    pub text: String,
    /// If it is a name, and not that of a member.
    pub usage: Option<Usage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Usage {
    Read,
    /// The name stands where C++ could assign to it.
    MayBeAssigned,
    /// The name is a pointer, and the text plainly writes through it.
    WrittenThrough,
    Declared,
}

/// Everything in `text` that could be a name, inside its strings too.
pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
}

/// The text of a `__cpp__` at `span`.
pub(crate) fn inline_pieces(text: &str, span: Span, sources: &Sources) -> Vec<Piece> {
    pieces(&lex(text, span.file), Some(span), sources)
}

/// `tokens` as C++, with `#line`s that make a compiler's messages point at the user's own text.
/// With `origin`, they come from a string there.
fn pieces(tokens: &[Token], origin: Option<Span>, sources: &Sources) -> Vec<Piece> {
    let mut pieces: Vec<Piece> = Vec::new();
    let mut push = |text: String, usage: Option<Usage>| pieces.push(Piece { text, usage });
    // The line that the compiler thinks it is on, and what the CPU does for the `asm` in hand.
    let mut line: Option<usize> = None;
    let mut instead: Option<String> = None;
    for (at, token) in tokens.iter().enumerate() {
        let span = origin.unwrap_or(token.span);
        if is_asm(token) {
            instead = Some(on_the_cpu(&tokens[at..], &sources.place(span)));
            push("\n#ifndef CROQ_CPU".to_string(), None);
            line = None;
        }
        let own_line = sources.line(span);
        if line.is_none() || token.starts_line || token.kind == Kind::Directive {
            let marker = sources.line_marker(span);
            push(format!("\n{}", if line == Some(own_line.wrapping_sub(1)) { "" } else { &marker }), None);
            line = Some(own_line).filter(|_| token.kind != Kind::Directive);
        } else if !token.is_joined {
            push(" ".to_string(), None);
        }
        let is_member = at > 0
            && (tokens[at - 1].is(".")
                || tokens[at - 1].is("::")
                || (at > 1 && tokens[at - 2].is("-") && tokens[at - 1].is(">")));
        push(token.text.to_string(), (token.kind == Kind::Name && !is_member).then(|| usage(tokens, at)));
        if let Some(instead) = instead.take_if(|_| token.is(";")) {
            push(format!("\n#else\n{instead};\n#endif"), None);
            line = None;
        }
    }
    pieces
}

/// A name is declared if it follows a type. It may be assigned if it has its address taken, or is a whole argument.
fn usage(tokens: &[Token], at: usize) -> Usage {
    let text =
        |at: Option<usize>| -> &str { at.and_then(|at| tokens.get(at)).map_or("", |token| &token.text) };
    let before = text(at.checked_sub(1));
    let after = text(Some(at + 1));
    let is_type = |word: &str| -> bool {
        Type::from_name(word).is_some()
            || word.ends_with("_t")
            || ["auto", "unsigned", "long", "short", "char"].contains(&word)
    };
    if is_type(before) || (["*", "&"].contains(&before) && after == "=" && is_type(text(at.checked_sub(2)))) {
        return Usage::Declared;
    }
    let assigns = |op: &str| -> bool { op.ends_with('=') && !["==", "!=", "<=", ">="].contains(&op) };
    let mut depth = 0;
    let subscript_end = (at + 1..tokens.len()).take_while(|_| after == "[").find(|&end| {
        depth += i32::from(tokens[end].is("[")) - i32::from(tokens[end].is("]"));
        depth == 0
    });
    let next = subscript_end.map_or("", |end| text(Some(end + 1)));
    let callee =
        at.checked_sub(if before == "&" { 3 } else { 2 }).filter(|&callee| tokens[callee + 1].is("("));
    if assigns(next)
        || ["++", "--"].contains(&next)
        || (before == "*" && assigns(after))
        || text(callee).starts_with("atomic")
    {
        return Usage::WrittenThrough;
    }
    let may_be_assigned = assigns(after)
        || ["++", "--"].iter().any(|step| before == *step || after == *step)
        || before == "&"
        || (["(", ","].contains(&before) && [")", ","].contains(&after));
    if may_be_assigned { Usage::MayBeAssigned } else { Usage::Read }
}

pub(crate) fn is_asm(token: &Token) -> bool {
    ["asm", "__asm__", "__asm"].iter().any(|word| token.is(word))
}

/// What stands in for the `asm` statement that `tokens` start with.
pub(crate) fn on_the_cpu(tokens: &[Token], place: &str) -> String {
    let strings = tokens
        .iter()
        .skip_while(|token| token.kind != Kind::Text)
        .take_while(|token| token.kind == Kind::Text);
    let ptx: String =
        strings.map(|token| token.text.trim_matches('"').replace("\\n", " ").replace("\\t", " ")).collect();
    if ptx
        .split(';')
        .map(str::trim)
        .all(|instruction| instruction.is_empty() || HINTS.iter().any(|hint| instruction.starts_with(hint)))
    {
        return String::new();
    }
    let message = format!(
        "{place}: inline PTX cannot run on the CPU; in a `__device__` function, put it under `#ifdef __CUDA_ARCH__`, with C++ in the `#else`"
    );
    format!("croq::model::require(false, {message:?})")
}
