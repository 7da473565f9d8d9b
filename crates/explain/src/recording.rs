//! A job's ledger events with what was observed beside them, for a replay with no framework and no device.
//!
//! `scripts/record-corpus` makes the recordings, and `crates/explain/tests/corpus` replays them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use whyoom_track::frames::{Code, Module, NativeFrame, PythonFrame};
use whyoom_track::framework::Framework;
use whyoom_track::ledger::{Change, Device, Event, Node, Origin};
use whyoom_track::stack::Stack;
use whyoom_track::time::Time;

use crate::holder::{Buffer, Holds};
use crate::occasion::Failure;
use crate::probes::device::DeviceProbe;
use crate::setup::Setup;

/// What the ledger cannot know.
#[derive(Clone, Serialize, Deserialize)]
#[serde(bound(deserialize = "'de: 'static"))]
pub enum Observed {
    Oom {
        failure: Failure,
        probes: BTreeMap<Device, DeviceProbe>,
        allocator_settings: Option<(String, String)>,
    },
    /// The walk that followed the latest OOM.
    Walk {
        holds: Holds,
        is_unwound: bool,
    },
    IsOneGraph(bool),
    Buffers {
        buffers: Vec<Buffer>,
        is_pytorchs: bool,
    },
    /// What the next walk has read of the job's models and settings.
    Setup(Setup),
}

#[derive(Serialize, Deserialize)]
#[serde(bound(deserialize = "'de: 'static"))]
pub struct Recording {
    pub pid: u32,
    pub changes: Vec<Change>,
    /// Each with the count of changes before it.
    pub observed: Vec<(usize, Observed)>,
}

/// A stack with its paths cut down to what the diagnosis reads, so that a recording says nothing of its machine.
#[derive(Serialize, Deserialize)]
struct StoredStack {
    python: Vec<(String, String, Option<u32>)>,
    op: Option<String>,
    native: Vec<(Option<String>, u64)>,
    native_is_sample: bool,
}

impl Recording {
    fn origins(&mut self) -> impl Iterator<Item = &mut Origin> {
        let of_events = self.changes.iter_mut().filter_map(|change| match change {
            Change::Event(event) => event.origin_mut(),
            _ => None,
        });
        of_events.chain(self.observed.iter_mut().filter_map(|(_, observed)| match observed {
            Observed::Oom { failure, .. } => Some(&mut failure.origin),
            _ => None,
        }))
    }

    /// A node's address means nothing but which node it is. Small numbers that are used again make the steps alike, and so
    /// the recording small. 0 stands for any node that has saved nothing.
    fn renumber_nodes(&mut self) {
        let (mut numbers, mut vacant) = (FxHashMap::<Node, u64>::default(), BTreeSet::new());
        for change in &mut self.changes {
            match change {
                Change::Event(Event::Saved { node, .. }) => {
                    let next = numbers.len() as u64 + 1;
                    node.0 = *numbers.entry(*node).or_insert_with(|| vacant.pop_first().unwrap_or(next));
                }
                Change::Event(Event::NodeRetained(node)) => node.0 = numbers.get(node).copied().unwrap_or(0),
                Change::Event(Event::NodeReleased(node)) => {
                    let number = numbers.remove(node);
                    vacant.extend(number);
                    node.0 = number.unwrap_or(0);
                }
                _ => {}
            }
        }
    }

    pub fn encode(mut self) -> postcard::Result<Vec<u8>> {
        self.renumber_nodes();
        for (_, observed) in &mut self.observed {
            if let Observed::Oom { probes, .. } = observed {
                probes
                    .values_mut()
                    .flat_map(|probe| probe.processes.iter_mut().flatten())
                    .for_each(|other| other.command = None);
            }
        }
        let (mut stacks, mut numbers) = (Vec::new(), FxHashMap::default());
        let mut number = |stack: &Arc<Stack>| {
            *numbers.entry(Arc::as_ptr(stack)).or_insert_with(|| {
                stacks.push(StoredStack::of(stack));
                stacks.len() - 1
            })
        };
        let stack_of_each_origin: Vec<usize> = self.origins().map(|origin| number(&origin.stack)).collect();
        postcard::to_stdvec(&(stacks, stack_of_each_origin, self))
    }

    /// The events come a microsecond apart.
    pub fn decode(bytes: &'static [u8]) -> postcard::Result<Recording> {
        let (stacks, numbers, mut recording): (Vec<StoredStack>, Vec<usize>, Recording) = postcard::from_bytes(bytes)?;
        let stacks: Vec<Arc<Stack>> = stacks.into_iter().map(|stack| Arc::new(stack.restore())).collect();
        recording.origins().zip(numbers).for_each(|(origin, number)| origin.stack = stacks[number].clone());
        for (microseconds, change) in (1..).zip(&mut recording.changes) {
            if let Change::Event(event) = change
                && let Some(time) = event.time_mut()
            {
                *time = Time(1000 * microseconds);
            }
        }
        Ok(recording)
    }
}

impl StoredStack {
    fn of(stack: &Stack) -> StoredStack {
        let python = |it: &PythonFrame| (portable(&it.code.file), it.code.function.clone(), it.line);
        let native = |it: &NativeFrame| (it.module.map(|module| portable(&module.path.to_string_lossy())), it.offset);
        StoredStack {
            python: stack.python.iter().map(python).collect(),
            op: stack.op.as_deref().map(String::from),
            native: stack.native.iter().map(native).collect(),
            native_is_sample: stack.native_is_sample,
        }
    }

    fn restore(self) -> Stack {
        let python = |(file, function, line)| PythonFrame { code: Arc::new(Code { file, function }), line };
        let module = |path: String| &*Box::leak(Box::new(Module { path: path.into(), build_id: None }));
        let native = self.native.into_iter().map(|(path, offset)| NativeFrame { module: path.map(module), offset });
        let python = self.python.into_iter().map(python).collect();
        let (stack, op) = (Stack::new(python, None, native.collect(), self.native_is_sample), self.op.map(Arc::from));
        // TensorFlow names every op. For PyTorch, an op means a backward pass.
        match stack.framework() {
            Some(Framework::TensorFlow) => Stack { op, ..stack },
            _ => Stack::new(stack.python, op, stack.native, stack.native_is_sample),
        }
    }
}

fn portable(path: &str) -> String {
    let in_library = ["/site-packages/", "/lib/python3"].iter().find_map(|mark| path.find(mark));
    match (in_library, Path::new(path).file_name()) {
        (Some(start), _) => format!("/recorded{}", &path[start..]),
        (None, Some(name)) if path.starts_with('/') => format!("/recorded/{}", name.display()),
        _ => path.into(),
    }
}
