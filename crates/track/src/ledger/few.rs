//! A map for a handful of keys, such as devices or pools, which a search from the start finds soonest.

pub struct Few<K, V>(Vec<(K, V)>);

impl<K, V> Default for Few<K, V> {
    fn default() -> Self {
        Few(Vec::new())
    }
}

impl<K: Copy + PartialEq, V> Few<K, V> {
    pub fn get(&self, key: K) -> Option<&V> {
        self.0.iter().find(|(other, _)| *other == key).map(|(_, value)| value)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, key: K) -> Option<&mut V> {
        self.0.iter_mut().find(|(other, _)| *other == key).map(|(_, value)| value)
    }

    #[inline(always)]
    pub fn get_or_add(&mut self, key: K, make: impl FnOnce() -> V) -> &mut V {
        match self.0.iter().position(|(other, _)| *other == key) {
            Some(index) => &mut self.0[index].1,
            None => self.add(key, make),
        }
    }

    #[cold]
    fn add(&mut self, key: K, make: impl FnOnce() -> V) -> &mut V {
        let index = self.0.len();
        self.0.push((key, make()));
        &mut self.0[index].1
    }

    /// In the order in which they were added.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.0.iter().map(|(key, value)| (key, value))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (K, &mut V)> {
        self.0.iter_mut().map(|(key, value)| (*key, value))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.0.iter_mut().map(|(_, value)| value)
    }
}
