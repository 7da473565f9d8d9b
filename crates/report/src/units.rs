//! Byte counts, printed as TensorFlow's BFC allocator prints them, and times.

use std::fmt;

/// Displays as `512B`, `1.2KiB` or `274.68MiB`.
#[derive(Clone, Copy, Debug)]
pub struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 < 1024 {
            return f.pad(&format!("{}B", self.0));
        }
        let (mut scaled, mut unit) = (self.0, 0);
        while scaled >= 1024 * 1024 {
            scaled /= 1024;
            unit += 1;
        }
        let decimals = if unit == 0 { 1 } else { 2 };
        f.pad(&format!("{:.decimals$}{}iB", scaled as f64 / 1024.0, b"KMGTPE"[unit] as char))
    }
}

/// An estimate of bytes. It displays as `107GiB`, `23.5GiB` or `920MiB`.
#[derive(Clone, Copy, Debug)]
pub struct About(pub u64);

impl fmt::Display for About {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = (self.0.max(1).ilog2() / 10).max(1);
        let scaled = self.0 as f64 / (1u64 << (10 * unit)) as f64;
        let decimals = usize::from(scaled < 100.0);
        f.pad(&format!("{scaled:.decimals$}{}iB", b"KMGTPE"[unit as usize - 1] as char))
    }
}

/// Displays as `0.4 s`, `35 s`, `12 min` or `3.5 h`.
#[derive(Clone, Copy, Debug)]
pub struct Seconds(pub f64);

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            ..0.1 => write!(f, "{:.2} s", self.0),
            ..10.0 => write!(f, "{:.1} s", self.0),
            ..180.0 => write!(f, "{:.0} s", self.0),
            ..7200.0 => write!(f, "{:.0} min", self.0 / 60.0),
            _ => write!(f, "{:.1} h", self.0 / 3600.0),
        }
    }
}

pub const MIB: u64 = 1 << 20;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_in_tensorflows_dump() {
        for (bytes, text) in [
            (0, "0B"),
            (1023, "1023B"),
            (1024, "1.0KiB"),
            (1280, "1.2KiB"),
            (1792, "1.8KiB"),
            (1048575, "1024.0KiB"),
            (218100736, "208.00MiB"),
            (1179648, "1.12MiB"),
            (3 << 29, "1.50GiB"),
            (u64::MAX, "16.00EiB"),
        ] {
            assert_eq!(Bytes(bytes).to_string(), text);
        }
    }
}
