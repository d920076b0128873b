//! Edits the function's arguments.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};
use syn::{
    Error, FnArg, GenericParam, Ident, Lifetime, Pat, PatIdent, PatType, Result, Signature, Type,
    TypeReference, WherePredicate, parse_quote,
    visit_mut::{self, VisitMut},
};

use crate::syntax::is_named;

/// The most arguments that actix-web passes to a handler.
const MAX_ARGUMENTS: usize = 16;

/// The argument that the guard fills with a connection.
pub struct Transaction {
    /// The `let` that replaces it, up to the `=`.
    pub binding: TokenStream,
    /// Its type, without a lifetime.
    pub reference: TypeReference,
}

/// Removes the argument `name`, which the guard fills. `type_hint` is for the error.
pub fn take_argument(sig: &mut Signature, name: &Ident, type_hint: &str) -> Result<PatType> {
    let is_named = |input: &FnArg| matches!(input, FnArg::Typed(it) if matches!(&*it.pat, Pat::Ident(pat) if pat.ident == *name));
    let (named, others): (Vec<_>, Vec<_>) = std::mem::take(&mut sig.inputs)
        .into_iter()
        .partition(is_named);
    sig.inputs = others.into_iter().collect();
    match named.into_iter().next() {
        Some(FnArg::Typed(argument)) => Ok(argument),
        _ => {
            let message =
                format!("there is no argument called `{name}`: add `{name}: {type_hint}`");
            Err(Error::new(name.span(), message))
        }
    }
}

/// Removes the `transaction` argument `name`.
pub fn take_transaction(sig: &mut Signature, name: &Ident) -> Result<Transaction> {
    let PatType { attrs, pat, ty, .. } = take_argument(sig, name, "&mut PgConnection")?;
    let mut plain = &*ty;
    while let Type::Group(group) = plain {
        plain = &group.elem;
    }
    let Type::Reference(reference) = plain else {
        let message = "the `transaction` argument must be a reference: `&mut PgConnection`, \
                       `&mut MySqlConnection` or `&mut SqliteConnection` (sqlx), `&DatabaseTransaction` \
                       (SeaORM), `&mut AsyncPgConnection` (diesel-async) or `&Client` (tokio-postgres)";
        return Err(Error::new_spanned(ty, message));
    };
    if let Some(lifetime) = reference
        .lifetime
        .as_ref()
        .filter(|_| sig.asyncness.is_none())
    {
        remove_lifetime(sig, lifetime);
    }
    Ok(Transaction {
        binding: quote!(#(#attrs)* let #pat),
        reference: TypeReference {
            lifetime: None,
            ..reference.clone()
        },
    })
}

/// `#[async_trait]` has given the argument a lifetime, which the trait's own method does not have.
fn remove_lifetime(sig: &mut Signature, lifetime: &Lifetime) {
    let parameters = std::mem::take(&mut sig.generics.params).into_iter();
    let is_other =
        |it: &GenericParam| !matches!(it, GenericParam::Lifetime(it) if it.lifetime == *lifetime);
    sig.generics.params = parameters.filter(is_other).collect();
    if let Some(clause) = &mut sig.generics.where_clause {
        let predicates = std::mem::take(&mut clause.predicates).into_iter();
        let is_other = |it: &WherePredicate| !matches!(it, WherePredicate::Lifetime(it) if it.lifetime == *lifetime);
        clause.predicates = predicates.filter(is_other).collect();
    }
}

/// Leaves each argument with a plain name. Returns the statements that bind its pattern inside the
/// body's block, as the compiler does for an `async fn`, and the variables that they bind. So every
/// part of every argument lives as long as the body, and drops when it would have.
pub fn rebind(sig: &mut Signature) -> (TokenStream, Vec<Ident>) {
    struct Names(Vec<Ident>);
    impl VisitMut for Names {
        fn visit_pat_ident_mut(&mut self, pat: &mut PatIdent) {
            self.0.push(pat.ident.clone());
            visit_mut::visit_pat_ident_mut(self, pat);
        }
    }

    let (mut statements, mut names) = (TokenStream::new(), Names(Vec::new()));
    for (index, input) in sig.inputs.iter_mut().enumerate() {
        let PatType { attrs, pat, .. } = match input {
            FnArg::Typed(argument) => argument,
            FnArg::Receiver(receiver) => {
                let this = receiver.self_token;
                statements.extend(quote!(let _ = &#this;));
                continue;
            }
        };
        names.visit_pat_mut(pat);
        let name = match &**pat {
            Pat::Ident(PatIdent {
                by_ref: None,
                subpat: None,
                ident,
                ..
            }) => ident.clone(),
            _ => {
                let name = format_ident!("__no_repeat_{index}");
                statements.extend(quote!(#(#attrs)* #[allow(unused_mut, clippy::redundant_locals)] let mut #name = #name;));
                name
            }
        };
        statements.extend(quote! {
            #(#attrs)*
            #[allow(clippy::redundant_locals, clippy::used_underscore_binding, clippy::no_effect_underscore_binding, clippy::ignored_unit_patterns)]
            let #pat = #name;
        });
        **pat = parse_quote!(#name);
        attrs.retain(|attr| !attr.path().is_ident("expect"));
    }
    (statements, names.0)
}

/// Adds a first argument. If the handler is full, its last two become one tuple, which actix-web
/// extracts in the same way.
pub fn prepend(sig: &mut Signature, argument: FnArg) {
    let mut inputs: Vec<_> = std::mem::take(&mut sig.inputs).into_iter().collect();
    if inputs.len() == MAX_ARGUMENTS
        && let [.., FnArg::Typed(a), FnArg::Typed(b)] = &inputs[..]
    {
        let (pat_a, type_a, pat_b, type_b) = (&a.pat, &a.ty, &b.pat, &b.ty);
        let pair = parse_quote!((#pat_a, #pat_b): (#type_a, #type_b));
        inputs.splice(MAX_ARGUMENTS - 2.., [pair]);
    }
    sig.inputs = [argument].into_iter().chain(inputs).collect();
}

/// Replaces the last argument by `__no_repeat_last`, with the type that `wrap` makes of its own.
/// Returns the pattern that it had.
///
/// With `spares_state`, a last `State` stays as it is, and the guard's argument follows it.
pub fn wrap_last(
    sig: &mut Signature,
    spares_state: bool,
    wrap: impl FnOnce(&Type) -> Type,
) -> TokenStream {
    let is_state = |ty: &Type| matches!(ty, Type::Path(ty) if is_named(&ty.path, "State"));
    if let Some(FnArg::Typed(last)) = sig.inputs.last_mut()
        && !(spares_state && is_state(&last.ty))
    {
        *last.ty = wrap(&last.ty);
        return std::mem::replace(&mut *last.pat, parse_quote!(__no_repeat_last))
            .into_token_stream();
    }
    let ty = wrap(&parse_quote!(()));
    sig.inputs.push(parse_quote!(__no_repeat_last: #ty));
    quote!(())
}

/// Takes the `#[cfg]` off the first argument that has one. Returns its position and its condition.
pub fn take_condition(sig: &mut Signature) -> Option<(usize, TokenStream)> {
    sig.inputs
        .iter_mut()
        .enumerate()
        .find_map(|(index, input)| {
            let FnArg::Typed(PatType { attrs, .. }) = input else {
                return None;
            };
            let position = attrs.iter().position(|attr| attr.path().is_ident("cfg"))?;
            let condition = attrs[position].meta.require_list().ok()?.tokens.clone();
            attrs.remove(position);
            Some((index, condition))
        })
}
