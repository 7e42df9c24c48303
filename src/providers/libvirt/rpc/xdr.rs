//! XDR (RFC 4506), as far as libvirt uses it. A structure is its fields in order, so a tuple stands for one.

use super::RpcError;
use uuid::Uuid;

pub trait Encode {
    fn encode(&self, out: &mut Vec<u8>);
}

pub trait Decode: Sized {
    /// Reads one value from the front of `input`.
    fn decode(input: &mut &[u8]) -> Result<Self, RpcError>;
}

fn take<'a>(input: &mut &'a [u8], length: usize) -> Result<&'a [u8], RpcError> {
    input.split_off(..length).ok_or(RpcError::Malformed("a reply ends too early"))
}

fn take_array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], RpcError> {
    let mut bytes = [0; N];
    bytes.copy_from_slice(take(input, N)?);
    Ok(bytes)
}

fn padding(length: usize) -> usize {
    length.wrapping_neg() % 4
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Encode for $integer {
            fn encode(&self, out: &mut Vec<u8>) {
                out.extend(self.to_be_bytes());
            }
        }

        impl Decode for $integer {
            fn decode(input: &mut &[u8]) -> Result<Self, RpcError> {
                take_array(input).map(Self::from_be_bytes)
            }
        }
    )*};
}
integers!(u32, i32, u64, i64);

macro_rules! tuples {
    ($(($($field:ident $index:tt),*))*) => {$(
        impl<$($field: Encode),*> Encode for ($($field,)*) {
            fn encode(&self, _out: &mut Vec<u8>) {
                $(self.$index.encode(_out);)*
            }
        }

        impl<$($field: Decode),*> Decode for ($($field,)*) {
            fn decode(_input: &mut &[u8]) -> Result<Self, RpcError> {
                Ok(($($field::decode(_input)?,)*))
            }
        }
    )*};
}
tuples! {
    ()
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}

/// Declares a structure whose fields travel in the order written.
macro_rules! structure {
    ($(#[$meta:meta])* $name:ident { $($visibility:vis $field:ident: $type:ty),* $(,)? }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, PartialEq, Eq)]
        pub struct $name {
            $($visibility $field: $type),*
        }

        impl Encode for $name {
            fn encode(&self, out: &mut Vec<u8>) {
                $(self.$field.encode(out);)*
            }
        }

        impl Decode for $name {
            fn decode(input: &mut &[u8]) -> Result<Self, RpcError> {
                Ok(Self { $($field: Decode::decode(input)?),* })
            }
        }
    };
}
pub(super) use structure;

impl<T: Encode + ?Sized> Encode for &T {
    fn encode(&self, out: &mut Vec<u8>) {
        (**self).encode(out);
    }
}

impl Encode for bool {
    fn encode(&self, out: &mut Vec<u8>) {
        u32::from(*self).encode(out);
    }
}

impl Decode for bool {
    fn decode(input: &mut &[u8]) -> Result<Self, RpcError> {
        Ok(u32::decode(input)? != 0)
    }
}

impl Encode for str {
    fn encode(&self, out: &mut Vec<u8>) {
        (self.len() as u32).encode(out);
        out.extend(self.as_bytes());
        out.resize(out.len() + padding(self.len()), 0);
    }
}

impl Encode for String {
    fn encode(&self, out: &mut Vec<u8>) {
        self.as_str().encode(out);
    }
}

impl Decode for String {
    fn decode(input: &mut &[u8]) -> Result<Self, RpcError> {
        let length = u32::decode(input)? as usize;
        // Guests choose some of these bytes, such as a lease's hostname, and must not be able to fail a whole reply.
        let text = String::from_utf8_lossy(take(input, length)?).into_owned();
        take(input, padding(length))?;
        Ok(text)
    }
}

impl Encode for Uuid {
    fn encode(&self, out: &mut Vec<u8>) {
        out.extend(self.as_bytes());
    }
}

impl Decode for Uuid {
    fn decode(input: &mut &[u8]) -> Result<Self, RpcError> {
        take_array(input).map(Self::from_bytes)
    }
}

impl<T: Encode> Encode for Option<T> {
    fn encode(&self, out: &mut Vec<u8>) {
        self.is_some().encode(out);
        if let Some(value) = self {
            value.encode(out);
        }
    }
}

impl<T: Decode> Decode for Option<T> {
    fn decode(input: &mut &[u8]) -> Result<Self, RpcError> {
        bool::decode(input)?.then(|| T::decode(input)).transpose()
    }
}

impl<T: Decode> Decode for Vec<T> {
    fn decode(input: &mut &[u8]) -> Result<Self, RpcError> {
        (0..u32::decode(input)?).map(|_| T::decode(input)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::fuzz;

    #[test]
    fn strings_are_counted_and_padded_and_options_are_flagged() {
        let mut bytes = Vec::new();
        (Some("hello"), None::<&str>, -2i32).encode(&mut bytes);
        assert_eq!(bytes, b"\0\0\0\x01\0\0\0\x05hello\0\0\0\0\0\0\0\xff\xff\xff\xfe");
    }

    #[test]
    fn a_count_larger_than_the_reply_is_an_error_and_allocates_nothing() {
        assert!(Vec::<String>::decode(&mut &[0xff; 8][..]).is_err());
    }

    #[test]
    fn fuzzed_values_read_back_and_every_shorter_reply_is_refused() {
        type Value = (Option<String>, u64, String, bool);
        fuzz::property(300, |rng| {
            let value: Value =
                (rng.bool().then(|| fuzz::any_text(rng, 9)), rng.u64(..), fuzz::any_text(rng, 9), rng.bool());
            let mut bytes = Vec::new();
            value.encode(&mut bytes);
            assert_eq!(Value::decode(&mut &bytes[..]).unwrap(), value);
            assert!((0..bytes.len()).all(|length| Value::decode(&mut &bytes[..length]).is_err()));
        });
    }
}
