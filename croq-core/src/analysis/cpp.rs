//! Works out what passed-through C++ may do, from the words in its text and in the functions that it calls.
//!
//! C++ reaches the compiler's buffers and tiles through its arguments, which [`crate::ir::Effect`] lists. Anything more,
//! such as a barrier, a flag or shared memory of its own, needs a word that shows it.
//!
//! ```text
//! __device__ int twice(int x) { return 2 * x; }       // only computes
//! __device__ void meet() { __syncthreads(); }         // opaque, because of `__syncthreads`
//! __device__ void step() { twice(1); meet(); }        // opaque, for the same reason
//! ```
//!
//! The analysis lists what is harmless. A function or an instruction that it does not know makes the C++ opaque.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use crate::base::types::Type;
use crate::ir::{Raw, RawPart};
use crate::syntax::cpp::items::{Item, is_asm, words};
use crate::syntax::lex::{Kind, Token, lex};

/// The language's own words, and the names that CUDA gives every thread.
const KEYWORDS: &str = "if else for while do switch case default return break continue goto sizeof alignof decltype \
    static_assert constexpr const auto void bool char short int long unsigned signed float double true false nullptr \
    static_cast reinterpret_cast const_cast operator threadIdx blockIdx blockDim gridDim warpSize";
/// Functions that become a few instructions of the calling thread. Each may have an `f` after it.
const SHORT_FUNCTIONS: &str = "min max abs fabs fmin fmax fma floor ceil trunc rint copysign isnan isinf isfinite \
    clock clock64 __nanosleep __ldg __exp __exp2 __log __log2 __sin __cos __fdivide __saturate __popc __popcll __clz \
    __clzll __ffs __brev __byte_perm __umulhi __mulhi __float_as_int __float_as_uint __int_as_float __uint_as_float \
    __float2half __half2float __float2bfloat16 __bfloat162float";
/// Functions of the calling thread that may take many registers. Each may have an `f` after it.
const LONG_FUNCTIONS: &str = "sqrt rsqrt cbrt exp exp2 exp10 expm1 log log2 log10 log1p pow sin cos tan sinh cosh tanh \
    asin acos atan atan2 erf erfc fmod round hypot memcpy memset";
/// How the functions start that involve the lanes of one warp and no other thread.
const WARP_FUNCTIONS: &str =
    "__shfl __ballot_sync __any_sync __all_sync __activemask __syncwarp __reduce_ __match_";
/// PTX instructions that work on the registers of one thread.
const REGISTER_INSTRUCTIONS: &str = "mov add sub mul mad fma div rem min max abs neg and or xor not shl shr lop3 prmt \
    cvt setp selp ex2 lg2 tanh rcp rsqrt sqrt sin cos nanosleep pmevent prefetch";
/// These words give C++ a way to other threads, or keep it from being inlined.
const OPAQUE_WORDS: &str = "volatile __shared__ __noinline__ noinline extern virtual";
/// The namespaces of the prelude, whose functions wait and signal.
const PRELUDE_NAMESPACES: &str = "croq choreo cuda";
/// Code of more tokens than this, counting those of each call, is taken to need many registers.
const MAX_SMALL_TOKENS: usize = 300;
/// How many tokens the arguments of a template may have.
const MAX_TEMPLATE_TOKENS: usize = 64;

fn is_one_of(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

fn is_function_of(list: &str, word: &str) -> bool {
    is_one_of(list, word) || word.strip_suffix('f').is_some_and(|stem| is_one_of(list, stem))
}

fn is_builtin_type(word: &str) -> bool {
    Type::from_name(word).is_some() || word.ends_with("_t")
}

/// What some C++ may do, apart from using its arguments.
#[derive(Clone, Default)]
pub(crate) struct Behaviour {
    /// A word with which it may wait, signal, or reach memory that it has not been given.
    pub opaque_word: Option<String>,
    /// It may leave the kernel, or a loop of the kernel.
    pub jumps: bool,
    /// It matters which threads run it: it prints, uses a variable that outlives it, or works with other lanes.
    pub is_observable: bool,
    /// It has a `setmaxnreg` of its own, or a call that is not inlined and so fixes the number of registers.
    pub constrains_registers: bool,
    /// It declares an array, or uses a long library function.
    has_large_part: bool,
    tokens: usize,
}

impl Behaviour {
    /// Whether it fits in the few registers that a producer keeps.
    pub fn is_small(&self) -> bool {
        self.opaque_word.is_none() && !self.has_large_part && self.tokens <= MAX_SMALL_TOKENS
    }

    fn make_opaque(&mut self, word: &str) {
        self.opaque_word.get_or_insert_with(|| word.to_string());
    }

    fn include(&mut self, other: &Behaviour) {
        if let Some(word) = &other.opaque_word {
            self.make_opaque(word);
        }
        self.jumps |= other.jumps;
        self.is_observable |= other.is_observable;
        self.constrains_registers |= other.constrains_registers;
        self.has_large_part |= other.has_large_part;
        self.tokens = self.tokens.saturating_add(other.tokens);
    }
}

/// The C++ of a source. It is read when the first statement asks about it.
pub(crate) struct DeviceCode<'a> {
    items: &'a [Item],
    definitions: OnceCell<Definitions>,
}

