//! Parses the attribute's options, each by itself.

use std::time::Duration;

use quote::ToTokens;
use syn::{
    Error, Expr, Ident, Lit, Path, Result, Token, UnOp,
    ext::IdentExt,
    parse::{Parse, ParseStream},
};

use crate::syntax::{get_literal, get_word, ungroup};

const NAMES: &str = "expire, key, mode, policy, user_id, group, prefix, on_failure, wait, compare, \
    on_missing, on_store_error, when, max_body, message, status, transaction, guard, submission, crate";

/// An option that the user wrote. Errors about it point at `name`.
pub struct NamedOption<T> {
    pub name: Ident,
    pub value: T,
}

/// A length of time.
pub enum Time {
    Milliseconds(u64),
    Computed(Box<Expr>),
}

/// The options as written. A choice is the name of the runtime's enum variant.
#[derive(Default)]
pub struct Options {
    pub expire: Option<NamedOption<Time>>,
    pub key: Option<NamedOption<Expr>>,
    pub mode: Option<NamedOption<Ident>>,
    pub policy: Option<NamedOption<Expr>>,
    pub user_id: Option<NamedOption<Expr>>,
    pub group: Option<NamedOption<Expr>>,
    pub prefix: Option<NamedOption<Expr>>,
    pub on_failure: Option<NamedOption<Ident>>,
    pub wait: Option<NamedOption<Time>>,
    pub compare: Option<NamedOption<Expr>>,
    pub on_missing: Option<NamedOption<Ident>>,
    pub on_store_error: Option<NamedOption<Ident>>,
    pub when: Option<NamedOption<Expr>>,
    pub max_body: Option<NamedOption<Expr>>,
    pub message: Option<NamedOption<Expr>>,
    pub status: Option<NamedOption<Expr>>,
    pub transaction: Option<NamedOption<Ident>>,
    pub guard: Option<NamedOption<Expr>>,
    pub submission: Option<NamedOption<Ident>>,
    pub runtime: Option<NamedOption<Path>>,
}

impl Parse for Options {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let mut options = Self::default();
        while !input.is_empty() {
            let name = input.call(Ident::parse_any).map_err(|error| {
                Error::new(error.span(), "options have names: write `expire = 10`")
            })?;
            options.parse_one(name, input)?;
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
        }
        Ok(options)
    }
}

impl Options {
    fn parse_one(&mut self, name: Ident, input: ParseStream<'_>) -> Result<()> {
        const MODES: [(&str, &str); 3] = [
            ("window", "Window"),
            ("in_flight", "InFlight"),
            ("replay", "Replay"),
        ];
        const KEEP: [(&str, &str); 2] = [("release", "Release"), ("keep", "Keep")];
        const ALLOW: [(&str, &str); 2] = [("reject", "Reject"), ("allow", "Allow")];

        let option = UnparsedOption { name, input };
        match option.name.to_string().as_str() {
            "expire" => option.parse_into(&mut self.expire, parse_time),
            "key" => option.parse_into(&mut self.key, Ok),
            "mode" => option.parse_into(&mut self.mode, |value| parse_choice(&value, &MODES)),
            "user_id" => option.parse_into(&mut self.user_id, Ok),
            "group" => option.parse_into(&mut self.group, parse_text),
            "prefix" => option.parse_into(&mut self.prefix, parse_text),
            "on_failure" => {
                option.parse_into(&mut self.on_failure, |value| parse_choice(&value, &KEEP))
            }
            "wait" => option.parse_into(&mut self.wait, parse_time),
            "compare" => option.parse_into(&mut self.compare, Ok),
            "on_missing" => {
                option.parse_into(&mut self.on_missing, |value| parse_choice(&value, &ALLOW))
            }
            "on_store_error" => option.parse_into(&mut self.on_store_error, |value| {
                parse_choice(&value, &ALLOW)
            }),
            "when" => option.parse_into(&mut self.when, Ok),
            "max_body" => option.parse_into(&mut self.max_body, parse_byte_count),
            "message" => option.parse_into(&mut self.message, parse_text),
            "status" => option.parse_into(&mut self.status, Ok),
            "transaction" => option.parse_into(&mut self.transaction, parse_argument_name),
            "policy" => option.parse_into(&mut self.policy, Ok),
            "submission" => option.parse_into(&mut self.submission, parse_argument_name),
            "guard" => option.parse_into(&mut self.guard, Ok),
            "crate" => option.parse_into(&mut self.runtime, parse_path),
            part if self.key.is_some() && !input.peek(Token![=]) => Err(Error::new(
                option.name.span(),
                format!("the parts of a key go in a tuple: write `key = (…, {part})`"),
            )),
            unknown => Err(Error::new(
                option.name.span(),
                format!("unknown option `{unknown}`: use one of {NAMES}"),
            )),
        }
    }
}

