//! A map for a handful of keys, such as devices or pools, which a search from the start finds soonest.
//!
//! With a plain `SmallVec` of pairs in its place, the benchmark counts about 25 more instructions for each chunk.

use smallvec::SmallVec;

/// The keys lie in place, so a search touches no cache line of the values.
pub struct Few<K, V> {
    keys: SmallVec<[K; 8]>,
    values: Vec<V>,
}

impl<K, V> Default for Few<K, V> {
    fn default() -> Self {
        Few { keys: SmallVec::new(), values: Vec::new() }
    }
}

impl<K: Copy + PartialEq, V> Few<K, V> {
    #[inline]
    fn index(&self, key: K) -> Option<usize> {
        self.keys.iter().position(|&other| other == key)
    }

    #[inline]
    pub fn get(&self, key: K) -> Option<&V> {
        self.values.get(self.index(key)?)
    }

    #[inline]
    pub fn get_mut(&mut self, key: K) -> Option<&mut V> {
        self.index(key).and_then(|index| self.values.get_mut(index))
    }

    #[inline]
    pub fn get_or_add(&mut self, key: K, make: impl FnOnce() -> V) -> &mut V {
        let index = self.index(key).unwrap_or_else(|| self.add(key, make));
        &mut self.values[index]
    }

    #[cold]
    fn add(&mut self, key: K, make: impl FnOnce() -> V) -> usize {
        self.values.push(make());
        self.keys.push(key);
        self.keys.len() - 1
    }

    /// In the order in which they were added.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.keys.iter().zip(&self.values)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (K, &mut V)> {
        self.keys.iter().copied().zip(&mut self.values)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.values.iter_mut()
    }
}
