use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::cache::{Cache, Epoch, Site};
use super::rule::{Cfa, Rbp, Rule};
use super::tables::{Segment, rule_at};
use super::walk::{End, Registers, walk};
use crate::frames::Module;

const TABLES: usize = 0x2000;
const CODE: usize = 0x1000;
const STACK: usize = 0x7000;

/// `push rbp` (1 byte), `mov rbp, rsp` (3 bytes)
const WITH_FRAME_POINTER: &[u8] = &[0x41, 0x0e, 16, 0x86, 2, 0x43, 0x0d, 6];
/// As gcc describes `lea r10, [rsp + 8]; and rsp, -64; push [r10 - 8]; push rbp; mov rbp, rsp; push r10`.
const REALIGNED: &[u8] = &[0x45, 0x0c, 10, 0, 0x4c, 0x10, 6, 2, 0x76, 0, 0x42, 0x0f, 3, 0x76, 0x78, 0x06];

/// `.eh_frame_hdr` and `.eh_frame` for one function of 64 bytes at `CODE`.
fn tables(augmentation: &[u8], instructions: &[u8]) -> Vec<u8> {
    let word = |value: usize| (value as u32).to_le_bytes();
    let sized = |body: Vec<u8>| [&word(body.len())[..], &body].concat();
    // At a function's entry the CFA is rsp + 8, with the return address below it.
    let common = sized([&[0, 0, 0, 0, 1], augmentation, &[0, 1, 0x78, 16, 1, 0x1b, 0x0c, 7, 8, 0x90, 1]].concat());
    let entry_at = 20 + common.len();
    let code = CODE.wrapping_sub(TABLES + entry_at + 8);
    let entry = sized([&word(common.len() + 4)[..], &word(code), &word(64), &[0], instructions].concat());
    let header = [[1, 0x1b, 0x03, 0x3b], word(16), word(1), word(CODE.wrapping_sub(TABLES)), word(entry_at)].concat();
    [header, common, entry].concat()
}

fn rule_in(bytes: &[u8], address: usize) -> Rule {
    rule_at(address, TABLES, |_| Some(Segment { start: TABLES, bytes }))
}

/// Starts in the call at 0, with rsp at the first word. The nth rule is that of the call at n.
fn walk_over(words: &[usize], rbp: usize, rules: &[Rule]) -> (Vec<usize>, End) {
    let read = |address: usize| {
        assert!(address.is_multiple_of(8));
        words.get(address.checked_sub(STACK)? / 8).copied()
    };
    let mut calls = Vec::new();
    let end = walk(Registers { return_address: 1, rsp: STACK, rbp }, read, |call| {
        calls.push(call);
        assert!(calls.len() <= 5 * (words.len() + 1), "it goes round in circles");
        Some(rules[call % rules.len()])
    });
    (calls, end)
}

#[test]
fn the_rule_follows_the_prologue() {
    let bytes = tables(b"zR", WITH_FRAME_POINTER);
    assert_eq!(rule_in(&bytes, CODE), Rule::new(Cfa::FromRsp, 8, Rbp::Unchanged, 0));
    assert_eq!(rule_in(&bytes, CODE + 3), Rule::new(Cfa::FromRsp, 16, Rbp::AtCfaOffset, -16));
    assert_eq!(rule_in(&bytes, CODE + 4), Rule::new(Cfa::FromRbp, 16, Rbp::AtCfaOffset, -16));
    assert_eq!(rule_in(&tables(b"zR", REALIGNED), CODE + 40), Rule::new(Cfa::StoredByRbp, -8, Rbp::AtRbpOffset, 0));
    assert_eq!(rule_in(&tables(b"zR", &[0x07, 16]), CODE), Rule::OUTERMOST);
}

#[test]
fn any_other_rule_is_unknown() {
    let others: [(&str, &[u8]); 7] = [
        ("the CFA is r10", &[0x0c, 10, 0]),
        ("the CFA is *(rsp + 8)", &[0x0f, 3, 0x77, 8, 0x06]),
        ("the CFA is *(rbp - 8) + 8", &[0x0f, 5, 0x76, 0x78, 0x06, 0x23, 8]),
        ("the frame has 4 GiB", &[0x0e, 0x80, 0x80, 0x80, 0x80, 0x10]),
        ("rbp is in rbx", &[0x09, 6, 3]),
        ("rsp is saved", &[0x87, 2]),
        ("the return address is lower", &[0x90, 2]),
    ];
    for (what, instructions) in others {
        assert_eq!(rule_in(&tables(b"zR", instructions), CODE), Rule::UNKNOWN, "{what}");
    }
    assert_eq!(rule_in(&tables(b"zRS", &[]), CODE), Rule::UNKNOWN, "a signal frame");
    for outside in [CODE - 1, CODE + 64] {
        assert_eq!(rule_in(&tables(b"zR", &[]), outside), Rule::UNKNOWN);
    }
}

