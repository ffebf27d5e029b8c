//! The typed Rust function for a `__co__` function, and the module of the same name beside it.

use std::collections::HashSet;

use croq_core::plan::{Formula, Param, Plan, Returned, Signature, Step, Tensor, Type, Value};
use croq_core::{FailedFunction, Function};
use proc_macro2::{Ident, Literal, Span, TokenStream};
use quote::{format_ident, quote};

use crate::generics::Generics;

pub(crate) fn rust_type(ty: Type) -> TokenStream {
    let primitive = |name: &str| -> TokenStream {
        let name = format_ident!("{name}");
        quote!(::core::primitive::#name)
    };
    match ty {
        Type::F16 => quote!(::croqtile::f16),
        Type::Bf16 => quote!(::croqtile::bf16),
        Type::F8E4M3 => quote!(::croqtile::F8E4M3),
        Type::F8E5M2 => quote!(::croqtile::F8E5M2),
        _ => primitive(&ty.name().replace('s', "i")),
    }
}

/// `name` as an identifier, raw if it is a keyword. A few keywords cannot be even that.
fn identifier(name: &str, span: Span) -> Option<Ident> {
    let mut ident =
        [name.to_string(), format!("r#{name}")].iter().find_map(|text| syn::parse_str::<Ident>(text).ok())?;
    ident.set_span(span);
    Some(ident)
}

/// An identifier for `name`, with underscores added until it is not among `taken`. It is then added there.
pub(crate) fn fresh(taken: &mut HashSet<String>, mut name: String) -> Ident {
    loop {
        match identifier(&name, Span::mixed_site()).filter(|_| taken.insert(name.clone())) {
            Some(ident) => return ident,
            None => name.push('_'),
        }
    }
}

pub(crate) fn function_name(name: &str, span: Span) -> syn::Result<Ident> {
    identifier(name, span)
        .ok_or_else(|| syn::Error::new(span, format!("a Rust function cannot be called `{name}`; rename it")))
}

/// The body of a function that gives the compiled form.
pub(crate) fn compiled_form(text: &str, plan: &Plan) -> TokenStream {
    let plan = Literal::byte_string(&plan.to_bytes());
    quote! {
        // SAFETY: the compiler has just produced this text and this plan together.
        static FUNCTION: ::croqtile::__private::Function = unsafe { ::croqtile::__private::Function::new(#text, #plan) };
        &FUNCTION
    }
}

/// What every kernel's module has, after its `function()`.
pub(crate) fn module_items(
    generic: &TokenStream,
    bounds: &TokenStream,
    instantiation: &TokenStream,
) -> TokenStream {
    quote! {
        /// The text that is compiled on the first call.
        pub fn cuda_source #generic() -> &'static ::core::primitive::str where #bounds {
            function #instantiation().cuda_source()
        }

        /// Whether `device` has the instructions and the shared memory that the kernel needs.
        pub fn runs_on #generic(device: &::croqtile::Device) -> ::core::primitive::bool where #bounds {
            function #instantiation().runs_on(device)
        }

        /// The kernel, for compiling it ahead of time and for asking what it takes.
        pub fn kernel #generic() -> ::croqtile::Kernel where #bounds {
            function #instantiation().kernel()
        }
    }
}

/// A tensor parameter, with a type parameter for the argument and one for each of its extents.
struct Operand<'a> {
    tensor: &'a Tensor,
    /// Its position among all the parameters.
    param: usize,
    ty: Ident,
    extents: Vec<Ident>,
}

impl Operand<'_> {
    fn shape(&self) -> TokenStream {
        let extents = &self.extents;
        quote!((#(#extents,)*))
    }
}

/// The parameters and the bounds of a wrapper, as they are built up.
#[derive(Default)]
struct Declaration<'a> {
    operands: Vec<Operand<'a>>,
    params: Vec<TokenStream>,
    arguments: Vec<TokenStream>,
    bounds: Vec<TokenStream>,
    /// The traits behind the bounds on extents, which go into the function's module.
    rules: Vec<TokenStream>,
    names: HashSet<String>,
}

