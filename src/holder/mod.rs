//! Finds the Python variable that holds a chunk. A stack says who made a tensor, and not who keeps it.
//!
//! `walk` reaches the objects, `claims` gives each chunk to one of them, and `path` writes the way there.

mod buffers;
mod claims;
mod path;
mod walk;

use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ledger::DeviceSnapshot;
pub use buffers::{Allowance, Buffer};
use walk::Tree;

/// The address of a Python object.
pub type Object = usize;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Tensor,
    Traceback,
    Exception,
    /// Of a class that was written in Python.
    Instance,
    Other,
}

/// How one object refers to another.
#[derive(Clone, Debug, PartialEq)]
pub enum Link {
    Attribute(String),
    Index(usize),
    /// As it is written between the brackets.
    Key(String),
    /// In a container, at no place that can be written.
    Member,
    /// A variable of a frame or a closure.
    Local {
        name: String,
        function: String,
    },
    /// One that code does not spell out, such as from a cell to its content.
    Implicit,
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    pub name: String,
    /// `None` for a global.
    pub function: Option<String>,
    pub object: Object,
    /// Its frame is inside the call of an `nn.Module`.
    pub is_in_model: bool,
}

/// An interpreter that stands still. Nothing here runs the job's code, or frees an object.
pub trait Python {
    /// The variables of each frame and module, those that a user would know first. Also the objects through which the
    /// walk must not go, since their variables are among these.
    fn scopes(&self) -> (Vec<Vec<Variable>>, Vec<Object>);
    /// The containers that it refers to, until `visit` returns false.
    fn referents(&self, object: Object, visit: &mut dyn FnMut(Option<Object>) -> bool);
    /// Every container with its reference count, until `visit` returns false. False if they cannot be listed.
    fn each_object(&self, visit: &mut dyn FnMut(Object, u32) -> bool) -> bool;
    fn kind(&self, object: Object) -> Kind;
    fn type_name(&self, object: Object) -> String;
    /// From the first of a chain of objects to a later one, and how many steps that is.
    fn link(&self, chain: &[Object]) -> (Link, usize);
}

/// What keeps an object alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hold {
    Variable,
    /// Native code, or an expression that is being worked out.
    Unnamed,
    /// Nothing but a traceback.
    Exception,
    /// Nothing but a cycle.
    Garbage,
}

/// What a search may take.
#[derive(Clone, Copy)]
pub struct Budget {
    pub time: Duration,
    /// `None` where memory is not short.
    pub bytes: Option<usize>,
}

pub struct Heap<'a> {
    python: &'a dyn Python,
    tree: Tree,
    /// From a chunk's address to its tensor's place in the tree.
    claims: FxHashMap<u64, usize>,
    /// Every object and graph node was reached in time. Otherwise nothing is called dead.
    pub is_complete: bool,
    pub is_late: bool,
}

impl<'a> Heap<'a> {
    /// `piled` are the chunks that belong to a trend. A quarter of the time is left for writing the path.
    pub fn survey(python: &'a dyn Python, device: &DeviceSnapshot, piled: &FxHashSet<u64>, budget: Budget) -> Heap<'a> {
        let (began, time) = (Instant::now(), budget.time);
        let tree = Tree::grow(python, began + time / 2, budget.bytes);
        let is_tree_late = !tree.is_complete && began.elapsed() > time / 2;
        let (claims, is_in_time) = claims::settle(&tree, device, piled, began + time * 3 / 4);
        Heap { python, is_complete: tree.is_complete && is_in_time, is_late: is_tree_late || !is_in_time, tree, claims }
    }

    pub fn hold(&self, address: u64) -> Option<Hold> {
        self.claims.get(&address).map(|&place| self.tree.places[place].hold)
    }

    /// Whether it is held only by a forward pass that has not returned yet.
    pub fn is_in_model(&self, address: u64) -> bool {
        self.claims.get(&address).is_some_and(|&place| self.tree.places[place].is_in_model)
    }

    /// The one path that holds most of these chunks, each an address and its bytes.
    pub fn holder(&self, chunks: &[(u64, u64)]) -> Option<String> {
        let claimed = chunks.iter().filter_map(|&(address, bytes)| Some((*self.claims.get(&address)?, bytes)));
        path::heaviest(self.python, &self.tree, claimed, chunks.iter().map(|&(_, bytes)| bytes).sum())
    }
}

/// Reads the clock only now and then.
struct Deadline {
    at: Instant,
    calls: u32,
    has_passed: bool,
}

impl Deadline {
    fn new(at: Instant) -> Deadline {
        Deadline { at, calls: 0, has_passed: false }
    }

    fn allows(&mut self) -> bool {
        self.has_passed |= self.calls.is_multiple_of(256) && Instant::now() > self.at;
        self.calls = self.calls.wrapping_add(1);
        !self.has_passed
    }
}
