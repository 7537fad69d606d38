//! The stored and printed forms of the observation and the plan.
//!
//! These formats are public, so each has its own types, which end in its version. They are serde's remote definitions:
//! the compiler checks each against the type that it describes. So renaming a field there is a compile error here, and
//! `#[serde(rename)]` then keeps the released name. The marks on hosts have their own types in `model/markers`.

/// Makes each type serialize in the form of the definition that follows it.
macro_rules! printed_as {
    ($($type:ty: $format:ident),+ $(,)?) => {$(
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                $format::serialize(self, serializer)
            }
        }
    )+};
}

/// Like `printed_as`, for types that are also read back.
macro_rules! stored_as {
    ($($type:ty: $format:ident),+ $(,)?) => {$(
        printed_as!($type: $format);

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $format::deserialize(deserializer)
            }
        }
    )+};
}

mod common;
pub mod facts_file;
mod operations;
mod status;
