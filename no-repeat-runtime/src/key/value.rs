//! The canonical encoding of a value that is `Serialize`.
//!
//! JSON is not used: it rejects some map keys, merges `NaN` with `None`, and cannot tell a set
//! from a list.

use std::any::type_name;

use serde::{
    Serialize,
    ser::{self, Error as _},
};

use super::{
    canonical::{Canonical, ContainerStart},
    read_length_prefixed, write_length_prefixed,
};

/// Why a value's `Serialize` failed.
pub(crate) type Error = serde::de::value::Error;
type WriteResult = Result<(), Error>;

const UNIT: u8 = b'0';
const SOME: u8 = b'?';
const STRING: u8 = b's';
const END: u8 = b'.';
/// What serde_json's `arbitrary_precision` makes of a number: a struct that holds its text.
const JSON_NUMBER: &str = "$serde_json::private::Number";

/// The value's canonical encoding, or `None` for `None`, `()` and JSON's `null`.
pub(crate) fn canonical<T: Serialize + ?Sized>(value: &T) -> Result<Option<Vec<u8>>, Error> {
    encode(value).map(strip_option)
}

/// The value's canonical encoding, including a top-level `Some`.
pub(crate) fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>, Error> {
    let mut writer = Writer(Canonical::with_capacity(64));
    value.serialize(&mut writer)?;
    Ok(writer.0.output)
}

/// Removes the top-level `Some` tags. `None` if what remains is `None` or `()`.
fn strip_option(mut bytes: Vec<u8>) -> Option<Vec<u8>> {
    bytes.drain(..bytes.iter().take_while(|tag| **tag == SOME).count());
    (bytes != [UNIT]).then_some(bytes)
}

/// Whether `bytes` encode a value that identifies nothing: a string of white space, `None`, or a
/// sequence or map that holds only such values. A map's keys are names, and do not count.
pub(crate) fn is_blank(mut bytes: &[u8]) -> bool {
    skip_blank_value(&mut bytes).is_some()
}

/// Whether `bytes` encode a sequence, set or map with no elements.
pub(crate) fn is_empty_container(bytes: &[u8]) -> bool {
    matches!(bytes, [b'[' | b'{', END])
}

/// Removes the value at the front of `input`. `None` if it is not blank.
fn skip_blank_value(input: &mut &[u8]) -> Option<()> {
    match *input.split_off_first()? {
        UNIT => {}
        SOME => skip_blank_value(input)?,
        STRING => {
            let text = String::from_utf8_lossy(read_length_prefixed(input)?);
            text.trim().is_empty().then_some(())?;
        }
        container @ (b'[' | b'{') => {
            while input.first() != Some(&END) {
                if container == b'{' {
                    input.split_off_first().filter(|tag| **tag == STRING)?;
                    read_length_prefixed(input)?;
                }
                skip_blank_value(input)?;
            }
            input.split_off_first();
        }
        _ => return None,
    }
    Some(())
}

/// The text of a string or an integer, so that an identity is the same whatever its type.
pub(crate) fn into_text(bytes: Vec<u8>) -> Vec<u8> {
    match bytes.split_first() {
        Some((&(STRING | b'i'), mut rest)) => {
            read_length_prefixed(&mut rest).unwrap_or(&bytes).to_vec()
        }
        // No text starts with this byte.
        _ => [&[0xff], &bytes[..]].concat(),
    }
}

/// The serializer that writes the canonical encoding.
struct Writer(Canonical);

impl Writer {
    fn write_tagged(&mut self, tag: u8, bytes: &[u8]) -> WriteResult {
        self.0.output.push(tag);
        write_length_prefixed(&mut self.0.output, bytes);
        Ok(())
    }

    fn write_integer(&mut self, value: impl ToString) -> WriteResult {
        self.write_tagged(b'i', value.to_string().as_bytes())
    }

