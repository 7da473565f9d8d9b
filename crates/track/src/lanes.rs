//! A value for each of a few groups of threads, so that threads which run at once seldom touch the same cache line.

pub const COUNT: usize = 16;

/// Processors fetch lines in pairs.
#[derive(Default)]
#[repr(align(128))]
pub struct Apart<T>(pub T);

pub struct Lanes<T>(Box<[Apart<T>; COUNT]>);

impl<T: Default> Default for Lanes<T> {
    /// Made on the heap, since the job's thread may have little stack.
    fn default() -> Self {
        let lanes: Box<[Apart<T>]> = std::iter::repeat_with(Apart::default).take(COUNT).collect();
        Lanes(lanes.try_into().unwrap_or_else(|_| unreachable!("there are that many")))
    }
}

/// Threads that are started together have ids that are close, and so a lane each.
#[inline(always)]
pub fn index(thread: u32) -> usize {
    thread as usize % COUNT
}

impl<T> Lanes<T> {
    #[inline]
    pub fn of(&self, thread: u32) -> &T {
        &self.0[index(thread)].0
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|lane| &lane.0)
    }
}
