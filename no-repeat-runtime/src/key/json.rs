//! The canonical encoding of a JSON text.
//!
//! serde_json is not used: numbers must keep every digit, and the result must not depend on Cargo
//! features that any crate in the app can enable.

use super::{
    canonical::{Canonical, MAX_INLINE_LENGTH, append_prefix},
    tokens::TokenFilter,
};

/// serde_json's limit too, so what `web::Json` takes is never compared byte for byte.
const MAX_DEPTH: usize = 128;

/// `text` without white space and optional escapes, and with members sorted by name. `None` if it
/// is not JSON, or is too deep or too wide. `filter` applies to top-level string members.
pub(super) fn canonicalize(text: &[u8], filter: &mut TokenFilter) -> Option<Vec<u8>> {
    let mut parser = Parser {
        rest: text,
        filter,
        canonical: Canonical::with_capacity(text.len().min(1 << 16)),
    };
    parser.parse_value(MAX_DEPTH)?;
    parser.peek().is_none().then_some(parser.canonical.output)
}

/// A recursive-descent parser that writes the canonical encoding of what it reads.
struct Parser<'a> {
    rest: &'a [u8],
    filter: &'a mut TokenFilter,
    canonical: Canonical,
}

impl Parser<'_> {
    /// Skips white space, and returns the byte after it.
    fn peek(&mut self) -> Option<u8> {
        while let [b' ' | b'\n' | b'\r' | b'\t', rest @ ..] = self.rest {
            self.rest = rest;
        }
        self.rest.first().copied()
    }

    fn consume_byte(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        if found {
            self.rest = &self.rest[1..];
        }
        found
    }

    fn write_byte(&mut self, byte: u8) {
        self.canonical.output.push(byte);
    }

    #[inline]
    fn copy_input(&mut self, length: usize) {
        append_prefix(&mut self.canonical.output, self.rest, length);
        self.rest = &self.rest[length..];
    }

    fn parse_value(&mut self, depth: usize) -> Option<()> {
        match self.peek()? {
            b'"' => self.parse_string(),
            b'{' => self.parse_object(depth.checked_sub(1)?),
            b'[' => self.parse_array(depth.checked_sub(1)?),
            _ => {
                self.copy_input(measure_scalar(self.rest)?);
                Some(())
            }
        }
    }

    fn parse_array(&mut self, depth: usize) -> Option<()> {
        self.consume_byte(b'[');
        self.write_byte(b'[');
        if !self.consume_byte(b']') {
            self.parse_value(depth)?;
            while self.consume_byte(b',') {
                self.write_byte(b',');
                self.parse_value(depth)?;
            }
            self.consume_byte(b']').then_some(())?;
        }
        self.write_byte(b']');
        Some(())
    }

    /// Each member is written with a leading comma, so that sorting can move it unchanged.
    fn parse_object(&mut self, depth: usize) -> Option<()> {
        self.consume_byte(b'{');
        self.write_byte(b'{');
        if !self.consume_byte(b'}') {
            let container = self.canonical.start_container();
            loop {
                let start = self.canonical.output.len();
                self.write_byte(b',');
                self.parse_string()?;
                let name_end = self.canonical.output.len();
                self.consume_byte(b':').then_some(())?;
                self.write_byte(b':');
                let is_token = depth == MAX_DEPTH - 1
                    && self.peek() == Some(b'"')
                    && self
                        .filter
                        .drop_field(&self.canonical.output[start + 2..name_end - 1]);
                self.parse_value(depth)?;
                if is_token {
                    self.canonical.output.truncate(start);
                } else {
                    self.canonical.record_member(start, name_end);
                }
                if self.canonical.has_too_many_members() {
                    return None;
                }
                if !self.consume_byte(b',') {
                    break;
                }
            }
            self.consume_byte(b'}').then_some(())?;
            self.canonical.sort_container(container);
        }
        self.write_byte(b'}');
        Some(())
    }

    /// Unescaped bytes are copied without validation, so different ones stay different. A long
    /// string is replaced by its hash, which avoids the copy if it has no escapes.
    fn parse_string(&mut self) -> Option<()> {
        (self.peek()? == b'"').then_some(())?;
        let start = self.canonical.output.len();
        let length = 2 + find_quote_or_backslash(&self.rest[1..])?;
        if self.rest[length - 1] == b'\\' {
            self.parse_escaped_string()?;
            let string = &self.canonical.output[start..];
            if string.len() > MAX_INLINE_LENGTH {
                self.canonical
                    .replace_with_hash(start, &blake3::hash(string));
            }
        } else if length > MAX_INLINE_LENGTH {
            let string = self.rest.split_off(..length)?;
            self.canonical
                .replace_with_hash(start, &blake3::hash(string));
        } else {
            self.copy_input(length);
        }
        Some(())
    }

    fn parse_escaped_string(&mut self) -> Option<()> {
        self.copy_input(1);
        loop {
            let plain = find_quote_or_backslash(self.rest)?;
            if self.rest[plain] == b'"' {
                self.copy_input(plain + 1);
                return Some(());
            }
            self.copy_input(plain);
            let unescaped = self.parse_escape()?;
            if matches!(unescaped, '"' | '\\') {
                self.write_byte(b'\\');
            }
            let mut utf8 = [0; 32];
            let length = unescaped.encode_utf8(&mut utf8).len();
            append_prefix(&mut self.canonical.output, &utf8, length);
        }
    }

    fn parse_escape(&mut self) -> Option<char> {
        Some(match self.rest.split_off(..2)?[1] {
            byte @ (b'"' | b'\\' | b'/') => byte.into(),
            b'b' => '\u{8}',
            b'f' => '\u{c}',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            b'u' => {
                let first = self.parse_code_unit()?;
                if let Some(single) = char::from_u32(first.into()) {
                    return Some(single);
                }
                self.rest = self.rest.strip_prefix(b"\\u")?;
                char::decode_utf16([first, self.parse_code_unit()?])
                    .next()?
                    .ok()?
            }
            _ => return None,
        })
    }

    fn parse_code_unit(&mut self) -> Option<u16> {
        self.rest.split_off(..4)?.iter().try_fold(0, |unit, digit| {
            Some(unit << 4 | char::from(*digit).to_digit(16)? as u16)
        })
    }
}

/// How many bytes come before the next quote or backslash.
#[inline]
fn find_quote_or_backslash(text: &[u8]) -> Option<usize> {
    // Most strings end before a vectorised search has started.
    let is_special = |byte: &u8| matches!(byte, b'"' | b'\\');
    let near = text.iter().take(16).position(is_special);
    near.or_else(|| memchr::memchr2(b'"', b'\\', text))
}

/// The length of the number, `true`, `false` or `null` that `text` starts with.
fn measure_scalar(text: &[u8]) -> Option<usize> {
    let digits = |from: usize| {
        let count = text[from..].iter().take_while(|byte| byte.is_ascii_digit());
        Some(from + count.count()).filter(|end| *end > from)
    };
    let mut end = match text {
        [b't', b'r', b'u', b'e', ..] | [b'n', b'u', b'l', b'l', ..] => return Some(4),
        [b'f', b'a', b'l', b's', b'e', ..] => return Some(5),
        [b'0', ..] => 1,
        [b'-', b'0', ..] => 2,
        [b'-', ..] => digits(1)?,
        _ => digits(0)?,
    };
    if text.get(end) == Some(&b'.') {
        end = digits(end + 1)?;
    }
    match text[end..] {
        [b'e' | b'E', b'+' | b'-', ..] => digits(end + 2),
        [b'e' | b'E', ..] => digits(end + 1),
        _ => Some(end),
    }
}
