//! Writes the options as constant expressions on the runtime's `Policy`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::Ident;

use crate::{
    key::{Part, PartName},
    options::{NamedOption, Time},
    validate::{Adapter, Attribute},
};

/// The policy with the options that decide a handler's signature, not yet validated.
pub fn expand_unchecked_policy(attribute: &Attribute) -> TokenStream {
    let Attribute {
        options, runtime, ..
    } = attribute;
    let base = match &options.policy {
        Some(policy) => policy.value.to_token_stream(),
        None => quote!(#runtime::Policy::window()),
    };
    let mode = options
        .mode
        .as_ref()
        .map(|NamedOption { value, .. }| quote!(#runtime::__private::Mode::#value));
    let key = attribute.key.as_ref().map(|key| {
        let parts = key.parts.iter().map(|Part { value, is_optional }| {
            let part = match value {
                PartName::Header(name) => quote!(#runtime::KeyPart::Header(#name)),
                other => {
                    let variant = format_ident!("{}", format!("{other:?}"));
                    quote!(#runtime::KeyPart::#variant)
                }
            };
            if *is_optional {
                quote!(#runtime::KeyPart::Optional(&#part))
            } else {
                part
            }
        });
        quote!(&[#(#parts),*])
    });
    let compare = options
        .compare
        .as_ref()
        .filter(|_| attribute.adapter != Adapter::Function);
    let compare = compare.map(|it| it.value.to_token_stream());
    let status = options.status.as_ref().map(|it| it.value.to_token_stream());
    let [mode, key, compare, status] = [mode, key, compare, status].map(|value| match value {
        Some(value) => quote!(::core::option::Option::Some(#value)),
        None => quote!(::core::option::Option::None),
    });
    quote!(#runtime::Policy::override_unchecked(#base, #mode, #key, #compare, #status))
}

/// The validated `ResolvedPolicy` of the function `name`.
pub fn expand_resolved_policy(attribute: &Attribute, name: &Ident) -> TokenStream {
    let Attribute {
        options,
        runtime,
        adapter,
        ..
    } = attribute;
    let mut calls = SetterCalls::default();
    // A computed time is set on each call. Its placeholder here is validated like a literal.
    let time = |time: &Time| {
        let milliseconds = if let Time::Milliseconds(count) = time {
            *count
        } else {
            1
        };
        quote!(::core::time::Duration::from_millis(#milliseconds))
    };
    calls.add_setter(&options.expire, time);
    calls.add_setter(&options.wait, time);
    calls.add_setter(&options.on_failure, |it| quote!(#runtime::OnFailure::#it));
    calls.add_setter(&options.on_missing, |it| quote!(#runtime::OnMissing::#it));
    calls.add_setter(
        &options.on_store_error,
        |it| quote!(#runtime::OnStoreError::#it),
    );
    calls.add_setter(&options.compare, |it| {
        if *adapter == Adapter::Function {
            quote!(true)
        } else {
            quote!(#it)
        }
    });
    for option in [
        &options.group,
        &options.prefix,
        &options.message,
        &options.max_body,
        &options.status,
    ] {
        calls.add_setter(option, ToTokens::to_token_stream);
    }
    if let Some(guard) = &options.guard {
        let has_mode = options.mode.is_some() || options.policy.is_some();
        calls.add_call("check_function", guard.name.span(), quote!(#has_mode));
    } else if let Some(option) = options.key.as_ref().or(options.policy.as_ref()) {
        calls.add_call("check_handler_key", option.name.span(), quote!());
    }
    if let Some(user_id) = &options.user_id {
        calls.add_call("check_user_id", user_id.name.span(), quote!());
    }
    if let Some(transaction) = &options.transaction {
        calls.add_call("check_transaction", transaction.name.span(), quote!());
    }

    let (base, calls) = (expand_unchecked_policy(attribute), calls.0);
    let (name, has_transaction) = (format!("::{name}"), options.transaction.is_some());
    let target = if *adapter == Adapter::Function {
        quote!(Function)
    } else {
        quote!(Handler)
    };
    quote! {{
        let __no_repeat_policy = #base;
        #calls
        __no_repeat_policy.resolve(
            ::core::concat!(::core::module_path!(), #name),
            #runtime::__private::Target::#target,
            #has_transaction,
        )
    }}
}

/// One statement for each option, located at its name, which is where its panic is reported.
#[derive(Default)]
struct SetterCalls(TokenStream);

impl SetterCalls {
    fn add_setter<T>(
        &mut self,
        option: &Option<NamedOption<T>>,
        expand: impl FnOnce(&T) -> TokenStream,
    ) {
        if let Some(NamedOption { name, value }) = option {
            self.add_call(&name.to_string(), name.span(), expand(value));
        }
    }

    fn add_call(&mut self, method: &str, location: Span, argument: TokenStream) {
        let span = Span::call_site().located_at(location);
        let method = Ident::new(method, span);
        self.0.extend(
            quote_spanned!(span=> let __no_repeat_policy = __no_repeat_policy.#method(#argument);),
        );
    }
}
