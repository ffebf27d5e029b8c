//! The texts of a whole source: its C++ for the host, and all its kernels as one.

use std::collections::BTreeMap;

use super::compilation::Function;
use super::raw::cuda::needs_toolkit_floats;
use super::raw::in_program::{Stubs, with_launches_as_calls};
use crate::base::diagnostic::Diagnostic;
use crate::base::source::{Sources, Span};
use crate::base::types::Type;
use crate::codegen::cuda::print;
use crate::codegen::cuda::print::KERNELS_MARKER;
use crate::codegen::cuda::tree::{Needs, Section};
use crate::codegen::plan::{Param, Plan, Returned, Signature, Tensor, Value};
use crate::options::Options;
use crate::syntax::ast;
use crate::syntax::ast::StmtKind;
use crate::syntax::cpp::items::{Item, device_code};
use crate::syntax::cpp::verbatim;
use crate::syntax::cpp::verbatim::Edit;
use crate::syntax::lex::{Kind, Token, spaced};
use crate::target::Target;

/// The prelude's narrow floats, which a host shares with its kernels.
pub const HOST_FLOATS: &str = concat!(
    include_str!("../codegen/cuda/prelude/narrow_floats.cuh"),
    include_str!("../codegen/cuda/prelude/half_types.cuh")
);

/// What the command needs of a source beside its functions.
#[derive(Clone, Debug)]
pub struct Program {
    /// The C++ for the host. In it, each `__co__` function is a call of `croq::host::call` with the function's
    /// position.
    pub host: String,
    /// Whether the host's C++ has a `main`.
    pub has_main: bool,
    /// Every kernel, after one prelude.
    pub kernels: String,
    /// Its `__global__` functions and the other device code as plain CUDA, if it has any such function.
    pub global_functions: Option<String>,
    /// The source with its macros expanded, if it is taken no further.
    pub preprocessed: Option<String>,
}

/// The macros that the host's C++ starts with: those from outside, and those of the target if the source uses any.
pub(crate) fn host_defines(options: &Options, reads_target: bool) -> Vec<(String, String)> {
    let is_given = |name: &str| -> bool { options.defines.iter().any(|(given, _)| given == name) };
    let constants = options.target.constants().filter(|(name, _)| reads_target && !is_given(name));
    let spelled = constants.map(|(name, value)| (name.to_string(), value.to_string()));
    spelled.chain(options.defines.iter().cloned()).collect()
}

/// It leaves the text of the `__global__` functions empty.
pub(crate) fn assemble(
    program: &ast::Program,
    functions: &[Function],
    mut edits: Vec<(Span, Edit)>,
    numbers: &[(Token, String)],
    sources: &Sources,
    defines: &[(String, String)],
    errors: &mut Vec<Diagnostic>,
) -> Program {
    // One use of a macro may give several.
    for together in program.functions.chunk_by(|a, b| a[0].span == b[0].span) {
        let span = together[0][0].span;
        let mut text = String::new();
        for written in together.iter().map(|instances| &instances[0]) {
            for (index, Function { plan, .. }) in functions
                .iter()
                .enumerate()
                .filter(|(_, function)| function.plan.signature.name == written.name.text)
            {
                text += &(stub(written, &plan.signature, index)
                    + &agreement(
                        span,
                        &format!("`{}`", written.name.text),
                        &plan.signature.values,
                        numbers,
                        sources,
                    ));
            }
        }
        edits.push((span, Edit::Replace(text)));
    }
    edits.extend(program.tables.iter().map(|span| (*span, Edit::Replace(String::new()))));
    let mut inline_spans = program.inline_spans.clone();
    inline_spans.dedup();
    // A macro may give both kinds of function, and its use has then been replaced already.
    inline_spans.retain(|span| program.functions.iter().all(|instances| instances[0].span != *span));
    for span in inline_spans {
        let text = agreement(span, "an inline function", &[], numbers, sources);
        edits.push((span, Edit::Replace(text)));
    }
    let mut host = HostEdits { edits, errors, stubs: Stubs::default() };
    host.edit_all(&program.cpp, "", 0);
    Program {
        host: with_launches_as_calls(&verbatim::text(sources, &host.edits, defines)),
        global_functions: (!host.stubs.is_empty()).then(String::new),
        has_main: program.host_functions.iter().any(|name| name.text == "main"),
        kernels: kernels(functions, &program.items, sources),
        preprocessed: None,
    }
}

