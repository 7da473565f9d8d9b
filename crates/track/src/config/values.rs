//! Values as people type them. Each parser's error says what is accepted.

use std::time::Duration;

/// What a parser accepts, worded to follow "expected".
pub type Expected = &'static str;

/// An amount of memory: absolute, or a share of a limit that is known only later.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    Bytes(u64),
    Percent(f64),
}

impl Level {
    /// `None` for a percentage of a limit that is not known.
    pub fn of(self, limit: Option<u64>) -> Option<u64> {
        match self {
            Level::Bytes(bytes) => Some(bytes),
            Level::Percent(percent) => limit.map(|limit| ((limit as f64 * percent / 100.0) as u64).max(1)),
        }
    }
}

/// Strips what env files and YAML leave around a value: white space, a carriage return, pairs of quotes.
pub fn unwrap(text: &str) -> &str {
    let text = text.trim();
    let quotes = [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')];
    quotes.iter().find_map(|&(open, close)| text.strip_prefix(open)?.strip_suffix(close)).map_or(text, unwrap)
}

pub fn switch(text: &str) -> Result<bool, Expected> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "on" | "true" | "yes" => Ok(true),
        "0" | "off" | "false" | "no" => Ok(false),
        _ => Err("on or off (also 1/0, true/false, yes/no)"),
    }
}

/// A level of memory in use. No job has one of less than 1 MiB, so a smaller number with no unit means something else.
pub fn limit(text: &str) -> Result<Option<Level>, Expected> {
    unless_ambiguous(text, 1 << 20)
}

/// An amount of growth.
pub fn rise(text: &str) -> Result<Option<Level>, Expected> {
    unless_ambiguous(text, 1 << 10)
}

fn unless_ambiguous(text: &str, fewest_bare_bytes: u64) -> Result<Option<Level>, Expected> {
    match level(text)? {
        Some(Level::Bytes(bytes)) if bytes < fewest_bare_bytes && number(text).is_some() => {
            Err("a unit after so small a number, which is ambiguous: add GiB, MiB, B or %")
        }
        level => Ok(level),
    }
}

/// A size or a percentage; `None` where it is switched off.
fn level(text: &str) -> Result<Option<Level>, Expected> {
    const EXPECTED: Expected = "a size such as 512MiB or 1.5GB, a percentage up to 100%, or off";
    match switch(text) {
        Ok(false) => return Ok(None),
        Ok(true) => return Err(EXPECTED),
        Err(_) => {}
    }
    let text = text.to_ascii_lowercase();
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic() || c == '%');
    let amount = number(digits.trim()).ok_or(EXPECTED)?;
    let level = match &text[digits.len()..] {
        "%" if amount <= 100.0 => Level::Percent(amount),
        unit => {
            let scale = scale(unit).ok_or(EXPECTED)?;
            // `0.9` is most likely meant as a fraction of the device, and certainly not as bytes.
            if (scale == 1.0 && amount.fract() != 0.0) || amount * scale >= u64::MAX as f64 {
                return Err(EXPECTED);
            }
            Level::Bytes((amount * scale).ceil() as u64)
        }
    };
    Ok((amount > 0.0).then_some(level))
}

/// `G`, `Gi` and `GiB` are powers of 1024; `GB` is a power of 1000.
fn scale(unit: &str) -> Option<f64> {
    if matches!(unit, "" | "b" | "byte" | "bytes") {
        return Some(1.0);
    }
    let power = "kmgt".find(unit.get(..1)?)? as i32 + 1;
    match &unit[1..] {
        "" | "i" | "ib" => Some(1024f64.powi(power)),
        "b" => Some(1000f64.powi(power)),
        _ => None,
    }
}

/// Takes `1,5` and `1,048,576`, but not `1,024`, which could be either kind.
fn number(text: &str) -> Option<f64> {
    let groups: Vec<&str> = text.split(',').collect();
    let plain = match groups[..] {
        [whole] => whole.replace('_', ""),
        [whole, fraction] if (1..=2).contains(&fraction.len()) => format!("{whole}.{fraction}"),
        [_, ref rest @ ..] if rest.len() > 1 && rest.iter().all(|group| group.len() == 3) => groups.concat(),
        _ => return None,
    };
    plain.parse().ok().filter(|amount: &f64| amount.is_finite() && *amount >= 0.0)
}

