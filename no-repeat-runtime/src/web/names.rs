//! Classifies header and cookie names by the words in them. The lists are part of the key format.
//!
//! Each list is separated by spaces. See [`contains_any`] for the hyphens.

/// A header is a credential if its name contains one of these, and none of [`PER_REQUEST_WORDS`].
const CREDENTIAL_WORDS: &str = "auth token key user sess jwt assertion consumer credential principal identity \
    account tenant customer member login oidc openid secret token email cert subject workspace \
    organization org-id app-id appid client-id clientid device-id deviceid -sid- -uid- -sub- -dn-";
const PER_REQUEST_WORDS: &str = "csrf xsrf forgery verification captcha turnstile idempotency -sec- \
    user-agent request-id requestid trace correlation nonce timestamp -time- -date- -ts- -expires- \
    -sign- signature -waf-";

/// A credential or cookie may identify one person if its name contains one of these.
const PERSONAL_WORDS: &str =
    "sess sid- -id- user jwt login authorization auth-token access-token remember";
/// Unless its name ends in one of these, its value must look like a token: `user_locale=en`
/// identifies nobody.
const PERSONAL_LAST_WORDS: &str =
    "-user- -username- userid- -login- sid- session- sessionid- -jwt- authorization-";
/// Values that identify nobody.
const FLAG_VALUES: &str = "0 1 true false yes no null guest anonymous";

/// The cookies that hold a CSRF token.
pub(super) const CSRF_WORDS: &str = "csrf xsrf forgery";
/// The cookies in which analytics scripts keep a visitor's id.
pub(super) const VISITOR_ID_WORDS: &str = "--ga- --gid- --fbp- --fbc- --clck- -ajs-";

/// Whether `name` contains one of `words`. Case is ignored, and `_` and `.` are read as `-`. A
/// hyphen in a word also matches the start or the end of `name`.
pub(super) fn contains_any(name: &str, words: &str) -> bool {
    let name = format!("-{}-", name.to_ascii_lowercase().replace(['_', '.'], "-"));
    words.split(' ').any(|word| name.contains(word))
}

/// Whether `name` is one of `words`, ignoring case.
pub(super) fn equals_any(name: &str, words: &str) -> bool {
    words.split(' ').any(|word| word.eq_ignore_ascii_case(name))
}

pub(super) fn is_credential_header(name: &str) -> bool {
    !name.starts_with("content-")
        && contains_any(name, CREDENTIAL_WORDS)
        && !contains_any(name, PER_REQUEST_WORDS)
}

/// Whether `value` is empty, a boolean or a placeholder.
pub(super) fn is_flag_value(value: &[u8]) -> bool {
    value.is_empty() || equals_any(&String::from_utf8_lossy(value), FLAG_VALUES)
}

/// Whether the credential or cookie `name`, with `value`, identifies one person.
pub(super) fn is_personal(name: &str, value: &[u8]) -> bool {
    let is_token = value.len() >= 16 && value.iter().any(u8::is_ascii_digit);
    let last_word = name.rsplit(['-', '_', '.']).next().unwrap_or_default();
    let is_id =
        || (name == "id" || contains_any(last_word, PERSONAL_LAST_WORDS)) && !is_flag_value(value);
    contains_any(name, PERSONAL_WORDS)
        && (is_token || is_id())
        && !contains_any(name, VISITOR_ID_WORDS)
        && !contains_any(name, CSRF_WORDS)
}

/// Whether the header `name`, in lower case, selects a tenant. It does if it ends in a noun for one,
/// with or without qualifiers: `x-org`, `x-organization-id`, `tenantid`, but not `x-shop-signature`.
pub(super) fn is_tenant_header(name: &str) -> bool {
    let words = name
        .as_bytes()
        .rsplit(|byte| matches!(byte, b'-' | b'_' | b'.'));
    let mut words = words.skip_while(|word| is_tenant_qualifier(word));
    let Some(word) = words.next() else {
        return false;
    };
    let is_compound =
        |index: usize| is_tenant_noun(&word[..index]) && is_tenant_qualifier(&word[index..]);
    // With these words a CDN names the client's network operator, as in `x-geo-asn-org`.
    let is_about_network =
        |word: &[u8]| matches!(word, b"as" | b"asn" | b"geo" | b"geoip" | b"ip" | b"isp");
    (is_tenant_noun(word) || (3..word.len()).any(is_compound)) && !words.any(is_about_network)
}

#[rustfmt::skip]
fn is_tenant_noun(word: &[u8]) -> bool {
    matches!(word,
        b"tenant" | b"tenancy" | b"org" | b"organization" | b"organisation" | b"workspace" | b"account"
        | b"project" | b"shop" | b"store" | b"team" | b"company" | b"merchant" | b"site" | b"realm"
        | b"business" | b"brand" | b"customer" | b"partner" | b"namespace" | b"space" | b"subscription"
        | b"environment" | b"branch" | b"seller" | b"vendor" | b"subaccount"
    )
}

#[rustfmt::skip]
fn is_tenant_qualifier(word: &[u8]) -> bool {
    matches!(word,
        b"" | b"id" | b"ids" | b"uid" | b"uuid" | b"guid" | b"identifier" | b"name" | b"slug" | b"code"
        | b"key" | b"token" | b"number" | b"no" | b"ref" | b"handle" | b"alias" | b"domain" | b"subdomain"
        | b"host" | b"url" | b"context" | b"scope"
    )
}