/// Requires that the host's macros are those of the function at `span`. They can differ, since only the host's
/// compiler reads headers in angle brackets and has all its own macros.
fn agreement(
    span: Span,
    function: &str,
    values: &[Value],
    numbers: &[(Token, String)],
    sources: &Sources,
) -> String {
    const ADVICE: &str =
        "kernels see only `-D` and the headers that are included with quotes, so define it there";
    let is_inside = |token: &Token| -> bool {
        token.span.file == span.file && (span.start..span.end).contains(&token.span.start)
    };
    let is_redefined = |name: &str| -> bool {
        ["define", "undef"].iter().any(|word| sources.text(span).contains(&format!("{word} {name}")))
    };
    let used: BTreeMap<&str, &String> = numbers
        .iter()
        .filter(|(token, _)| is_inside(token))
        .map(|(token, value)| (&*token.text, value))
        .collect();
    let marker = sources.line_marker(span);
    let macros = used.iter().filter(|(name, _)| !is_redefined(name)).map(|(name, value)| {
        format!("{marker}static_assert(croq::host::is_spelled(CROQ_SPELLING({name}), \"{value}\"), \"`{name}` is {value} in {function}, but not for the host; {ADVICE}\");\n")
    });
    let extents = values.iter().filter(|value| value.axis.is_some()).map(|Value { name, .. }| {
        format!("#ifdef {name}\n{marker}static_assert(false, \"`{name}` is a run-time extent in {function}, but a macro for the host; {ADVICE}\");\n#endif\n")
    });
    std::iter::once("\n".to_string()).chain(macros).chain(extents).chain([marker.clone()]).collect()
}

/// Takes the device's code out of the host's C++.
struct HostEdits<'a> {
    edits: Vec<(Span, Edit)>,
    errors: &'a mut Vec<Diagnostic>,
    stubs: Stubs,
}

fn head_has(item: &Item, words: &[&str]) -> bool {
    item.head().iter().any(|token| words.iter().any(|word| token.is(word)))
}

fn is_global(item: &Item) -> bool {
    head_has(item, &["__global__"])
}

fn is_only_for_the_device(item: &Item) -> bool {
    let is_marked = head_has(item, &["__device__", "__co_device__", "__constant__", "__shared__"]);
    (is_marked && !head_has(item, &["__host__"])) || item.is_toolkit_header() || needs_toolkit_floats(item)
}

impl HostEdits<'_> {
    fn remove(&mut self, span: Span) {
        self.edits.push((span, Edit::Replace(String::new())));
    }

    fn edit_all(&mut self, items: &[Item], namespace: &str, depth: usize) {
        // One use of a macro may give several.
        for together in items.chunk_by(|a, b| a.span() == b.span()) {
            if !together.iter().any(is_global) {
                together.iter().for_each(|item| self.edit(item, namespace, depth));
                continue;
            }
            let mut text = String::new();
            for item in together.iter().filter(|item| is_global(item) || !is_only_for_the_device(item)) {
                match if is_global(item) { self.stubs.stub(item, namespace) } else { Ok(spaced(&item.0)) } {
                    Ok(own) => text += &own,
                    Err(error) => self.errors.push(error),
                }
            }
            self.edits.push((together[0].span(), Edit::Replace(text)));
        }
    }

    fn edit(&mut self, item: &Item, namespace: &str, depth: usize) {
        let head = item.head();
        match item.members(depth) {
            // The host keeps its types and constants.
            Some(members) if head_has(item, &["__cok__"]) => {
                self.remove(head[0].span.to(item.0[head.len()].span));
                self.remove(item.0[item.0.len() - 1].span);
                for member in members {
                    if is_global(&member) {
                        self.edit_all(&[member], namespace, depth + 1);
                    } else if member.is_device_code() || !member.is_neutral() {
                        self.remove(member.span());
                    }
                }
            }
            Some(members) => self.edit_all(&members, &item.inner_namespace(namespace), depth + 1),
            None if is_only_for_the_device(item) => self.remove(item.span()),
            None => self.edit_all(&item.class_members(depth).unwrap_or_default(), namespace, depth + 1),
        }
    }
}

fn cpp_type(ty: Type) -> String {
    if ty == Type::Bool { ty.to_string() } else { format!("choreo::{ty}") }
}

