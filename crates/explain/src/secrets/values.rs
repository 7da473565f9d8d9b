//! What follows a secret's name: in an option, a setting, a header or JSON.

use std::ops::Range;

use super::names::{Meaning, meaning};
use super::scan::{Hidden, NEXT_ARGUMENT, runs};

const QUOTES: [char; 2] = ['"', '\''];
/// Their values are `user:password`, or a header and its content.
const PAIRS: [&str; 8] = ["-u", "-U", "--user", "--proxy-user", "--userpass", "-a", "-H", "--header"];

pub fn find(text: &str) -> Hidden {
    let words = runs(text, |character| character.is_alphanumeric() || "-_.".contains(character));
    words.filter_map(|(start, word)| after(text, start, word)).collect()
}

fn after(text: &str, start: usize, word: &str) -> Option<Range<usize>> {
    let end = start + word.len();
    let (is_short_flag, rest) = (word.starts_with('-') && !word.starts_with("--"), &text[end..]);
    if PAIRS.contains(&word) {
        let pair = value(text, end, false)?;
        return Some(pair.start + text[pair.clone()].find(':')? + 1..pair.end);
    } else if is_short_flag && word.starts_with("-u") && rest.starts_with(':') {
        return value(text, end, false);
    } else if word == "-p" {
        return value(text, end, false)
            .filter(|port| !text[port.clone()].chars().all(|it| it.is_ascii_digit() || ".:".contains(it)));
    } else if is_short_flag
        && word.starts_with("-p")
        && word.contains(|it: char| it.is_ascii_uppercase() || it.is_ascii_digit())
    {
        return Some(start + 2..end + rest.find([' ', NEXT_ARGUMENT]).unwrap_or(rest.len()));
    }
    let meaning = Some(meaning(word)).filter(|&meaning| meaning != Meaning::Other)?;
    let sign = rest.trim_start_matches(['"', '\'', '\\', ']', ' ']);
    let is_assigned = sign.starts_with(['=', ':']) && !sign.starts_with("://") && !sign.starts_with("::");
    // `--token X`, `Bearer X`, `wandb login X`, or `MODEL.TOKEN X` among pairs of a name and a value.
    let is_a_name = word.starts_with('-')
        || meaning == Meaning::Secret
        || (word.contains(['.', '_']) && rest.starts_with(NEXT_ARGUMENT));
    let begins_a_word = text[..start].chars().next_back().is_none_or(|before| before != '/');
    let fills_the_argument = word.starts_with('-') && text[..start].ends_with(NEXT_ARGUMENT) && rest.starts_with('=');
    match is_assigned {
        true => value(text, text.len() - sign.len(), fills_the_argument),
        false => {
            value(text, end, false).filter(|_| is_a_name && begins_a_word && rest.starts_with([' ', NEXT_ARGUMENT]))
        }
    }
}

/// The value that follows the sign or the gap at `from`.
fn value(text: &str, from: usize, fills_the_argument: bool) -> Option<Range<usize>> {
    let mut rest = text[from..].trim_start_matches([' ', '=', ':']);
    let is_next_argument = rest.starts_with(NEXT_ARGUMENT);
    if is_next_argument && text[from..].starts_with('=') {
        return None;
    }
    rest = rest.strip_prefix(NEXT_ARGUMENT).unwrap_or(rest);
    let (start, rest) = (text.len() - rest.len(), rest.split(NEXT_ARGUMENT).next()?);
    let opening = rest.len() - rest.trim_start_matches('\\').len() + 1;
    let length = if rest.starts_with("--") && !text[from..].starts_with('=') {
        0
    } else if is_next_argument || fills_the_argument || rest.starts_with(['[', '{', '(']) {
        rest.len()
    } else if rest[opening - 1..].starts_with(QUOTES) {
        // In JSON that is inside JSON, the quote that ends a string has as many backslashes as the one that began it.
        let (quote, inside) = rest.split_at(opening);
        let closing = inside.match_indices(quote).map(|(at, _)| at).find(|&at| !inside[..at].ends_with('\\'));
        return Some(start + opening..start + opening + closing.unwrap_or(inside.len()));
    } else if text[from..].starts_with(": ") {
        // A header's value has spaces: `Token X`.
        rest.find(QUOTES).unwrap_or(rest.len())
    } else {
        let first = rest.find([' ', '&', ';', '"', '\'']).unwrap_or(rest.len());
        let is_scheme = ["bearer", "basic", "token"].iter().any(|scheme| rest[..first].eq_ignore_ascii_case(scheme));
        if is_scheme { rest.find(QUOTES).unwrap_or(rest.len()) } else { first }
    };
    Some(start..start + length)
}
