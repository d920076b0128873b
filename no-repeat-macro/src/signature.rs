//! Reads and edits the function's generics and return type.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{
    AssocType, ReturnType, Signature, Type, parse_quote,
    visit_mut::{self, VisitMut},
};

/// Bounds the handler's type parameters by `'static`, as the boxed body needs. The framework asks
/// the same wherever the handler is registered.
pub fn require_static(sig: &mut Signature) {
    struct Bound;
    impl VisitMut for Bound {
        fn visit_type_mut(&mut self, ty: &mut Type) {
            visit_mut::visit_type_mut(self, ty);
            if let Type::ImplTrait(anonymous) = ty {
                anonymous.bounds.push(parse_quote!('static));
            }
        }
    }

    for input in &mut sig.inputs {
        Bound.visit_fn_arg_mut(input);
    }
    // Beside the user's own bounds, since clippy objects to bounds in two places.
    let mut clause = sig.generics.where_clause.take();
    for parameter in sig.generics.type_params_mut() {
        let name = &parameter.ident;
        match &mut clause {
            Some(clause) if parameter.bounds.is_empty() => {
                clause.predicates.push(parse_quote!(#name: 'static));
            }
            _ => parameter.bounds.push(parse_quote!('static)),
        }
    }
    sig.generics.where_clause = clause;
}

/// The type that the handler returns.
pub fn get_output(sig: &Signature) -> Type {
    match &sig.output {
        ReturnType::Type(_, output) => (**output).clone(),
        ReturnType::Default => parse_quote!(()),
    }
}

/// The `T` of a method that `#[async_trait]` has made to return `Pin<Box<dyn Future<Output = T>>>`.
pub fn get_boxed_output(sig: &Signature) -> Option<Type> {
    struct FirstOutput(Option<Type>);
    impl VisitMut for FirstOutput {
        fn visit_assoc_type_mut(&mut self, assoc: &mut AssocType) {
            if assoc.ident == "Output" {
                self.0.get_or_insert_with(|| assoc.ty.clone());
            }
        }
    }

    let mut found = FirstOutput(None);
    found.visit_type_mut(&mut get_output(sig));
    found.0.filter(|_| sig.asyncness.is_none())
}

/// A statement that never returns, but tells an async block that it returns `output`, so that `?`
/// and coercions work in it as they did in the function.
pub fn expand_return_hint(mut output: Type) -> TokenStream {
    struct InferImplTrait;
    impl VisitMut for InferImplTrait {
        fn visit_type_mut(&mut self, ty: &mut Type) {
            match ty {
                Type::ImplTrait(_) => *ty = parse_quote!(_),
                _ => visit_mut::visit_type_mut(self, ty),
            }
        }
    }

    InferImplTrait.visit_type_mut(&mut output);
    quote! {
        if let ::core::option::Option::Some(__no_repeat_hint) =
            ::core::option::Option::<#output>::None
        {
            return __no_repeat_hint;
        }
    }
}
