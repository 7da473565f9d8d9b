//! The rows on the job's command. Its Python is run through its launcher, with probe.py in place of the script.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::{Command, Stdio};

use serde::Deserialize;
use whyoom_explain::secrets;

use super::row::Row;
use super::row::Verdict::{Good, Note, Problem};
use crate::program::{Program, name_of};
use crate::run;
use crate::unwatched::ADVICE;

const PROBE: &str = include_str!("probe.py");
/// A launcher may print lines of its own, and put a rank before each.
const MARKER: &str = "whyoom-probe ";

#[derive(Deserialize)]
struct Probe {
    version: String,
    executable: String,
    is_preloaded: bool,
    has_readable_frames: bool,
    has_gil: bool,
    frameworks: Vec<Framework>,
}

#[derive(Deserialize)]
struct Framework {
    name: String,
    version: String,
    /// What keeps it from using CUDA.
    lacks: Option<String>,
}

/// The oldest release that is supported, and what is seen in it.
const SUPPORT: [(&str, [u32; 2], &str); 5] = [
    ("PyTorch", [2, 2], "each tensor, with its line, shape and holder"),
    ("TensorFlow", [2, 15], "each tensor, with its line, op and shape"),
    ("JAX", [0, 6], "each array, with its line"),
    ("CuPy", [12, 0], "each array, with its line"),
    ("Numba", [0, 0], "what it takes from CUDA, with the line"),
];

pub fn examine(command: &[OsString], library: Option<&Path>) -> Vec<Row> {
    let Some(first) = command.first() else {
        return match ["python3", "python"].into_iter().find(|name| Program::find(name.as_ref()).is_some()) {
            Some(python) => probe(&[python.into()], library),
            None => vec![Row(Note, "Python", "none on PATH. Name the job's own: whyoom doctor -- COMMAND".into())],
        };
    };
    let Some(program) = Program::find(first) else {
        return vec![Row(Problem, "command", format!("{} is not found, or cannot be run", first.display()))];
    };
    if let Some(python) = up_to_python(command) {
        return probe(&python, library);
    }
    let path = program.path.display();
    vec![match program.obstacle() {
        Some(obstacle) => Row(Problem, "command", format!("{path} {obstacle}")),
        None => {
            let text = "The command names no Python, so it was not run, and what it starts is not checked";
            Row(Note, "command", format!("{path} can take the preload. {text}"))
        }
    }]
}

/// `python`, `python3.12`, `python3.13t`
fn is_python(word: &OsStr) -> bool {
    let version = name_of(word).strip_prefix("python").map(|version| version.trim_end_matches(['t', 'd']));
    let is_named = version.is_some_and(|version| version.chars().all(|it| it.is_ascii_digit() || it == '.'));
    // Such as `PYTHONPATH=/src/python`.
    is_named && !word.as_encoded_bytes().contains(&b'=')
}

/// The launcher's words and then the interpreter, which for a script such as `torchrun` is in its first line.
fn up_to_python(command: &[OsString]) -> Option<Vec<OsString>> {
    command.iter().enumerate().find_map(|(index, word)| {
        let interpreter = match is_python(word) {
            // Such as `uv run --python python3.12`.
            true if index > 0 && command[index - 1] == "--python" => return None,
            true => vec![word.clone()],
            false => {
                let words: Vec<OsString> = Program::find(word)?.interpreter()?.into_iter().map(Into::into).collect();
                words[..=words.iter().position(|word| is_python(word))?].to_vec()
            }
        };
        Some([&command[..index], &interpreter].concat())
    })
}

fn ask(python: &[OsString], library: Option<&Path>) -> Result<Probe, String> {
    let mut command = Command::new(&python[0]);
    library.map(|library| run::preload(&mut command, library)).transpose()?;
    let done = command.args(&python[1..]).args(["-c", PROBE]).stdin(Stdio::null()).output();
    let done = done.map_err(|error| error.to_string())?;
    let (stdout, stderr) = (String::from_utf8_lossy(&done.stdout), String::from_utf8_lossy(&done.stderr));
    let answer = stdout.lines().find_map(|line| serde_json::from_str(line.split_once(MARKER)?.1).ok());
    let last_words = stderr.lines().next_back().map_or(String::new(), |line| format!(": {line:.300}"));
    answer.ok_or_else(|| format!("{}{last_words}", done.status))
}

fn probe(python: &[OsString], library: Option<&Path>) -> Vec<Row> {
    let typed: Vec<String> = python.iter().map(|word| word.to_string_lossy().into()).collect();
    let typed = secrets::command(&Vec::from_iter(typed.iter().map(String::as_str))).join(" ");
    let probe = match ask(python, library) {
        Ok(probe) => probe,
        Err(error) => return vec![Row(Problem, "command", format!("{typed} did not run the probe ({error})"))],
    };
    let preload = match (probe.is_preloaded, library) {
        (true, _) => Some(Row(Good, "preload", format!("reaches {typed}"))),
        (false, Some(_)) => Some(Row(Problem, "preload", format!("does not reach {typed}. {ADVICE}"))),
        (false, None) => None,
    };
    let python = format!("{} ({})", probe.version, probe.executable);
    let python = match probe {
        Probe { is_preloaded: false, .. } => Row(Note, "Python", python + ": not watched"),
        Probe { has_readable_frames: false, .. } => {
            Row(Note, "Python", python + ": its frames cannot be read, so stacks will be native only")
        }
        Probe { has_gil: false, .. } => {
            Row(Note, "Python", python + ": its frames can be read, but it has no GIL, so no holder will be named")
        }
        _ => Row(Good, "Python", python + ": its frames can be read"),
    };
    let none = "none in this Python. In other programs, what is taken from CUDA is seen";
    let none = probe.frameworks.is_empty().then(|| Row(Note, "framework", none.into()));
    preload.into_iter().chain([python]).chain(probe.frameworks.iter().filter_map(framework)).chain(none).collect()
}

fn framework(Framework { name, version, lacks }: &Framework) -> Option<Row> {
    let (_, oldest, seen) = SUPPORT.iter().find(|(known, ..)| known == name)?;
    let release: Vec<u32> = version.split(|it: char| !it.is_ascii_digit()).map_while(|it| it.parse().ok()).collect();
    let (verdict, text) = match lacks {
        Some(lacks) => (Note, format!("it lacks {lacks}, so it will not use CUDA")),
        None if release[..] < oldest[..] => {
            (Note, format!("older than {}.{}, so only what it takes from CUDA may be seen", oldest[0], oldest[1]))
        }
        None => (Good, seen.to_string()),
    };
    Some(Row(verdict, "framework", format!("{name} {version}: {text}")))
}
