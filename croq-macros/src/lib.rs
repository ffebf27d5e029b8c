//! The macros of `croqtile`: Rust tokens to source, diagnostics to spans, plans to typed wrappers.
//!
//! Invariant: nothing here knows how a kernel is lowered.

mod files;
mod raw;
mod tokens;
mod wrapper;

use croq_core::plan::Dialect;
use croq_core::{Compilation, Diagnostic, Options, Source};
use files::Files;
use proc_macro::TokenStream;
use proc_macro2::{Span, TokenStream as Tokens};
use quote::ToTokens;
use syn::parse::{Parse, ParseStream};
use syn::{Ident, LitStr, Token};

/// Compiles `__co__` functions, and defines a typed wrapper for each.
///
/// It takes Croqtile as Rust tokens, or verbatim as one string literal.
#[proc_macro]
pub fn croq(input: TokenStream) -> TokenStream {
    inline(input, Dialect::Croqtile)
}

/// Compiles the `__co__` functions of a file, and defines a public typed wrapper for each.
///
/// The path is relative to the crate's manifest. `NAME = value` pairs after it act as `-D` does,
/// and win over the file's own `#define`s. Host C++ in the file is left out.
#[proc_macro]
pub fn include_croq(input: TokenStream) -> TokenStream {
    from_file(input, Dialect::Croqtile)
}

/// Defines a public `unsafe` wrapper for each `__global__` function of plain CUDA, given as tokens or as one string.
///
/// A wrapper takes a `LaunchConfig`, then a tensor for each pointer and a number for each number. A pointer to `const`
/// is an input, and any other an output.
#[proc_macro]
pub fn raw_cuda(input: TokenStream) -> TokenStream {
    inline(input, Dialect::RawCuda)
}

/// Defines a public `unsafe` wrapper for each function of plain C++ that takes a `croq::Tensor`. It runs on the CPU.
///
/// A `const` tensor is an input, and any other an output. The source is tokens, or one string.
#[proc_macro]
pub fn raw_cpp(input: TokenStream) -> TokenStream {
    inline(input, Dialect::RawCpp)
}

/// As [`raw_cuda!`], from a file that is named as for [`include_croq!`]. Host functions in it are left out.
#[proc_macro]
pub fn include_raw_cuda(input: TokenStream) -> TokenStream {
    from_file(input, Dialect::RawCuda)
}

/// As [`raw_cpp!`], from a file that is named as for [`include_croq!`].
#[proc_macro]
pub fn include_raw_cpp(input: TokenStream) -> TokenStream {
    from_file(input, Dialect::RawCpp)
}

fn inline(input: TokenStream, dialect: Dialect) -> TokenStream {
    let (mut files, options) = (Files::new(), Options { dialect, ..macro_options() });
    let expansion = match syn::parse::<LitStr>(input.clone()) {
        Ok(literal) => {
            let start = literal.span().unwrap();
            let source = Source::new(start.file(), literal.value()).numbered(vec![start.line()]);
            let compilation = croq_core::compile(source, &options, &mut files);
            expand(&compilation, "", &|_| None, literal.span())
        }
        Err(_) => {
            let (source, spans) = tokens::to_source(input);
            let compilation = croq_core::compile(source, &options, &mut files);
            expand(&compilation, "", &|span| spans.find(span), Span::call_site())
        }
    };
    [expansion, files.dependencies()].into_iter().collect::<Tokens>().into()
}

fn from_file(input: TokenStream, dialect: Dialect) -> TokenStream {
    let Include { path, defines } = syn::parse_macro_input!(input as Include);
    let mut files = Files::new();
    let expansion = files.read_main(&path.value()).and_then(|source| {
        let compilation = croq_core::compile(
            source,
            &Options { defines, dialect, skips_host_code: true, ..macro_options() },
            &mut files,
        );
        if compilation.functions.is_empty() && compilation.raw.is_none() && compilation.errors.is_empty() {
            return Err(format!("`{}` has no `__co__` function", path.value()));
        }
        Ok(expand(&compilation, "pub", &|_| None, path.span()))
    });
    let expansion =
        expansion.unwrap_or_else(|message| syn::Error::new(path.span(), message).into_compile_error());
    [expansion, files.dependencies()].into_iter().collect::<Tokens>().into()
}

