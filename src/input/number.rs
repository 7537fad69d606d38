//! What counts as a number in YAML 1.1 and in Python. Neither has a JSON form for infinity, so that stays text.

use serde_json::Number;

pub fn in_yaml(text: &str) -> Option<Number> {
    let (is_negative, unsigned) = split_sign(text);
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'_');
    let starts_with_digit = |text: &str| text.starts_with(|c: char| c.is_ascii_digit());
    if let Some((whole, rest)) = unsigned.split_once('.') {
        let (fraction, exponent) = rest.split_once(['e', 'E']).map_or((rest, None), |(a, b)| (a, Some(b)));
        if !is_digits(fraction) || exponent.is_some_and(|exponent| !exponent.starts_with(['+', '-'])) {
            return None;
        }
        if whole.contains(':') && exponent.is_none() && starts_with_digit(whole) {
            return float(is_negative, &format!("{}.{fraction}", base_sixty(whole)?));
        }
        let leads = starts_with_digit(whole) || text.starts_with('.') && starts_with_digit(fraction);
        return (leads && is_digits(whole)).then(|| float(is_negative, unsigned))?;
    }
    match unsigned.as_bytes() {
        [b'0', b'b', ..] => integer(is_negative, &unsigned[2..], 2),
        [b'0', b'x', ..] => integer(is_negative, &unsigned[2..], 16),
        [b'0', ..] => integer(is_negative, unsigned, 8),
        [b'1'..=b'9', ..] if unsigned.contains(':') => integer(is_negative, &base_sixty(unsigned)?.to_string(), 10),
        [b'1'..=b'9', ..] => integer(is_negative, unsigned, 10),
        _ => None,
    }
}

/// Parses a Python number. `text` has no sign, since the caller has already read that.
pub fn in_python(is_negative: bool, text: &str) -> Option<Number> {
    let lower = text.to_ascii_lowercase();
    let prefixed = [("0b", 2), ("0o", 8), ("0x", 16)].into_iter().find(|(prefix, _)| lower.starts_with(prefix));
    if let Some((_, radix)) = prefixed {
        return (!text.contains("__") && !text.ends_with('_')).then(|| integer(is_negative, &text[2..], radix))?;
    }
    let is_digit_at = |index: usize| text.as_bytes().get(index).is_some_and(u8::is_ascii_digit);
    let joins_digits = |(index, _): (usize, &str)| index > 0 && is_digit_at(index - 1) && is_digit_at(index + 1);
    if !text.match_indices('_').all(joins_digits) || !(is_digit_at(0) || text.starts_with('.')) {
        return None;
    }
    if lower.contains(['.', 'e']) {
        return float(is_negative, text);
    }
    let is_zero_padded = text.starts_with('0') && !text.trim_matches(['0', '_']).is_empty();
    (!is_zero_padded).then(|| integer(is_negative, text, 10))?
}

fn split_sign(text: &str) -> (bool, &str) {
    (text.starts_with('-'), text.strip_prefix(['-', '+']).unwrap_or(text))
}

fn integer(is_negative: bool, digits: &str, radix: u32) -> Option<Number> {
    if !digits.chars().all(|c| c.is_digit(radix) || c == '_') {
        return None;
    }
    let size = i128::from_str_radix(&digits.replace('_', ""), radix).ok()?;
    let value = if is_negative { -size } else { size };
    Number::from_i128(value).or_else(|| Number::from_f64(value as f64))
}

fn float(is_negative: bool, text: &str) -> Option<Number> {
    let size: f64 = text.replace('_', "").parse().ok()?;
    Number::from_f64(if is_negative { -size } else { size })
}

/// Parses YAML 1.1's base 60, in which `1:30` is 90.
fn base_sixty(text: &str) -> Option<u64> {
    let mut places = text.split(':');
    let first = places.next()?.replace('_', "").parse().ok()?;
    places.try_fold(first, |sum: u64, place| {
        let is_place = place.len() <= 2 && place.bytes().all(|byte| byte.is_ascii_digit());
        sum.checked_mul(60)?.checked_add(place.parse().ok().filter(|place| is_place && *place < 60)?)
    })
}
