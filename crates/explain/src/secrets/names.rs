//! The names under which secrets are given.

/// Anywhere in a name.
const PLAIN: [&str; 9] =
    ["password", "passwd", "passphrase", "secret", "credential", "apikey", "accesskey", "authorization", "cookie"];
/// These mark a secret only as the last word of a name.
const SHORT: [&str; 12] = ["pwd", "pw", "psw", "auth", "creds", "bearer", "jwt", "pat", "sas", "otp", "dsn", "login"];
/// Models have keys and tokens too. `--tokenizer` and `--max-tokens` are not among these.
const COMMON: [&str; 5] = ["token", "key", "pass", "sig", "signature"];

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Meaning {
    Other,
    Perhaps,
    Secret,
}

pub fn meaning(name: &str) -> Meaning {
    let name = name.trim_end_matches(|character: char| !character.is_alphabetic());
    let whole = name.to_lowercase().replace(['-', '_', '.'], "");
    let is_start = |at: usize| {
        let (before, from) = name.split_at(at);
        before.ends_with(|it: char| !it.is_alphabetic())
            || (before.ends_with(char::is_lowercase) && from.starts_with(char::is_uppercase))
    };
    let start = name.char_indices().map(|(at, _)| at).rfind(|&at| is_start(at)).unwrap_or(0);
    let last = name[start..].to_lowercase();
    if PLAIN.iter().any(|word| whole.contains(word)) || SHORT.contains(&&last[..]) {
        Meaning::Secret
    } else if COMMON.contains(&&last[..])
        || last.ends_with("token")
        || ["accountkey", "privatekey", "authkey", "sessionid"].iter().any(|it| whole.ends_with(it))
    {
        Meaning::Perhaps
    } else {
        Meaning::Other
    }
}
