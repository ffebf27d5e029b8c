//! The `unsafe` Rust functions for a raw source, each with a module of the same name beside it.

use std::collections::HashSet;

use croq_core::plan::Dialect;
use croq_core::{RawFunction, RawKind, RawUnit};
use proc_macro2::{Span, TokenStream};
use quote::quote;

use crate::wrapper::{compiled_form, fresh, function_name, module_items, rust_type};

pub(crate) fn wrappers(unit: &RawUnit, place: &dyn Fn(croq_core::Span) -> Span) -> Vec<TokenStream> {
    let each = unit
        .functions
        .iter()
        .enumerate()
        .map(|(index, function)| wrapper(unit, index, function, place(function.span)));
    each.map(|outcome| outcome.unwrap_or_else(syn::Error::into_compile_error)).collect()
}

fn wrapper(unit: &RawUnit, index: usize, function: &RawFunction, span: Span) -> syn::Result<TokenStream> {
    let name = function_name(&function.name, span)?;
    let mut taken = HashSet::new();
    let mut generics = Vec::new();
    let mut params = Vec::new();
    let mut arguments = Vec::new();
    let config =
        (unit.plan.signature.dialect == Dialect::RawCuda).then(|| fresh(&mut taken, "config".to_string()));
    params.extend(config.iter().map(|config| quote!(#config: ::croqtile::LaunchConfig)));
    for (param, kind) in &function.params {
        let value = fresh(&mut taken, param.to_ascii_lowercase());
        let stem = param.to_ascii_uppercase();
        let (ty, argument) = match *kind {
            RawKind::Scalar(ty) => (rust_type(ty), quote!(scalar)),
            RawKind::Tensor { element, is_mutable } => {
                let mut parameter = |suffix: &str, bound: TokenStream| -> TokenStream {
                    let name = fresh(&mut taken, format!("{stem}{suffix}"));
                    generics.push(quote!(#name: ::croqtile::#bound));
                    quote!(#name)
                };
                let element = element.map_or_else(|| parameter("Element", quote!(Element)), rust_type);
                let shape = parameter("Shape", quote!(Shape));
                match is_mutable {
                    true => (
                        quote!(&mut impl ::croqtile::AsViewMut<#element, #shape>),
                        quote!(tensor_mut::<#element, #shape>),
                    ),
                    false => (
                        quote!(&impl ::croqtile::AsView<#element, #shape>),
                        quote!(tensor::<#element, #shape>),
                    ),
                }
            }
        };
        params.push(quote!(#value: #ty));
        arguments.push(quote!(::croqtile::__private::Argument::#argument(#value)));
    }
    let config = config.map_or(quote!(None), |config| quote!(Some(#config)));
    let fallback = function.doc.is_empty().then(|| format!("Runs the raw kernel `{}`.", function.name));
    let doc = function.doc.iter().chain(&fallback);
    let names = function.params.iter().map(|(name, _)| name);
    let compiled = compiled_form(&unit.text, &unit.plan);
    let items = module_items(&quote!(), &quote!(), &quote!());
    let module_doc = format!("About the source of the raw kernel `{}`.", function.name);
    Ok(quote! {
        #(#[doc = #doc])*
        ///
        /// # Safety
        ///
        /// The kernel must be sound for these arguments. Nothing checks its bounds.
        #[allow(dead_code, non_snake_case, non_camel_case_types, unreachable_pub, clippy::too_many_arguments)]
        pub unsafe fn #name<#(#generics),*>(#(#params),*) -> ::croqtile::Result<()> {
            // SAFETY: the types are read off the kernel's signature, and the rest is the caller's promise.
            unsafe { #name::function().call_raw(#index, ::core::option::Option::#config, &[#(#arguments),*], &[#(#names),*]) }
        }

        #[doc = #module_doc]
        #[allow(dead_code, non_snake_case, unreachable_pub)]
        pub mod #name {
            pub(super) fn function() -> &'static ::croqtile::__private::Function {
                #compiled
            }

            #items
        }
    })
}
