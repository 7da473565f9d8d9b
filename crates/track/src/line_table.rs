//! CPython's tables from bytecode offset to source line.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    /// 3.9: pairs of (bytes since the last pair, change of line).
    Lnotab,
    /// 3.10: pairs of (length of a range, change of line), where -128 marks a range with no line.
    Ranges,
    /// 3.11 and later: entries of varying length, which also hold columns.
    Locations,
}

/// The line of the instruction at byte `offset`. `None` where it has none, or the table ends early.
pub fn line_at(format: Format, table: &[u8], first_line: i32, offset: u32) -> Option<u32> {
    let (first_line, offset) = (i64::from(first_line), u64::from(offset));
    let line = match format {
        Format::Lnotab => Some(lnotab(table, first_line, offset)),
        Format::Ranges => ranges(table, first_line, offset),
        Format::Locations => locations(table, first_line, offset),
    };
    line?.try_into().ok()
}

fn pairs(table: &[u8]) -> impl Iterator<Item = (u64, i64)> {
    table.chunks_exact(2).map(|pair| (u64::from(pair[0]), i64::from(pair[1] as i8)))
}

fn lnotab(table: &[u8], mut line: i64, offset: u64) -> i64 {
    let mut start = 0;
    for (length, change) in pairs(table) {
        start += length;
        if start > offset {
            break;
        }
        line += change;
    }
    line
}

fn ranges(table: &[u8], mut line: i64, offset: u64) -> Option<i64> {
    let mut end = 0;
    for (length, change) in pairs(table) {
        let has_line = change != -128;
        line += if has_line { change } else { 0 };
        end += length;
        if end > offset {
            return has_line.then_some(line);
        }
    }
    None
}

fn locations(table: &[u8], mut line: i64, offset: u64) -> Option<i64> {
    let mut end = 0;
    // Only an entry's first byte has its top bit set: 1, four bits of kind, three of length in instructions.
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let kind = entry[0] >> 3 & 15;
        line += match kind {
            10..=12 => i64::from(kind - 10),
            13 | 14 => signed_varint(&entry[1..])?,
            _ => 0,
        };
        end += 2 * (u64::from(entry[0] & 7) + 1);
        if end > offset {
            return (kind != 15).then_some(line);
        }
    }
    None
}

/// Six bits a byte, low bits first; bit 6 says that more follow, and the result's lowest bit is the sign.
fn signed_varint(bytes: &[u8]) -> Option<i64> {
    let mut value = 0;
    for (index, byte) in bytes.iter().take(6).enumerate() {
        value |= i64::from(byte & 63) << (6 * index);
        if byte & 64 == 0 {
            return Some(if value & 1 == 1 { -(value >> 1) } else { value >> 1 });
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    use proptest::prelude::*;

    proptest! {
        #[test]
        fn no_table_makes_a_decoder_panic(table in prop::collection::vec(any::<u8>(), 0..40), first: i32, offset in 0..400u16) {
            for format in [Format::Lnotab, Format::Ranges, Format::Locations] {
                line_at(format, &table, first, offset.into());
            }
        }
    }
}