/// The C++ function that stands for a `__co__` function, on one line.
fn stub(function: &ast::Function, signature: &Signature, index: usize) -> String {
    let tensor = |kind: &str, tensor: &Tensor| -> String {
        format!("choreo::spanned_{kind}<{}, {}>", cpp_type(tensor.element), tensor.shape.len())
    };
    let result_type = |result: &Returned| -> String {
        if result.is_scalar { cpp_type(result.tensor.element) } else { tensor("data", &result.tensor) }
    };
    let result = match &signature.results[..] {
        [] => "void".to_string(),
        [only] => result_type(only),
        several => {
            format!("std::tuple<{}>", several.iter().map(result_type).collect::<Vec<String>>().join(", "))
        }
    };
    let mut params = Vec::new();
    let mut arguments = Vec::new();
    for (at, (param, written)) in signature.params.iter().zip(&function.params).enumerate() {
        params.push(match param {
            Param::Tensor(index) => {
                format!("const {}& croq_{at}", tensor("view", &signature.tensors[*index]))
            }
            Param::Scalar(_, ty) => format!("{} croq_{at}", cpp_type(*ty)),
            Param::Stream(_) => format!("cudaStream_t croq_{at}"),
        });
        arguments
            .push(format!("croq::host::Argument(croq_{at}, {})", written.is_reference || written.is_global));
    }
    let is_async = function.body.iter().any(|stmt| {
        stmt.any_inlined(&mut |stmt| matches!(&stmt.kind, StmtKind::Parallel(parallel) if parallel.is_async))
    });
    let params = params.join(", ");
    let arguments = arguments.join(", ");
    format!(
        "{result} {}({params}) {{ return croq::host::call<{result}>({index}, {}, {{{arguments}}}); }} ",
        signature.name, !is_async
    )
}

fn kernels(functions: &[Function], items: &[Item], sources: &Sources) -> String {
    let mut all = Needs::default();
    let mut text = String::new();
    for Function { cuda, plan, needs, instance, .. } in functions {
        all.sections.extend(&needs.sections);
        all.instructions.extend(&needs.instructions);
        all.raw_names.extend(needs.raw_names.iter().cloned());
        let remarks: String =
            cuda.split_inclusive('\n').take_while(|line| line.starts_with("// This is")).collect();
        let own = cuda.rsplit_once(KERNELS_MARKER).map_or("", |(_, own)| own);
        let name = instance.iter().fold(plan.signature.name.clone(), |name, (_, ty)| format!("{name}_{ty}"));
        let own = own
            .trim_start()
            .replace(&format!("\n{}_kernel", plan.signature.name), &format!("\n{name}_kernel"));
        text += &format!("\n{remarks}{}", where_it_runs(&own, plan));
    }
    let device_code = if all.sections.contains(&Section::DeviceCode) {
        device_code(items, &mut all.raw_names, sources)
    } else {
        String::new()
    };
    print::head(&all, &device_code) + text.trim_start()
}

/// A compiler may go over the text once for each of several architectures, and only some can have these kernels.
fn where_it_runs(kernels: &str, plan: &Plan) -> String {
    let name = &plan.signature.name;
    let features = plan.body.features();
    let test = match features.oldest().capability {
        oldest if !features.are_inherited() => format!("defined(__CUDA_ARCH_FEAT_SM{oldest}_ALL)"),
        oldest if oldest > Target::OLDEST.capability => format!("__CUDA_ARCH__ >= {oldest}0"),
        _ => return kernels.to_string(),
    };
    format!(
        "#if !defined(__CUDA_ARCH__) || {test}\n{kernels}#else\n#warning \"`{name}` is left out of a pass, since it needs {features}\"\n#endif\n"
    )
}

/// Tokens as text, with their own line breaks, and indented by their braces.
pub(crate) fn spelled(tokens: &[Token]) -> String {
    let mut text: String = String::new();
    let mut depth: usize = 0;
    for token in tokens {
        depth = depth.saturating_sub(token.is("}").into());
        if token.starts_line && !text.is_empty() {
            text += &format!("\n{}", "  ".repeat(depth.min(40)));
        } else if !token.is_joined && !text.is_empty() {
            text.push(' ');
        }
        text.extend([if token.kind == Kind::Doc { "/// " } else { "" }, token.text.trim_start()]);
        depth += usize::from(token.is("{"));
    }
    text + "\n"
}
