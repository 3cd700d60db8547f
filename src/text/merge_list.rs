//! BPE's ranked list of the pairs that may be joined, as token ids.

use super::id_table::IdTable;
use super::merge::{Join, Symbol};
use super::vocabulary::Lookup;
use crate::Token;
use crate::error::{Result, ensure, error, try_with_capacity};
use crate::gguf::{Array, Metadata, quoted};

const KEY: &str = "tokenizer.ggml.merges";
const MAX_MERGES: usize = 1 << 26;

struct Merge {
    pair: (Token, Token),
    token: Token,
}

pub(super) struct MergeList {
    /// Indexed by rank.
    merges: Vec<Merge>,
    ranks: IdTable,
}

impl MergeList {
    /// The file's list, with as much checked as costs nothing.
    pub fn entries(metadata: &Metadata) -> Result<Array> {
        let entries = metadata.require::<&Array>(KEY)?;
        let len = entries.len();
        ensure!(
            len <= MAX_MERGES,
            Unsupported,
            "{KEY}: has {len} entries, and the limit is {MAX_MERGES}"
        );
        entries
            .strings()
            .map(drop)
            .map_err(|error| error.about(KEY))?;
        Ok(entries.clone())
    }

    pub fn new(lookup: &Lookup, entries: &Array) -> Result<Self> {
        let merges = read_merges(lookup, entries).map_err(|error| error.about(KEY))?;
        let mut ranks = IdTable::new(merges.len())?;
        for rank in 0..merges.len() as u32 {
            ranks.insert(rank, |rank| merges[rank as usize].pair);
        }
        Ok(Self { merges, ranks })
    }

    pub fn join(&self, left: &Symbol, right: &Symbol) -> Option<Join> {
        let pair = (left.token?, right.token?);
        let rank = self
            .ranks
            .find(pair, |rank| self.merges[rank as usize].pair)?;
        let token = self.merges[rank as usize].token;
        Some(Join { rank, token })
    }
}

fn read_merges(lookup: &Lookup, entries: &Array) -> Result<Vec<Merge>> {
    let mut merges = try_with_capacity(entries.len(), "the tokenizer's merges")?;
    let mut joined = Vec::new();
    for (index, entry) in entries.strings()?.enumerate() {
        let space = (1..entry.len())
            .find(|&at| entry[at] == b' ')
            .ok_or_else(|| {
                let entry = quoted(entry.utf8_chunks().next().map_or("", |start| start.valid()));
                error!(
                    Malformed,
                    "entry {index}, {entry}, is not two tokens with a space between"
                )
            })?;
        let (left, right) = (&entry[..space], &entry[space + 1..]);
        let Some(pair) = lookup.find(left).zip(lookup.find(right)) else {
            continue;
        };
        joined.clear();
        joined.extend_from_slice(left);
        joined.extend_from_slice(right);
        merges.extend(lookup.find(&joined).map(|token| Merge { pair, token }));
    }
    let skipped = entries.len() - merges.len();
    if skipped > 0 {
        log::warn!("skipped {skipped} merges that name a special or missing token");
    }
    Ok(merges)
}
