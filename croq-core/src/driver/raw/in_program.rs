//! The `__global__` functions of a program, and their launches in its host code.
//!
//! The device gets the source again as plain CUDA. For the host, each becomes a function that takes the configuration of
//! its launch first, and tells the runtime its own name with its template arguments:
//!
//! ```text
//! __global__ void k(int* x) { .. }    void k(Configuration c, int* x) { launch<Kernel>(c, x); }
//! k<<<2, 64>>>(x);                    k(Configuration(2, 64), x);
//! ```

use std::collections::HashMap;

use super::{cuda, plan, signature};
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::source::{Source, Sources};
use crate::base::types::Type;
use crate::codegen::plan::{Launch, Plan};
use crate::options::{Dialect, Headers, Options};
use crate::syntax::cpp::items::Item;
use crate::syntax::cpp::verbatim;
use crate::syntax::cpp::verbatim::Edit;
use crate::syntax::lex::{Kind, Token, lex, spaced};
use crate::syntax::preprocess::{Preprocessed, preprocess};

/// What the words of Croqtile around device code mean in plain CUDA.
const KEYWORDS: [(&str, &str); 4] = [
    ("__cok__", "extern \"C++\""),
    ("__co_device__", "__device__"),
    ("__co_host__", "__host__"),
    ("__co_any__", "__host__ __device__"),
];

/// The names of `std` that kernels commonly use, since NVRTC has no standard headers.
const STANDARD_NAMESPACE: &str = "namespace std { using ::size_t, ::uintptr_t, ::int8_t, ::uint8_t, ::int16_t, ::uint16_t, \
    ::int32_t, ::uint32_t, ::int64_t, ::uint64_t; }\n";

/// These are `long long` on the device, but `long` on a Linux host, which is how that spells them in a template's arguments.
const WIDE_INTEGERS: [(&str, &str); 6] = [
    ("int64_t", "long"),
    ("intptr_t", "long"),
    ("s64", "long"),
    ("uint64_t", "unsigned long"),
    ("uintptr_t", "unsigned long"),
    ("u64", "unsigned long"),
];

/// The macro of a module in which the device has to agree with the host on [`WIDE_INTEGERS`].
const HOST_INTEGERS: &str = "CROQ_HOST_INTEGERS";

/// Writes the host's functions that stand for `__global__` ones.
#[derive(Default)]
pub(crate) struct Stubs {
    /// The parameters of each definition, by its full name.
    defined: HashMap<String, (Token, String)>,
}

impl Stubs {
    pub fn is_empty(&self) -> bool {
        self.defined.is_empty()
    }

    /// What the host gets for the declaration or the definition `item`, on one line.
    pub fn stub(&mut self, item: &Item, namespace: &str) -> Result<String> {
        let at = signature::name_position(item).ok_or_else(|| {
            Diagnostic::new(item.0[0].span, "a program cannot name one instance of a `__global__` template")
                .help("the instances follow from the launches; for a special case, use `if constexpr` in the template")
        })?;
        let name = &item.0[at];
        let mut params = vec!["const croq::host::Configuration& croq_configuration".to_string()];
        let mut arguments = vec!["croq_configuration".to_string()];
        for (index, list) in signature::lists(item).into_iter().enumerate() {
            let (param, argument) = named(list, index);
            params.push(param);
            arguments.push(argument);
        }
        let params = params.join(", ");
        if item.head().len() == item.0.len() {
            return Ok(format!("{}({params});", spaced(&item.0[..=at])));
        }

        let is_qualified = at > 0 && item.0[at - 1].is("::");
        let qualifiers =
            item.0[..at].rchunks(2).take_while(|pair| is_qualified && pair.len() == 2 && pair[1].is("::"));
        let path = qualifiers.fold(name.text.to_string(), |path, pair| format!("{}::{path}", pair[0].text));
        let entry = format!("{namespace}{path}");
        // The same parameters are those of another arm of a condition that only the compiler can decide.
        let (first, first_params) =
            self.defined.entry(entry.clone()).or_insert((name.clone(), params.clone()));
        if *first_params != params {
            return Err(Diagnostic::new(
                name.span,
                format!("there is already a `__global__` function `{path}`"),
            )
            .note(first.span, "it is first defined")
            .help("a launch finds its kernel by name, so rename one, or make them one template"));
        }
        let (head, spellings) = template_head(item, at)?;
        let instance = spellings.map_or(String::new(), |spellings| format!(", {{{}}}", spellings.join(", ")));
        Ok(format!(
            "{head}({params}) {{ struct croq_kernel {{ static std::string name() {{ return croq::host::kernel_name(\"{entry}\"{instance}); }} }}; \
             croq::host::launch<croq_kernel>({}); }}",
            arguments.join(", ")
        ))
    }
}