impl<'a> Declaration<'a> {
    fn new(signature: &'a Signature, generics: &Generics<'_>) -> Declaration<'a> {
        let mut declaration = Declaration::default();
        declaration.names.extend(generics.names().into_iter().map(Ident::to_string));
        for (index, param) in signature.params.iter().enumerate() {
            let ty = || -> TokenStream {
                generics.type_at(|signature| match &signature.params[index] {
                    Param::Tensor(tensor) => signature.tensors[*tensor].element,
                    Param::Scalar(_, ty) => *ty,
                    Param::Stream(_) => unreachable!("a stream has no element type"),
                })
            };
            match param {
                Param::Stream(name) => {
                    let name = declaration.fresh(name.to_ascii_lowercase());
                    declaration.params.push(quote!(#name: &::croqtile::Device));
                    declaration.arguments.push(quote!(::croqtile::__private::Argument::stream(#name)));
                }
                Param::Tensor(tensor) => declaration.add_tensor(&signature.tensors[*tensor], &ty(), index),
                Param::Scalar(name, _) => {
                    // In lower case, it cannot be taken for a constant in scope.
                    let name = declaration.fresh(name.to_ascii_lowercase());
                    let ty = ty();
                    declaration.params.push(quote!(#name: #ty));
                    declaration.arguments.push(quote!(::croqtile::__private::Argument::scalar(#name)));
                }
            }
        }
        declaration
    }

    fn fresh(&mut self, name: String) -> Ident {
        fresh(&mut self.names, name)
    }

    fn add_tensor(&mut self, tensor: &'a Tensor, element: &TokenStream, param: usize) {
        let name = self.fresh(tensor.name.to_ascii_lowercase());
        let stem = tensor.name.to_ascii_uppercase();
        let extents = (0..tensor.shape.len()).map(|axis| self.fresh(format!("{stem}{axis}"))).collect();
        let operand = Operand { tensor, param, ty: self.fresh(stem), extents };
        let ty = &operand.ty;
        let shape = operand.shape();
        let (mutable, view, argument) = match tensor.is_mutable {
            true => (quote!(mut), quote!(AsViewMut), quote!(tensor_mut)),
            false => (quote!(), quote!(AsView), quote!(tensor)),
        };
        self.params.push(quote!(#name: &#mutable #ty));
        self.bounds.push(quote!(#ty: ::croqtile::#view<#element, #shape>));
        self.arguments.push(quote!(::croqtile::__private::Argument::#argument::<#element, #shape>(#name)));
        self.operands.push(operand);
    }

    /// Makes extents that are equal in the source agree as types.
    ///
    /// Each rule is a trait of its own, so that its message can name the arguments and the extent.
    /// It is a bound on the argument's type, which makes rustc underline that argument.
    fn add_rules(&mut self, signature: &Signature, module: &Ident) {
        let axes: Vec<(&Operand<'_>, &Ident, &Formula)> = self
            .operands
            .iter()
            .flat_map(|operand| {
                operand
                    .extents
                    .iter()
                    .zip(&operand.tensor.shape)
                    .map(move |(ty, extent)| (operand, ty, extent))
            })
            .collect();
        for (position, &(operand, extent, formula)) in axes.iter().enumerate() {
            let Tensor { name, shape_text, .. } = operand.tensor;
            let mut rules: Vec<(String, TokenStream, TokenStream)> = Vec::new();
            if let Some(fixed) = constant(formula) {
                rules.push((
                    format!("`{name}` has shape `{{Shape}}`, but `{}` takes `{shape_text}`", signature.name),
                    fixed,
                    quote!(()),
                ));
            } else {
                let what = if let [Step::Value(value)] = formula.0[..] {
                    format!("`{}`", signature.values[value].name)
                } else {
                    "an extent".to_string()
                };
                for (other, wanted, _) in axes[..position].iter().filter(|(_, _, other)| *other == formula) {
                    let message = format!(
                        "`{name}` has shape `{{Shape}}` and `{}` has shape `{{OtherShape}}`, but they must agree on {what}",
                        other.tensor.name
                    );
                    rules.push((message, quote!(#wanted), other.shape()));
                }
            }
            let declared: Vec<String> = self
                .operands
                .iter()
                .map(|each| format!("`{}` as {}", each.tensor.name, each.tensor.shape_text))
                .collect();
            let note = format!("`{}` declares {}", signature.name, declared.join(", "));
            for (message, wanted, other_shape) in rules {
                let rule = format_ident!("ShapeRule{}", self.rules.len());
                let ty = &operand.ty;
                let shape = operand.shape();
                self.bounds.push(quote!(#ty: #module::#rule<#extent, #wanted, #shape, #other_shape>));
                self.rules.push(quote! {
                    #[doc(hidden)]
                    #[diagnostic::on_unimplemented(message = #message, label = "this has `{Found}` where `{Wanted}` is needed", note = #note)]
                    pub trait #rule<Found, Wanted, Shape, OtherShape> {}
                    #[diagnostic::do_not_recommend]
                    impl<T, Found: ::croqtile::__private::Agrees<Wanted>, Wanted, Shape, OtherShape> #rule<Found, Wanted, Shape, OtherShape> for T {}
                });
            }
        }
    }

    /// The type of an extent of a result: a constant, or that of the argument which supplies it.
    fn result_extent(&self, formula: &Formula, signature: &Signature) -> TokenStream {
        let supplies = |value: &&Value| -> bool {
            let operand = self.operands.iter().find(|operand| operand.param == value.param);
            operand.zip(value.axis).is_some_and(|(operand, axis)| operand.tensor.shape[axis] == *formula)
        };
        let supplier = || -> Option<TokenStream> {
            let value = signature.values.iter().find(supplies)?;
            let operand = self.operands.iter().find(|operand| operand.param == value.param)?;
            let extent = &operand.extents[value.axis?];
            Some(quote!(#extent))
        };
        constant(formula).or_else(supplier).unwrap_or(quote!(::core::primitive::usize))
    }

    /// The Rust type of the result at `position`, and the method that takes it from the results of a call.
    fn result(
        &self,
        position: usize,
        signature: &Signature,
        generics: &Generics<'_>,
    ) -> (TokenStream, TokenStream) {
        let Returned { tensor, is_scalar } = &signature.results[position];
        let element = generics.type_at(|signature| signature.results[position].tensor.element);
        if *is_scalar {
            return (element, quote!(number));
        }
        let extents = tensor.shape.iter().map(|extent| self.result_extent(extent, signature));
        (quote!(::croqtile::Tensor<#element, (#(#extents,)*)>), quote!(tensor))
    }
}

fn constant(formula: &Formula) -> Option<TokenStream> {
    let [Step::Constant(value)] = formula.0[..] else { return None };
    let value = Literal::i64_unsuffixed(value);
    Some(quote!(::croqtile::Const<#value>))
}

fn visibility_of(written: &str, default: &str, span: Span) -> syn::Result<syn::Visibility> {
    syn::parse_str(if written.is_empty() { default } else { written })
        .map_err(|error| syn::Error::new(span, error))
}

/// Declares a function whose signature is unknown. Its type holds one of the errors, which rustc shows only once,
/// and a value of such a type can be used in any way without a further one.
pub(crate) fn stand_in(
    failed: &FailedFunction,
    default_visibility: &str,
    span: Span,
    error: &TokenStream,
) -> TokenStream {
    let (Some(name), Ok(visibility)) =
        (identifier(&failed.name, span), visibility_of(&failed.visibility, default_visibility, span))
    else {
        return TokenStream::new();
    };
    quote! {
        #[allow(dead_code, non_upper_case_globals)]
        #visibility const #name: #name::Unknown = loop {};

        #[allow(dead_code, non_snake_case, non_upper_case_globals, unreachable_pub)]
        #visibility mod #name {
            pub type Unknown = [(); #error];
            pub const cuda_source: Unknown = loop {};
            pub const runs_on: Unknown = loop {};
            pub const kernel: Unknown = loop {};
        }
    }
}

/// The wrapper and its module. `instances` are the copies of one function.
pub(crate) fn wrapper(
    instances: &[Function],
    default_visibility: &str,
    span: Span,
) -> syn::Result<TokenStream> {
    let Function { doc, visibility, plan: Plan { signature, .. }, .. } = &instances[0];
    let name = function_name(&signature.name, span)?;
    let visibility = visibility_of(visibility, default_visibility, span)?;
    let generics = Generics::new(instances);
    let mut declaration = Declaration::new(signature, &generics);
    declaration.add_rules(signature, &name);
    let (result_types, methods): (Vec<TokenStream>, Vec<TokenStream>) = (0..signature.results.len())
        .map(|position| declaration.result(position, signature, &generics))
        .unzip();
    let Declaration { operands, params, arguments, bounds, rules, .. } = &declaration;
    let types = operands.iter().map(|operand| &operand.ty);
    let extents = operands.iter().flat_map(|operand| &operand.extents);
    let instantiation = generics.arguments();
    let function = quote!(#name::function #instantiation());
    let arguments = quote!(&[#(#arguments),*]);
    let (result, body) = match (&result_types[..], &methods[..]) {
        ([], _) => (quote!(()), quote!(#function.call(#arguments))),
        ([only], [method]) => (only.clone(), quote!(#function.call_for_results(#arguments)?.#method())),
        _ => {
            let results = fresh(&mut declaration.names.clone(), "results".to_string());
            let body = quote! {
                let mut #results = #function.call_for_results(#arguments)?;
                ::core::result::Result::Ok((#(#results.#methods()?),*))
            };
            (quote!((#(#result_types),*)), body)
        }
    };
    let items = generics.module_items();
    let elements = generics.names();
    let element_bounds = generics.bounds(&quote!(#name::Instantiated));
    let module_doc = format!("About the kernel `{}`.", signature.name);
    let fallback_doc = doc.is_empty().then(|| format!("Runs the kernel `{}`.", signature.name));
    let safety = ["", "# Safety", "", "The C++ that the kernel reaches must be sound for these arguments."]
        .map(String::from);
    let doc = doc.iter().chain(&fallback_doc).chain(safety.iter().filter(|_| signature.is_unsafe));
    let unsafety = signature.is_unsafe.then(|| quote!(unsafe));
    Ok(quote! {
        #(#[doc = #doc])*
        #[allow(dead_code, non_snake_case, non_camel_case_types, clippy::too_many_arguments, clippy::type_complexity)]
        #visibility #unsafety fn #name<#(#elements,)* #(#types,)* #(#extents: ::croqtile::Dim,)*>(#(#params),*) -> ::croqtile::Result<#result>
        where
            #element_bounds
            #(#bounds,)*
        {
            #body
        }

        #[doc = #module_doc]
        #[allow(dead_code, non_snake_case, unreachable_pub)]
        #visibility mod #name {
            #items

            #(#rules)*
        }
    })
}
