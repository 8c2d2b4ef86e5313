use std::time::Duration;

use crate::Value;

impl Value {
    /// The text of a string or a name.
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// An integer or a boolean as a number. An unsigned integer's bits are unchanged.
    pub fn number(&self) -> Option<i64> {
        match *self {
            Self::Boolean(flag) => Some(flag.into()),
            Self::Signed(number) => Some(number),
            Self::Unsigned(number) | Self::Hex(number) => Some(number.cast_signed()),
            Self::Null | Self::Real(_) | Self::Text(_) => None,
        }
    }
}

macro_rules! value_from {
    ($($variant:ident: $($type:ty),*;)*) => {$($(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        }
    )*)*};
}

value_from! {
    Boolean: bool;
    Signed: i32, i64;
    Unsigned: u16, u32, u64;
    Real: f64;
    Text: &str, &String, String;
}

/// Nanoseconds, for a column whose unit is `ns`.
impl From<Duration> for Value {
    fn from(duration: Duration) -> Self {
        Self::Unsigned(duration.as_nanos().try_into().unwrap_or(u64::MAX))
    }
}

impl From<&Value> for Value {
    fn from(value: &Value) -> Self {
        value.clone()
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
