//! Secrets that are known by their own shape, with no name before them.

use super::scan::{Hidden, NEXT_ARGUMENT, runs};

const PREFIXES: [&str; 18] = [
    "hf_",
    "sk-",
    "sk_",
    "ghp_",
    "gho_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "xoxp-",
    "AKIA",
    "ASIA",
    "AIza",
    "eyJ",
    "ya29.",
    "pypi-",
    "nvapi-",
];
const SHORTEST_TOKEN: usize = 20;
const SEPARATORS: [char; 4] = ['+', '/', '_', '-'];

/// The password or token before a host, and the values of a query.
pub fn in_urls(text: &str) -> Hidden {
    let mut hidden = Hidden::new();
    for (start, word) in runs(text, |it| !it.is_whitespace() && !['"', '\'', NEXT_ARGUMENT].contains(&it)) {
        let authority = word.find("://").map(|at| at + 3);
        let (start, word) = (start + authority.unwrap_or(0), &word[authority.unwrap_or(0)..]);
        if let Some(at) = word.rfind('@') {
            // A password may have any character in it, but what follows a port's colon is a number.
            let is_port = |rest: &str| {
                rest.trim_start_matches(|it: char| it.is_ascii_digit()).starts_with('/') && !rest.starts_with('/')
            };
            let colon =
                word[..at].find(':').filter(|&colon| !word[..colon].contains('/') && !is_port(&word[colon + 1..at]));
            let is_token = authority.is_some() && !word[..at].contains('/');
            hidden.extend(colon.map(|colon| colon + 1).or(is_token.then_some(0)).map(|from| start + from..start + at));
        }
        let query = word.find(['?', '#']).filter(|_| authority.is_some()).map_or(word.len(), |mark| mark + 1);
        for (at, pair) in runs(&word[query..], |it| it != '&') {
            let value = pair.split_once('=').map_or(pair, |(_, value)| value);
            let end = start + query + at + pair.len();
            hidden.extend((value.len() > 4).then_some(end - value.len()..end));
        }
    }
    hidden
}

/// Finds tokens that begin with the prefix that their issuer gives them.
pub fn prefixed(text: &str) -> Hidden {
    let is_token = |word: &str| {
        let has_long_part = word.split(['_', '-', '.']).any(|part| part.len() >= 16);
        let is_mixed = word.contains(char::is_uppercase) && word.contains(|it: char| it.is_ascii_digit());
        PREFIXES.iter().any(|prefix| word.starts_with(prefix))
            && word.len() >= SHORTEST_TOKEN
            && (has_long_part || is_mixed)
    };
    let words = runs(text, |it| it.is_ascii_alphanumeric() || "-_.".contains(it));
    words.filter(|(_, word)| is_token(word)).map(|(start, word)| start..start + word.len()).collect()
}

/// Finds prefixed tokens, and words that no person would have written.
pub fn tokens(text: &str) -> Hidden {
    let mut hidden = prefixed(text);
    for (start, run) in runs(text, |it| it.is_ascii_alphanumeric() || "+/_-".contains(it)) {
        // A slash may be base64's or a path's.
        let is_path = run.starts_with('/') || run.len() > 100;
        let words = runs(run, |it| it != '/' || !is_path)
            .filter(|(_, word)| is_uuid(word) || is_base64(word) || word.split(SEPARATORS).any(is_random));
        hidden.extend(words.map(|(at, word)| start + at..start + at + word.len()));
    }
    hidden
}

/// Its slashes and pluses may cut it into parts that are too short to judge. AWS's keys have 40 characters.
fn is_base64(word: &str) -> bool {
    let has_both_cases = word.contains(char::is_uppercase) && word.contains(char::is_lowercase);
    let changes: usize = word.split(SEPARATORS).map(|part| words_in(part).saturating_sub(1)).sum();
    has_both_cases
        && word.len() >= 24
        && (word.len() <= 4 * changes || (word.len() == 40 && !word.contains(['_', '-'])))
}

fn is_uuid(word: &str) -> bool {
    let lengths: Vec<usize> = word.split('-').map(str::len).collect();
    lengths.ends_with(&[8, 4, 4, 4, 12]) && !word.starts_with("GPU-") && !word.starts_with("MIG-")
}

/// Names are made of words. Random text changes between capitals, small letters and digits every two or three characters.
fn words_in(part: &str) -> usize {
    let kind = |byte: &u8| (byte.is_ascii_uppercase(), byte.is_ascii_digit());
    let is_one_word = |a: &u8, b: &u8| kind(a) == kind(b) || (a.is_ascii_uppercase() && b.is_ascii_lowercase());
    part.as_bytes().chunk_by(is_one_word).count()
}

fn is_random(part: &str) -> bool {
    let words = words_in(part);
    (part.len() >= 12 && part.len() < 3 * words)
        || (part.len() >= 24 && words > 2 && part.contains(|it: char| it.is_ascii_digit()))
}
