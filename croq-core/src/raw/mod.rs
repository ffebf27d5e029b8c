//! Plain CUDA and plain C++. Only the signatures of their functions are read.

mod signature;

use std::collections::{BTreeSet, HashMap};

use crate::code::Section;
use crate::diagnostic::{Diagnostic, tidied};
use crate::plan::{Dialect, Launch, Plan, Type};
use crate::source::{Sources, Span};
use crate::syntax::lex::{Kind, Token};
use crate::syntax::passthrough::{Item, device_code, needs_half_types};
use crate::syntax::verbatim::{self, Edit};
use crate::{Compilation, Options, emit};

/// What a GPU needs instead of the prelude, since NVRTC has no standard headers.
const STANDARD_NAMES: &str = include_str!("../emit/prelude/standard_names.cuh");
const LIMITS: &str = include_str!("../emit/prelude/limits.cuh");

/// A raw source, which is compiled and loaded as one.
#[derive(Clone, Debug)]
pub struct RawUnit {
    /// What its compiler gets.
    pub text: String,
    /// It has a launch for each function.
    pub plan: Plan,
    /// Those that get a wrapper.
    pub functions: Vec<RawFunction>,
}

/// What a signature says.
#[derive(Clone, Debug)]
pub struct RawFunction {
    /// Its name, without its namespaces.
    pub name: String,
    /// Where that stands.
    pub span: Span,
    /// The lines of its doc comment.
    pub doc: Vec<String>,
    /// Each with its name.
    pub params: Vec<(String, RawKind)>,
}

/// What a parameter takes.
#[derive(Clone, Copy, Debug)]
pub enum RawKind {
    /// A number.
    Scalar(Type),
    /// A tensor of any shape.
    Tensor {
        /// Its elements, unless any will do.
        element: Option<Type>,
        /// It is not `const`.
        is_mutable: bool,
    },
}

#[derive(Default)]
struct Reader {
    is_cuda: bool,
    /// The doc comments before each token, by its file and offset.
    docs: HashMap<(usize, usize), Vec<String>>,
    aliases: signature::Aliases,
    functions: Vec<RawFunction>,
    launches: Vec<Launch>,
    /// What the device gets.
    kept: Vec<Item>,
    errors: Vec<Diagnostic>,
    warnings: Vec<Diagnostic>,
}

pub(crate) fn compile(
    mut tokens: Vec<Token>,
    edits: &[(Span, Edit)],
    sources: Sources,
    options: &Options,
    errors: Vec<Diagnostic>,
) -> Compilation {
    let (mut reader, mut doc) =
        (Reader { is_cuda: options.dialect == Dialect::RawCuda, errors, ..Reader::default() }, Vec::new());
    tokens.retain(|token| {
        if token.kind == Kind::Doc {
            doc.push(token.text.to_string());
        } else if !doc.is_empty() {
            reader.docs.insert((token.span.file, token.span.start), std::mem::take(&mut doc));
        }
        token.kind != Kind::Doc
    });
    reader.read(Item::split(&tokens), "", 0);
    let text = if reader.is_cuda {
        cuda_text(&reader.kept, &sources)
    } else {
        verbatim::text(&sources, edits, &options.defines)
    };
    let Reader { functions, launches, mut errors, warnings, .. } = reader;
    if functions.is_empty() && errors.is_empty() {
        let wanted =
            if options.dialect == Dialect::RawCuda { "is `__global__`" } else { "takes a `croq::Tensor`" };
        let place = tokens.first().map_or(Span::default(), |first| first.span);
        errors.push(Diagnostic::new(
            place,
            format!("no plain function here {wanted}, so there is nothing to call"),
        ));
    }
    let name = functions.first().map(|first| first.name.clone()).unwrap_or_default();
    let plan = Plan { name, dialect: options.dialect, launches, is_unsafe: true, ..Plan::default() };
    let (raw, printed) = (Some(RawUnit { text, plan, functions }), String::new());
    Compilation {
        sources,
        functions: Vec::new(),
        outlines: Vec::new(),
        raw,
        program: None,
        errors: tidied(errors),
        warnings,
        printed,
    }
}

/// A GPU gets the toolkit's own narrow floats if it has them. The prelude stands in elsewhere.
fn cuda_text(items: &[Item], sources: &Sources) -> String {
    let mut used: BTreeSet<String> =
        items.iter().filter(|item| !item.is_neutral()).flat_map(Item::names).map(String::from).collect();
    let code = device_code(items, &mut used, sources);
    let has_halves = used.contains("half") || needs_half_types(items, &used);
    let sections = [Section::NarrowFloats, Section::DeviceCode]
        .into_iter()
        .chain(has_halves.then_some(Section::HalfTypes));
    let (test, headers) = match has_halves {
        true => (
            " || !__has_include(<cuda_fp16.h>)",
            "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n#include <cuda_fp8.h>\n",
        ),
        false => ("", ""),
    };
    let prelude = emit::prelude(sections);
    format!(
        "#if defined(CROQ_CPU){test}\n#define index_t croq_index_t\n{prelude}#undef index_t\n#else\n{headers}{STANDARD_NAMES}#endif\n{LIMITS}{code}\n"
    )
}

