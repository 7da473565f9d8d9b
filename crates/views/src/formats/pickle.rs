//! Writes a pickle in which a value can be shared. serde-pickle repeats each one, and a deep stack repeated for every
//! chunk makes a snapshot of gigabytes. It keeps to the few opcodes that PyTorch's viewer reads in the browser.

use std::hash::Hash;

use rustc_hash::FxHashMap;

const PROTOCOL_4: [u8; 2] = [0x80, 4];
const MARK: u8 = b'(';
const EMPTY_DICT: u8 = b'}';
const SETITEMS: u8 = b'u';
const EMPTY_LIST: u8 = b']';
const APPEND: u8 = b'a';
const BININT: u8 = b'J';
const LONG1: u8 = 0x8a;
const BINUNICODE: u8 = b'X';
const MEMOIZE: u8 = 0x94;
const BINGET: u8 = b'h';
const LONG_BINGET: u8 = b'j';
const STOP: u8 = b'.';

/// Values that have the same `Key` are written once, and so are equal strings.
pub struct Pickle<Key> {
    bytes: Vec<u8>,
    strings: FxHashMap<String, u32>,
    shared: FxHashMap<Key, u32>,
}

impl<Key: Eq + Hash> Pickle<Key> {
    pub fn of(value: impl FnOnce(&mut Self)) -> Vec<u8> {
        let mut pickle = Pickle { bytes: PROTOCOL_4.into(), strings: Default::default(), shared: Default::default() };
        value(&mut pickle);
        pickle.bytes.push(STOP);
        pickle.bytes
    }

    /// `entries` writes a key and a value in turn.
    pub fn dict(&mut self, entries: impl FnOnce(&mut Self)) {
        self.bytes.extend([EMPTY_DICT, MARK]);
        entries(self);
        self.bytes.push(SETITEMS);
    }

    pub fn list<T>(&mut self, items: impl IntoIterator<Item = T>, mut write: impl FnMut(&mut Self, T)) {
        self.bytes.push(EMPTY_LIST);
        for item in items {
            write(self, item);
            self.bytes.push(APPEND);
        }
    }

    pub fn number(&mut self, number: u64) -> &mut Self {
        if let Ok(small) = i32::try_from(number) {
            self.bytes.push(BININT);
            self.bytes.extend(small.to_le_bytes());
        } else {
            // It is read as signed, so the top bit must be clear.
            let length = (u64::BITS - number.leading_zeros()) as u8 / 8 + 1;
            self.bytes.extend([LONG1, length]);
            self.bytes.extend(&u128::from(number).to_le_bytes()[..length.into()]);
        }
        self
    }

    pub fn text(&mut self, text: &str) -> &mut Self {
        if let Some(&index) = self.strings.get(text) {
            self.recall(index);
        } else {
            self.bytes.push(BINUNICODE);
            self.bytes.extend((text.len() as u32).to_le_bytes());
            self.bytes.extend(text.as_bytes());
            let index = self.remember();
            self.strings.insert(text.into(), index);
        }
        self
    }

    pub fn shared(&mut self, key: Key, value: impl FnOnce(&mut Self)) {
        if let Some(&index) = self.shared.get(&key) {
            self.recall(index);
        } else {
            value(self);
            let index = self.remember();
            self.shared.insert(key, index);
        }
    }

    fn remember(&mut self) -> u32 {
        self.bytes.push(MEMOIZE);
        (self.strings.len() + self.shared.len()) as u32
    }

    fn recall(&mut self, index: u32) {
        match u8::try_from(index) {
            Ok(index) => self.bytes.extend([BINGET, index]),
            Err(_) => self.bytes.extend([LONG_BINGET].into_iter().chain(index.to_le_bytes())),
        }
    }
}
