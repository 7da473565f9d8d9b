//! Whether a step calls its model again before the backward pass, as for two views of a picture.
//!
//! In a first step only the source can say so. It is read by its indentation, from the line that is running.

use std::collections::BTreeSet;

use whyoom_track::frames::PythonFrame;

/// Beyond these, a stack and a function are not read.
const MOST_FRAMES: usize = 64;
const MOST_LINES: usize = 400;
const ALTERNATIVES: [&str; 4] = ["else", "elif", "except", "case"];

/// `frames` come innermost first. `names` are those that the running model goes by, and it has `finished` so many calls.
/// A loop counts as one further call.
pub fn count(
    frames: &[PythonFrame],
    names: &BTreeSet<String>,
    finished: u64,
    read: &dyn Fn(&str) -> Option<String>,
) -> u64 {
    let (mut further, mut inner) = (0, None);
    for frame in frames.iter().filter(|it| !names.is_empty() && !it.code.file.contains("/torch/")).take(MOST_FRAMES) {
        let callees: Vec<&str> = names.iter().map(String::as_str).chain(inner).collect();
        let source = read(&frame.code.file).unwrap_or_default();
        let sequel = Sequel::of(&source, frame.line.unwrap_or(0) as usize, &callees).unwrap_or_default();
        if sequel.on_the_line > 0 {
            further +=
                (sequel.on_the_line - 1).saturating_sub(finished) + sequel.later + u64::from(sequel.is_in_a_loop);
        }
        if sequel.goes_backward {
            return further;
        }
        if sequel.on_the_line > 0 || inner.is_some() {
            inner = frame.code.function.rsplit('.').next();
        }
    }
    0
}

/// What one function does from its running line up to the backward pass, or to its end.
#[derive(Debug, Default, PartialEq)]
struct Sequel {
    on_the_line: u64,
    later: u64,
    is_in_a_loop: bool,
    goes_backward: bool,
}

#[derive(Clone, Copy)]
struct Line<'a> {
    indent: usize,
    code: &'a str,
}

impl<'a> Line<'a> {
    /// `None` for one with no code.
    fn of(text: &'a str) -> Option<Line<'a>> {
        let code = text.split('#').next()?.trim();
        (!code.is_empty()).then(|| Line { indent: text.len() - text.trim_start().len(), code })
    }

    fn words(self) -> impl Iterator<Item = &'a str> {
        self.code.split(|letter: char| !letter.is_alphanumeric() && letter != '_')
    }

    fn begins_with(self, keywords: &[&str]) -> bool {
        self.words().next().is_some_and(|word| keywords.contains(&word))
    }

    fn callees(self) -> impl Iterator<Item = &'a str> {
        let calls = self.code.split_inclusive('(').filter_map(|part| part.strip_suffix('('));
        calls.filter_map(move |code| Line { code, ..self }.words().last())
    }

    fn calls(self, names: &[&str]) -> u64 {
        self.callees().filter(|callee| names.contains(callee)).count() as u64
    }
}

impl Sequel {
    /// Lines count from 1.
    fn of(source: &str, number: usize, names: &[&str]) -> Option<Sequel> {
        let lines: Vec<&str> = source.lines().collect();
        let (before, rest) = lines.split_at_checked(number.checked_sub(1)?)?;
        let running = Line::of(rest.first()?)?;
        let (innermost_loop, function_indent) = surroundings(before, running);
        // A loop over modules calls another one at each turn.
        let binds_the_callee = |line: &Line| {
            line.words()
                .take_while(|&word| word != "in")
                .any(|word| running.calls(&[word]) > 0 && names.contains(&word))
        };
        let loop_indent = innermost_loop
            .filter(|line| !(line.begins_with(&["for"]) && binds_the_callee(line)))
            .map(|line| line.indent);
        let mut sequel = Sequel { on_the_line: running.calls(names), ..Sequel::default() };
        let (mut level, mut skipped) = (running.indent, None);
        let later = rest.iter().take(MOST_LINES).filter_map(|text| Line::of(text));
        for (index, line) in later.take_while(|line| Some(line.indent) > function_indent).enumerate() {
            if skipped.is_some_and(|indent| line.indent > indent) {
                continue;
            }
            let is_other_branch = line.indent < level && line.begins_with(&ALTERNATIVES);
            let keeps_nothing = line.callees().any(|callee| ["no_grad", "inference_mode"].contains(&callee));
            level = level.min(line.indent);
            skipped = (is_other_branch || keeps_nothing || line.begins_with(&["def", "class"])).then_some(line.indent);
            sequel.later += if index > 0 && skipped.is_none() { line.calls(names) } else { 0 };
            sequel.goes_backward = line.callees().any(|callee| callee.contains("backward"));
            if sequel.goes_backward || (line.indent == level && line.begins_with(&["return"])) {
                break;
            }
        }
        let is_left = loop_indent.is_some_and(|indent| level <= indent || !sequel.goes_backward);
        sequel.is_in_a_loop = is_left || running.words().any(|word| word == "for");
        Some(sequel)
    }
}