/// The name that a parameter declares, if any, with the position at which it stands or would stand.
fn declarator(list: &[Token]) -> (Option<&str>, usize) {
    const KEYWORDS: &str =
        "const volatile __restrict__ __restrict signed unsigned char short int long class typename";
    const PREFIXES: &str = ":: const volatile struct enum __grid_constant__";
    let is_among = |words: &str, token: &Token| -> bool { words.split(' ').any(|word| token.is(word)) };
    let end = list.iter().position(|token| token.is("=") || token.is("[")).unwrap_or(list.len());
    match &list[..end] {
        [ty @ .., before, name]
            if name.kind == Kind::Name
                && !is_among(KEYWORDS, name)
                && !before.is("::")
                && !ty.iter().chain([before]).all(|token| is_among(PREFIXES, token)) =>
        {
            (Some(&name.text), end - 1)
        }
        _ => (None, end),
    }
}

fn is_pack(list: &[Token]) -> bool {
    // Dots in a default, or in the arguments of its type, expand another pack.
    let declaration = list.split(|token| token.is("=")).next().unwrap_or(list);
    let own = declaration.rsplit(|token| token.is(">") || token.is(">>")).next().unwrap_or(declaration);
    own.iter().any(|token| token.is("..."))
}

/// A parameter, with a name if it had none, and the argument that passes it on.
fn named(list: &[Token], index: usize) -> (String, String) {
    let dots = if is_pack(list) { "..." } else { "" };
    match declarator(list) {
        (Some(name), _) => (spaced(list), format!("{name}{dots}")),
        (None, at) => (
            format!("{} croq_{index} {}", spaced(&list[..at]), spaced(&list[at..])),
            format!("croq_{index}{dots}"),
        ),
    }
}

/// A definition up to its name at `at`, with a name for each parameter of its template, and C++ for the spelling of each
/// argument that tells its instances apart. It has none of those unless it is a template.
fn template_head(item: &Item, at: usize) -> Result<(String, Option<Vec<String>>)> {
    let tokens = &item.0[..=at];
    if !tokens[0].is("template") {
        return Ok((spaced(tokens), None));
    }
    let (mut head, mut copied) = (String::new(), 0);
    let mut spellings = Vec::new();
    let mut follows_a_pack = false;
    let mut start = 2;
    for (index, list) in signature::split_list(&tokens[2..]).into_iter().enumerate() {
        let refuse =
            |message: &str, help: &str| -> Diagnostic { Diagnostic::new(list[0].span, message).help(help) };
        if list.iter().any(|token| token.is("__global__")) {
            return Err(refuse("this template parameter has no clear end", "put its default in parentheses"));
        }
        if follows_a_pack {
            return Err(refuse(
                "a `__global__` template cannot have a parameter after a pack",
                "put the pack last",
            ));
        }
        let (name, position) = declarator(list);
        let made = format!("croq_argument_{index}");
        if name.is_none() {
            head += &format!("{} {made} ", spaced(&tokens[copied..start + position]));
            copied = start + position;
        }
        start += list.len() + 1;
        follows_a_pack = is_pack(list);
        let has_any_type = list[..position].iter().any(|token| token.is("auto"));
        spellings.push(format!(
            "croq::host::{}<{}>(){}",
            if has_any_type { "typed_spelling" } else { "spelling" },
            name.unwrap_or(&made),
            if follows_a_pack { "..." } else { "" }
        ));
    }
    Ok((head + &spaced(&tokens[copied..]), Some(spellings)))
}

