//! Recognises CSRF and CAPTCHA fields, whose values differ between two submissions of one form.
//!
//! The names are part of the key format.

/// Decides which fields to leave out of a canonical encoding, and records whether it left any out.
pub(super) struct TokenFilter {
    is_enabled: bool,
    pub has_dropped: bool,
}

impl TokenFilter {
    /// A filter that leaves out the token fields.
    pub fn enabled() -> Self {
        Self {
            is_enabled: true,
            has_dropped: false,
        }
    }

    /// A filter that keeps every field.
    pub fn disabled() -> Self {
        Self {
            is_enabled: false,
            has_dropped: false,
        }
    }

    /// Whether to leave out the field `name`.
    #[inline]
    pub fn drop_field(&mut self, name: &[u8]) -> bool {
        let is_dropped = self.is_enabled && is_token_field(name);
        self.has_dropped |= is_dropped;
        is_dropped
    }
}

/// Whether `name` is a token field's, ignoring case, `_`, `-` and `.`. Of `order[_token]`, only
/// the last subscript counts.
pub(super) fn is_token_field(name: &[u8]) -> bool {
    let name = match name.strip_suffix(b"]") {
        Some(rest) => rest.rsplit(|byte| *byte == b'[').next().unwrap_or(rest),
        None => name,
    };
    // Without its underscore this is an ordinary field, such as a card's token.
    if name == b"_token" {
        return true;
    }
    let mut buffer = [0; 32];
    if name.len() > buffer.len() {
        return false;
    }
    let mut length = 0;
    for byte in name
        .iter()
        .filter(|byte| !matches!(byte, b'_' | b'-' | b'.'))
    {
        buffer[length] = byte.to_ascii_lowercase();
        length += 1;
    }
    matches!(
        &buffer[..length],
        b"csrf"
            | b"csrftoken"
            | b"csrfmiddlewaretoken"
            | b"csrfname"
            | b"csrfvalue"
            | b"csrftestname"
            | b"csrffrontend"
            | b"csrfbackend"
            | b"xcsrftoken"
            | b"xsrf"
            | b"xsrftoken"
            | b"xxsrftoken"
            | b"yiicsrftoken"
            | b"gorillacsrftoken"
            | b"authenticitytoken"
            | b"antiforgerytoken"
            | b"requestverificationtoken"
            | b"wpnonce"
            | b"altcha"
            | b"captchatoken"
            | b"captcharesponse"
            | b"recaptchatoken"
            | b"recaptcharesponse"
            | b"grecaptcharesponse"
            | b"hcaptchatoken"
            | b"hcaptcharesponse"
            | b"turnstiletoken"
            | b"cfturnstileresponse"
            | b"frccaptcharesponse"
            | b"frccaptchasolution"
    )
}
