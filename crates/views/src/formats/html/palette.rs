//! The colour of each site and of each role, which the charts share.

use whyoom_explain::text::host::leading_gpu;
use whyoom_report::{Frame, MemoryKind, Report, Role};

/// As many colours as style.css has.
const COLOURS: usize = 9;

/// A kind of memory, and the device if it is on one.
pub type Key = (MemoryKind, Option<u32>);

/// Gives a site one colour in every chart. Those that ask late get none.
#[derive(Default)]
pub struct Palette<'a>(Vec<(Option<&'a Frame>, Option<&'a str>)>);

impl<'a> Palette<'a> {
    pub fn colour(&mut self, at: Option<&'a Frame>, op: Option<&'a str>) -> Option<usize> {
        let known = self.0.iter().position(|it| it.1 == op && it.0.map(Frame::line_key) == at.map(Frame::line_key));
        if known.is_none() && self.0.len() < COLOURS {
            self.0.push((at, op));
            return Some(self.0.len() - 1);
        }
        known
    }
}

/// Its name in style.css.
pub fn role_colour(role: Role) -> String {
    if role == Role::Other { "rest".into() } else { format!("role-{}", role as usize) }
}

/// The memory that the trigger concerns, if it names one.
pub fn concerned(report: &Report) -> Option<Key> {
    match &report.request {
        Some(request) if request.memory != MemoryKind::Device => Some((request.memory, None)),
        _ if report.host.is_some() => {
            Some(leading_gpu(report).map_or((MemoryKind::Host, None), |gpu| (MemoryKind::Device, Some(gpu.index))))
        }
        _ => report.device.map(|device| (MemoryKind::Device, Some(device))),
    }
}
