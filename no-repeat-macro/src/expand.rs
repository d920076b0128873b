//! Writes the guarded function. Nothing here can fail.
//!
//! Its body becomes one async block, which binds the arguments, hands the attribute's expressions to
//! the guard, and suspends until the guard resumes it. Generated names start with `__no_repeat`,
//! since hygiene does not keep a local apart from the unit struct that `#[post]` makes of a handler.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Expr, Ident, PatType, Type, parse_quote, spanned::Spanned};

use crate::{
    arguments::{self, Transaction},
    function::Function,
    key::{Part, PartName},
    options::{NamedOption, Time},
    policy::{expand_resolved_policy, expand_unchecked_policy},
    signature,
    validate::{Adapter, Attribute},
};

/// The most arguments that clippy accepts by default.
const CLIPPY_ARGUMENTS: usize = 7;

/// Moves this attribute below the one at `position`, which then expands first.
pub fn expand_after_attribute(
    position: usize,
    args: &TokenStream,
    attribute: &Attribute,
    mut function: Function,
) -> TokenStream {
    function
        .attrs
        .insert(position + 1, repeat_attribute(args, attribute));
    function.into_token_stream()
}

/// The function with and without the argument at `index`, each under its side of `condition` and
/// still to be guarded. Only then is it known which argument is the last.
pub fn expand_for_each_side(
    (index, condition): (usize, TokenStream),
    args: &TokenStream,
    attribute: &Attribute,
    mut function: Function,
) -> TokenStream {
    let attribute = repeat_attribute(args, attribute);
    let with = quote!(#[cfg(#condition)] #attribute #function);
    let inputs = std::mem::take(&mut function.sig.inputs)
        .into_iter()
        .enumerate();
    function.sig.inputs = inputs.filter(|it| it.0 != index).map(|it| it.1).collect();
    quote!(#with #[cfg(not(#condition))] #attribute #function)
}

/// This attribute, to expand again later.
fn repeat_attribute(args: &TokenStream, attribute: &Attribute) -> syn::Attribute {
    let runtime = &attribute.runtime;
    match attribute.adapter {
        Adapter::Axum => parse_quote!(#[#runtime::axum::no_repeat_commit(#args)]),
        _ => parse_quote!(#[#runtime::no_repeat_commit(#args)]),
    }
}

/// The function with the guard around its body.
pub fn expand_guarded(
    attribute: &Attribute,
    mut function: Function,
    transaction: Option<Transaction>,
    submission: Option<PatType>,
) -> TokenStream {
    let runtime = &attribute.runtime;
    let private = quote!(#runtime::__private);
    let boxed_output = signature::get_boxed_output(&function.sig);
    let output = boxed_output
        .clone()
        .unwrap_or_else(|| signature::get_output(&function.sig));
    let (bindings, names) = arguments::rebind(&mut function.sig);

    let policy = expand_resolved_policy(attribute, &function.sig.ident);
    let evaluation = expand_evaluation(attribute, &names, &private);
    let guard = match &attribute.options.guard {
        Some(NamedOption { value: guard, .. }) => {
            let span = Span::call_site().located_at(guard.span());
            let reference = quote_spanned!(span=> &(#guard));
            quote!(#private::clone_guard(#reference))
        }
        None => quote!(()),
    };
    let (create_submission, bind_submission) = match submission {
        Some(PatType { attrs, pat, ty, .. }) => (
            quote! {
                let __no_repeat_own_submission = #runtime::Submission::detached();
                let __no_repeat_submission = ::core::option::Option::Some(::core::clone::Clone::clone(&__no_repeat_own_submission));
            },
            quote!(#(#attrs)* let #pat: #ty = __no_repeat_own_submission;),
        ),
        None if attribute.adapter == Adapter::Function => (
            quote!(let __no_repeat_submission = ::core::option::Option::None;),
            quote!(),
        ),
        None => (quote!(), quote!()),
    };
    let (request_connection, connection) = match transaction {
        Some(Transaction { binding, reference }) => {
            let (connection, mutability) = (&reference.elem, reference.mutability);
            (
                quote!(let (__no_repeat_connection_request, __no_repeat_connection_receiver) = #private::ConnectionRequest::open::<#reference, #connection>();),
                quote! {
                    let #mutability __no_repeat_connection = __no_repeat_connection_receiver.connection().await;
                    #binding = &#mutability *__no_repeat_connection;
                },
            )
        }
        None => (
            quote!(let __no_repeat_connection_request = #private::ConnectionRequest::default();),
            quote!(),
        ),
    };
    let (hint, body) = (
        signature::expand_return_hint(output.clone()),
        &function.body,
    );
    let body = match boxed_output {
        Some(_) => quote! {
            let __no_repeat_boxed: ::core::pin::Pin<::std::boxed::Box<_>> = { #body };
            __no_repeat_boxed.await
        },
        None => quote!({ #body }),
    };
    let (prologue, run) = adapt_signature(attribute, &mut function, &output, &private);
    let body = quote! {
        static __NO_REPEAT_POLICY: #private::ResolvedPolicy = #policy;
        #prologue
        let (__no_repeat_sender, __no_repeat_receiver) = #private::open_argument_channel(&__NO_REPEAT_POLICY);
        #request_connection
        #create_submission
        #[allow(clippy::async_yields_async)]
        let __no_repeat_body = async move {
            #hint
            #bindings
            let __no_repeat_admission = {
                #[allow(unused_mut)]
                let mut __no_repeat_arguments = __no_repeat_sender.create_arguments();
                #evaluation
                __no_repeat_sender.send(__no_repeat_arguments, #guard)
            };
            __no_repeat_admission.await;
            #bind_submission
            #connection
            #body
        };
        #run.await
    };
    function.body = match function.sig.asyncness {
        Some(_) => body,
        None => quote!(::std::boxed::Box::pin(async move { #body })),
    };
    function.into_token_stream()
}

/// Gives the function the signature that its adapter needs. Returns the statements that the adapter
/// needs first, and the call that runs `__no_repeat_body`.
fn adapt_signature(
    attribute: &Attribute,
    function: &mut Function,
    output: &Type,
    private: &TokenStream,
) -> (TokenStream, TokenStream) {
    let (options, policy) = (&attribute.options, expand_unchecked_policy(attribute));
    let max_body = match (&options.max_body, &options.policy) {
        (Some(max_body), _) => max_body.value.to_token_stream(),
        (None, Some(_)) => quote!(#policy.get_max_body()),
        (None, None) => quote!(0),
    };
    let limits = quote!({ #policy.get_extractor_flags() }, { #max_body });
    let spares_state = function.has_debug_handler();
    let (sig, ends) = (
        &mut function.sig,
        quote!(__no_repeat_receiver, __no_repeat_connection_request),
    );
    // A result of the wrong type is reported at the return type.
    let span = Span::call_site().located_at(output.span());
    let body = Ident::new("__no_repeat_body", span);
    match attribute.adapter {
        Adapter::Actix => {
            if sig.inputs.len() == CLIPPY_ARGUMENTS {
                function
                    .attrs
                    .push(parse_quote!(#[allow(clippy::too_many_arguments)]));
            }
            signature::require_static(sig);
            arguments::prepend(
                sig,
                parse_quote!(__no_repeat_request: #private::actix::GuardExtractor<#limits>),
            );
            sig.output = parse_quote!(-> #private::actix::Guarded<#output>);
            (
                quote!(),
                quote_spanned!(span=> __no_repeat_request.run(#ends, #body)),
            )
        }
        Adapter::Axum => {
            signature::require_static(sig);
            let last = arguments::wrap_last(
                sig,
                spares_state,
                |ty| parse_quote!(#private::axum::GuardExtractor<#ty, #limits>),
            );
            sig.output = parse_quote!(-> #private::axum::Guarded<#output>);
            let is_err = quote! {|__no_repeat_result| {
                #[allow(unused_imports)]
                use #private::axum::NeverErr as _;
                #private::axum::Returned(__no_repeat_result).is_err()
            }};
            (
                quote!(let #private::axum::GuardExtractor(__no_repeat_request, #last) = __no_repeat_last;),
                quote_spanned!(span=> __no_repeat_request.run(#ends, #body, #is_err)),
            )
        }
        Adapter::Function => {
            let codec = quote_spanned!(span=> __NoRepeatCodec::create());
            (
                quote!(type __NoRepeatCodec = #private::CodecFor<{ #policy.is_replay() }>;),
                quote!(#private::run_function(#ends, __no_repeat_submission, ::core::pin::pin!(#body), #codec)),
            )
        }
    }
}

/// The statements that pass the user's expressions to the runtime, unless `when` is false.
fn expand_evaluation(attribute: &Attribute, names: &[Ident], private: &TokenStream) -> TokenStream {
    let (options, mut calls) = (&attribute.options, Vec::new());
    for (method, time) in [
        (quote!(set_expire), &options.expire),
        (quote!(set_wait), &options.wait),
    ] {
        if let Some(NamedOption {
            value: Time::Computed(time),
            ..
        }) = time
        {
            calls.push(quote!(#method(#time)));
        }
    }
    if let Some(user_id) = &options.user_id {
        let identity = expand_probe(&user_id.value, "identity");
        calls.push(quote!(set_user_id(#identity)));
    }
    if let Some(argument) = find_user_id_argument(attribute, names) {
        let identity = expand_probe(argument, "identity");
        calls.push(quote!(set_user_id_argument(#identity)));
    }
    for Part { value, is_optional } in attribute.key.iter().flat_map(|key| &key.expressions) {
        let value = expand_probe(value, "value");
        calls.push(quote!(add_key_part(#value, #is_optional)));
    }
    if let Some(compare) = options
        .compare
        .as_ref()
        .filter(|_| attribute.adapter == Adapter::Function)
    {
        let value = expand_probe(&compare.value, "value");
        calls.push(quote!(set_compared(#value)));
    }
    let block = quote! {{
        #[allow(unused_imports)]
        use #private::{AsIdentity as _, AsValue as _, Probe as __NoRepeatProbe};
        #(__no_repeat_arguments.#calls;)*
    }};
    match &options.when {
        Some(NamedOption { value: when, .. }) => {
            quote!(if __no_repeat_arguments.set_when(#when) #block)
        }
        None => block,
    }
}

/// The argument named `user_id`, where the key takes it in and the `user_id` option has not.
fn find_user_id_argument<'a>(attribute: &Attribute, names: &'a [Ident]) -> Option<&'a Ident> {
    let is_read = |option: &Expr| {
        let first = option
            .to_token_stream()
            .into_iter()
            .find_map(|token| match token {
                TokenTree::Ident(name) => Some(name),
                _ => None,
            });
        first.is_some_and(|name| name == "user_id")
    };
    let options = &attribute.options;
    let may_be_in_key = match &attribute.key {
        Some(key) => key.parts.iter().any(|part| part.value == PartName::UserId),
        None => options.policy.is_some(),
    };
    let is_used = may_be_in_key
        && options
            .mode
            .as_ref()
            .is_none_or(|mode| mode.value != "Replay")
        && !options
            .user_id
            .as_ref()
            .is_some_and(|it| is_read(&it.value));
    names.iter().find(|name| is_used && *name == "user_id")
}

/// Borrows `expr` and lets method resolution pick how to read it (see the runtime's `probe`).
fn expand_probe(expr: &impl ToTokens, method: &str) -> TokenStream {
    // Type errors show at the user's tokens, while lints still see generated code.
    let span = Span::call_site().located_at(expr.span());
    let method = Ident::new(method, span);
    quote_spanned!(span=> (&&&&&&__NoRepeatProbe(&(#expr))).#method())
}