    /// Writes what serde_json would without `arbitrary_precision`, unless that drops a digit.
    fn write_json_number(&mut self, text: &str) -> WriteResult {
        let get_significant_digits = |number: &str| {
            let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
            mantissa
                .replace(['-', '.'], "")
                .trim_matches('0')
                .to_owned()
        };
        match (
            text.parse::<u64>(),
            text.parse::<i64>(),
            text.parse::<f64>(),
        ) {
            (Ok(value), ..) => self.write_integer(value),
            (_, Ok(value @ ..0), _) => self.write_integer(value),
            (.., Ok(value))
                if get_significant_digits(&format!("{value:e}"))
                    == get_significant_digits(text) =>
            {
                ser::Serializer::serialize_f64(self, value)
            }
            _ => self.write_tagged(b'n', text.as_bytes()),
        }
    }

    fn start_container(
        &mut self,
        variant: Option<&str>,
        shape: Shape,
    ) -> Result<Container<'_>, Error> {
        if let Some(variant) = variant {
            self.write_tagged(b'v', variant.as_bytes())?;
        }
        match shape {
            Shape::List => self.0.output.push(b'['),
            Shape::Set | Shape::Map => self.0.output.push(b'{'),
            Shape::JsonNumber => {}
        }
        Ok(Container {
            start: self.0.start_container(),
            name_range: (0, 0),
            shape,
            writer: self,
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    List,
    Set,
    Map,
    JsonNumber,
}

/// A sequence, set, map or struct that is being written.
struct Container<'a> {
    writer: &'a mut Writer,
    shape: Shape,
    start: ContainerStart,
    /// The start and end offsets of the current member's name.
    name_range: (usize, usize),
}

impl Container<'_> {
    fn write_element<T: Serialize + ?Sized>(&mut self, element: &T) -> WriteResult {
        let start = self.writer.0.output.len();
        element.serialize(&mut *self.writer)?;
        self.name_range = (start, self.writer.0.output.len());
        if self.shape == Shape::Set {
            self.writer.0.record_member(start, self.name_range.1);
        }
        Ok(())
    }

    fn write_value<T: Serialize + ?Sized>(&mut self, value: &T) -> WriteResult {
        value.serialize(&mut *self.writer)?;
        self.writer
            .0
            .record_member(self.name_range.0, self.name_range.1);
        Ok(())
    }

    fn write_field<T: Serialize + ?Sized>(&mut self, name: &str, value: &T) -> WriteResult {
        if self.shape == Shape::JsonNumber {
            let text = into_text(canonical(value)?.unwrap_or_default());
            return (self.writer).write_json_number(str::from_utf8(&text).map_err(Error::custom)?);
        }
        self.write_element(name)?;
        self.write_value(value)
    }

    fn finish(self) -> WriteResult {
        match self.shape {
            Shape::JsonNumber => return Ok(()),
            Shape::Set | Shape::Map => self.writer.0.sort_container(self.start),
            Shape::List => {}
        }
        self.writer.0.output.push(END);
        Ok(())
    }
}

macro_rules! containers {
    ($($kind:ident { $($method:ident($($name:ident)?) => $action:ident),+ })*) => {$(
        impl ser::$kind for Container<'_> {
            type Ok = ();
            type Error = Error;

            $(fn $method<T: Serialize + ?Sized>(
                &mut self, $($name: &'static str,)? value: &T
            ) -> WriteResult {
                self.$action($($name,)? value)
            })+

            fn end(self) -> WriteResult {
                self.finish()
            }
        }
    )*};
}

containers! {
    SerializeSeq { serialize_element() => write_element }
    SerializeTuple { serialize_element() => write_element }
    SerializeTupleStruct { serialize_field() => write_element }
    SerializeTupleVariant { serialize_field() => write_element }
    SerializeMap { serialize_key() => write_element, serialize_value() => write_value }
    SerializeStruct { serialize_field(name) => write_field }
    SerializeStructVariant { serialize_field(name) => write_field }
}

macro_rules! integers {
    ($($method:ident($integer:ty))*) => {$(
        fn $method(self, value: $integer) -> WriteResult {
            self.write_integer(value)
        }
    )*};
}

