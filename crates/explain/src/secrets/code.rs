//! Secrets in a line of source. Names and calls stay, so that the line can still be read.

use std::ops::Range;

use super::names::{Meaning, meaning};
use super::scan::Hidden;
use super::{shapes, values};

/// A secret's name has been seen, and its value may follow.
#[derive(Clone, Copy)]
struct Scope {
    depth: i32,
    /// Only a string that comes next is the value, as after `key=`. Otherwise any in the expression is.
    is_narrow: bool,
    /// The name is a string among arguments, as in `getenv("HF_TOKEN", "X")`, so the value comes after a comma.
    spans_commas: bool,
}

pub fn find(line: &str) -> Hidden {
    let (mut hidden, mut at, mut depth, mut scope) = (Hidden::new(), 0, 0, None::<Scope>);
    let add = |hidden: &mut Hidden, part: Range<usize>| {
        hidden.extend(in_text(&line[part.clone()]).into_iter().map(|it| part.start + it.start..part.start + it.end));
    };
    while let Some(first) = line[at..].chars().next() {
        let (rest, before) = (&line[at..], line[..at].trim_end());
        let mut length = first.len_utf8();
        if first == '#' || (rest.starts_with("// ") || rest.starts_with("/*")) {
            add(&mut hidden, at..line.len());
            break;
        } else if first == '"' || first == '\'' {
            let (inside, whole) = string(rest);
            let (inside, after) = (at + inside.start..at + inside.end, rest[whole..].trim_start());
            let (text, is_index) = (&line[inside.clone()], is_indexed(before) && after.starts_with(']'));
            let is_name =
                text.chars().all(|it| it.is_alphanumeric() || "-_.".contains(it)) && meaning(text) != Meaning::Other;
            // A password may look like a name, but a variable's name is in capitals.
            let is_variable =
                is_name && before.ends_with('(') && text.contains('_') && !text.contains(char::is_lowercase);
            let is_keyword = before.ends_with('=') && scope.is_some_and(|scope| depth > scope.depth);
            let is_key = after.starts_with(':') && before.ends_with(['{', ',']);
            if scope.is_some() && !(is_index || is_variable || is_keyword || is_key) {
                hidden.push(inside);
            } else if is_name {
                let spans_commas = after.starts_with(',');
                scope = Some(Scope {
                    depth: depth - i32::from(is_index),
                    is_narrow: spans_commas || meaning(text) == Meaning::Perhaps,
                    spans_commas,
                });
            } else {
                add(&mut hidden, inside);
            }
            length = whole;
        } else if first.is_alphanumeric() || first == '_' {
            length = rest.find(|it: char| !it.is_alphanumeric() && it != '_').unwrap_or(rest.len());
            let (word, after) = (&rest[..length], rest[length..].trim_start());
            let is_given = after.starts_with(['=', ':', '['])
                || (after.starts_with(['(', '{']) && meaning(word) == Meaning::Secret);
            let is_prefix_or_type =
                rest[length..].starts_with(['"', '\'']) || (before.ends_with(':') && after.starts_with('='));
            if is_given && meaning(word) != Meaning::Other {
                scope = Some(Scope { depth, is_narrow: meaning(word) == Meaning::Perhaps, spans_commas: false });
            } else if first.is_ascii_digit() && length > 3 && scope.is_some_and(|it| !it.is_narrow && depth == it.depth)
            {
                hidden.push(at..at + length);
            } else if !is_prefix_or_type {
                scope = scope.filter(|scope| !scope.is_narrow);
            }
        } else {
            depth += i32::from("([{".contains(first)) - i32::from(")]}".contains(first));
            let ends = |scope: &Scope| {
                depth < scope.depth || (depth == scope.depth && (first == ';' || (first == ',' && !scope.spans_commas)))
            };
            scope = scope.filter(|scope| !ends(scope));
        }
        at += length;
    }
    hidden
}

fn is_indexed(before: &str) -> bool {
    before
        .strip_suffix('[')
        .is_some_and(|before| before.ends_with(|it: char| it.is_alphanumeric() || "_)]".contains(it)))
}

/// Of the string that begins here: its content, and its whole length. It may go on in the next line.
fn string(text: &str) -> (Range<usize>, usize) {
    let quote = ["\"\"\"", "'''"].into_iter().find(|triple| text.starts_with(triple)).unwrap_or(&text[..1]);
    let mut places = text.char_indices().skip(quote.len());
    while let Some((at, character)) = places.next() {
        if character == '\\' {
            places.next();
        } else if text[at..].starts_with(quote) {
            return (quote.len()..at, at + quote.len());
        }
    }
    (quote.len()..text.len(), text.len())
}

pub fn in_text(text: &str) -> Hidden {
    [values::find(text), shapes::in_urls(text), shapes::tokens(text)].concat()
}
