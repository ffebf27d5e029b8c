//! The type parameters that `#[instantiate]` gives a wrapper, and the trait that picks a compiled form by them.

use croq_core::Function;
use croq_core::plan::{Signature, Type};
use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};

use crate::wrapper::{compiled_form, module_items, rust_type};

pub(crate) struct Generics<'a> {
    /// The copies of the function.
    instances: &'a [Function],
    /// The position in [`Function::instance`] of each type parameter, with its name in Rust.
    params: Vec<(usize, Ident)>,
}

impl<'a> Generics<'a> {
    pub fn new(instances: &'a [Function]) -> Generics<'a> {
        let first = &instances[0].instance;
        // Among several, one that has a single type could not be told from the others, and so could not be inferred.
        let is_generic = |at: &usize| -> bool {
            first.len() == 1 || instances.iter().any(|function| function.instance[*at] != first[*at])
        };
        let positions: Vec<usize> = (0..first.len()).filter(is_generic).collect();
        let name = |at: usize| -> Ident {
            if positions.len() == 1 {
                format_ident!("Element")
            } else {
                format_ident!("Element{}", first[at].0)
            }
        };
        Generics { instances, params: positions.iter().map(|&at| (at, name(at))).collect() }
    }

    pub fn names(&self) -> Vec<&Ident> {
        self.params.iter().map(|(_, name)| name).collect()
    }

    /// The type at one place in the signature, which is a type parameter where it follows one.
    pub fn type_at(&self, place: impl Fn(&Signature) -> Type) -> TokenStream {
        let follows = |at: usize| -> bool {
            self.instances.iter().all(|function| function.instance[at].1 == place(&function.plan.signature))
        };
        match self.params.iter().find(|(at, _)| follows(*at)) {
            Some((_, name)) => quote!(#name),
            None => rust_type(place(&self.instances[0].plan.signature)),
        }
    }

    /// The bounds on the type parameters. `instantiated` is the path of the function's trait.
    pub fn bounds(&self, instantiated: &TokenStream) -> TokenStream {
        match self.names()[..] {
            [] => quote!(),
            [only] => quote!(#only: #instantiated,),
            ref names => quote!(#(#names: ::croqtile::Element,)* (#(#names),*): #instantiated,),
        }
    }

    /// What follows the name of a function of the module to pass the type parameters on.
    pub fn arguments(&self) -> TokenStream {
        let names = self.names();
        if names.is_empty() { quote!() } else { quote!(::<#(#names),*>) }
    }

    /// The items of the function's module, among which `function()` gives the compiled form.
    pub fn module_items(&self) -> TokenStream {
        let body = |function: &Function| -> TokenStream { compiled_form(&function.cuda, &function.plan) };
        let result = quote!(&'static ::croqtile::__private::Function);
        let names = self.names();
        let generic = quote!(<#(#names),*>);
        let bounds = self.bounds(&quote!(Instantiated));
        let items = module_items(&generic, &bounds, &self.arguments());
        if names.is_empty() {
            let body = body(&self.instances[0]);
            return quote!(pub(super) fn function() -> #result { #body } #items);
        }
        // The trait is on one type, or on a tuple of several.
        let key = |types: Vec<TokenStream>| -> TokenStream {
            if let [only] = &types[..] { only.clone() } else { quote!((#(#types),*)) }
        };
        let key_of = |function: &Function| -> TokenStream {
            key(self.params.iter().map(|(at, _)| rust_type(function.instance[*at].1)).collect())
        };
        let keys = self.instances.iter().map(key_of);
        let bodies = self.instances.iter().map(body);
        let generic_key = key(names.iter().map(|name| quote!(#name)).collect());
        let supertrait = (names.len() == 1).then(|| quote!(: ::croqtile::Element));
        let message = format!(
            "`{}` is instantiated for {}, not for `{{Self}}`",
            self.instances[0].plan.signature.name,
            self.listed()
        );
        quote! {
            /// The element types that the kernel is instantiated for.
            #[diagnostic::on_unimplemented(message = #message, note = "add the type to its `#[instantiate]`")]
            pub trait Instantiated #supertrait {
                #[doc(hidden)]
                fn function(_: private::Token) -> #result;
            }
            mod private {
                pub struct Token;
            }
            #(impl Instantiated for #keys { fn function(_: private::Token) -> #result { #bodies } })*
            pub(super) fn function #generic() -> #result where #bounds {
                <#generic_key as Instantiated>::function(private::Token)
            }
            #items
        }
    }

    /// The types of each parameter, for a message.
    fn listed(&self) -> String {
        let types_of = |(at, _): &(usize, Ident)| -> String {
            let mut types: Vec<String> = Vec::new();
            for function in self.instances {
                let ty = format!("`{}`", function.instance[*at].1);
                if !types.contains(&ty) {
                    types.push(ty);
                }
            }
            types.join(if self.params.len() == 1 { ", " } else { " or " })
        };
        self.params.iter().map(types_of).collect::<Vec<String>>().join(", with ")
    }
}