#[test]
fn a_walk_carries_rbp_through_each_kind_of_frame() {
    let rules = [
        Rule::new(Cfa::FromRsp, 16, Rbp::AtCfaOffset, -16),
        Rule::new(Cfa::FromRsp, 8, Rbp::Unchanged, 0),
        Rule::new(Cfa::StoredByRbp, -8, Rbp::AtRbpOffset, 0),
        Rule::new(Cfa::FromRbp, 16, Rbp::AtCfaOffset, -16),
        Rule::OUTERMOST,
    ];
    let words = [STACK + 32, 2, 3, STACK + 56, STACK + 64, 99, 4, 99, 0, 5];
    assert_eq!(walk_over(&words, 99, &rules), (vec![0, 1, 2, 3, 4], End::Done));
}

#[test]
fn a_walk_says_why_it_ended() {
    let from_rsp = |offset| Rule::new(Cfa::FromRsp, offset, Rbp::Unchanged, 0);
    assert_eq!(walk_over(&[0], 0, &[from_rsp(8)]), (vec![0], End::Done));
    assert_eq!(walk_over(&[2], 0, &[from_rsp(8), Rule::UNKNOWN]), (vec![0, 1], End::Unknown));
    for wrong in [0, -8, 12, 1 << 20] {
        let rules = [from_rsp(16), from_rsp(wrong)];
        assert_eq!(walk_over(&[2; 4], 0, &rules), (vec![0, 1], End::Implausible), "{wrong}");
    }
}

#[test]
fn a_walk_crosses_to_a_lower_stack_but_not_for_ever() {
    let (up, across) =
        (Rule::new(Cfa::FromRsp, 32, Rbp::Unchanged, 0), Rule::new(Cfa::FromRbp, 16, Rbp::AtCfaOffset, -16));
    assert_eq!(walk_over(&[0, 3, 0, 2], STACK, &[up, across, Rule::OUTERMOST]), (vec![0, 1, 2], End::Done));
    assert_eq!(walk_over(&[STACK, 1], STACK, &[across]).1, End::Implausible);
}

fn modules() -> [&'static Module; 2] {
    ["a.so", "b.so"].map(|path| &*Box::leak(Box::new(Module { path: path.into(), build_id: None })))
}

/// Every field depends on the number.
fn site(modules: [&'static Module; 2], number: usize) -> Site {
    let cfa = [Cfa::FromRsp, Cfa::FromRbp, Cfa::StoredByRbp, Cfa::Outermost, Cfa::Unknown][number % 5];
    let rbp = [Rbp::Unchanged, Rbp::AtCfaOffset, Rbp::AtRbpOffset][number / 5 % 3];
    let rule = Rule::new(cfa, -(number as i32), rbp, number as i16);
    Site { rule, module: modules.get(number % 3).copied(), offset: number as u64 }
}

#[test]
fn the_cache_answers_only_for_the_same_address_and_epoch() {
    let (cache, modules) = (Cache::default(), modules());
    assert_eq!(cache.get(Epoch(0), 0), None);
    for epoch in [0, 1] {
        assert!((0..2000).all(|address| cache.get(Epoch(epoch), address).is_none()));
        let site = |address| site(modules, address + epoch as usize);
        (0..2000).for_each(|address| cache.put(Epoch(epoch), address, site(address)));
        (0..2000).for_each(|address| assert_eq!(cache.get(Epoch(epoch), address), Some(site(address))));
    }
}

#[test]
fn a_full_cache_takes_new_sites() {
    let (cache, modules) = (Cache::default(), modules());
    for address in 0..100_000 {
        cache.put(Epoch(0), address, site(modules, address));
        assert_eq!(cache.get(Epoch(0), address), Some(site(modules, address)));
    }
}

#[test]
fn a_reader_never_sees_half_of_a_write() {
    let (cache, modules) = (Cache::default(), modules());
    // Each epoch takes the same entry from the other.
    let contend = |number: u32| {
        let site = site(modules, 1 + number as usize);
        for _ in 0..200_000 {
            cache.put(Epoch(number), CODE, site);
            assert!(cache.get(Epoch(number), CODE).is_none_or(|found| found == site));
        }
    };
    std::thread::scope(|scope| (0..2).for_each(|number| _ = scope.spawn(move || contend(number))));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damaged_tables_neither_panic_nor_make_a_walk_endless(
        instructions in prop_oneof![
            Just(WITH_FRAME_POINTER.to_vec()),
            Just(REALIGNED.to_vec()),
            prop::collection::vec(prop_oneof![0..0x17u8, any::<u8>()], 0..24),
        ],
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 0..4),
        cut in prop_oneof![3 => Just(0), 1 => 0..80usize],
        words in prop::collection::vec(prop_oneof![1..64usize, (0..32usize).prop_map(|at| STACK + 8 * at)], 32),
    ) {
        let mut bytes = tables(b"zR", &instructions);
        damage.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
        bytes.truncate(bytes.len().saturating_sub(cut));
        let rules = [0, 2, 20, 63].map(|offset| rule_in(&bytes, CODE + offset));
        for first in 0..rules.len() {
            walk_over(&words, words[0], &rules[first..]);
        }
    }
}
