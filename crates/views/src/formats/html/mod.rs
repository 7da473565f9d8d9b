//! One page that needs no network. The words and figures are worked out here, and the scripts in `page` draw them.

mod budget;
mod chunks;
mod embed;
mod ledger;
mod memory;
mod palette;
mod ranks;
mod shares;
mod stacks;
mod timeline;
mod view;
mod wrappers;

use serde::Serialize;
use whyoom_explain::text::summary;
use whyoom_report::Report;

use crate::job;
use ranks::Ranks;
use view::View;

/// Nothing is fetched, and no script can turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; \
                      base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'";

const STYLE: &str = concat!(include_str!("uplot-1.6.32/uPlot.min.css"), include_str!("page/style.css"));
const UPLOT: &str =
    concat!("/*\n", include_str!("uplot-1.6.32/LICENSE"), "*/\n", include_str!("uplot-1.6.32/uPlot.iife.min.js"));
const SCRIPT: &str = concat!(
    include_str!("page/dom.js"),
    include_str!("page/units.js"),
    include_str!("page/theme.js"),
    include_str!("page/tip.js"),
    include_str!("page/stack.js"),
    include_str!("page/findings.js"),
    include_str!("page/ledger.js"),
    include_str!("page/timeline.js"),
    include_str!("page/cells.js"),
    include_str!("page/chunks.js"),
    include_str!("page/flame.js"),
    include_str!("page/sites.js"),
    include_str!("page/shares.js"),
    include_str!("page/peak.js"),
    include_str!("page/ranks.js"),
    include_str!("page/main.js"),
);

#[derive(Serialize)]
struct Page<'a> {
    views: Vec<View<'a>>,
    ranks: Option<Ranks>,
    reports: usize,
    /// By line, since no string of the page has a control character.
    answer: Option<Vec<&'a str>>,
}

pub fn html(reports: &[Report]) -> String {
    page(None, reports)
}

/// With the screen of `whyoom fit` in the place of the report's own headline.
pub fn html_under(answer: &str, reports: &[Report]) -> String {
    page(Some(answer), reports)
}

fn page(answer: Option<&str>, reports: &[Report]) -> String {
    let run = job::runs(reports).pop();
    let processes: Vec<&Report> = run.iter().flat_map(|run| &run.members).map(|member| member.report).collect();
    let view = |(report, in_full): (_, bool)| match in_full {
        true if processes.iter().any(|process| view::is_same_process(process, report)) => {
            View::in_full(report, reports)
        }
        true => View::in_full(report, reports).of_an_earlier_run(),
        false => View::brief(report),
    };
    let data = embed::json(&Page {
        views: budget::choose(&processes, reports).into_iter().map(view).collect(),
        ranks: run.as_ref().filter(|run| run.members.len() > 1).map(Ranks::of),
        reports: reports.len(),
        answer: answer.map(|answer| answer.lines().collect()),
    });
    let fallback = processes.first().map_or("There are no reports.".into(), |lead| summary(lead));
    let fallback = embed::text(answer.unwrap_or(&fallback));
    format!(
        r#"<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>whyoom</title>
<style>{STYLE}</style>
</head>
<body>
<noscript><pre>{fallback}</pre><p>The charts need JavaScript.</p></noscript>
<script type="application/json" id="data">{data}</script>
<script>{UPLOT}</script>
<script type="module">{SCRIPT}</script>
</body>
</html>
"#
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_reports_make_a_page_that_says_so() {
        assert!(html(&[]).contains("<pre>There are no reports.</pre>"));
    }
}
