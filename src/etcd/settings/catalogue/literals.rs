//! Switches, integers and durations, spelled as Go reads them.

const NANOSECONDS_PER_UNIT: [(&str, i64); 8] = [
    ("h", 3_600_000_000_000),
    ("m", 60_000_000_000),
    ("s", 1_000_000_000),
    ("ms", 1_000_000),
    ("us", 1_000),
    ("µs", 1_000),
    ("μs", 1_000),
    ("ns", 1),
];

pub fn parse_switch(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

fn split_sign(text: &str) -> (i64, &str) {
    match text.strip_prefix('-') {
        Some(rest) => (-1, rest),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    }
}

/// A leading zero means octal, as it does to etcd.
pub fn parse_integer(text: &str) -> Option<i128> {
    let (sign, digits) = split_sign(text);
    if digits.starts_with('_') || digits.ends_with('_') || digits.contains("__") || digits.contains(['+', '-']) {
        return None;
    }
    let digits = digits.replace('_', "").to_ascii_lowercase();
    let prefixed = [("0x", 16), ("0b", 2), ("0o", 8), ("0", 8)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((digits.strip_prefix(prefix).filter(|rest| !rest.is_empty())?, radix)));
    let (digits, radix) = prefixed.unwrap_or((&digits, 10));
    Some(i128::from_str_radix(digits, radix).ok()? * i128::from(sign))
}

/// Parses a duration such as `1h30m` or `0.5s` into nanoseconds.
pub fn parse_duration(text: &str) -> Option<i64> {
    let (sign, mut rest) = split_sign(text);
    if rest == "0" {
        return Some(0);
    }
    let is_in_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = 0_i64;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_in_number(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_in_number).unwrap_or(tail.len()));
        let (_, scale) = NANOSECONDS_PER_UNIT.iter().find(|(known, _)| *known == unit)?;
        let nanoseconds = match number.parse::<i64>() {
            Ok(whole) => whole.checked_mul(*scale)?,
            Err(_) => i64::try_from((number.parse::<f64>().ok()? * *scale as f64).round() as i128).ok()?,
        };
        (total, rest) = (total.checked_add(nanoseconds)?, tail);
        if rest.is_empty() {
            return Some(total * sign);
        }
    }
}

/// Formats a duration in the largest unit that gives a whole number.
pub fn spell_duration(nanoseconds: i64) -> String {
    let (unit, scale) =
        NANOSECONDS_PER_UNIT.into_iter().find(|(_, scale)| nanoseconds % scale == 0).unwrap_or(("ns", 1));
    format!("{}{unit}", nanoseconds / scale)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_are_read_as_go_reads_them() {
        let good = ["0", "-1", "+7", "010", "0x1F", "1_000"];
        assert_eq!(good.map(parse_integer), [0, -1, 7, 8, 31, 1000].map(Some));
        for bad in ["", "-", "8GB", "1e9", "1.0", " 1", "08", "0x", "--1", "0x-1", "_1", "é", &"9".repeat(50)] {
            assert_eq!(parse_integer(bad), None, "{bad}");
        }
    }

    #[test]
    fn durations_are_read_as_go_reads_them() {
        let spelled = ["0", "1h30m", "0.5s", "-2ms", "3µs"].map(|text| parse_duration(text).map(spell_duration));
        assert_eq!(spelled.map(Option::unwrap), ["0h", "90m", "500ms", "-2ms", "3us"]);
        for bad in ["", "5", "1d", "s", ".s", "1 s", "1h5", "1..2s", "9999999999h", "99999999999999999999.5h"] {
            assert_eq!(parse_duration(bad), None, "{bad}");
        }
    }
}
