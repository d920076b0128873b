//! Parses the `name=value` lists in headers such as `Content-Type`, `Forwarded` and `Authorization`.

use std::borrow::Cow;

/// The names and unquoted values in `list`. An entry with no `=` is skipped.
pub(crate) fn parse_list(
    mut list: &str,
    separator: char,
) -> impl Iterator<Item = (&str, Cow<'_, str>)> {
    std::iter::from_fn(move || {
        let (before, rest) = list.split_once('=')?;
        let name = before.rsplit(separator).next()?.trim();
        let (quoted, after) = parse_quoted(rest.trim_start()).unzip();
        let rest = after.unwrap_or(rest);
        let (bare, rest) = rest.split_once(separator).unwrap_or((rest, ""));
        list = rest;
        Some((name, quoted.map_or(bare.trim().into(), Cow::Owned)))
    })
}

/// The value of the first parameter in `list` that is called `name`, in any case.
pub(crate) fn find_value<'a>(list: &'a str, separator: char, name: &str) -> Option<Cow<'a, str>> {
    parse_list(list, separator)
        .find_map(|(found, value)| found.eq_ignore_ascii_case(name).then_some(value))
}

/// The unescaped content of the quoted string that `text` starts with, and the text after it.
pub(crate) fn parse_quoted(text: &str) -> Option<(String, &str)> {
    let (mut characters, mut content) = (text.strip_prefix('"')?.chars(), String::new());
    loop {
        match characters.next()? {
            '"' => return Some((content, characters.as_str())),
            '\\' => content.push(characters.next()?),
            character => content.push(character),
        }
    }
}
