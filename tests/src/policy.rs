//! Lets the shared suite run through the middleware, with the options of each test's attribute.

use std::{env, time::Duration};

use no_repeat_runtime::{KeyPart, OnFailure, OnMissing, OnStoreError, Policy};

/// Whether `GUARD_FORM=middleware` is set, which replaces the attribute of `guarded!` routes.
#[must_use]
pub fn is_middleware_run() -> bool {
    env::var("GUARD_FORM").is_ok_and(|form| form == "middleware")
}

/// The policy with the attribute's `options`. `None` if one of them is an expression.
#[must_use]
pub fn parse_policy(options: &'static str) -> Option<Policy> {
    let options = split_list(options).map(|option| {
        let (name, value) = option.split_once('=').unwrap();
        (name.trim(), value.trim())
    });
    let mut options: Vec<_> = options.collect();
    options.sort_by_key(|option| option.0 != "mode");
    let apply = |policy: Policy, option: (&str, &'static str)| {
        Some(match option {
            ("mode", "replay") => Policy::replay(),
            ("mode", "in_flight") => Policy::in_flight(),
            ("expire", time) => policy.expire(parse_time(time)?),
            ("wait", time) => policy.wait(parse_time(time)?),
            ("key", parts) => {
                let parts = split_list(strip_call(parts, "").unwrap_or(parts));
                policy.key(parts.map(parse_part).collect::<Option<Vec<_>>>()?.leak())
            }
            ("on_failure", "keep") => policy.on_failure(OnFailure::Keep),
            ("on_failure", "release") => policy.on_failure(OnFailure::Release),
            ("on_missing", "allow") => policy.on_missing(OnMissing::Allow),
            ("on_store_error", "allow") => policy.on_store_error(OnStoreError::Allow),
            ("on_store_error", "reject") => policy.on_store_error(OnStoreError::Reject),
            ("group", text) => policy.group(parse_text(text)?),
            ("prefix", text) => policy.prefix(parse_text(text)?),
            ("message", text) => policy.message(parse_text(text)?),
            ("status", number) => policy.status(number.parse().ok()?),
            _ => return None,
        })
    };
    options.into_iter().try_fold(Policy::window(), apply)
}

/// Splits `list` at the commas that are outside parentheses.
fn split_list(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let items = list.split(move |character| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        character == ',' && depth == 0
    });
    items.map(str::trim).filter(|item| !item.is_empty())
}

/// The argument in `name(argument)`.
fn strip_call<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.strip_prefix(name)?
        .strip_prefix('(')?
        .strip_suffix(')')
}

fn parse_text(literal: &str) -> Option<&'static str> {
    Some(serde_json::from_str::<String>(literal).ok()?.leak())
}

fn parse_time(literal: &str) -> Option<Duration> {
    let literal = literal.trim_matches('"');
    let number = literal.trim_end_matches(char::is_alphabetic);
    let unit = match &literal[number.len()..] {
        "ms" => Duration::from_millis(1),
        "" => Duration::from_secs(1),
        "h" => Duration::from_hours(1),
        _ => return None,
    };
    Some(unit * number.parse().ok()?)
}

fn parse_part(part: &str) -> Option<KeyPart> {
    Some(match part {
        "user_id" => KeyPart::UserId,
        "session" => KeyPart::Session,
        "ip" => KeyPart::Ip,
        "caller" => KeyPart::Caller,
        "body" => KeyPart::Body,
        "shared" => KeyPart::Shared,
        "idempotency_key" => KeyPart::IdempotencyKey,
        _ => match strip_call(part, "optional") {
            Some(inner) => KeyPart::Optional(Box::leak(parse_part(inner)?.into())),
            None => KeyPart::Header(parse_text(strip_call(part, "header")?)?),
        },
    })
}
