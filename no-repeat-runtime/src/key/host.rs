//! Normalises the host name that goes into a key. The suffixes are part of the key format.

use std::borrow::Cow;

/// The last labels of names that only resolve inside a network. Proxies send such names, which may
/// differ between the instances of one site.
const INTERNAL_SUFFIXES: [&str; 12] = [
    "internal",
    "local",
    "localdomain",
    "svc",
    "consul",
    "docker",
    "flycast",
    "lan",
    "home",
    "corp",
    "intranet",
    "arpa",
];

/// The host name in `authority`, in lower case and without its port and trailing dot. `None` for an
/// IP address, a name of one label, or an internal name.
pub(crate) fn normalize_host(authority: &str) -> Option<Cow<'_, str>> {
    // An IPv6 address, with or without brackets, has no dot before its first colon.
    let end = authority.bytes().position(|byte| byte == b':');
    let name = authority[..end.unwrap_or(authority.len())].trim_ascii();
    let name = name.strip_suffix('.').unwrap_or(name);
    let last_label = &name[name.bytes().rposition(|byte| byte == b'.')? + 1..];
    let is_suffix = |suffix: &&str| suffix.eq_ignore_ascii_case(last_label);
    if last_label.bytes().all(|byte| byte.is_ascii_digit())
        || INTERNAL_SUFFIXES.iter().any(is_suffix)
    {
        return None;
    }
    Some(match name.bytes().any(|byte| byte.is_ascii_uppercase()) {
        true => name.to_ascii_lowercase().into(),
        false => name.into(),
    })
}
