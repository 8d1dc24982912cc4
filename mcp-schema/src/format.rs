//! The formats of strings that Rust's usual types have, each with an example.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

pub(crate) struct Format {
    pub name: &'static str,
    /// What it asks for, as words that follow "expected".
    pub expected: &'static str,
    /// Where a format has many spellings, this takes anything, and only the type can judge.
    pub fits: fn(&str) -> bool,
}

/// The format of a decimal, whose digits are kept whether it is sent as a string or as a number.
pub const DECIMAL: &str = "decimal";

static FORMATS: &[Format] = &[
    Format { name: "date", expected: "a date such as 2026-12-31", fits: is_date },
    Format {
        name: "date-time",
        expected: "a date and time with its offset from UTC, such as 2026-12-31T09:30:00Z",
        fits: |text| time_after_date(text).is_some_and(is_time_with_offset),
    },
    Format {
        name: "partial-date-time",
        expected: "a local date and time such as 2026-12-31T09:30:00",
        fits: |text| time_after_date(text).is_some_and(is_local_time),
    },
    Format {
        name: "zoned-date-time",
        expected: "a date and time with its zone, such as 2026-12-31T09:30:00+01:00[Europe/Oslo]",
        fits: |_| true,
    },
    Format { name: "partial-time", expected: "a time such as 09:30:00", fits: is_local_time },
    Format { name: "duration", expected: "a duration such as PT1H30M", fits: |_| true },
    Format { name: DECIMAL, expected: "a decimal number such as \"1234.50\"", fits: is_decimal },
    Format { name: "email", expected: "an email address such as name@example.com", fits: is_email },
    Format { name: "uri", expected: "a URI such as https://example.com/page", fits: is_uri },
    Format {
        name: "uuid",
        expected: "a UUID such as 3f2b8c1e-7a4d-4e9b-9c55-0d6e2a1b7f30",
        fits: is_uuid,
    },
    Format {
        name: "ip",
        expected: "an IP address such as 192.0.2.1",
        fits: |text| text.parse::<IpAddr>().is_ok(),
    },
    Format {
        name: "ipv4",
        expected: "an IPv4 address such as 192.0.2.1",
        fits: |text| text.parse::<Ipv4Addr>().is_ok(),
    },
    Format {
        name: "ipv6",
        expected: "an IPv6 address such as 2001:db8::1",
        fits: |text| text.parse::<Ipv6Addr>().is_ok(),
    },
];

pub(crate) fn named(name: &str) -> Option<&'static Format> {
    FORMATS.iter().find(|format| format.name == name)
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// The numbers in `text`, if they have these counts of digits and stand between these separators.
fn numbers<const N: usize>(text: &str, separator: char, widths: [usize; N]) -> Option<[u32; N]> {
    let (mut parts, mut all) = (text.split(separator), [0; N]);
    for (number, width) in all.iter_mut().zip(widths) {
        *number = parts.next().filter(|it| it.len() == width && is_digits(it))?.parse().ok()?;
    }
    parts.next().is_none().then_some(all)
}

fn is_date(text: &str) -> bool {
    let Some([year, month, day]) = numbers(text, '-', [4, 2, 2]) else { return false };
    let days = match month {
        2 if year % 4 == 0 && (year % 100 != 0 || year % 400 == 0) => 29,
        2 => 28,
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    };
    (1..=12).contains(&month) && (1..=days).contains(&day)
}

fn time_after_date(text: &str) -> Option<&str> {
    let (date, time) = text.split_once(['T', 't', ' '])?;
    is_date(date).then_some(time)
}

fn is_hour_and_minute(text: &str) -> bool {
    numbers(text, ':', [2, 2]).is_some_and(|[hour, minute]| hour < 24 && minute < 60)
}

fn is_time_with_seconds(text: &str) -> bool {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let fits = |[hour, minute, second]: [u32; 3]| hour < 24 && minute < 60 && second <= 60;
    is_digits(fraction) && numbers(whole, ':', [2, 2, 2]).is_some_and(fits)
}

fn is_local_time(text: &str) -> bool {
    is_time_with_seconds(text) || is_hour_and_minute(text)
}

fn is_time_with_offset(text: &str) -> bool {
    let with_offset = |(time, offset)| is_time_with_seconds(time) && is_hour_and_minute(offset);
    text.strip_suffix(['Z', 'z']).is_some_and(is_time_with_seconds)
        || text.split_once(['+', '-']).is_some_and(with_offset)
}

fn is_decimal(text: &str) -> bool {
    mcplane_core::json::Digits::parse(text).is_some()
}

fn is_email(text: &str) -> bool {
    let is_part = |part: &str| !part.is_empty() && !part.contains('@');
    !text.contains(char::is_whitespace)
        && text.split_once('@').is_some_and(|(name, domain)| is_part(name) && is_part(domain))
}

fn is_uri(text: &str) -> bool {
    let Some((scheme, _)) = text.split_once(':') else { return false };
    scheme.starts_with(|first: char| first.is_ascii_alphabetic())
        && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+.-".contains(&byte))
        && !text.contains(char::is_control)
}

fn is_uuid(text: &str) -> bool {
    let widths = || text.split('-').map(str::len);
    text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
        && (widths().eq([8, 4, 4, 4, 12]) || widths().eq([32]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_example_fits_its_format() {
        for format in FORMATS {
            let example = format.expected.rsplit("such as ").next().unwrap().trim_matches('"');
            assert!((format.fits)(example), "{}", format.name);
        }
    }

    #[test]
    fn dates_and_times_are_those_of_rfc_3339() {
        let is_date_time = named("date-time").unwrap().fits;
        for good in ["2026-12-31", "1900-02-28", "2000-02-29", "0001-01-01"] {
            assert!(is_date(good) && is_date_time(&format!("{good}T23:59:60.5+09:00")), "{good}");
        }
        let bad_days = ["1900-02-29", "2026-13-01", "2026-04-31", "2026-00-01", "2026-01-00"];
        let bad_forms = ["soon", "", "2026-1-1", "+026-01-01", "٢٠٢٦-12-31", "2026-12-31\n"];
        for bad in bad_days.into_iter().chain(bad_forms) {
            assert!(!is_date(bad) && !is_date_time(&format!("{bad}T09:30:00Z")), "{bad}");
        }
        for bad in
            ["2026-12-31", "2026-12-31T24:00:00Z", "2026-12-31T09:30:00", "2026-12-31T09:30Z"]
        {
            assert!(!is_date_time(bad), "{bad}");
        }
    }
}
