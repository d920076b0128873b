//! Checks the options that exist only on the attribute. The runtime's `Policy` checks the others,
//! during constant evaluation.

use proc_macro2::Span;
use syn::{Error, Lit, Path, Result, parse_quote};

use crate::{
    key::Key,
    options::{NamedOption, Options},
    syntax::get_literal,
};

/// What kind of function the attribute is on.
#[derive(Clone, Copy, PartialEq)]
pub enum Adapter {
    Actix,
    Axum,
    Function,
}

/// The options, with `key` parsed and the adapter chosen.
pub struct Attribute {
    pub adapter: Adapter,
    pub options: Options,
    pub key: Option<Key>,
    /// The path of the runtime crate.
    pub runtime: Path,
}

impl Attribute {
    /// Fails on the first option that its adapter cannot use. `framework` is the adapter unless
    /// there is a `guard`.
    pub fn new(mut options: Options, framework: Adapter) -> Result<Self> {
        let adapter = options
            .guard
            .as_ref()
            .map_or(framework, |_| Adapter::Function);
        if cfg!(not(feature = "sql")) {
            let reason = "needs the feature `postgres`, `mysql` or `sqlite` of no-repeat-runtime, or \
                          `diesel-async` or `tokio-postgres`";
            forbid_option(options.transaction.as_ref(), reason)?;
        }
        match adapter {
            Adapter::Function => check_function(&options)?,
            Adapter::Actix if cfg!(not(feature = "actix")) => {
                return Err(Error::new(
                    Span::call_site(),
                    "this is the attribute for actix-web, whose feature `actix` is off: on axum, import it \
                     from `no_repeat_runtime::axum`; on a plain function, add `guard = …`",
                ));
            }
            _ => check_handler(&options)?,
        }
        let key = options
            .key
            .as_ref()
            .map(|key| Key::new(key.value.clone(), adapter != Adapter::Function));
        let runtime = options
            .runtime
            .take()
            .map_or_else(|| parse_quote!(::no_repeat_runtime), |it| it.value);
        Ok(Self {
            adapter,
            key: key.transpose()?,
            options,
            runtime,
        })
    }
}

fn check_handler(options: &Options) -> Result<()> {
    let reason = "is for plain functions: on a handler, add an argument of the type `Submission`";
    forbid_option(options.submission.as_ref(), reason)?;
    match &options.compare {
        Some(compare) if !matches!(get_literal(&compare.value), Some(Lit::Bool(_))) => Err(
            Error::new_spanned(&compare.value, "write `true` or `false`"),
        ),
        _ => Ok(()),
    }
}

fn check_function(options: &Options) -> Result<()> {
    let reason = "has no effect on a plain function, which has no request: remove it";
    forbid_option(options.user_id.as_ref(), reason)?;
    forbid_option(options.max_body.as_ref(), reason)?;
    forbid_option(options.status.as_ref(), reason)?;
    forbid_option(
        options
            .compare
            .as_ref()
            .filter(|it| get_literal(&it.value).is_some()),
        "on a plain function is the value that a repeat must match, such as `compare = message.payload`",
    )?;
    forbid_option(
        options.guard.as_ref().filter(|_| options.key.is_none()),
        "needs a `key` that says which calls are the same, such as `key = message.id`",
    )
}

fn forbid_option<T>(option: Option<&NamedOption<T>>, reason: &str) -> Result<()> {
    match option {
        Some(NamedOption { name, .. }) => {
            Err(Error::new(name.span(), format!("`{name}` {reason}")))
        }
        None => Ok(()),
    }
}
