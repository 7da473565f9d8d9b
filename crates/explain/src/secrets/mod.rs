//! The one way in for the job's own text: a command line, a source line, a key of a dict, an error's message.
//!
//! People paste reports into forums, so whatever looks like a token or a password is masked, and too little is better than
//! too much. Each rule gives the ranges to hide.

mod code;
mod names;
mod scan;
mod shapes;
#[cfg(test)]
mod tests;
mod values;

use code::in_text;
use scan::{Hidden, NEXT_ARGUMENT};

pub const MASK: &str = "***";
/// An argument that is longer than this is a program or a whole configuration.
const LONGEST_ARGUMENT: usize = 1000;
const MOST_ARGUMENTS: usize = 500;

fn without(text: &str, mut hidden: Hidden) -> String {
    hidden.retain(|range| !range.is_empty());
    hidden.sort_by_key(|range| range.start);
    let (mut out, mut end) = (String::new(), None);
    for range in hidden {
        if end.is_none_or(|end| range.start > end) {
            out = out + &text[end.unwrap_or(0)..range.start] + MASK;
        }
        end = end.max(Some(range.end));
    }
    out + &text[end.unwrap_or(0)..]
}

pub fn text(text: &str) -> String {
    without(text, in_text(text))
}

/// A line of any language. Only its strings and comments can hold a secret.
pub fn source(line: &str) -> String {
    without(line, code::find(line))
}

/// Folders are often named by a hash, and a file must still be found by its path, so only what is sure is masked.
pub fn path(path: &str) -> String {
    without(path, [shapes::in_urls(path), shapes::prefixed(path)].concat())
}

/// This process's own.
pub fn command(arguments: &[&str]) -> Vec<String> {
    let shown = |(index, &argument): (usize, &&'_ str)| -> String {
        let is_program = index > 0 && takes_a_program(arguments[index - 1]) && is_code(argument);
        match argument.strip_prefix("-c").filter(|rest| rest.contains(['(', ';'])) {
            Some(_) => format!("-c{MASK}"),
            None if is_program || argument.contains('\n') || argument.len() > LONGEST_ARGUMENT => MASK.into(),
            None => argument.into(),
        }
    };
    let mut shown: Vec<String> = arguments.iter().enumerate().take(MOST_ARGUMENTS).map(shown).collect();
    shown.extend((arguments.len() > MOST_ARGUMENTS).then(|| "...".into()));
    text(&shown.join(&NEXT_ARGUMENT.to_string())).split(NEXT_ARGUMENT).map(String::from).collect()
}

/// Of another process, which may be another user's: the program, and its module or its script.
pub fn program(arguments: &[&str]) -> Option<String> {
    const SCRIPTS: [&str; 8] = [".py", ".sh", ".ipynb", ".jl", ".R", ".lua", ".js", ".jar"];
    // A process may have written a title over its arguments.
    let program = arguments.first()?.split_whitespace().next()?;
    let is_script = |word: &str| SCRIPTS.iter().any(|ending| word.ends_with(ending)) && !is_code(word);
    let is_python = program.rsplit('/').next().is_some_and(|name| name.starts_with("python"));
    let script = match arguments[1..].iter().position(|word| !word.starts_with('-')).map(|at| &arguments[at..]) {
        Some(["-m", module, ..]) if is_python && !is_code(module) => format!(" -m {module}"),
        Some([flag, script, ..])
            if !takes_a_program(flag) && (is_script(script) || (is_python && script.starts_with('/'))) =>
        {
            format!(" {script}")
        }
        _ => String::new(),
    };
    Some(text(&(program.to_owned() + &script).chars().take(LONGEST_ARGUMENT).collect::<String>()))
}

fn takes_a_program(flag: &str) -> bool {
    let is_short = flag.len() <= 5 && !flag.starts_with("--") && flag.starts_with('-');
    (is_short && flag.ends_with(['c', 'e'])) || matches!(flag, "--command" | "--eval" | "--wrap")
}

fn is_code(word: &str) -> bool {
    word.contains(|character: char| character.is_whitespace() || "(;=".contains(character))
}
