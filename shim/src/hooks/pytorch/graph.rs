//! What autograd pins. An op saves its inputs, makes its node the `grad_fn` of its result, and then saves that result.
//! The node lets go when a backward pass runs it, or when it ends.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use whyoom_explain::probes::torch::{Reader, Tensor};
use whyoom_track::ledger::{Brief, Node};

use crate::base::arch::Entry;
use crate::base::locks::lock;
use crate::base::per_process::PerProcess;
use crate::base::safe_io::SafeIo;
use crate::base::threads::thread_id;
use crate::loader::{self, exists};
use crate::watch::{self, Watch};

observers! { BEGINNINGS:
    _ZN5torch8autograd13SavedVariableC1ERKN2at6TensorEbb => on_saved;
    _ZN5torch8autograd4impl17set_gradient_edgeERKN2at6TensorENS0_4EdgeE => on_edge;
    _ZN3c1010TensorImpl17set_requires_gradEb => on_requires_grad;
}

// The deleter of a shared_ptr in older releases, and the destructor in those with an intrusive_ptr
observers! { ENDS:
    _ZN5torch8autograd10deleteNodeEPNS0_4NodeE => on_end;
    _ZN5torch8autograd4NodeD2Ev => on_end;
}

/// A few tensors have no storage, such as sparse ones. After this many the layout is taken to be unknown.
const MOST_TRIES: u32 = 64;
const MOST_INPUTS: usize = 8;

struct Layout {
    header_bytes: usize,
    /// The code that saves tensors for an `autograd.Function`, which does so once its node is in place.
    python_bindings: Range<usize>,
}

#[derive(Default)]
pub struct Graphs {
    layout: OnceLock<Layout>,
    tries: AtomicU32,
    /// The inputs for which `INPUTS` has no room, each with its thread.
    further_inputs: Mutex<Vec<(u32, u64)>>,
}

pub static GRAPHS: PerProcess<Graphs> = PerProcess::new();

per_thread! {
    /// The storage of inputs whose node is not known yet.
    static INPUTS: [u64; MOST_INPUTS] = [0; MOST_INPUTS];
    /// The latest node, and whether it has saved nothing so far.
    static LATEST: (Node, bool) = (Node(0), false);
}

impl Graphs {
    /// Whether tensors have been saved that could not be followed.
    pub fn are_unknown(&self) -> bool {
        (self.layout.get().is_none() && self.tries.load(Relaxed) >= MOST_TRIES) || !BEGINNINGS.iter().all(exists)
    }

    #[cold]
    fn learn(&self, tensor: usize) -> Option<&Layout> {
        (self.tries.load(Relaxed) < MOST_TRIES).then(|| self.tries.fetch_add(1, Relaxed))?;
        let _safe = SafeIo::begin();
        // Nodes whose end goes unseen would seem to pin their chunks for ever.
        let header = Reader::open().header_bytes(Tensor(tensor as u64)).filter(|_| ENDS.iter().any(exists))?;
        let python_bindings = loader::each_module(|module| {
            module.symbol(c"THPVariableClass")?;
            module.ranges().reduce(|all, range| all.start.min(range.start)..all.end.max(range.end))
        });
        _ = self.layout.set(Layout { header_bytes: header as usize, python_bindings: python_bindings.unwrap_or(0..0) });
        self.layout.get()
    }

    /// Where a tensor's storage starts. The ledger takes it only if a live chunk starts there.
    ///
    /// # Safety
    /// `tensor` is a live `TensorImpl`.
    unsafe fn data(&self, tensor: usize) -> Option<(u64, &Layout)> {
        let layout = self.layout.get().or_else(|| self.learn(tensor))?;
        // SAFETY: `learn` has found a `StorageImpl` at this offset, in the class that all tensors share. That has the
        // same base, and so is longer than the header.
        unsafe {
            let storage = *((tensor + layout.header_bytes) as *const usize);
            (storage != 0).then(|| (*((storage + layout.header_bytes) as *const u64), layout))
        }
    }
}

/// The thread's saved inputs, which end at the first 0.
fn inputs() -> &'static [Cell<u64>] {
    Cell::<[u64]>::as_slice_of_cells(INPUTS.0())
}

/// The op has failed, and will make no node.
pub fn forget_inputs() {
    inputs()[0].set(0);
}

fn save(watch: &Watch, addresses: impl Iterator<Item = u64>) {
    let (node, mut is_new) = LATEST.get();
    LATEST.set((node, false));
    addresses.for_each(|address| watch.log(Brief::Saved { node, is_new: std::mem::take(&mut is_new), address }));
}

fn note_input(graphs: &Graphs, address: u64) {
    let Some(free) = inputs().iter().position(|input| input.get() == 0) else {
        return lock(&graphs.further_inputs).push((thread_id(), address));
    };
    inputs()[free].set(address);
    match inputs().get(free + 1) {
        Some(next) => next.set(0),
        // An op that failed may have left some.
        None => _ = take_further_inputs(graphs),
    }
}

#[cold]
fn take_further_inputs(graphs: &Graphs) -> Vec<u64> {
    lock(&graphs.further_inputs).extract_if(.., |input| input.0 == thread_id()).map(|(_, address)| address).collect()
}

fn on_saved(entry: &Entry) {
    let [_this, tensor, is_output, ..] = entry.arguments;
    watch::observe_if_started(|watch| {
        // SAFETY: by the mangled name it is a reference to a `Tensor`, which is one pointer to a `TensorImpl`.
        let (address, layout) = unsafe { GRAPHS.own().data(*(tensor as *const usize))? };
        if address != 0 && (is_output as u8 != 0 || layout.python_bindings.contains(&entry.return_address)) {
            save(watch, [address].into_iter());
        } else if address != 0 {
            note_input(GRAPHS.own(), address);
        }
        Some(())
    });
}

fn on_edge(entry: &Entry) {
    // SAFETY: an `Edge` has a destructor, so it is passed by reference. It begins with its smart pointer to the node.
    let node = Node(unsafe { *(entry.arguments[1] as *const u64) });
    // An op with several results comes here for each.
    if LATEST.get().0 != node {
        LATEST.set((node, true));
    }
    if inputs()[0].get() != 0 {
        watch::observe_if_started(|watch| {
            save(watch, inputs().iter().map(Cell::get).take_while(|&input| input != 0));
            if inputs().iter().all(|input| input.get() != 0) {
                save(watch, take_further_inputs(GRAPHS.own()).into_iter());
            }
        });
        inputs()[0].set(0);
    }
}

fn on_end(entry: &Entry) {
    watch::observe_if_started(|watch| watch.log(Brief::NodeReleased(Node(entry.arguments[0] as u64))));
}

#[inline(always)]
fn on_requires_grad(entry: &Entry) {
    let [tensor, requires, ..] = entry.arguments;
    if requires as u8 != 0 {
        on_trainable(tensor);
    }
}

#[cold]
fn on_trainable(tensor: usize) {
    watch::observe_if_started(|watch| {
        // SAFETY: it is the `this` of a method of `TensorImpl`.
        unsafe { GRAPHS.own().data(tensor) }.map(|(address, _)| watch.log(Brief::Trainable(address)))
    });
}
