//! The two ways by which the job's own text gets into the page. Neither lets it be anything but text.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{CharEscape, CompactFormatter, Formatter, Serializer};
use whyoom_report::words::printable;

/// For the inside of a `<script>`.
pub fn json(value: &impl Serialize) -> String {
    let mut out = Vec::new();
    value.serialize(&mut Serializer::with_formatter(&mut out, Inert)).expect("the page's data has no maps");
    String::from_utf8(out).expect("JSON is UTF-8")
}

/// For the inside of a `<pre>`.
pub fn text(lines: &str) -> String {
    let lines: Vec<String> = lines.lines().map(visible).collect();
    lines.join("\n").replace('&', "&amp;").replace('<', "&lt;")
}

/// With no control characters, and none of those that reorder the text around them.
fn visible(text: &str) -> String {
    printable(text).replace(['\u{61c}', '\u{200e}', '\u{200f}'], "\u{fffd}")
}

struct Inert;

impl Formatter for Inert {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, out: &mut W, fragment: &str) -> io::Result<()> {
        out.write_all(visible(fragment).replace('<', "\\u003c").as_bytes())
    }

    fn write_char_escape<W: ?Sized + Write>(&mut self, out: &mut W, escape: CharEscape) -> io::Result<()> {
        match escape {
            CharEscape::Quote | CharEscape::ReverseSolidus | CharEscape::Solidus | CharEscape::Tab => {
                CompactFormatter.write_char_escape(out, escape)
            }
            _ => out.write_all("\u{fffd}".as_bytes()),
        }
    }
}
