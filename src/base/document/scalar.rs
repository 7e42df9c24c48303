//! Values that are written as text but mean more: sizes, addresses, names.

use super::Problem;
use schemars::{Schema, json_schema};
use serde::Deserialize;
use serde::de::{Deserializer, Error};
use std::collections::BTreeMap;
use std::sync::{PoisonError, RwLock};

pub trait Scalar: Sized + std::fmt::Display {
    /// The name of the schema `format`.
    const FORMAT: &'static str;
    /// Whether a bare whole number is a clean way to write it.
    const NUMERIC: bool = false;

    fn parse(text: &str) -> Result<Self, Problem>;
}

type FormatCheck = fn(&str) -> Option<Problem>;

/// Filled while schemas are generated, so that no format can appear in a schema without its type and its check.
static FORMATS: RwLock<BTreeMap<&str, (&str, FormatCheck)>> = RwLock::new(BTreeMap::new());

pub fn scalar_schema<T: Scalar>() -> Schema {
    let (name, check): (_, FormatCheck) = (std::any::type_name::<T>(), |text| T::parse(text).err());
    let earlier = FORMATS.write().unwrap_or_else(PoisonError::into_inner).insert(T::FORMAT, (name, check));
    debug_assert!(earlier.is_none_or(|(other, _)| other == name), "two types have the format {}", T::FORMAT);
    if T::NUMERIC {
        json_schema!({"type": ["string", "integer"], "format": T::FORMAT})
    } else {
        json_schema!({"type": "string", "format": T::FORMAT})
    }
}

pub(super) fn format_problem(format: &str, text: &str) -> Option<Problem> {
    FORMATS.read().unwrap_or_else(PoisonError::into_inner).get(format).and_then(|(_, check)| check(text))
}

pub fn deserialize_scalar<'de, T: Scalar, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    T::parse(&String::deserialize(deserializer)?).map_err(D::Error::custom)
}

/// Gives each [`Scalar`] its serde and schema forms.
macro_rules! scalar {
    ($($name:ty),+) => {$(
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                match self.to_string().parse() {
                    Ok(number) if <Self as $crate::base::document::Scalar>::NUMERIC => serializer.serialize_u64(number),
                    _ => serializer.collect_str(self),
                }
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $crate::base::document::deserialize_scalar(deserializer)
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                $crate::base::document::scalar_schema::<Self>()
            }
        }
    )+};
}
pub(crate) use scalar;
