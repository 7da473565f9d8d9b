//! What the commands print, and where.

use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::ExitCode;
use std::{env, fs};

use clap::builder::styling::{AnsiColor, Style};
use whyoom_report::words::printable;

pub fn complain(message: impl Display) {
    _ = writeln!(io::stderr(), "whyoom: {}", printable(&message.to_string()));
}

pub fn print(text: impl AsRef<[u8]>) -> ExitCode {
    write(None, |out| out.write_all(text.as_ref()))
}

/// To the file or else to stdout, where a reader that has left is no error.
pub fn write(file: Option<&Path>, draw: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> ExitCode {
    let buffered = |out: &mut dyn Write| {
        let mut out = BufWriter::new(out);
        draw(&mut out).and_then(|()| out.flush())
    };
    let written = match file {
        None => buffered(&mut io::stdout().lock()),
        Some(file) => replace(file, buffered),
    };
    match written {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            let place = file.map_or("the output".into(), |file| file.display().to_string());
            complain(format!("cannot write {place}: {error}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// A plain file is replaced whole or not at all, and a new one is as private as the reports that it comes from.
fn replace(file: &Path, draw: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let present = file.symlink_metadata().ok();
    if present.as_ref().is_some_and(|about| !about.is_file()) {
        return draw(&mut fs::File::create(file)?);
    }
    let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut draft = tempfile::NamedTempFile::new_in(folder).map_err(|error| io::Error::from(error.kind()))?;
    draw(&mut draft)?;
    draft.as_file().set_permissions(present.map_or(PermissionsExt::from_mode(0o600), |about| about.permissions()))?;
    draft.persist(file).map(drop).map_err(|refusal| refusal.error)
}

fn wants_colour(stream: impl IsTerminal) -> bool {
    let is_declined = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    !is_declined && env::var_os("TERM").is_some_and(|name| name != "dumb") && stream.is_terminal()
}

/// Help, the version, or what is wrong with the arguments. clap would colour by other rules, such as whenever `CI` is set.
pub fn usage(answer: &clap::Error) -> ExitCode {
    let text = |is_coloured| if is_coloured { answer.render().ansi().to_string() } else { answer.render().to_string() };
    if !answer.use_stderr() {
        return print(text(wants_colour(io::stdout())));
    }
    _ = io::stderr().write_all(text(wants_colour(io::stderr())).as_bytes());
    ExitCode::from(answer.exit_code() as u8)
}

/// Marks the lines that give the answer, if stdout is a terminal that wants colour.
pub fn painted(text: String) -> String {
    if !wants_colour(io::stdout()) {
        return text;
    }
    let styles = [
        ("whyoom: ", Style::new().bold()),
        ("== ", Style::new().bold()),
        ("Cause (", AnsiColor::Red.on_default().bold()),
        ("  fix ", AnsiColor::Green.on_default()),
    ];
    let mut going_on = None;
    let paint = |line: &str| {
        // The cause and the fix are wrapped, with an indent.
        let is_more = line.starts_with("  ") && !["  made at ", "  held by "].iter().any(|it| line.starts_with(it));
        let begun = styles.iter().position(|(start, _)| line.starts_with(start));
        let index = begun.or(going_on.filter(|_| is_more));
        going_on = index.filter(|&index| index >= 2);
        let style = index.map_or(Style::new(), |index| styles[index].1);
        format!("{style}{line}{style:#}\n")
    };
    text.lines().map(paint).collect()
}
