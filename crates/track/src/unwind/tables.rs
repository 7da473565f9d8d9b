//! Reads a rule from a loaded module's `.eh_frame_hdr` and `.eh_frame`. It allocates nothing.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EhFrameOffset, Encoding, EndianSlice, LittleEndian, Operation,
    Register, RegisterRule, UnwindContext, UnwindContextStorage, UnwindExpression, UnwindSection, UnwindTableRow,
    X86_64,
};

use super::rule::{Cfa, Rbp, Rule};

type Frames<'a> = EhFrame<EndianSlice<'a, LittleEndian>>;

pub struct Segment<'a> {
    pub start: usize,
    pub bytes: &'a [u8],
}

/// Room for the return address and the registers that a callee saves. gimli's default takes 24 KiB of stack to make.
struct Small;

impl UnwindContextStorage<usize> for Small {
    type Rules = [(Register, RegisterRule<usize>); 10];
    type Stack = [UnwindTableRow<usize, Small>; 4];
}

/// The rule at an instruction. `header` is the address of `.eh_frame_hdr`, and `segment` gives the one around an address.
pub fn rule_at<'a>(address: usize, header: usize, segment: impl Fn(usize) -> Option<Segment<'a>>) -> Rule {
    let rule = || {
        let entry = find_entry(address, header, &segment(header)?)?;
        // The whole segment stands for `.eh_frame`, whose size is not loaded, and of which BOLT leaves two.
        read_entry(address, entry, &segment(entry)?)
    };
    rule().unwrap_or(Rule::UNKNOWN)
}

fn find_entry(address: usize, header: usize, segment: &Segment) -> Option<usize> {
    let bases = BaseAddresses::default().set_eh_frame_hdr(header as u64);
    let bytes = segment.bytes.get(header.checked_sub(segment.start)?..)?;
    let header = EhFrameHdr::new(bytes, LittleEndian).parse(&bases, 8).ok()?;
    Some(header.table()?.lookup(address as u64, &bases).ok()?.direct().ok()? as usize)
}

fn read_entry(address: usize, entry: usize, segment: &Segment) -> Option<Rule> {
    let bases = BaseAddresses::default().set_eh_frame(segment.start as u64);
    let frames = EhFrame::new(segment.bytes, LittleEndian);
    let offset = EhFrameOffset(entry.checked_sub(segment.start)?);
    let entry = frames.fde_from_offset(&bases, offset, EhFrame::cie_from_offset).ok()?;
    let common = entry.cie();
    if !entry.contains(address as u64)
        || common.is_signal_trampoline()
        || common.return_address_register() != X86_64::RA
    {
        return None;
    }
    let mut context = UnwindContext::<usize, Small>::new_in();
    let row = entry.unwind_info_for_address(&frames, &bases, &mut context, address as u64).ok()?;
    simplify(row, &frames, common.encoding())
}

fn simplify(row: &UnwindTableRow<usize, Small>, frames: &Frames, encoding: Encoding) -> Option<Rule> {
    match (row.register(X86_64::RA)?, row.register(X86_64::RSP)) {
        (RegisterRule::Undefined, _) => return Some(Rule::OUTERMOST),
        (RegisterRule::Offset(-8), None) => {}
        _ => return None,
    }
    let (cfa, cfa_offset) = match *row.cfa() {
        CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => (Cfa::FromRsp, offset),
        CfaRule::RegisterAndOffset { register: X86_64::RBP, offset } => (Cfa::FromRbp, offset),
        CfaRule::RegisterAndOffset { .. } => return None,
        CfaRule::Expression(expression) => {
            (Cfa::StoredByRbp, offset_from_rbp(expression, &[gimli::DW_OP_deref.0], frames, encoding)?)
        }
    };
    let (rbp, rbp_offset) = match row.register(X86_64::RBP) {
        None | Some(RegisterRule::SameValue) => (Rbp::Unchanged, 0),
        Some(RegisterRule::Offset(offset)) => (Rbp::AtCfaOffset, offset),
        Some(RegisterRule::Expression(expression)) => {
            (Rbp::AtRbpOffset, offset_from_rbp(expression, &[], frames, encoding)?)
        }
        Some(_) => return None,
    };
    Some(Rule::new(cfa, cfa_offset.try_into().ok()?, rbp, rbp_offset.try_into().ok()?))
}

/// For an expression that is `rbp + offset` and then exactly `rest`.
fn offset_from_rbp(
    expression: UnwindExpression<usize>,
    rest: &[u8],
    frames: &Frames,
    encoding: Encoding,
) -> Option<i64> {
    let mut bytes = expression.get(frames).ok()?.0;
    if bytes.first() != Some(&gimli::DW_OP_breg6.0) {
        return None;
    }
    match Operation::parse(&mut bytes, encoding).ok()? {
        Operation::RegisterOffset { offset, .. } if bytes.slice() == rest => Some(offset),
        _ => None,
    }
}
