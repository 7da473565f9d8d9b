//! Follows the rules from frame to frame.

use super::rule::{Cfa, Rbp, Rule};

/// A function that runs its callee on another stack keeps its own in rbp, and that one may lie lower. Every other step
/// goes up, so a walk ends whatever the rules are.
const MOST_STEPS_DOWN: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registers {
    /// Just past an instruction of the frame's function.
    pub return_address: usize,
    pub rsp: usize,
    pub rbp: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// At the outermost frame, or where the visitor wished.
    Done,
    /// At a frame whose rule is not understood. libgcc may know it.
    Unknown,
    /// At a frame whose rule cannot be right. libgcc would follow it, and might crash.
    Implausible,
}

/// `visit` is given an address inside each frame's call, innermost first, and answers with the rule there or with `None`
/// to stop. `read` gives the word at an aligned address, if that can be read.
#[inline]
pub fn walk(
    mut frame: Registers,
    mut read: impl FnMut(usize) -> Option<usize>,
    mut visit: impl FnMut(usize) -> Option<Rule>,
) -> End {
    let mut steps_down = 0;
    loop {
        let Some(rule) = frame.return_address.checked_sub(1).and_then(&mut visit) else { return End::Done };
        match rule.cfa().0 {
            Cfa::Outermost => return End::Done,
            Cfa::Unknown => return End::Unknown,
            _ => {}
        }
        let Some(caller) = step(frame, rule, &mut read) else { return End::Implausible };
        if caller.rsp <= frame.rsp {
            steps_down += 1;
            if rule.cfa().0 == Cfa::FromRsp || steps_down > MOST_STEPS_DOWN {
                return End::Implausible;
            }
        }
        frame = caller;
    }
}

#[inline]
fn step(frame: Registers, rule: Rule, read: &mut impl FnMut(usize) -> Option<usize>) -> Option<Registers> {
    let mut read_at = |base: usize, offset: isize| {
        let address = base.wrapping_add_signed(offset);
        if address.is_multiple_of(size_of::<usize>()) { read(address) } else { None }
    };
    let ((cfa, cfa_offset), (rbp, rbp_offset)) = (rule.cfa(), rule.rbp());
    let rsp = match cfa {
        Cfa::StoredByRbp => read_at(frame.rbp, cfa_offset)?,
        Cfa::FromRbp => frame.rbp.wrapping_add_signed(cfa_offset),
        _ => frame.rsp.wrapping_add_signed(cfa_offset),
    };
    let return_address = read_at(rsp, -8)?;
    let rbp = match rbp {
        Rbp::Unchanged => frame.rbp,
        Rbp::AtCfaOffset => read_at(rsp, rbp_offset)?,
        Rbp::AtRbpOffset => read_at(frame.rbp, rbp_offset)?,
    };
    Some(Registers { return_address, rsp, rbp })
}