impl<'a> DeviceCode<'a> {
    pub fn new(items: &'a [Item]) -> DeviceCode<'a> {
        DeviceCode { items, definitions: OnceCell::new() }
    }

    /// What a `call`, a `__cpp__` or an `asm` may do.
    pub fn behaviour(&self, statement: &Raw) -> Behaviour {
        let definitions = self.definitions.get_or_init(|| {
            let mut definitions = Definitions::default();
            definitions.add_all(self.items, 0);
            definitions
        });
        let mut text = String::new();
        for part in &statement.parts {
            text += if let RawPart::Text(part) = part { part } else { " 0 " };
        }
        // Both arms of each `#if` count.
        let (directives, code): (Vec<&str>, Vec<&str>) =
            text.lines().partition(|line| line.trim_start().starts_with('#'));
        let tokens = lex(&code.join("\n"), 0);
        let mut behaviour = definitions.scan(&tokens, &BTreeSet::new());
        if let Some(name) = definitions.foreign_name(&tokens) {
            behaviour.make_opaque(name);
        }
        for directive in directives {
            if let Some(name @ ("define" | "include")) = words(directive).find(|word| !word.is_empty()) {
                behaviour.make_opaque(name);
            }
        }
        let is_jump = |token: &Token| -> bool { is_one_of("return break continue goto", &token.text) };
        behaviour.jumps |= tokens.iter().any(is_jump);
        if let Some(operators) = definitions.by_name.get("operator") {
            behaviour.include(&Behaviour { tokens: 0, ..operators.clone() });
        }
        behaviour
    }
}

/// What using each name may do. Overloads share one entry, and so do all the operators.
#[derive(Default)]
struct Definitions {
    by_name: BTreeMap<String, Behaviour>,
}

impl Definitions {
    /// C++ declares before use, so one pass in source order is enough. A call of a function that is defined further
    /// down, or of the function itself, is opaque.
    fn add_all(&mut self, items: &[Item], depth: usize) {
        for item in items {
            match item.members(depth) {
                Some(members) => self.add_all(&members, depth + 1),
                None => self.add(item, depth),
            }
        }
    }

    fn add(&mut self, item: &Item, depth: usize) {
        for directive in item.0.iter().filter(|token| token.kind == Kind::Directive) {
            let mut parts = words(&directive.text).filter(|word| !word.is_empty());
            if let (Some("define"), Some(name)) = (parts.next(), parts.next()) {
                self.by_name.entry(name.to_string()).or_default().make_opaque(name);
            }
        }
        let mut names: BTreeSet<String> = BTreeSet::new();
        let behaviour = if let Some(members) = item.class_members(depth) {
            names.extend(item.declared().map(String::from));
            names.extend(members.iter().filter_map(Item::function_name).map(|name| name.text));
            self.scan(&item.0, &names)
        } else if let Some(function) = item.function_name() {
            let body = &item.0[item.head().len()..];
            if body.is_empty() {
                return;
            }
            let mut behaviour = self.scan(body, &names);
            names.insert(function.text);
            behaviour.include(&self.scan(item.head(), &names));
            behaviour
        } else {
            let mut behaviour = self.scan(&item.0, &names);
            behaviour.is_observable |= !item.is_neutral();
            names.extend(item.declared().map(String::from));
            behaviour
        };
        if item.names().any(|name| name == "operator") {
            names.insert("operator".to_string());
        }
        for name in names {
            self.by_name.entry(name).or_default().include(&behaviour);
        }
    }

