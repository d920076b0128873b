//! The `#[no_repeat_commit]` attribute. Depend on `no-repeat-runtime`, which re-exports and
//! documents it.
//!
//! The macro parses, validates and expands. Only the first two can fail, and the expansion holds
//! no logic: it describes a policy and calls the runtime.

mod arguments;
mod expand;
mod function;
mod key;
mod options;
mod policy;
mod signature;
mod syntax;
mod validate;

use proc_macro2::TokenStream;

use crate::{
    function::Function,
    validate::{Adapter, Attribute},
};

#[expect(missing_docs, reason = "documented where the runtime re-exports it")]
#[proc_macro_attribute]
pub fn no_repeat_commit(
    args: proc_macro::TokenStream,
    item: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    expand_attribute(args.into(), item.into(), Adapter::Actix).into()
}

#[expect(missing_docs, reason = "documented where the runtime re-exports it")]
#[proc_macro_attribute]
pub fn no_repeat_commit_axum(
    args: proc_macro::TokenStream,
    item: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    expand_attribute(args.into(), item.into(), Adapter::Axum).into()
}

fn expand_attribute(args: TokenStream, mut item: TokenStream, framework: Adapter) -> TokenStream {
    try_expand(args, item.clone(), framework).unwrap_or_else(|error| {
        // The function stays beside the error, so that its users do not fail too.
        item.extend(error.into_compile_error());
        item
    })
}

fn try_expand(
    args: TokenStream,
    item: TokenStream,
    framework: Adapter,
) -> syn::Result<TokenStream> {
    let attribute = Attribute::new(syn::parse2(args.clone())?, framework)?;
    let mut function = Function::new(item, attribute.adapter)?;
    if let Some(position) = function.find_attribute_to_follow(attribute.adapter) {
        return Ok(expand::expand_after_attribute(
            position, &args, &attribute, function,
        ));
    }
    if attribute.adapter == Adapter::Axum
        && let Some(condition) = arguments::take_condition(&mut function.sig)
    {
        return Ok(expand::expand_for_each_side(
            condition, &args, &attribute, function,
        ));
    }
    let (options, signature) = (&attribute.options, &mut function.sig);
    let transaction = options
        .transaction
        .as_ref()
        .map(|it| arguments::take_transaction(signature, &it.value))
        .transpose()?;
    let submission = options
        .submission
        .as_ref()
        .map(|it| arguments::take_argument(signature, &it.value, "Submission"))
        .transpose()?;
    Ok(expand::expand_guarded(
        &attribute,
        function,
        transaction,
        submission,
    ))
}
