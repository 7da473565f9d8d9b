//! `whyoom report`.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use whyoom_core::render;
use whyoom_core::report::{self, Report};

use crate::complain;

#[derive(clap::Args)]
pub struct Arguments {
    /// A report's .json or .log file, or a folder of reports
    #[arg(default_value = "whyoom-reports")]
    path: PathBuf,
    #[arg(long, value_enum, ignore_case = true, default_value_t = Format::Text)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// What the .log file holds
    Text,
    /// The first screen
    Summary,
    /// An array of the reports, oldest first
    Json,
    Html,
    Markdown,
    Pytorch,
    Pprof,
}

pub fn report(arguments: Arguments) -> ExitCode {
    let (reports, errors) = report::load_all(&arguments.path);
    if reports.is_empty() && errors.is_empty() {
        complain(format!("there are no reports in {}", arguments.path.display()));
    }
    let printed = if reports.is_empty() && !errors.is_empty() { Ok(()) } else { print(&reports, arguments.format) };
    errors.iter().for_each(complain);
    match printed {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => complain(format!("cannot write the output: {error}")),
        _ if errors.is_empty() => return ExitCode::SUCCESS,
        _ => {}
    }
    ExitCode::FAILURE
}

fn print(reports: &[Report], format: Format) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    if format == Format::Json {
        serde_json::to_writer(&mut out, reports)?;
        writeln!(out)?;
    } else if format == Format::Html {
        out.write_all(render::html(reports).as_bytes())?;
    } else if format == Format::Markdown {
        out.write_all(render::markdown(reports).as_bytes())?;
    } else if let Some(lead) = whyoom_core::job::processes(reports).first().filter(|_| format as u8 >= 5) {
        let draw = if format == Format::Pprof { render::pprof } else { render::pytorch };
        out.write_all(&draw(lead).map_err(io::Error::other)?)?;
    } else {
        let draw = if format == Format::Text { render::log } else { render::summary };
        for (index, report) in reports.iter().enumerate() {
            write!(out, "{}{}", if index > 0 { "\n" } else { "" }, draw(report))?;
        }
    }
    out.flush()
}
