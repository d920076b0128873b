//! An order, and what makes one valid.

use std::fmt;

use actix_web::{ResponseError, http::StatusCode};
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
pub struct NewOrder {
    pub sku: String,
    pub quantity: i64,
}

#[derive(Serialize)]
pub struct Order {
    pub id: i64,
    pub sku: String,
    pub quantity: i64,
}

impl NewOrder {
    /// This order without spaces around its item, or the field that is wrong.
    pub fn checked(&self) -> Result<Self, Invalid> {
        let (sku, quantity) = (self.sku.trim().to_owned(), self.quantity);
        if !(1..=80).contains(&sku.chars().count()) || sku.contains(char::is_control) {
            return Err(Invalid::Item);
        }
        if !(1..=999).contains(&quantity) {
            return Err(Invalid::Quantity);
        }
        Ok(Self { sku, quantity })
    }

    pub fn with_id(self, id: i64) -> Order {
        let Self { sku, quantity } = self;
        Order { id, sku, quantity }
    }
}

/// The field that is wrong.
#[derive(Clone, Copy, Debug)]
pub enum Invalid {
    Item,
    Quantity,
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Item => "Item needs 1 to 80 printable characters, and not only spaces.",
            Self::Quantity => "Quantity needs a whole number from 1 to 999.",
        })
    }
}

impl ResponseError for Invalid {
    fn status_code(&self) -> StatusCode {
        StatusCode::UNPROCESSABLE_ENTITY
    }
}
