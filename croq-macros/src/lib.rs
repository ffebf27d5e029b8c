//! The macros of `croqtile`: Rust tokens to source, diagnostics to spans, plans to typed wrappers.
//!
//! Invariant: nothing here knows how a kernel is lowered.

mod expansion;
mod files;
mod generics;
mod raw_wrapper;
mod tokens;
mod wrapper;

use croq_core::plan::Dialect;
use croq_core::{Options, Source};
use expansion::Expansion;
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
    let mut files = Files::new();
    let options = Options { dialect, ..macro_options() };
    let expansion = match syn::parse::<LitStr>(input.clone()) {
        Ok(literal) => {
            let start = literal.span().unwrap();
            let source = Source::new(start.file(), literal.value()).numbered(vec![start.line()]);
            let compilation = croq_core::compile(source, &options, &mut files);
            Expansion { compilation: &compilation, spans: None, whole: literal.span() }.tokens("")
        }
        Err(_) => {
            let (source, spans) = tokens::to_source(input);
            let compilation = croq_core::compile(source, &options, &mut files);
            Expansion { compilation: &compilation, spans: Some(&spans), whole: Span::call_site() }.tokens("")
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
        Ok(Expansion { compilation: &compilation, spans: None, whole: path.span() }.tokens("pub"))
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
        let path = input.parse()?;
        let mut defines = Vec::new();
        while !input.is_empty() {
            input.parse::<Token![,]>()?;
            if input.is_empty() {
                break;
            }
            let name: Ident = input.parse()?;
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

/// Cargo builds macros with debug assertions, and users should not wait for the validator.
fn macro_options() -> Options {
    Options { validates_ir: false, ..Options::default() }
}
