//! Property tests: every encoding of a value has one digest, and any other value has another.

use std::collections::{BTreeMap, HashMap, HashSet};

use bytes::Bytes;
use encoding_rs::UTF_8;
use fastrand::Rng;
use proptest::{collection::vec, prelude::*};

use super::{
    FieldTag, HashInput,
    body::{BodyHasher, Chunks, Digest, Format},
    json,
    tokens::TokenFilter,
    value,
};

/// The digest of `body`, received in chunks of random sizes.
fn hash_body(format: Format, body: &[u8], random: &mut Rng) -> Digest {
    let (mut hasher, mut rest) = (
        BodyHasher::new(format, 1 << 20),
        Bytes::copy_from_slice(body),
    );
    let largest = 1 << random.u8(..18);
    while !rest.is_empty() {
        hasher.update(&rest.split_to(random.usize(..=largest).min(rest.len())));
    }
    hasher.finish().digest
}

/// The digest of `body` as a truncated one, received in chunks of random sizes.
fn hash_truncated(
    format: Format,
    body: &[u8],
    max_body: usize,
    length: Option<u64>,
    random: &mut Rng,
) -> Digest {
    let mut received = Chunks::default();
    for chunk in body.chunks(random.usize(1..6000)) {
        received.push(&Bytes::copy_from_slice(chunk));
    }
    BodyHasher::new(format, max_body)
        .finish_truncated(&received, length)
        .digest
}

#[derive(Clone, Debug, PartialEq)]
enum Json {
    Scalar(String),
    Text(String),
    List(Vec<Json>),
    Object(BTreeMap<String, Json>),
}

fn any_json() -> impl Strategy<Value = Json> {
    let leaf = prop_oneof![
        4 => "true|false|null|-?(0|[1-9][0-9]{0,30})(\\.[0-9]{1,3})?([eE][+-]?[0-9])?".prop_map(Json::Scalar),
        4 => "[ab\"\\\\/\n\u{1}é😀,:{}]{0,4}".prop_map(Json::Text),
        1 => Just(Json::Text("long".repeat(256))),
    ];
    leaf.prop_recursive(4, 40, 5, |inner| {
        let members = prop::collection::btree_map("(long name)?[ab\"é]{0,2}", inner.clone(), 0..5);
        prop_oneof![
            vec(inner, 0..5).prop_map(Json::List),
            members.prop_map(Json::Object)
        ]
    })
}

impl Json {
    fn encode(&self, random: &mut Rng) -> String {
        let text = match self {
            Self::Scalar(scalar) => scalar.clone(),
            Self::Text(text) => encode_string(text, random),
            Self::List(items) => {
                let items: Vec<_> = items.iter().map(|item| item.encode(random)).collect();
                format!("[{}]", items.join(","))
            }
            Self::Object(members) => {
                let encode = |(name, value): (&String, &Self)| {
                    format!("{} :{}", encode_string(name, random), value.encode(random))
                };
                let mut members: Vec<_> = members.iter().map(encode).collect();
                random.shuffle(&mut members);
                format!("{{{}}}", members.join(","))
            }
        };
        let mut space = || ["", "", " ", "\r\n\t"][random.usize(..4)];
        [space(), &text, space()].concat()
    }

    /// Changes one value or name, somewhere.
    fn mutate(&mut self, random: &mut Rng) {
        match self {
            Self::List(items) if !items.is_empty() => random.choice(items).unwrap().mutate(random),
            Self::Object(members) if !members.is_empty() => {
                let name = random.choice(members.keys()).unwrap().clone();
                let mut value = members.remove(&name).unwrap();
                if random.u8(..4) == 0 {
                    members.insert(name + "z", value);
                } else {
                    value.mutate(random);
                    members.insert(name, value);
                }
            }
            Self::Text(text) => text.push('a'),
            Self::Scalar(number) if number.ends_with(['1', '2', '3']) => number.push('0'),
            other => *other = Self::List(vec![other.clone()]),
        }
    }
}

fn encode_string(text: &str, random: &mut Rng) -> String {
    let encode = |character: char| match (character, random.u8(..3)) {
        ('/', 1) => "\\/".into(),
        (_, 0) => {
            let mut units = [0; 2];
            let units = character.encode_utf16(&mut units).iter();
            units.map(|unit| format!("\\u{unit:04X}")).collect()
        }
        _ => {
            let quoted = serde_json::to_string(&character).unwrap();
            quoted[1..quoted.len() - 1].to_owned()
        }
    };
    format!("\"{}\"", text.chars().map(encode).collect::<String>())
}

type Fields = Vec<(String, Vec<u8>)>;

/// Another order, in which fields of one name keep theirs.
fn shuffle_fields(fields: &Fields, random: &mut Rng) -> Fields {
    let mut names: Vec<_> = fields.iter().map(|field| field.0.clone()).collect();
    random.shuffle(&mut names);
    let mut rest = fields.clone();
    let take = |name| rest.remove(rest.iter().position(|field| field.0 == name).unwrap());
    names.into_iter().map(take).collect()
}