/// Turns each launch in the host's C++ into a call. It works on the text, so that it finds those in macros too.
pub(crate) fn with_launches_as_calls(text: &str) -> String {
    let tokens = lex(text, 0);
    let is_triple = |at: usize, first: &str, second: &str| -> bool {
        matches!(tokens.get(at..at + 2), Some([a, b]) if a.is(first) && b.is(second) && b.is_joined)
    };
    let mut out = String::new();
    let mut copied = 0;
    for open in (1..tokens.len()).filter(|&at| is_triple(at, "<<", "<") && !tokens[at - 1].is("operator")) {
        let closes = |at: &usize| -> bool {
            is_triple(*at, ">>", ">") && tokens.get(at + 2).is_some_and(|next| next.is("("))
        };
        let close = (open + 2..tokens.len()).take_while(|&at| !tokens[at].is(";")).find(closes);
        let Some(close) = close.filter(|_| tokens[open].span.start >= copied) else { continue };
        let has_arguments = !tokens.get(close + 3).is_some_and(|next| next.is(")"));
        out += &text[copied..tokens[open].span.start];
        out += "(croq::host::Configuration(";
        out += &text[tokens[open + 1].span.end..tokens[close].span.start];
        out += if has_arguments { "), " } else { ")" };
        // Any line break before the parenthesis stays.
        out += &text[tokens[close + 1].span.end..tokens[close + 2].span.start];
        copied = tokens[close + 2].span.end;
    }
    out + &text[copied..]
}

/// The device's part of the program `main`, as plain CUDA. The errors of its directives have been reported already.
pub(crate) fn device_text(
    main: &Source,
    defines: &[(String, String)],
    options: &Options,
    headers: &mut dyn Headers,
) -> String {
    let keywords = KEYWORDS.iter().map(|(word, meaning)| (word.to_string(), meaning.to_string()));
    let defines = keywords.chain(defines.iter().cloned()).collect();
    let options = Options { dialect: Dialect::RawCuda, defines, ..options.clone() };
    let mut sources = Sources::default();
    sources.add(main.clone());
    let Preprocessed { mut tokens, mut edits, .. } =
        preprocess(&mut sources, &options, headers, &mut Vec::new());
    tokens.retain(|token| token.kind != Kind::Doc);
    // The types of the host's API need no prefix on the device, where these would only bring in the prelude's own names.
    let opens_the_api = |item: &Item| -> bool {
        matches!(
            item.names().take(3).collect::<Vec<&str>>()[..],
            ["using", "namespace", "choreo" | "croq" | "utils"]
        )
    };
    let (directives, items): (Vec<Item>, Vec<Item>) =
        flattened(Item::split(&tokens), 0).into_iter().partition(opens_the_api);
    edits.extend(directives.iter().map(|item| (item.span(), Edit::Replace(String::new()))));
    // Only the host's compiler knows which types a template is launched with.
    let has_template =
        items.iter().any(|item| item.0[0].is("template") && item.names().any(|name| name == "__global__"));
    let has_halves = cuda::adapt(&items, |item| has_template && is_plain_type(item), &sources, &mut edits);
    // The host and the other device code have Croqtile's narrow floats, but some of the toolkit's headers bring their own.
    let prelude = match items.iter().any(cuda::needs_toolkit_floats) {
        true => cuda::prelude(has_halves),
        false => cuda::own_prelude(has_halves),
    };
    let text = verbatim::text(&sources, &edits, &options.defines);
    prelude + STANDARD_NAMESPACE + &if has_template { with_integers_of_the_host(&text) } else { text }
}