    /// `defined_here` has the names that `tokens` themselves define.
    fn scan(&self, tokens: &[Token], defined_here: &BTreeSet<String>) -> Behaviour {
        let mut behaviour = Behaviour { tokens: tokens.len(), ..Behaviour::default() };
        for (at, token) in tokens.iter().enumerate().filter(|(_, token)| token.kind == Kind::Name) {
            let word = &*token.text;
            let before =
                |distance: usize| -> &str { at.checked_sub(distance).map_or("", |at| &tokens[at].text) };
            let follows_asm = at > 0 && is_asm(&tokens[at - 1]);
            if is_asm(token) {
                scan_ptx(&tokens[at..], &mut behaviour);
            } else if follows_asm || defined_here.contains(word) || (before(2), word) == ("model", "require")
            {
                // The last of these stands in for inline PTX on the CPU.
            } else if is_one_of(OPAQUE_WORDS, word) {
                behaviour.make_opaque(word);
                behaviour.constrains_registers |= word.contains("noinline");
            } else if before(1) == "::"
                && is_one_of(PRELUDE_NAMESPACES, before(2))
                && is_called(&tokens[at..])
            {
                behaviour.make_opaque(word);
                behaviour.constrains_registers |= word.starts_with("setreg");
            } else if let Some(definition) = self.by_name.get(word) {
                behaviour.include(definition);
            } else if is_called(&tokens[at..]) {
                scan_library_call(word, &mut behaviour);
            } else {
                let is_indexed = tokens.get(at + 1).is_some_and(|next| next.is("["));
                behaviour.has_large_part |= word == "double" || (is_indexed && is_declared(tokens, at));
                behaviour.is_observable |=
                    word == "static" && tokens[..at].iter().rev().take(1).any(is_boundary);
            }
        }
        behaviour
    }

    /// A name in a statement that neither it nor the source defines. It may be one of the generated kernel's.
    fn foreign_name<'t>(&self, tokens: &'t [Token]) -> Option<&'t str> {
        let mut declared = BTreeSet::new();
        for (at, token) in tokens.iter().enumerate().filter(|(_, token)| token.kind == Kind::Name) {
            let word = &*token.text;
            if is_declared(tokens, at) {
                declared.insert(word);
            }
            let is_member = at > 0 && tokens[at - 1].is(".");
            let is_qualifier = tokens.get(at + 1).is_some_and(|next| next.is("::"));
            let is_known = declared.contains(word)
                || self.by_name.contains_key(word)
                || is_one_of(KEYWORDS, word)
                || is_builtin_type(word)
                || is_asm(token);
            if !(is_known || is_member || is_qualifier || is_called(&tokens[at..])) {
                return Some(word);
            }
        }
        None
    }
}

fn is_boundary(token: &Token) -> bool {
    token.is(";") || token.is("{") || token.is("}")
}

/// Whether the name at `at` follows a type.
fn is_declared(tokens: &[Token], at: usize) -> bool {
    at > 0
        && tokens[at - 1].kind == Kind::Name
        && !is_one_of("return else do case goto", &tokens[at - 1].text)
}

/// Whether the name that `tokens` start with has arguments after it, with or without those of a template.
fn is_called(tokens: &[Token]) -> bool {
    let [_, next, rest @ ..] = tokens else { return false };
    if !next.is("<") {
        return next.is("(");
    }
    let mut pairs = rest.windows(2).take(MAX_TEMPLATE_TOKENS).take_while(|pair| !is_boundary(&pair[0]));
    pairs.any(|pair| (pair[0].is(">") || pair[0].is(">>")) && pair[1].is("("))
}

/// Notes the call of a function that the source does not define.
fn scan_library_call(function: &str, behaviour: &mut Behaviour) {
    if function == "printf" || WARP_FUNCTIONS.split_whitespace().any(|start| function.starts_with(start)) {
        behaviour.is_observable = true;
    } else if is_function_of(LONG_FUNCTIONS, function) {
        behaviour.has_large_part = true;
    } else if !(is_one_of(KEYWORDS, function)
        || is_builtin_type(function)
        || is_function_of(SHORT_FUNCTIONS, function))
    {
        behaviour.make_opaque(function);
    }
}

/// Notes the instructions of the `asm` statement that `tokens` start with.
fn scan_ptx(tokens: &[Token], behaviour: &mut Behaviour) {
    let after_keywords = tokens.iter().skip_while(|token| token.kind == Kind::Name).skip(1);
    let mut template = String::new();
    for token in after_keywords.take_while(|token| !token.is(":") && !token.is("::") && !token.is(")")) {
        if token.kind != Kind::Text {
            behaviour.make_opaque("asm");
        }
        template += &token.text.trim_matches('"').replace("\\n", " ").replace("\\t", " ");
    }
    for instruction in template.split(';') {
        if let Some(opcode) = words(instruction).find(|word| !word.is_empty())
            && !is_one_of(REGISTER_INSTRUCTIONS, opcode)
        {
            behaviour.make_opaque(opcode);
        }
    }
    behaviour.jumps |= words(&template).any(|word| word == "exit" || word == "ret");
    behaviour.constrains_registers |= words(&template).any(|word| word == "setmaxnreg");
}