struct Include {
    path: LitStr,
    defines: Vec<(String, String)>,
}

impl Parse for Include {
    fn parse(input: ParseStream<'_>) -> syn::Result<Include> {
        let (path, mut defines) = (input.parse()?, Vec::new());
        while !input.is_empty() {
            input.parse::<Token![,]>()?;
            let Some(name) = (!input.is_empty()).then(|| input.parse::<Ident>()).transpose()? else { break };
            let mut value = Tokens::new();
            if input.parse::<Option<Token![=]>>()?.is_none() {
                proc_macro2::Literal::u8_unsuffixed(1).to_tokens(&mut value);
            } else {
                while !input.is_empty() && !input.peek(Token![,]) {
                    input.parse::<proc_macro2::TokenTree>()?.to_tokens(&mut value);
                }
            }
            defines.push((name.to_string(), tokens::to_source(value.into()).0.text));
        }
        Ok(Include { path, defines })
    }
}

/// The wrappers and the errors. `locate` gives the first and last Rust token of a span, if it has
/// any; what has none is reported at `whole`, with a snippet.
fn expand(
    compilation: &Compilation,
    default_visibility: &str,
    locate: &dyn Fn(croq_core::Span) -> Option<[Span; 2]>,
    whole: Span,
) -> Tokens {
    eprint!("{}", compilation.printed);
    let report = |error: &Diagnostic| -> Tokens {
        let error = match locate(error.span) {
            Some(ends) => syn::Error::new_spanned(
                ends.map(|span| Ident::new("_", span))
                    .iter()
                    .flat_map(Ident::to_token_stream)
                    .collect::<Tokens>(),
                error.summary(&compilation.sources),
            ),
            None => syn::Error::new(whole, error.render(&compilation.sources)),
        };
        error.into_compile_error()
    };
    let place = |span: croq_core::Span| -> Span { locate(span).map_or(whole, |[first, _]| first) };
    let outlined = compilation
        .failed
        .iter()
        .map(|outline| &outline.instances[..])
        .filter(|instances| !instances.is_empty());
    let wrappers = compilation
        .functions
        .chunk_by(|a, b| a.plan.signature.name == b.plan.signature.name)
        .chain(outlined)
        .map(|instances| {
            wrapper::wrapper(instances, default_visibility, place(instances[0].span))
                .unwrap_or_else(syn::Error::into_compile_error)
        });
    let unknown = compilation.failed.iter().filter(|outline| outline.instances.is_empty());
    let stand_ins = unknown.zip(compilation.errors.iter().take(1).cycle()).map(|(outline, error)| {
        wrapper::stand_in(outline, default_visibility, place(outline.span), &report(error))
    });
    // A macro has no way to warn but to use something that is deprecated.
    let warn = |warning: &Diagnostic| -> Tokens {
        let (span, note) = match locate(warning.span) {
            Some([first, _]) => (first, warning.summary(&compilation.sources)),
            None => (whole, warning.render(&compilation.sources)),
        };
        let name = Ident::new("CROQ_WARNING", span);
        quote::quote!(const _: () = { #[deprecated(note = #note)] const #name: () = (); #name };)
    };
    compilation
        .errors
        .iter()
        .map(report)
        .chain(compilation.warnings.iter().map(warn))
        .chain(wrappers)
        .chain(stand_ins)
        .chain(compilation.raw.iter().flat_map(|unit| raw::wrappers(unit, &place)))
        .collect()
}

/// Cargo builds macros with debug assertions, and users should not wait for the validator.
fn macro_options() -> Options {
    Options { validates_ir: false, ..Options::default() }
}
