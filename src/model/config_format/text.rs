//! Turns a host's bytes into text that can be parsed and edited, and then back into the same bytes.
//!
//! A byte that is not part of valid UTF-8 stands in the text as a private-use character, as with Python's
//! `surrogateescape`.

/// Adding this to a byte from 0x80 to 0xFF gives its stand-in character, near the end of the last private-use plane.
const OFFSET: u32 = 0x10_FE00;

/// The byte that a stand-in character represents, or `None` for any other character.
fn byte_of(character: char) -> Option<u8> {
    u8::try_from(u32::from(character).checked_sub(OFFSET)?).ok().filter(|byte| !byte.is_ascii())
}

pub fn decode(bytes: &[u8]) -> String {
    let escape = |byte: &u8| char::from_u32(OFFSET + u32::from(*byte)).unwrap_or(char::REPLACEMENT_CHARACTER);
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match byte_of(character) {
                // The file itself contains a stand-in character. Escape its bytes, or it would come back as one byte.
                Some(_) => text.extend(character.to_string().as_bytes().iter().map(escape)),
                None => text.push(character),
            }
        }
        text.extend(chunk.invalid().iter().map(escape));
    }
    text
}

pub fn encode(text: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    for character in text.chars() {
        match byte_of(character) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(character.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    bytes
}

/// Whether `text` has no stand-in characters, so that `encode` writes it as ordinary UTF-8.
pub fn is_plain(text: &str) -> bool {
    text.chars().all(|character| byte_of(character).is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_come_back_as_they_were() {
        for bytes in [&b"caf\xe9\0\xff\xf4\x8f"[..], "é\u{fffd}\u{10fe80}\u{10fe7f}".as_bytes()] {
            assert_eq!(encode(&decode(bytes)), bytes);
        }
        assert_eq!(decode("café".as_bytes()), "café");
    }
}
