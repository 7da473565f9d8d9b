//! The key by which a stack is found again: the words that tell where a thread is, hashed as they are read.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use smallvec::SmallVec;

/// A recursion would otherwise cost memory by the square of its depth.
const MOST_KEPT: usize = 640;

#[derive(Default)]
pub struct Trace {
    words: SmallVec<[usize; 128]>,
    hash: usize,
}

fn mix(hash: usize, word: usize) -> usize {
    (hash.rotate_left(5) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl Trace {
    #[inline(always)]
    pub fn push(&mut self, word: usize) {
        self.hash = mix(self.hash, word);
        self.words.push(word);
    }

    /// `SmallVec`'s own ways keep the length or the hash in memory, which doubles the time for each frame.
    #[inline(always)]
    pub fn extend(&mut self, words: impl IntoIterator<Item = usize>) {
        let mut words = words.into_iter();
        let (mut hash, mut length, capacity) = (self.hash, self.words.len(), self.words.capacity());
        let start = self.words.as_mut_ptr();
        for word in words.by_ref().take(capacity - length) {
            // SAFETY: it is within the capacity.
            unsafe { start.add(length).write(word) };
            (hash, length) = (mix(hash, word), length + 1);
        }
        // SAFETY: that many words have been written.
        unsafe { self.words.set_len(length) };
        self.hash = hash;
        if length == capacity {
            words.for_each(|word| self.push(word));
        }
    }

    pub fn words(&self) -> &[usize] {
        &self.words
    }

    /// Whether it may be stored whole.
    pub fn is_short(&self) -> bool {
        self.words.len() <= MOST_KEPT
    }

    /// What is stored to know it again.
    pub fn to_kept(&self) -> Box<[usize]> {
        if self.is_short() { self.words[..].into() } else { self.digest().into() }
    }

    #[inline(always)]
    pub fn is(&self, kept: &[usize]) -> bool {
        if self.is_short() { *self.words == *kept } else { self.digest() == kept }
    }

    /// A second hash, beside the one by which it is found. No short trace begins with this word.
    #[cold]
    fn digest(&self) -> [usize; 3] {
        [
            usize::MAX,
            self.words.len(),
            BuildHasherDefault::<DefaultHasher>::default().hash_one(&self.words[..]) as usize,
        ]
    }

    pub fn hash(&self) -> usize {
        self.hash
    }
}