/// The heading of the innermost loop around the line, and the indentation of its function.
fn surroundings<'a>(before: &[&'a str], running: Line) -> (Option<Line<'a>>, Option<usize>) {
    let (mut level, mut innermost_loop) = (running.indent, None);
    // The bracket that closes a long heading stands as far out as the heading.
    for line in before.iter().rev().filter_map(|text| Line::of(text)).filter(|line| !line.code.starts_with(')')) {
        if line.indent < level {
            level = line.indent;
            if line.begins_with(&["def", "async"]) {
                return (innermost_loop, Some(level));
            }
            innermost_loop = innermost_loop.or(line.begins_with(&["for", "while"]).then_some(line));
        }
    }
    (innermost_loop, None)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use whyoom_track::frames::Code;

    use super::*;

    /// The lines that are running are marked with their functions' names, innermost first.
    fn further(source: &str, finished: u64) -> u64 {
        let frames = source.lines().zip(1..).filter_map(|(text, line)| {
            let code = Code { file: "train.py".into(), function: text.split_once("# in ")?.1.into() };
            Some(PythonFrame { code: Arc::new(code), line: Some(line) })
        });
        count(&frames.collect::<Vec<_>>(), &["net".to_owned()].into(), finished, &|_| Some(source.into()))
    }

    #[test]
    fn further_calls_are_counted() {
        let both = "for a, b in pairs:\n  loss = f(net(a), net(b)) # in m\n  loss.backward()";
        assert_eq!((further(both, 0), further(both, 1)), (1, 0));
        assert_eq!(further("a = self.net(x) # in m\nb = self.net(y)\nc = self.net(z)\n(a + b + c).backward()", 0), 2);
        assert_eq!(further("out = [net(view) for view in views] # in m\nf(out).backward()", 0), 1);
        assert_eq!(further("for view in views:\n  loss += net(view) # in m\nloss.backward()", 0), 1);
        let through =
            "def embed(\n  x,\n):\n  return net(x) # in embed\na = embed(x) # in m\nb = embed(y)\nf(a, b).backward()";
        assert_eq!(further(through, 0), 1);
    }

    #[test]
    fn calls_that_add_nothing_to_this_pass_are_not() {
        for source in [
            "for x in data:\n  loss = net(x) # in m\n  loss.backward()\n  net(x)",
            "if amp:\n  with autocast():\n    y = net(x) # in m\nelse:\n  y = net(x)\ny.backward()",
            "y = net(x) # in m\nwith torch.no_grad():\n  z = net(x)\ny.backward()",
            "y = net(x) # in m\n# net(x)\nz = subnet(y) + net.scale(y)\nz.backward()",
            "def step(x):\n  net(x).backward() # in step\nfor x in data:\n  step(x) # in m\nstep(x)",
            "def f(x):\n  if x:\n    return net(x) # in f\n  return net(-x)\ndef g(x):\n  net(x)\nf(x).backward() # in m",
            "for x in data:\n  net(x) # in m",
            "for name, net in parts.items():\n  x = net(x) # in m\nx.backward()",
        ] {
            assert_eq!(further(source, 0), 0, "{source}");
        }
    }
}
