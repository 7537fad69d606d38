//! Writes and reads protobuf messages by their field numbers.

use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};

#[derive(Default)]
pub struct Writer(Vec<u8>);

pub fn message() -> Writer {
    Writer::default()
}

impl Writer {
    pub fn number(mut self, field: u32, value: u64) -> Self {
        encode_key(field, WireType::Varint, &mut self.0);
        encode_varint(value, &mut self.0);
        self
    }

    pub fn bytes(mut self, field: u32, value: impl AsRef<[u8]>) -> Self {
        encode_key(field, WireType::LengthDelimited, &mut self.0);
        encode_varint(value.as_ref().len() as u64, &mut self.0);
        self.0.extend_from_slice(value.as_ref());
        self
    }

    pub fn repeated(self, field: u32, values: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        values.into_iter().fold(self, |writer, value| writer.bytes(field, value))
    }

    pub fn finish(self) -> Vec<u8> {
        self.0
    }
}

impl AsRef<[u8]> for Writer {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// Each field's number, with its value if it is a number and its content if it is not.
pub struct Fields<'a>(Vec<(u32, u64, &'a [u8])>);

impl<'a> Fields<'a> {
    pub fn of(mut bytes: &'a [u8]) -> Self {
        let mut fields = Vec::new();
        while !bytes.is_empty() {
            let (field, wire_type) = decode_key(&mut bytes).unwrap();
            let value = decode_varint(&mut bytes).unwrap();
            let length = if wire_type == WireType::LengthDelimited { value as usize } else { 0 };
            fields.push((field, value, bytes.split_off(..length).unwrap()));
        }
        Self(fields)
    }

    pub fn number(&self, field: u32) -> u64 {
        self.0.iter().find(|(number, ..)| *number == field).map_or(0, |(_, value, _)| *value)
    }

    pub fn bytes(&self, field: u32) -> &'a [u8] {
        self.0.iter().find(|(number, ..)| *number == field).map_or(&[], |(.., content)| content)
    }

    pub fn text(&self, field: u32) -> String {
        self.texts(field).pop().unwrap_or_default()
    }

    pub fn texts(&self, field: u32) -> Vec<String> {
        let matching = self.0.iter().filter(|(number, ..)| *number == field);
        matching.map(|(.., content)| String::from_utf8(content.to_vec()).unwrap()).collect()
    }
}
