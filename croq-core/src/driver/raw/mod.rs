//! Plain CUDA and plain C++. Their compiler gets the text as it was written, and only the signatures are read here.

pub(crate) mod cuda;
pub(crate) mod in_program;
mod signature;

use std::collections::HashMap;

use super::compilation::Compilation;
use crate::base::diagnostic::{Diagnostic, tidied};
use crate::base::source::{Sources, Span};
use crate::base::types::Type;
use crate::codegen::plan::{Body, Executable, Launch, Plan, Signature};
use crate::options::{Dialect, Options};
use crate::syntax::cpp::items::Item;
use crate::syntax::cpp::verbatim;
use crate::syntax::cpp::verbatim::Edit;
use crate::syntax::lex::{Kind, Token};

/// A raw source, which is compiled and loaded as one.
#[derive(Clone, Debug)]
pub struct RawUnit {
    /// What its compiler gets.
    pub text: String,
    /// The plan, which has one launch for each function.
    pub plan: Plan,
    /// The functions that get a wrapper.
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
    /// The parameters, each with its name.
    pub params: Vec<(String, RawKind)>,
}

/// What a parameter takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RawKind {
    /// A number.
    Scalar(Type),
    /// A tensor of any shape.
    Tensor {
        /// The type of the elements, unless any type will do.
        element: Option<Type>,
        /// Whether the elements can be written, because they are not `const`.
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
    /// Where each definition starts, with the position of its function.
    definitions: Vec<(Span, usize)>,
    /// Every item, those in namespaces too.
    items: Vec<Item>,
    errors: Vec<Diagnostic>,
    warnings: Vec<Diagnostic>,
}

pub(crate) fn compile(
    mut tokens: Vec<Token>,
    mut edits: Vec<(Span, Edit)>,
    sources: Sources,
    options: &Options,
    errors: Vec<Diagnostic>,
) -> Compilation {
    let mut reader = Reader { is_cuda: options.dialect == Dialect::RawCuda, errors, ..Reader::default() };
    let mut doc = Vec::new();
    tokens.retain(|token| {
        if token.kind == Kind::Doc {
            doc.push(token.text.to_string());
        } else if !doc.is_empty() {
            reader.docs.insert((token.span.file, token.span.start), std::mem::take(&mut doc));
        }
        token.kind != Kind::Doc
    });
    reader.read(Item::split(&tokens), "", 0);
    let Reader { is_cuda, functions, launches, definitions, items, mut errors, warnings, .. } = reader;
    let prelude = if is_cuda {
        cuda::prelude(cuda::adapt(&items, |_| false, &sources, &mut edits))
    } else {
        String::new()
    };
    // A condition that only the compiler can decide may leave a function out, so each says itself that it is there.
    for group in definitions.chunk_by(|a, b| a.0 == b.0) {
        let defines = group
            .iter()
            .map(|&(_, index)| format!("#define CROQ_KERNEL_{index} {}\n", launches[index].entry));
        edits.push((group[0].0, Edit::Replace(defines.collect())));
    }
    let text = prelude
        + &verbatim::text(&sources, &edits, &options.defines)
        + &signature::assertions(&functions, is_cuda, &sources);
    if functions.is_empty() && errors.is_empty() {
        let wanted = if is_cuda { "is `__global__`" } else { "takes a `croq::Tensor`" };
        let place = tokens.first().map_or(Span::default(), |first| first.span);
        errors.push(Diagnostic::new(
            place,
            format!("no plain function here {wanted}, so there is nothing to call"),
        ));
    }
    let name = functions.first().map(|first| first.name.clone()).unwrap_or_default();
    let raw = Some(RawUnit { text, plan: plan(name, options.dialect, launches), functions });
    let printed = String::new();
    let errors = tidied(errors, &sources);
    Compilation {
        sources,
        functions: Vec::new(),
        failed: Vec::new(),
        raw,
        program: None,
        errors,
        warnings,
        remarks: Vec::new(),
        ir: String::new(),
        printed,
    }
}

fn plan(name: String, dialect: Dialect, launches: Vec<Launch>) -> Plan {
    Plan {
        signature: Signature { name, dialect, is_unsafe: true, ..Signature::default() },
        body: Body::Executable(Executable { launches, ..Executable::default() }),
    }
}

impl Reader {
    fn read(&mut self, items: Vec<Item>, namespace: &str, depth: usize) {
        for item in items {
            if let Some(members) = item.members(depth) {
                self.read(members, &item.inner_namespace(namespace), depth + 1);
                continue;
            }
            self.aliases.learn(&item);
            let is_callable = if self.is_cuda {
                item.head().iter().any(|token| token.is("__global__"))
            } else {
                signature::takes_a_tensor(&item)
            };
            if let Some(name) =
                signature::name(&item).filter(|_| is_callable && item.head().len() < item.0.len())
            {
                let outcome = self.function(&item, name, namespace);
                self.errors.extend(outcome.err());
            }
            self.items.push(item);
        }
    }

    /// Notes a function that Rust is to call.
    fn function(&mut self, item: &Item, name: &Token, namespace: &str) -> Result<(), Diagnostic> {
        if item.0[0].is("template") {
            let warning =
                Diagnostic::new(name.span, format!("`{}` is a template, so it gets no wrapper", name.text));
            self.warnings.extend(self.is_cuda.then(|| {
                warning.help("make it a `__device__` function, and call that from a plain `__global__` one")
            }));
            return Ok(());
        }
        let params = signature::params(item, &self.aliases)?;
        let entry = format!("{namespace}{}", name.text);
        let kinds =
            |params: &[(String, RawKind)]| -> Vec<RawKind> { params.iter().map(|(_, kind)| *kind).collect() };
        let known = self.functions.iter().position(|known| *known.name == *name.text);
        self.definitions.push((
            Span { end: item.0[0].span.start, ..item.0[0].span },
            known.unwrap_or(self.functions.len()),
        ));
        match known.map(|at| (&self.functions[at], &self.launches[at])) {
            // The arms of a condition that only the compiler can decide.
            Some((first, launch)) if launch.entry == entry && kinds(&first.params) == kinds(&params) => {
                Ok(())
            }
            Some((first, _)) => {
                Err(Diagnostic::new(name.span, format!("there is already a function `{}`", name.text))
                    .note(first.span, "it is first defined")
                    .help("Rust has no overloads, so rename one"))
            }
            None => {
                let doc =
                    self.docs.get(&(item.0[0].span.file, item.0[0].span.start)).cloned().unwrap_or_default();
                self.functions.push(RawFunction {
                    name: name.text.to_string(),
                    span: name.span,
                    doc,
                    params,
                });
                self.launches.push(Launch { entry, cluster: 1, ..Launch::default() });
                Ok(())
            }
        }
    }
}

fn spelled(tokens: &[Token]) -> String {
    tokens.iter().map(|token| &*token.text).collect::<Vec<&str>>().join(" ")
}