fn sort_by_name(mut fields: Fields) -> Fields {
    fields.sort_by_key(|field| field.0.clone());
    fields
}

fn hash_form(fields: &Fields, random: &mut Rng) -> Digest {
    let mut text = String::new();
    for (name, value) in shuffle_fields(fields, random) {
        for (bytes, end) in [(name.as_bytes(), '='), (&value, '&')] {
            text.extend(bytes.iter().map(|byte| match (byte, random.u8(..3)) {
                (b' ', 0) => "+".into(),
                (b'a'..=b'z', 0) => char::from(*byte).into(),
                (_, 1) => format!("%{byte:02x}"),
                _ => format!("%{byte:02X}"),
            }));
            text.push(end);
        }
    }
    hash_body(Format::Form(UTF_8), text.as_bytes(), random)
}

fn hash_multipart(fields: &Fields, random: &mut Rng) -> Digest {
    let boundary: String = (0..random.usize(8..70))
        .map(|_| random.alphanumeric())
        .collect();
    let mut body = Vec::new();
    for (name, value) in shuffle_fields(fields, random) {
        let mut headers = [
            format!(
                "{}form-data; name=\"{name}\"",
                ["Content-Disposition: ", "content-disposition:"][random.usize(..2)]
            ),
            "Content-Type: text/plain".into(),
        ];
        random.shuffle(&mut headers);
        body.extend(format!("--{boundary}\r\n{}\r\n\r\n", headers.join("\r\n")).bytes());
        body.extend([&value[..], b"\r\n"].concat());
    }
    body.extend(format!("--{boundary}--{}", ["", "\r\n"][random.usize(..2)]).bytes());
    let digest = hash_body(Format::Multipart { boundary }, &body, random);
    assert_eq!(digest[0], b'm');
    digest
}

/// Few names and letters, so that two lists are often nearly or wholly the same.
fn any_fields(long: usize) -> impl Strategy<Value = Fields> {
    let short = vec(prop::sample::select(b"a &=+\r\n-\xff"), 0..2);
    let value =
        prop_oneof![8 => short, 1 => (long - 2..long + 2).prop_map(|length| vec![b'-'; length])];
    vec(("[ab]", value), 1..4)
}

