//! The loop that byte-level BPE and SentencePiece share: join the best pair until none is left.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::Token;
use crate::error::{Result, try_with_capacity};

const NONE: u32 = u32::MAX;

/// A run of a word's bytes, and the token that spells it if there is one.
#[derive(Clone, Copy)]
pub(super) struct Symbol {
    pub token: Option<Token>,
    pub start: u32,
    pub end: u32,
}

/// What two neighbours become. The lowest rank goes first, and the leftmost among equals.
pub(super) struct Join {
    pub rank: u32,
    pub token: Token,
}

#[derive(Clone, Copy)]
struct Links {
    previous: u32,
    next: u32,
}

/// The fields' order is the order of merging.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    rank: u32,
    left: u32,
    /// Where the right symbol ended. Symbols only grow, so another end means the pair is gone.
    end: u32,
    token: Token,
}

/// Merges `symbols` in place, in O(n log n) time.
pub(super) fn merge(
    symbols: &mut Vec<Symbol>,
    join: impl Fn(&Symbol, &Symbol) -> Option<Join>,
) -> Result<()> {
    let len = symbols.len() as u32;
    if len < 2 {
        return Ok(());
    }
    let mut links = try_with_capacity(symbols.len(), "merging tokens")?;
    links.extend((0..len).map(|index| Links {
        previous: index.checked_sub(1).unwrap_or(NONE),
        next: if index + 1 < len { index + 1 } else { NONE },
    }));
    let candidate = |symbols: &[Symbol], left: u32, right: u32| {
        let right = symbols.get(right as usize)?;
        let Join { rank, token } = join(symbols.get(left as usize)?, right)?;
        let end = right.end;
        Some(Reverse(Candidate {
            rank,
            left,
            end,
            token,
        }))
    };
    // Each merge takes one candidate and adds at most two, so the queue never reallocates.
    let mut candidates = try_with_capacity(2 * symbols.len(), "merging tokens")?;
    candidates.extend((1..len).filter_map(|right| candidate(symbols, right - 1, right)));
    let mut queue = BinaryHeap::from(candidates);

    while let Some(Reverse(Candidate {
        left, end, token, ..
    })) = queue.pop()
    {
        let Links {
            previous,
            next: right,
        } = links[left as usize];
        if right == NONE || symbols[right as usize].end != end {
            continue;
        }
        let next = links[right as usize].next;
        symbols[left as usize].token = Some(token);
        symbols[left as usize].end = end;
        symbols[right as usize].start = end;
        links[left as usize].next = next;
        links[right as usize].next = NONE;
        if next != NONE {
            links[next as usize].previous = left;
        }
        for (left, right) in [(previous, left), (left, next)] {
            if let Some(candidate) = candidate(symbols, left, right) {
                queue.push(candidate);
            }
        }
    }
    symbols.retain(|symbol| symbol.start < symbol.end);
    Ok(())
}
