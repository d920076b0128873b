//! The function under the attribute.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, TokenStreamExt};
use syn::{
    Attribute, Error, FnArg, Result, Signature, Visibility, braced,
    parse::{Parse, ParseStream},
    token::Brace,
};

use crate::{signature, syntax::is_named, validate::Adapter};

/// An `async fn` whose body stays unparsed, so that editors keep working on a half-typed one.
pub struct Function {
    pub attrs: Vec<Attribute>,
    pub vis: Visibility,
    pub sig: Signature,
    pub brace: Brace,
    pub body: TokenStream,
}

impl Function {
    /// Parses `item`, and checks that its adapter could call it.
    pub fn new(item: TokenStream, adapter: Adapter) -> Result<Self> {
        let function: Self = syn::parse2(item).map_err(|_| {
            Error::new(
                Span::call_site(),
                "`#[no_repeat_commit]` guards a handler: put it on an `async fn`",
            )
        })?;
        let is_handler = adapter != Adapter::Function;
        if function.sig.asyncness.is_none()
            && (is_handler || signature::get_boxed_output(&function.sig).is_none())
        {
            return Err(Error::new_spanned(
                function.sig.fn_token,
                "a guarded function is async: write `async fn`",
            ));
        }
        if let Some(FnArg::Receiver(receiver)) = function.sig.inputs.first().filter(|_| is_handler)
        {
            return Err(Error::new_spanned(
                receiver,
                "a handler cannot take `self`: take the state from an extractor, or add `guard = …` \
                 to guard a plain method",
            ));
        }
        Ok(function)
    }

    /// Where the last attribute stands that has to see the function as it was written.
    ///
    /// `#[instrument]` needs its own `Result` for `err`, and the guard's argument is no field for the
    /// span. `#[utoipa::path]` reads the last argument of an axum handler, which the guard wraps.
    pub fn find_attribute_to_follow(&self, adapter: Adapter) -> Option<usize> {
        self.attrs.iter().rposition(|attr| {
            is_named(attr.path(), "instrument")
                || (adapter == Adapter::Axum && is_named(attr.path(), "path"))
        })
    }

    /// Whether axum's `#[debug_handler]` is still to expand. It finds the state's type by looking for
    /// an argument that is spelled `State<…>`.
    pub fn has_debug_handler(&self) -> bool {
        self.attrs
            .iter()
            .any(|attr| is_named(attr.path(), "debug_handler"))
    }
}

impl Parse for Function {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let body;
        Ok(Self {
            attrs: input.call(Attribute::parse_outer)?,
            vis: input.parse()?,
            sig: input.parse()?,
            brace: braced!(body in input),
            body: body.parse()?,
        })
    }
}

impl ToTokens for Function {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        tokens.append_all(&self.attrs);
        self.vis.to_tokens(tokens);
        self.sig.to_tokens(tokens);
        self.brace
            .surround(tokens, |tokens| self.body.to_tokens(tokens));
    }
}