proptest! {
    #![proptest_config(crate::get_seeded_config())]

    #[test]
    fn json_counts_by_value(mut value in any_json(), seed: u64) {
        let random = &mut Rng::with_seed(seed);
        let hash = |value: &Json, random: &mut Rng| hash_body(Format::Json, value.encode(random).as_bytes(), random);
        let first = hash(&value, random);
        prop_assert_eq!(first[0], b'j');
        prop_assert_eq!(first, hash(&value, random));
        value.mutate(random);
        prop_assert_ne!(first, hash(&value, random));
    }

    #[test]
    fn damaged_json_is_read_only_if_it_is_still_json(value in any_json(), seed: u64) {
        let random = &mut Rng::with_seed(seed);
        let mut text = value.encode(random).into_bytes();
        let index = random.usize(..text.len());
        text[index] = *random.choice(b"{}[],:\"\\0-.e u").unwrap();
        let is_json = serde_json::from_slice::<serde::de::IgnoredAny>(&text);
        // Control characters in strings pass as they are, and half a surrogate pair does not.
        let verdict = is_json.map_err(|error| error.to_string());
        match (json::canonicalize(&text, &mut TokenFilter::enabled()), verdict) {
            (Some(_), Err(error)) => prop_assert!(error.contains("control character"), "{error}"),
            (None, Ok(_)) => prop_assert!(String::from_utf8_lossy(&text).contains("\\uD")),
            _ => {}
        }
    }

    #[test]
    fn form_counts_by_its_fields(a in any_fields(1020), b in any_fields(1020), seed: u64) {
        let random = &mut Rng::with_seed(seed);
        let first = hash_form(&a, random);
        prop_assert_eq!(first, hash_form(&a, random));
        prop_assert_eq!(first == hash_form(&b, random), sort_by_name(a) == sort_by_name(b));
    }

    #[test]
    fn multipart_counts_by_its_parts(a in any_fields(131_072), b in any_fields(16_300), seed: u64) {
        let random = &mut Rng::with_seed(seed);
        let first = hash_multipart(&a, random);
        prop_assert_eq!(first, hash_multipart(&a, random));
        let mut changed = a.clone();
        let value = &mut random.choice(&mut changed).unwrap().1;
        value.insert(random.usize(..=value.len()), b'x');
        prop_assert_ne!(first, hash_multipart(&changed, random));
        prop_assert_eq!(first == hash_multipart(&b, random), sort_by_name(a) == sort_by_name(b));
    }

    #[test]
    fn malformed_multipart_counts_byte_for_byte(a in "(\r\n|--b|x|:){0,8}", b in "(\r\n|--b|x|:){0,8}", seed: u64) {
        let random = &mut Rng::with_seed(seed);
        let mut hash = |text: &str| {
            let format = Format::Multipart { boundary: "b".into() };
            hash_body(format, format!("{text}.").as_bytes(), random)
        };
        let first = hash(&a);
        prop_assert_eq!(first, hash(&a));
        prop_assert!(first[0] == b'm' || (first == hash(&b)) == (a == b));
    }

    #[test]
    fn serialized_value_counts_by_content(a in any_value(), b in any_value()) {
        // Each new map and set has an order of its own.
        let rebuilt = |value: &Value| -> Value {
            let sets = |sets: &Vec<_>| sets.iter().map(|set: &HashSet<_>| set.iter().cloned().collect()).collect();
            value.iter().map(|(key, value)| (*key, sets(value))).collect()
        };
        let hash = |value: &Value| value::canonical(value).unwrap();
        prop_assert_eq!(hash(&a), hash(&rebuilt(&a)));
        prop_assert_eq!(hash(&a) == hash(&b), a == b);
    }

    #[test]
    fn chunks_of_any_size_make_no_difference(length in 0..100_000usize, seed: u64) {
        let random = &mut Rng::with_seed(seed);
        let text: String = (0..length).map(|_| random.alphanumeric()).collect();
        let text = format!("\"{text}\"");
        let whole = |format| {
            let mut hasher = BodyHasher::new(format, 1 << 20);
            hasher.update(&text.clone().into());
            hasher.finish().digest
        };
        prop_assert_eq!(whole(Format::Json), hash_body(Format::Json, text.as_bytes(), random));
        prop_assert_eq!(whole(Format::Opaque), hash_body(Format::Opaque, text.as_bytes(), random));
    }

    #[test]
    fn truncated_body_counts_by_its_length_and_its_first_bytes(max_body in 1..9000usize, seed: u64) {
        let random = &mut Rng::with_seed(seed);
        let mut hash = |changed_index: usize, length| {
            let mut body = vec![b'a'; max_body + 1 + random.usize(..5000)];
            body[changed_index] = b'b';
            hash_truncated(Format::Json, &body, max_body, length, random)
        };
        let first = hash(max_body, Some(20_000));
        prop_assert_eq!(first[0], b't');
        prop_assert_eq!(first, hash(max_body, Some(20_000)));
        prop_assert_ne!(first, hash(max_body - 1, Some(20_000)));
        prop_assert_ne!(first, hash(max_body, Some(20_001)));
        prop_assert_ne!(first, hash(max_body, None));
    }

    #[test]
    fn truncated_multipart_is_independent_of_its_boundary(max_body in 0..1500usize, seed: u64) {
        let random = &mut Rng::with_seed(seed);
        let mut hash = |title: &str, file_length: usize, is_length_declared: bool| {
            let boundary: String = (0..random.usize(4..=70)).map(|_| random.uppercase()).collect();
            let (token, file) = (random.u32(1000..9999).to_string(), "x".repeat(file_length));
            let encode_part = |(name, value)| {
                format!("--{boundary}\r\nContent-Disposition: form-data; name={name}\r\n\r\n{value}\r\n")
            };
            let parts = [("_csrf", &*token), ("title", title), ("file", &file)].map(encode_part);
            let body = format!("{}--{boundary}--\r\n", parts.concat());
            let length = is_length_declared.then_some(body.len() as u64);
            hash_truncated(Format::Multipart { boundary }, body.as_bytes(), max_body, length, random)
        };
        prop_assert_eq!(hash("tea", 2000, false), hash("tea", 2000, false));
        // The prefix reaches into the file, which is the last part.
        if max_body >= 500 {
            let first = hash("tea", 2000, true);
            prop_assert_eq!(first, hash("tea", 2000, true));
            prop_assert_ne!(first, hash("pie", 2000, true));
            prop_assert_ne!(first, hash("tea", 2001, true));
        }
    }

    #[test]
    fn fields_never_run_together(a in vec(vec(0..3u8, 0..3), 0..3), b in vec(vec(0..3u8, 0..3), 0..3)) {
        let hash = |fields: &[Vec<u8>]| {
            let mut input = HashInput::start();
            fields.iter().for_each(|field| input.push(FieldTag::Mode, field));
            input.digest()
        };
        prop_assert_eq!(hash(&a) == hash(&b), a == b);
    }
}

type Value = HashMap<(bool, i8), Vec<HashSet<Option<String>>>>;

fn any_value() -> impl Strategy<Value = Value> {
    let set = prop::collection::hash_set(prop::option::of("[ab]{0,2}"), 0..4);
    prop::collection::hash_map((any::<bool>(), -1..1i8), vec(set, 0..2), 0..3)
}
