//! Picks how to read one of the user's expressions, from its type.
//!
//! The expansion calls a method on `&&&&&&Probe(&expr)`. Method resolution takes off one `&` at a
//! time, so the first implementation below whose bounds hold is the one that runs. If none does,
//! it reaches `Probe`'s own method, whose bound no type meets and whose error says what to do.

use std::{fmt::Display, ops::Deref};

use serde::Serialize;

use super::value::{self, Error};

/// An expression's bytes, or `None` if it is missing.
pub struct Reading(pub(crate) Result<Option<Vec<u8>>, Error>);

/// A borrowed expression.
pub struct Probe<'a, T: ?Sized>(pub &'a T);

/// Reads a key part.
pub trait AsValue {
    /// The part's canonical bytes.
    fn value(&self) -> Reading;
}

/// Reads who is signed in.
pub trait AsIdentity {
    /// The identity as text, as the app's closure would give it.
    fn identity(&self) -> Reading;
}

/// A marker for the types that [`AsValue`] reads.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be part of a key",
    label = "derive `serde::Serialize` for what it holds, name a field of it, or write `body` for the whole body"
)]
pub trait KeyPart {}

/// A marker for the types that [`AsIdentity`] reads.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a user id",
    label = "write `user_id = …` with a value that is `Display` or `Serialize`, or an `Option` of one"
)]
pub trait UserId {}

impl<T: ?Sized> Probe<'_, T> {
    /// Never compiles.
    pub fn value(&self) -> Reading
    where
        T: KeyPart,
    {
        Reading(Ok(None))
    }

    /// Never compiles.
    pub fn identity(&self) -> Reading
    where
        T: UserId,
    {
        Reading(Ok(None))
    }
}

fn serialize_value(value: &(impl Serialize + ?Sized)) -> Reading {
    Reading(value::canonical(value))
}

fn serialize_identity(value: &(impl Serialize + ?Sized)) -> Reading {
    Reading(value::canonical(value).map(|bytes| bytes.map(value::into_text)))
}

fn display_identity(value: Option<&(impl Display + ?Sized)>) -> Reading {
    Reading(Ok(value.map(|value| value.to_string().into_bytes())))
}

macro_rules! readers {
    ($($trait:ident::$method:ident for $probe:ty where [$($bound:tt)*] |$it:ident| $read:expr;)*) => {$(
        impl<T: $($bound)*> $trait for $probe {
            fn $method(&self) -> Reading {
                let $it = self.0;
                $read
            }
        }
    )*};
}

readers! {
    AsValue::value for &&&&&Probe<'_, T> where [?Sized + Serialize] |it| serialize_value(it);
    AsValue::value for &&&&Probe<'_, T> where [Deref<Target: Serialize>] |it| serialize_value(&**it);
    AsValue::value for &&&Probe<'_, T> where [Deref<Target: Deref<Target: Serialize>>]
        |it| serialize_value(&***it);
    AsValue::value for &&Probe<'_, T> where [Deref<Target: Deref<Target: Deref<Target: Serialize>>>]
        |it| serialize_value(&****it);
    AsValue::value for &Probe<'_, Option<T>> where [Deref<Target: Serialize>]
        |it| serialize_value(&it.as_deref());

    // `Serialize` goes first: JSON's `null` is missing, though it displays as a word.
    AsIdentity::identity for &&&&&Probe<'_, T> where [?Sized + Serialize] |it| serialize_identity(it);
    AsIdentity::identity for &&&&Probe<'_, T> where [Deref<Target: Serialize>]
        |it| serialize_identity(&**it);
    AsIdentity::identity for &&&Probe<'_, Option<T>> where [Display] |it| display_identity(it.as_ref());
    AsIdentity::identity for &&Probe<'_, T> where [?Sized + Display] |it| display_identity(Some(it));
    AsIdentity::identity for &Probe<'_, T> where [Deref<Target: Display>]
        |it| display_identity(Some(&**it));
}
