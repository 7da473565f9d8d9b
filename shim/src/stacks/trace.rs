//! The key by which a stack is found again: the words that tell where a thread is, hashed as they are read.

use smallvec::SmallVec;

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

    #[inline(always)]
    pub fn extend(&mut self, words: impl IntoIterator<Item = usize>) {
        let mut hash = self.hash;
        self.words.extend(words.into_iter().inspect(|&word| hash = mix(hash, word)));
        self.hash = hash;
    }

    pub fn words(&self) -> &[usize] {
        &self.words
    }

    pub fn hash(&self) -> usize {
        self.hash
    }
}
