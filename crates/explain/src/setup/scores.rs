//! The shapes of attention's scores, in a function whose name does not say that it is attention.

use rustc_hash::FxHashMap;
use whyoom_track::ledger::DeviceSnapshot;
use whyoom_track::role::{is_square, op_frame};
use whyoom_track::shape::Shape;

use crate::occasion::Failure;
use crate::probes::source::Sources;
use crate::probes::torch::Reader;

/// A scale, a mask and a bias may come between the scores and their softmax.
const LINES_TO_THE_SOFTMAX: usize = 8;
const MOST_SHAPES: usize = 64;

/// The squares that a softmax has saved, and the one that failed if its line leads to a softmax.
pub fn shapes(device: &DeviceSnapshot, failure: &Failure, sources: Option<&Sources>) -> Vec<Shape> {
    let squares =
        device.chunks().filter_map(|(address, chunk)| Some((*address, chunk.shape.filter(|it| is_square(*it))?)));
    let (squares, mut reader) = (squares.collect::<FxHashMap<u64, Shape>>(), Reader::open());
    let mut shapes =
        Vec::from_iter(failure.shape.filter(|&it| is_square(it) && leads_to_a_softmax(failure, sources) == Some(true)));
    for (node, shape) in device.pins.iter().filter_map(|(node, address)| Some((*node, *squares.get(address)?))) {
        if shapes.len() < MOST_SHAPES && !shapes.contains(&shape) && reader.is_softmax(node) {
            shapes.push(shape);
        }
    }
    // A net that labels each pixel takes a softmax over its channels, and the pictures before it are as large.
    let is_a_picture = |shape: &Shape| {
        let mut convolved = device.trails.values().filter(|it| it.stack.passes_through("/torch/nn/modules/conv.py"));
        convolved.any(|trail| {
            trail.record.shape.is_some_and(|it| is_square(it) && it.sizes().last() == shape.sizes().last())
        })
    };
    shapes.retain(|shape| !is_a_picture(shape));
    shapes
}

fn leads_to_a_softmax(failure: &Failure, sources: Option<&Sources>) -> Option<bool> {
    let frame = op_frame(&failure.origin.stack.python)?;
    let source = sources?.text(&frame.code.file)?;
    let lines = source.lines().skip(frame.line?.saturating_sub(1) as usize).take(LINES_TO_THE_SOFTMAX);
    Some(lines.take_while(|line| !line.trim_start().starts_with("def ")).any(|line| line.contains("softmax(")))
}
