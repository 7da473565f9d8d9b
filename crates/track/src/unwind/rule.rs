//! How to get from a frame to its caller's, in one word.

/// The CFA is the caller's stack pointer. The return address lies just below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cfa {
    FromRsp,
    FromRbp,
    /// In a function that realigns its stack, the CFA is stored at the offset from rbp.
    StoredByRbp,
    /// There is no caller.
    Outermost,
    Unknown,
}

/// Where the caller's rbp is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rbp {
    Unchanged,
    AtCfaOffset,
    AtRbpOffset,
}

/// It stays packed: each frame waits for the one before, and so for whatever is done to its rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule(pub(super) u64);

impl Rule {
    pub const UNKNOWN: Rule = Rule::new(Cfa::Unknown, 0, Rbp::Unchanged, 0);
    pub(super) const OUTERMOST: Rule = Rule::new(Cfa::Outermost, 0, Rbp::Unchanged, 0);

    pub(super) const fn new(cfa: Cfa, cfa_offset: i32, rbp: Rbp, rbp_offset: i16) -> Rule {
        Rule((cfa_offset as u64) << 32 | (rbp_offset as u16 as u64) << 16 | (rbp as u64) << 8 | cfa as u64)
    }

    #[inline]
    pub(super) fn cfa(self) -> (Cfa, isize) {
        let kind = match self.0 as u8 {
            0 => Cfa::FromRsp,
            1 => Cfa::FromRbp,
            2 => Cfa::StoredByRbp,
            3 => Cfa::Outermost,
            _ => Cfa::Unknown,
        };
        (kind, self.0 as isize >> 32)
    }

    #[inline]
    pub(super) fn rbp(self) -> (Rbp, isize) {
        let kind = match (self.0 >> 8) as u8 {
            0 => Rbp::Unchanged,
            1 => Rbp::AtCfaOffset,
            _ => Rbp::AtRbpOffset,
        };
        (kind, ((self.0 >> 16) as i16).into())
    }
}
