//! Parses the `key` option into its parts.

use quote::ToTokens;
use syn::{Error, Expr, ExprCall, Lit, Result};

use crate::syntax::{get_literal, get_word, ungroup};

/// A part that the runtime finds in the request. The variants are named as `KeyPart`'s are.
#[derive(Debug, PartialEq)]
pub enum PartName {
    UserId,
    Session,
    Ip,
    Caller,
    Query,
    IdempotencyKey,
    Header(String),
    Body,
    Shared,
}

/// One part of a key, and whether it stands in `optional(…)`.
pub struct Part<T> {
    pub value: T,
    pub is_optional: bool,
}

/// All the parts of a key.
#[derive(Default)]
pub struct Key {
    pub parts: Vec<Part<PartName>>,
    pub expressions: Vec<Part<Expr>>,
}

impl Key {
    /// Reads one part or a tuple of parts. Without `has_request`, every part is an expression.
    pub fn new(value: Expr, has_request: bool) -> Result<Self> {
        let elements = match value {
            Expr::Tuple(tuple) if !tuple.elems.is_empty() => tuple.elems.into_iter().collect(),
            Expr::Tuple(_) | Expr::Array(_) => {
                let message = "write one part or a tuple of parts, such as `(user_id, body)`";
                return Err(Error::new_spanned(value, message));
            }
            part => vec![part],
        };
        let mut key = Self::default();
        let mut seen = Vec::new();
        for element in elements {
            let tokens = element.to_token_stream().to_string();
            if seen.contains(&tokens) {
                let message = "this part is in the key twice: remove one";
                return Err(Error::new_spanned(element, message));
            }
            seen.push(tokens);
            key.add(ungroup(element), false, has_request)?;
        }
        Ok(key)
    }

    fn add(&mut self, part: Expr, is_optional: bool, has_request: bool) -> Result<()> {
        if let Expr::Call(call) = &part {
            match get_word(&call.func).as_deref() {
                Some("optional") => {
                    let inner = get_only_argument(call)
                        .ok_or_else(|| create_usage_error(&part, "optional"))?;
                    return self.add(inner, true, has_request);
                }
                Some("header") if has_request => {
                    let name =
                        get_header_name(call).ok_or_else(|| create_usage_error(&part, "header"))?;
                    let value = PartName::Header(name);
                    self.parts.push(Part { value, is_optional });
                    return Ok(());
                }
                _ => {}
            }
        }
        let mut read = |value| self.parts.push(Part { value, is_optional });
        match get_word(&part).as_deref().filter(|_| has_request) {
            Some(name @ ("optional" | "header")) => return Err(create_usage_error(&part, name)),
            Some("user_id") => read(PartName::UserId),
            Some("session") => read(PartName::Session),
            Some("ip") => read(PartName::Ip),
            Some("caller") => read(PartName::Caller),
            Some("query") => read(PartName::Query),
            Some("idempotency_key") => read(PartName::IdempotencyKey),
            Some("body") => read(PartName::Body),
            Some("shared") => read(PartName::Shared),
            _ if get_literal(&part).is_some() => {
                return Err(Error::new_spanned(
                    part,
                    "a literal is the same for every request, so all callers would share a key: \
                     write the part without quotes, such as `user_id` or `order.cart_id`",
                ));
            }
            _ => self.expressions.push(Part {
                value: part,
                is_optional,
            }),
        }
        Ok(())
    }
}

fn get_only_argument(call: &ExprCall) -> Option<Expr> {
    (call.args.len() == 1).then(|| ungroup(call.args[0].clone()))
}

fn get_header_name(call: &ExprCall) -> Option<String> {
    let argument = get_only_argument(call)?;
    let Lit::Str(name) = get_literal(&argument)? else {
        return None;
    };
    Some(name.value().to_ascii_lowercase())
}

fn create_usage_error(part: &Expr, function: &str) -> Error {
    let message = match function {
        "header" => "`header` takes one header name: write `header(\"x-device\")`",
        _ => "`optional` takes one part: write `optional(session)`",
    };
    Error::new_spanned(part, message)
}
