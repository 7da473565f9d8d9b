//! Masks what looks like a token or a password in a command line. People paste reports into forums.

const MASK: &str = "***";

/// The last word of an option's name, or the end of it. `--tokenizer` and `--max-tokens` are not among them.
const NAMES: [&str; 12] = [
    "token",
    "password",
    "passwd",
    "passphrase",
    "pwd",
    "secret",
    "credential",
    "credentials",
    "authorization",
    "apikey",
    "accesskey",
    "signature",
];
/// Too short to be taken at the end of a longer word.
const WHOLE_NAMES: [&str; 5] = ["key", "pass", "auth", "sig", "bearer"];
const PREFIXES: [&str; 12] =
    ["hf_", "sk-", "ghp_", "gho_", "ghs_", "github_pat_", "glpat-", "xoxb-", "xoxp-", "AKIA", "AIza", "eyJ"];
const SHORTEST_TOKEN: usize = 20;

pub fn masked(arguments: Vec<String>) -> Vec<String> {
    let mut is_value = false;
    let mask = |argument: String| {
        let is_secret = std::mem::take(&mut is_value) && !argument.starts_with("--");
        if is_secret { MASK.into() } else { mask_text(&argument, &mut is_value) }
    };
    arguments.into_iter().map(mask).collect()
}

/// An argument may be a whole script, a URL or JSON. `is_value` says that it ends with the name of a secret.
fn mask_text(text: &str, is_value: &mut bool) -> String {
    let is_one_setting = text.split_once('=').is_some_and(|(name, _)| is_option(name) && names_a_secret(name));
    if let Some((name, _)) = text.split_once('=').filter(|_| is_one_setting && text.starts_with('-')) {
        return format!("{name}={MASK}");
    }
    let (mut out, mut rest) = (String::new(), text);
    while let Some(start) = rest.find(is_in_word) {
        let (gap, from_word) = rest.split_at(start);
        let (word, after) = from_word.split_at(from_word.find(|c| !is_in_word(c)).unwrap_or(from_word.len()));
        out += gap;
        let sign = after.trim_start_matches(['"', '\'', ' ']);
        let is_assigned = sign.starts_with(['=', ':']) && !sign.starts_with("://");
        let is_flag = word.starts_with('-') || word.eq_ignore_ascii_case("bearer");
        let (kept, hidden) = if let Some(password) = password_in_url(after) {
            password
        } else if names_a_secret(word) && (is_assigned || is_flag) {
            *is_value = after.is_empty();
            value_in(after)
        } else {
            (0, 0)
        };
        out += if looks_like_a_token(word) { MASK } else { word };
        out += &after[..kept];
        out += if hidden > 0 { MASK } else { "" };
        rest = &after[kept + hidden..];
    }
    out + rest
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || "-_.".contains(character)
}

fn is_option(name: &str) -> bool {
    name.chars().all(is_in_word)
}

fn names_a_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    let last = name.rsplit(['-', '_', '.']).next().unwrap_or_default();
    WHOLE_NAMES.contains(&last) || NAMES.iter().any(|ending| last.ends_with(ending))
}

fn looks_like_a_token(word: &str) -> bool {
    let is_random = word.contains(|c: char| c.is_ascii_uppercase() || c.is_ascii_digit());
    word.len() >= SHORTEST_TOKEN && is_random && PREFIXES.iter().any(|prefix| word.starts_with(prefix))
}

/// After a scheme: the bytes to keep, and then those to hide. A user with no password may be a token.
fn password_in_url(text: &str) -> Option<(usize, usize)> {
    let authority = text.strip_prefix("://")?.split(['/', ' ', '"', '\'']).next()?;
    let user_and_password = &authority[..authority.rfind('@')?];
    let user = user_and_password.find(':').map_or(0, |colon| colon + 1);
    Some(("://".len() + user, user_and_password.len() - user))
}

/// After a name: the bytes up to its value, and then those of the value.
fn value_in(text: &str) -> (usize, usize) {
    let value = text.trim_start_matches(['"', '\'', ' ', '=', ':']);
    let value = ["Bearer ", "Basic "].iter().find_map(|scheme| value.strip_prefix(scheme)).unwrap_or(value);
    let start = text.len() - value.len();
    let quote = text[..start].chars().next_back().filter(|last| "\"'".contains(*last));
    let ends = |character: char| quote.map_or(" &;,\"'\n".contains(character), |quote| character == quote);
    (start, if value.starts_with("--") { 0 } else { value.find(ends).unwrap_or(value.len()) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mask(arguments: &[&str]) -> String {
        masked(arguments.iter().map(|&argument| argument.into()).collect()).join("|")
    }

    #[test]
    fn secrets_are_masked_however_they_are_given() {
        for (arguments, shown) in [
            (&["--hf-token", "abc", "--lr", "0.1"][..], "--hf-token|***|--lr|0.1"),
            (&["--db_password=two words&more", "x"], "--db_password=***|x"),
            (
                &["logger.wandb.apiKey=abc", "+AWS_SECRET_ACCESS_KEY=a/b+c"],
                "logger.wandb.apiKey=***|+AWS_SECRET_ACCESS_KEY=***",
            ),
            (&["-c", "HF_TOKEN=abc python t.py --pass 'a b' -v"], "-c|HF_TOKEN=*** python t.py --pass '***' -v"),
            (
                &["postgres://ann:p@ss@db:5432/runs", "https://tok@git/x"],
                "postgres://ann:***@db:5432/runs|https://***@git/x",
            ),
            (&["https://store/data?sig=abc&part=2"], "https://store/data?sig=***&part=2"),
            (&[r#"{"api_key": "a b", "n": 1}"#], r#"{"api_key": "***", "n": 1}"#),
            (&["-H", "Authorization: Bearer abc"], "-H|Authorization: Bearer ***"),
            (&["login", "hf_Abcdefghijklmnopqrstuvwxyz"], "login|***"),
        ] {
            assert_eq!(mask(arguments), shown);
        }
    }

    #[test]
    fn a_trainers_usual_arguments_stay() {
        let arguments = [
            "--tokenizer",
            "gpt2",
            "--max_new_tokens=512",
            "--use-auth-token",
            "--keys",
            "monkey=1",
            "token",
            "hf_cache_for_the_large_models",
            "s3://bucket/key/run@3",
        ];
        assert_eq!(mask(&arguments), arguments.join("|"));
    }

    proptest::proptest! {
        #[test]
        fn any_text_can_be_masked(text in "(token|://|Bearer |[-=:@'\" /é]|\\PC){0,20}") {
            mask(&[&text, &text]);
        }
    }
}