/// A switch, or seconds. They need their unit, since `1` is a switch.
pub fn time(text: &str, when_on: Duration) -> Result<Option<Duration>, Expected> {
    const LONGEST_SECONDS: f64 = 3600.0;
    if let Ok(is_on) = switch(text) {
        return Ok(is_on.then_some(when_on));
    }
    let text = text.to_ascii_lowercase();
    let digits = ["seconds", "second", "secs", "sec", "s"].iter().find_map(|unit| text.strip_suffix(unit));
    let seconds = digits.and_then(|digits| number(digits.trim())).filter(|&seconds| seconds <= LONGEST_SECONDS);
    let seconds = seconds.ok_or("on, off, or a time such as 10s, up to 3600s")?;
    Ok((seconds > 0.0).then(|| Duration::from_secs_f64(seconds)))
}

pub fn count(text: &str) -> Result<usize, Expected> {
    text.parse().ok().filter(|&count| count > 0).ok_or("a whole number, 1 or more")
}

/// Only signals that mean nothing by themselves: catching TERM or INT would keep alive a job that was told to stop.
pub fn signal(text: &str) -> Result<Option<i32>, Expected> {
    if switch(text) == Ok(false) {
        return Ok(None);
    }
    let name = text.to_ascii_uppercase();
    let number = match name.strip_prefix("SIG").unwrap_or(&name) {
        "USR1" => Some(libc::SIGUSR1),
        "USR2" => Some(libc::SIGUSR2),
        "RTMIN" => Some(libc::SIGRTMIN()),
        name => match name.strip_prefix("RTMIN+") {
            Some(offset) => offset.parse::<u8>().ok().map(|offset| libc::SIGRTMIN() + i32::from(offset)),
            None => name.parse().ok(),
        },
    };
    let is_free =
        |n: &i32| [libc::SIGUSR1, libc::SIGUSR2].contains(n) || (libc::SIGRTMIN()..=libc::SIGRTMAX()).contains(n);
    number.filter(is_free).map(Some).ok_or("USR1, USR2, RTMIN+n, the number of one of these, or off")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for (text, bytes) in [
            ("512MiB", 512 << 20),
            ("512m", 512 << 20),
            ("512Mi", 512 << 20),
            ("1.5 GB", 1_500_000_000),
            ("1,5 gib", 3 << 29),
            ("1073741824", 1 << 30),
            ("1,073,741,824", 1 << 30),
            ("1_000 bytes", 1000),
            ("2e9", 2_000_000_000),
            (" \"2G\"\r", 2 << 30),
            ("'4\u{a0}KIB'", 4096),
        ] {
            assert_eq!(level(unwrap(text)), Ok(Some(Level::Bytes(bytes))), "{text:?}");
        }
        assert_eq!(level("12.5 %"), Ok(Some(Level::Percent(12.5))));
        for text in ["off", "NO", "0", "0%", "0MiB"] {
            assert_eq!(level(text), Ok(None), "{text:?}");
        }
    }

    #[test]
    fn doubtful_sizes_are_refused() {
        for text in ["0.9", "1,024MiB", "-5m", "101%", "5 parsecs", "nan", "inf", "1e30", "MiB", "on", "5%%", "5é"] {
            assert!(level(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_time_needs_its_unit() {
        let read = |text| time(text, Duration::from_secs(2)).map(|time| time.map(|time| time.as_millis()));
        for (text, millis) in [("10s", 10_000), ("0,5 Sec", 500), ("30 seconds", 30_000), ("1", 2000), ("yes", 2000)] {
            assert_eq!(read(text), Ok(Some(millis)), "{text:?}");
        }
        assert_eq!([read("off"), read("0s")], [Ok(None); 2]);
        for text in ["10", "5m", "500ms", "-1s", "s", "nans", "1e30s"] {
            assert!(read(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn only_signals_that_mean_nothing_else_are_taken() {
        for text in ["USR2", "sigusr2", "12"] {
            assert_eq!(signal(text), Ok(Some(12)));
        }
        assert_eq!(signal("SIGRTMIN+2"), Ok(Some(36)));
        for text in ["TERM", "9", "SEGV", "RTMIN+99", "on"] {
            assert!(signal(text).is_err(), "{text:?}");
        }
    }
}
