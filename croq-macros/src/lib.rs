//! The macros of `croqtile`: Rust tokens to source, diagnostics to spans, plans to typed wrappers.
//!
//! Each takes the path of `croqtile` as its first token, from the macro of the same name there.
//!
//! Invariant: nothing here knows how a kernel is lowered.

mod expansion;
mod files;
mod generics;
mod raw_wrapper;
mod root;
mod tokens;
mod wrapper;

use croq_core::plan::Dialect;
use croq_core::{Options, Source};
use expansion::Expansion;
use files::Files;
use proc_macro::TokenStream;
use proc_macro2::{Span, TokenStream as Tokens};
use quote::ToTokens;
use root::with_root;
use syn::parse::{Parse, ParseStream};
use syn::{Ident, LitStr, Token};

/// The body of `croqtile::croq!`.
#[proc_macro]
pub fn croq(input: TokenStream) -> TokenStream {
    with_root(input, |input| inline(input, Dialect::Croqtile))
}

/// The body of `croqtile::include_croq!`.
#[proc_macro]
pub fn include_croq(input: TokenStream) -> TokenStream {
    with_root(input, |input| from_file(input, Dialect::Croqtile))
}

/// The body of `croqtile::raw_cuda!`.
#[proc_macro]
pub fn raw_cuda(input: TokenStream) -> TokenStream {
    with_root(input, |input| inline(input, Dialect::RawCuda))
}

/// The body of `croqtile::raw_cpp!`.
#[proc_macro]
pub fn raw_cpp(input: TokenStream) -> TokenStream {
    with_root(input, |input| inline(input, Dialect::RawCpp))
}

/// The body of `croqtile::include_raw_cuda!`.
#[proc_macro]
pub fn include_raw_cuda(input: TokenStream) -> TokenStream {
    with_root(input, |input| from_file(input, Dialect::RawCuda))
}

/// The body of `croqtile::include_raw_cpp!`.
#[proc_macro]
pub fn include_raw_cpp(input: TokenStream) -> TokenStream {
    with_root(input, |input| from_file(input, Dialect::RawCpp))
}

fn inline(input: TokenStream, dialect: Dialect) -> TokenStream {
    let mut files = Files::new(tokens::origin(&input));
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
    let mut files = Files::new(tokens::origin(&input));
    let Include { path, defines } = syn::parse_macro_input!(input as Include);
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