impl Reader {
    fn read(&mut self, items: Vec<Item>, namespace: &str, depth: usize) {
        const MAX_NESTING: usize = 64;
        for item in items {
            if let Some(members) = item.members().filter(|_| depth < MAX_NESTING) {
                let head = item.head();
                let names = head
                    .iter()
                    .skip_while(|token| !token.is("namespace"))
                    .skip(1)
                    .filter(|token| token.kind == Kind::Name);
                let inner = names.fold(namespace.to_string(), |path, name| format!("{path}{}::", name.text));
                self.kept.push(Item(item.0[..=head.len()].to_vec()));
                self.read(members, &inner, depth + 1);
                self.kept.extend(
                    item.0.iter().rfind(|token| token.is("}")).map(|close| Item(vec![close.clone()])),
                );
                continue;
            }
            self.aliases.learn(&item);
            let is_global = item.head().iter().any(|token| token.is("__global__"));
            let is_callable = if self.is_cuda { is_global } else { signature::takes_a_tensor(&item) };
            let is_plain = is_callable && self.function(&item, namespace);
            let is_using = item.0[0].is("using") && !item.names().any(|name| name == "std");
            if is_plain {
                self.kept.push(with_dynamic_shared(with_plain_name(item)));
            } else if is_global
                || item.is_device_code()
                || item.names().any(|name| name == "__shared__" || name == "__constant__")
            {
                self.kept.push(with_dynamic_shared(item));
            } else if is_using && item.names().any(|name| name == "namespace") {
                // It declares no name, so it would be taken for unused.
                self.kept.push(Item(vec![as_one(&item.0)]));
            } else if item.is_neutral()
                || item.is_arch_test()
                || item.is_toolkit_header()
                || item.includes_one_of(&["mma.h", "cub/"])
                || item.0[0].is("constexpr")
            {
                self.kept.push(item);
            }
        }
    }

    /// Notes a function that Rust is to call, and says whether it can be.
    fn function(&mut self, item: &Item, namespace: &str) -> bool {
        let Some(name) = signature::name(item) else { return false };
        if item.0[0].is("template") {
            let warning =
                Diagnostic::new(name.span, format!("`{}` is a template, so it gets no wrapper", name.text));
            self.warnings.extend(self.is_cuda.then(|| {
                warning.help("make it a `__device__` function, and call that from a plain `__global__` one")
            }));
            return false;
        }
        if !item.0.iter().any(|token| token.is("{")) {
            return true;
        }
        let params = match self.functions.iter().find(|known| *known.name == *name.text) {
            Some(first) => {
                Err(Diagnostic::new(name.span, format!("there is already a function `{}`", name.text))
                    .note(first.span, "it is first defined")
                    .help("Rust has no overloads, so rename one"))
            }
            None => signature::params(item, &self.aliases),
        };
        match params {
            Ok(params) => {
                let doc =
                    self.docs.get(&(item.0[0].span.file, item.0[0].span.start)).cloned().unwrap_or_default();
                self.functions.push(RawFunction {
                    name: name.text.to_string(),
                    span: name.span,
                    doc,
                    params,
                });
                self.launches.push(Launch {
                    entry: format!("{namespace}{}", name.text),
                    cluster: 1,
                    ..Launch::default()
                });
            }
            Err(error) => self.errors.push(error),
        }
        true
    }
}

fn spelled(tokens: &[Token]) -> String {
    tokens.iter().map(|token| &*token.text).collect::<Vec<&str>>().join(" ")
}

/// One token that stands for all of `tokens`.
fn as_one(tokens: &[Token]) -> Token {
    Token { kind: Kind::Punct, text: spelled(tokens).into(), ..tokens[0].clone() }
}

/// With C's linkage, so that the driver finds it by its name.
fn with_plain_name(Item(tokens): Item) -> Item {
    let is_linkage = |token: &Token| -> bool {
        token.kind == Kind::Text || ["extern", "static", "inline"].iter().any(|word| token.is(word))
    };
    let (head, rest) = tokens.split_at(tokens.iter().position(|token| token.is("(")).unwrap_or(0));
    let linkage = Token { kind: Kind::Punct, text: "extern \"C\" ".into(), ..tokens[0].clone() };
    Item(
        [linkage]
            .into_iter()
            .chain(head.iter().filter(|token| !is_linkage(token)).chain(rest).cloned())
            .collect(),
    )
}

/// Gives each `extern __shared__ T name[];` a form for the CPU, where that memory is not at a fixed address.
fn with_dynamic_shared(Item(tokens): Item) -> Item {
    let (mut out, mut rest): (Vec<Token>, &[Token]) = (Vec::new(), &tokens);
    while let [first, others @ ..] = rest {
        let length = if first.is("extern") { rest.iter().position(|token| token.is(";")) } else { None };
        let statement =
            length.map(|length| &rest[..length]).filter(|all| all.iter().any(|token| token.is("__shared__")));
        let Some(all @ [head @ .., name, _, _]) = statement else {
            out.push(first.clone());
            rest = others;
            continue;
        };
        // An alignment ends in a parenthesis.
        let words = head.rsplit(|token| token.is(")")).next().unwrap_or_default().iter();
        let element = spelled(
            &words
                .filter(|token| !token.is("extern") && !token.is("__shared__"))
                .cloned()
                .collect::<Vec<Token>>(),
        );
        let on_cpu = match out.is_empty() {
            true => format!("croq::model::Dynamic<{element}> {}", name.text),
            false => format!("auto* const {} = ({element}*)croq::shared_memory()", name.text),
        };
        let text = format!("#ifdef CROQ_CPU\n{on_cpu};\n#else\n{};\n#endif", spelled(all));
        out.push(Token { kind: Kind::Directive, text: text.into(), ..first.clone() });
        rest = &rest[all.len() + 1..];
    }
    Item(out)
}