type Name = &'static str;
type ContainerResult<'a> = Result<Container<'a>, Error>;

impl<'a> ser::Serializer for &'a mut Writer {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Container<'a>;
    type SerializeTuple = Container<'a>;
    type SerializeTupleStruct = Container<'a>;
    type SerializeTupleVariant = Container<'a>;
    type SerializeMap = Container<'a>;
    type SerializeStruct = Container<'a>;
    type SerializeStructVariant = Container<'a>;

    integers! {
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
        serialize_i128(i128) serialize_u128(u128)
    }

    fn serialize_bool(self, value: bool) -> WriteResult {
        self.write_tagged(b't', &[value.into()])
    }

    fn serialize_f32(self, value: f32) -> WriteResult {
        self.serialize_f64(value.into())
    }

    fn serialize_f64(self, value: f64) -> WriteResult {
        // The bits of a NaN differ between platforms.
        let bits = if value.is_nan() { !0 } else { value.to_bits() };
        self.write_tagged(b'f', &bits.to_le_bytes())
    }

    fn serialize_char(self, value: char) -> WriteResult {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(self, value: &str) -> WriteResult {
        self.write_tagged(STRING, value.as_bytes())
    }

    fn serialize_bytes(self, value: &[u8]) -> WriteResult {
        // As a slice is written, so that a crate's `serde` feature does not change a key.
        self.collect_seq(value)
    }

    fn serialize_none(self) -> WriteResult {
        self.serialize_unit()
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> WriteResult {
        self.0.output.push(SOME);
        value.serialize(self)
    }

    fn serialize_unit(self) -> WriteResult {
        self.0.output.push(UNIT);
        Ok(())
    }

    fn serialize_unit_struct(self, name: Name) -> WriteResult {
        self.serialize_str(name)
    }

    fn serialize_unit_variant(self, _: Name, _: u32, variant: Name) -> WriteResult {
        self.write_tagged(b'u', variant.as_bytes())
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, value: &T) -> WriteResult {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: Name,
        _: u32,
        variant: Name,
        value: &T,
    ) -> WriteResult {
        self.write_tagged(b'v', variant.as_bytes())?;
        value.serialize(self)
    }

    fn serialize_seq(self, _: Option<usize>) -> ContainerResult<'a> {
        self.start_container(None, Shape::List)
    }

    fn serialize_tuple(self, _: usize) -> ContainerResult<'a> {
        self.start_container(None, Shape::List)
    }

    fn serialize_tuple_struct(self, _: Name, _: usize) -> ContainerResult<'a> {
        self.start_container(None, Shape::List)
    }

    fn serialize_tuple_variant(
        self,
        _: Name,
        _: u32,
        variant: Name,
        _: usize,
    ) -> ContainerResult<'a> {
        self.start_container(Some(variant), Shape::List)
    }

    fn serialize_map(self, _: Option<usize>) -> ContainerResult<'a> {
        self.start_container(None, Shape::Map)
    }

    fn serialize_struct(self, name: Name, _: usize) -> ContainerResult<'a> {
        let is_number = name == JSON_NUMBER;
        self.start_container(
            None,
            if is_number {
                Shape::JsonNumber
            } else {
                Shape::Map
            },
        )
    }

    fn serialize_struct_variant(
        self,
        _: Name,
        _: u32,
        variant: Name,
        _: usize,
    ) -> ContainerResult<'a> {
        self.start_container(Some(variant), Shape::Map)
    }

    /// serde presents a set as a sequence, in an order that differs from one request to the next.
    /// Only here, at any depth of a value, can its type be seen.
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, elements: I) -> WriteResult {
        let collection = type_name::<I>().split('<').next().unwrap_or_default();
        let is_set = collection.ends_with("HashSet") || collection.ends_with("BinaryHeap");
        let mut container =
            self.start_container(None, if is_set { Shape::Set } else { Shape::List })?;
        for element in elements {
            container.write_element(&element)?;
        }
        container.finish()
    }
}
