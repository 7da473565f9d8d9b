//! A value for each of a few groups of threads, so that threads which run at once seldom touch the same cache line.

const COUNT: usize = 16;

/// Processors fetch lines in pairs.
#[derive(Default)]
#[repr(align(128))]
pub struct Apart<T>(pub T);

pub struct Lanes<T>(Box<[Apart<T>]>);

impl<T: Default> Default for Lanes<T> {
    fn default() -> Self {
        Lanes(std::iter::repeat_with(Apart::default).take(COUNT).collect())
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
