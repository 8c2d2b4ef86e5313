use std::time::Duration;

use crate::{Error, Result, Value, wit};

/// Reads a parameter that `recipe.toml` declares.
///
/// Ask for an `Option` if it may be absent, and for a `Vec` if it repeats.
pub fn parameter<T: FromParameter>(name: &str) -> Result<T> {
    T::from_parameter(&wit::run::parameter(name))
        .map_err(|expected| Error::invalid(format!("the parameter `{name}` must be {expected}")))
}

/// Asks for a call of [`Recipe::tick`](crate::Recipe::tick) at this interval. Zero turns ticks off.
pub fn tick_every(interval: Duration) {
    wit::run::tick_every(interval.as_nanos().try_into().unwrap_or(u64::MAX));
}

/// The time since recording began. It stands still during a call from the host.
pub fn now() -> Duration {
    Duration::from_nanos(wit::run::now())
}

/// Ends the run normally, once the current call from the host returns.
pub fn stop() {
    wit::run::stop();
}

/// What a [`parameter`] can be read as.
pub trait FromParameter: Sized {
    /// Converts the parameter's values, or says what they should have been.
    fn from_parameter(values: &[Value]) -> std::result::Result<Self, &'static str>;
}

macro_rules! from_one_value {
    ($($type:ty, $expected:literal, $pattern:pat => $convert:expr;)*) => {$(
        impl FromParameter for $type {
            fn from_parameter(values: &[Value]) -> std::result::Result<Self, &'static str> {
                match values {
                    [$pattern] => $convert,
                    _ => None,
                }
                .ok_or($expected)
            }
        }
    )*};
}

from_one_value! {
    bool, "a flag", Value::Boolean(flag) => Some(*flag);
    String, "text", Value::Text(text) => Some(text.clone());
    i64, "an integer", Value::Signed(number) => Some(*number);
    u16, "from 0 to 65535", Value::Signed(number) => (*number).try_into().ok();
    u32, "from 0 to 4294967295", Value::Signed(number) => (*number).try_into().ok();
    u64, "0 or more", Value::Signed(number) => (*number).try_into().ok();
    usize, "from 0 to 4294967295", Value::Signed(number) => (*number).try_into().ok();
    Duration, "a duration", Value::Unsigned(ns) => Some(Duration::from_nanos(*ns));
}

impl<T: FromParameter> FromParameter for Option<T> {
    fn from_parameter(values: &[Value]) -> std::result::Result<Self, &'static str> {
        (!values.is_empty())
            .then(|| T::from_parameter(values))
            .transpose()
    }
}

impl<T: FromParameter> FromParameter for Vec<T> {
    fn from_parameter(values: &[Value]) -> std::result::Result<Self, &'static str> {
        values.chunks(1).map(T::from_parameter).collect()
    }
}