/// An option of which only the name has been read.
struct UnparsedOption<'a> {
    name: Ident,
    input: ParseStream<'a>,
}

impl UnparsedOption<'_> {
    fn parse_into<T>(
        self,
        slot: &mut Option<NamedOption<T>>,
        read: impl FnOnce(Expr) -> Result<T>,
    ) -> Result<()> {
        let Self { name, input } = self;
        if slot.is_some() {
            let message = format!("`{name}` is given twice: remove one");
            return Err(Error::new(name.span(), message));
        }
        if input.parse::<Token![=]>().is_err() || input.is_empty() {
            let message = format!("`{name}` needs a value: write `{name} = …`");
            return Err(Error::new(name.span(), message));
        }
        let value = read(ungroup(input.parse()?))?;
        *slot = Some(NamedOption { name, value });
        Ok(())
    }
}

fn parse_choice(value: &Expr, choices: &[(&str, &str)]) -> Result<Ident> {
    let word = get_word(value);
    let chosen = choices
        .iter()
        .find(|(name, _)| Some(*name) == word.as_deref());
    chosen
        .map(|(_, variant)| quote::format_ident!("{variant}"))
        .ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            let message = format!("write `{}`, without quotes", names.join("` or `"));
            Error::new_spanned(value, message)
        })
}

fn parse_time(value: Expr) -> Result<Time> {
    let duration = match get_literal(&value) {
        Some(Lit::Int(seconds)) if seconds.suffix().is_empty() => {
            seconds.base10_parse().ok().map(Duration::from_secs)
        }
        Some(Lit::Str(text)) => humantime::parse_duration(&text.value()).ok(),
        Some(_) => None,
        None if matches!(&value, Expr::Unary(unary) if matches!(unary.op, UnOp::Neg(_))) => None,
        None => return Ok(Time::Computed(Box::new(value))),
    };
    duration
        .and_then(|duration| duration.as_nanos().div_ceil(1_000_000).try_into().ok())
        .map(Time::Milliseconds)
        .ok_or_else(|| {
            Error::new_spanned(
                value,
                "not a length of time: write whole seconds (`10`), a string (`\"500ms\"`, \
                 `\"24h\"`) or a `Duration`",
            )
        })
}

fn parse_text(value: Expr) -> Result<Expr> {
    match get_literal(&value) {
        Some(Lit::Str(_)) | None => Ok(value),
        Some(_) => Err(Error::new_spanned(value, "write a string, in quotes")),
    }
}

fn parse_byte_count(value: Expr) -> Result<Expr> {
    match get_literal(&value) {
        None => Ok(value),
        Some(Lit::Int(_)) => Ok(value),
        Some(_) => Err(Error::new_spanned(
            value,
            "write a number of bytes above zero, such as `32 * 1024 * 1024`",
        )),
    }
}

fn parse_argument_name(value: Expr) -> Result<Ident> {
    syn::parse2(value.to_token_stream()).map_err(|_| {
        let message = "write the name of an argument without quotes, such as `transaction = tx`";
        Error::new_spanned(value, message)
    })
}

fn parse_path(value: Expr) -> Result<Path> {
    match value {
        Expr::Path(path) => Ok(path.path),
        other => Err(Error::new_spanned(
            other,
            "write the runtime's path without quotes, such as `crate = ::my_guard`",
        )),
    }
}
