//! Turns what the compiler gives back into Rust items: errors, warnings and wrappers.

use croq_core::{Compilation, Diagnostic, Function};
use proc_macro2::{Ident, Span, TokenStream};
use quote::quote;

use crate::tokens::Spans;
use crate::{raw_wrapper, wrapper};

/// A compilation, with the Rust spans to report it at.
pub(crate) struct Expansion<'a> {
    pub compilation: &'a Compilation,
    /// The tokens that the source was made of, unless it is a string or a file.
    pub spans: Option<&'a Spans>,
    /// What has no tokens of its own is reported here, with a snippet.
    pub whole: Span,
}

impl Expansion<'_> {
    pub fn tokens(&self, default_visibility: &str) -> TokenStream {
        let Compilation { errors, warnings, functions, failed, raw, printed, .. } = self.compilation;
        eprint!("{printed}");
        let wrap = |instances: &[Function]| -> TokenStream {
            wrapper::wrapper(instances, default_visibility, self.place(instances[0].span))
                .unwrap_or_else(syn::Error::into_compile_error)
        };
        let mut items = TokenStream::new();
        items.extend(errors.iter().map(|error| self.error(error)));
        items.extend(warnings.iter().map(|warning| self.warning(warning)));
        items.extend(functions.chunk_by(|a, b| a.plan.signature.name == b.plan.signature.name).map(wrap));
        // A function with errors is still declared, so that its callers get no errors of their own.
        for function in failed {
            if !function.instances.is_empty() {
                items.extend(wrap(&function.instances));
            } else if let Some(error) = errors.first() {
                let span = self.place(function.span);
                items.extend(wrapper::stand_in(function, default_visibility, span, &self.error(error)));
            }
        }
        if let Some(unit) = raw {
            items.extend(raw_wrapper::wrappers(unit, &|span| self.place(span)));
        }
        items
    }

    /// The first and the last Rust token of `span`, if it has any.
    fn locate(&self, span: croq_core::Span) -> Option<[Span; 2]> {
        self.spans?.find(span)
    }

    fn place(&self, span: croq_core::Span) -> Span {
        self.locate(span).map_or(self.whole, |[first, _]| first)
    }

    fn error(&self, error: &Diagnostic) -> TokenStream {
        let sources = &self.compilation.sources;
        let error = match self.locate(error.span) {
            Some(ends) => {
                let [first, last] = ends.map(|span| Ident::new("_", span));
                syn::Error::new_spanned(quote!(#first #last), error.summary(sources))
            }
            // An inline function may stand in a header, and its call among the tokens.
            None => syn::Error::new(self.place(sources.outermost(error.span)), error.render(sources)),
        };
        error.into_compile_error()
    }

    /// A macro has no way to warn but to use something that is deprecated.
    fn warning(&self, warning: &Diagnostic) -> TokenStream {
        let sources = &self.compilation.sources;
        let (span, note) = match self.locate(warning.span) {
            Some([first, _]) => (first, warning.summary(sources)),
            None => (self.whole, warning.render(sources)),
        };
        let name = Ident::new("CROQ_WARNING", span);
        quote!(const _: () = { #[deprecated(note = #note)] const #name: () = (); #name };)
    }
}
