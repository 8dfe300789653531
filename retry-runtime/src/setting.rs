//! A setting as configuration files and environment variables give it: `5`, `5.0` or `"5"`.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

use crate::json;
use crate::text::Clean;

/// A setting's value, or the JSON that could not be read as one, so that the error can name the
/// key.
pub(crate) struct Loose<T>(Result<T, Value>);

pub(crate) trait Readable: Sized {
    const EXPECTED: &str;

    fn read(value: &Value) -> Option<Self>;
}

macro_rules! readable_integers {
    ($($integer:ty: $expected:literal),*) => {$(
        impl Readable for $integer {
            const EXPECTED: &str = $expected;

            fn read(value: &Value) -> Option<Self> {
                json::integer(value)?.try_into().ok()
            }
        }
    )*};
}
readable_integers!(
    u32: "a whole number from 1 to 4294967295",
    u64: "a whole number of milliseconds",
    i64: "a whole number"
);

impl Readable for f64 {
    const EXPECTED: &str = "a number";

    fn read(value: &Value) -> Option<Self> {
        json::text(value)?.parse().ok()
    }
}

impl Readable for bool {
    const EXPECTED: &str = "true or false";

    fn read(value: &Value) -> Option<Self> {
        value.as_bool().or_else(|| match &*json::text(value)?.to_lowercase() {
            "true" | "1" => Some(true),
            "false" | "0" => Some(false),
            _ => None,
        })
    }
}

/// The value of the setting `key`, if it is set.
pub(crate) fn read<T: Readable, E: de::Error>(
    key: &str,
    setting: Option<Loose<T>>,
) -> Result<Option<T>, E> {
    setting.map(|Loose(read)| read).transpose().map_err(|found| {
        E::custom(format_args!(
            "`{key}` must be {}, not {}",
            T::EXPECTED,
            Clean(&found.to_string())
        ))
    })
}

impl<T> From<T> for Loose<T> {
    fn from(value: T) -> Self {
        Self(Ok(value))
    }
}

impl<'de, T: Readable + Deserialize<'de>> Deserialize<'de> for Loose<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // A binary format cannot say which type comes next.
        if !deserializer.is_human_readable() {
            return T::deserialize(deserializer).map(Self::from);
        }
        let value = Value::deserialize(deserializer)?;
        Ok(Self(T::read(&value).ok_or(value)))
    }
}

impl<T: Serialize> Serialize for Loose<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Ok(value) => value.serialize(serializer),
            Err(found) => found.serialize(serializer),
        }
    }
}

/// Passes each setting that `config` has to the builder's method of the same name.
macro_rules! apply {
    ($config:ident => $builder:ident: $($key:ident)*) => {$(
        if let Some(value) = $crate::setting::read(stringify!($key), $config.$key)? {
            $builder = $builder.$key(value);
        }
    )*};
}
pub(crate) use apply;