/// Makes the 64-bit integers `long` in `text` if [`HOST_INTEGERS`] is defined. The prelude and the toolkit's headers keep their own.
fn with_integers_of_the_host(text: &str) -> String {
    let for_each = |line: &dyn Fn(&str, &str) -> String| -> String {
        let lines: String = WIDE_INTEGERS.iter().map(|(name, ty)| line(name, ty) + "\n").collect();
        format!("\n#ifdef {HOST_INTEGERS}\n{lines}#endif\n")
    };
    let rename = for_each(&|name, _| format!("#define {name} croq_{name}"));
    let restore = for_each(&|name, _| format!("#undef {name}"));
    let mut out = for_each(&|name, ty| {
        let using = format!("{{ using ::croq_{name}; }}");
        format!("typedef {ty} croq_{name}; namespace std {using} namespace croq {using}")
    });
    out += &rename;
    // Each directive stands between two line markers.
    let mut marker = "";
    for line in text.split_inclusive('\n') {
        let directive = line.trim_start().strip_prefix('#').unwrap_or_default().trim_start();
        if directive.starts_with("include") {
            out += &format!("{restore}{marker}{line}{rename}");
            continue;
        }
        marker = if directive.starts_with("line") { line } else { marker };
        out += line;
    }
    out + &restore
}

/// Whether it is an enum, or a struct of numbers and pointers to them, and so needs nothing else to be declared.
fn is_plain_type(item: &Item) -> bool {
    const KEYWORDS: &str = "struct enum class const signed unsigned char short int long void size_t";
    let is_plain = |pair: &[Token]| -> bool {
        let word = &*pair[0].text;
        let is_declared = [";", ",", "[", "=", "{", "}", ":"].iter().any(|next| pair[1].is(next));
        let is_sized = word.contains("int") && word.ends_with("_t");
        pair[0].kind != Kind::Name
            || is_declared
            || is_sized
            || Type::from_name(word).is_some()
            || KEYWORDS.split(' ').any(|known| known == word)
    };
    // A name in a value or among the bases could be anything.
    let uses_a_name = |pair: &[Token]| -> bool {
        pair[0].kind == Kind::Punct
            && pair[1].kind == Kind::Name
            && !["{", "}", ";", ",", "*"].iter().any(|mark| pair[0].is(mark))
    };
    let is_definition = match item.head() {
        [keyword, _] | [keyword, _, _] => {
            keyword.is("enum") || (keyword.is("struct") && item.head().len() == 2)
        }
        _ => false,
    };
    is_definition && item.0.windows(2).all(|pair| is_plain(pair) && !uses_a_name(pair))
}

fn flattened(items: Vec<Item>, depth: usize) -> Vec<Item> {
    let each = |item: Item| -> Vec<Item> {
        item.members(depth).map_or_else(|| vec![item.clone()], |members| flattened(members, depth + 1))
    };
    items.into_iter().flat_map(each).collect()
}

/// The text and the plan of one module with these `kernels`, which are C++ names with any template arguments. `text` is
/// [`crate::Program::global_functions`].
pub fn module_of_global_functions(text: &str, kernels: &[String]) -> (String, Plan) {
    let names_long = |kernel: &String| -> bool { lex(kernel, 0).iter().any(|token| token.is("long")) };
    let setting = match cfg!(target_os = "linux") && kernels.iter().any(names_long) {
        true => format!("#define {HOST_INTEGERS}\n"),
        false => String::new(),
    };
    let mut text = format!("{setting}{text}\n#line 1 \"generated\"\n");
    let mut launches = Vec::new();
    for (index, kernel) in kernels.iter().enumerate() {
        // Qualified, so that it is not confused with a name that `using namespace` has brought in.
        text += &format!("#define CROQ_KERNEL_{index} ::{kernel}\n");
        let entry = kernel.split('<').next().unwrap_or(kernel).to_string();
        launches.push(Launch { entry, cluster: 1, ..Launch::default() });
    }
    (text, plan("__global__".to_string(), Dialect::RawCuda, launches))
}
