//! Saved state. `docs/saved-state.md` describes the format.

mod header;
mod identity;
mod stream;

use std::io::{Read, Write};

use super::Engine;
use super::request::check_tokens;
use super::runner::Runner;
use super::shared::Shared;
use crate::Token;
use crate::cache::{SequenceId, Shelf, Use, pages_to_resume, retentions};
use crate::error::{Result, ensure, error, try_filled};
use crate::plan::Retention;
use header::Header;
pub(super) use identity::{adapters_digest, rope_digest};
use stream::{CHECKSUM_LEN, Reader, Writer};

/// The most snapshots that are saved with a sequence.
const MAX_SNAPSHOTS: usize = 8;

/// The sizes of what a model's cache holds, in bytes.
pub(super) struct Layout {
    pages: Vec<(Retention, u64)>,
    state: u64,
    logits: u64,
}

impl Layout {
    pub fn of(runner: &Runner) -> Result<Self> {
        let groups = retentions(&runner.model.plan()?.kv_layers)
            .into_iter()
            .enumerate();
        let bytes = |shelf| runner.backend.block_bytes(shelf) as u64;
        Ok(Self {
            pages: groups
                .map(|(index, retention)| (retention, bytes(Shelf::Pages(index))))
                .collect(),
            state: bytes(Shelf::States),
            logits: 4 * runner.model.vocab_size() as u64,
        })
    }

    /// Of what resumes after `len` tokens. A snapshot leaves out full attention.
    fn blocks_len(&self, len: usize, is_snapshot: bool) -> u64 {
        let groups = self
            .pages
            .iter()
            .filter(|group| !(is_snapshot && group.0 == Retention::Full));
        let pages =
            groups.map(|&(retention, bytes)| pages_to_resume(retention, len).len() as u64 * bytes);
        pages.sum::<u64>() + self.state
    }

    /// Of a sequence's blocks and logits, without snapshots.
    fn computed_len(&self, len: usize, has_logits: bool) -> u64 {
        let blocks = if len > 0 {
            self.blocks_len(len, false)
        } else {
            0
        };
        blocks + if has_logits { self.logits } else { 0 }
    }

    /// Of a whole saved sequence without snapshots.
    pub fn saved_len(&self, len: usize, has_logits: bool) -> u64 {
        (Header::LEN + CHECKSUM_LEN + 4 * len) as u64 + self.computed_len(len, has_logits)
    }
}

/// What a token-level sequence has beside its entry.
#[derive(Default)]
pub(super) struct Extras<'a> {
    /// It counts only if the entry is shifted.
    pub unshifted_len: usize,
    pub logits: Option<&'a [f32]>,
}

/// Writes entries up to lengths at which they can resume: a sequence, unless it is empty, and then
/// ever shorter snapshots of it.
pub(super) fn write(
    shared: &Shared,
    runner: &Runner,
    points: &[(SequenceId, usize)],
    extras: Extras,
    out: &mut dyn Write,
) -> Result<()> {
    let (store, mut out) = (&runner.store, Writer::new(out));
    let (tokens, position) = points.first().map_or((&[][..], 0), |&(entry, len)| {
        (&store.tokens(entry)[..len], store.position(entry))
    });
    let layout = Layout::of(runner)?;
    let snapshots = (points.iter().skip(1)).map(|&(_, len)| 4 + layout.blocks_len(len, true));
    let header = Header {
        len: tokens.len(),
        position,
        unshifted_len: if position > 0 {
            extras.unshifted_len
        } else {
            0
        },
        snapshots: points.len().saturating_sub(1),
        has_logits: extras.logits.is_some(),
        computed_len: layout.computed_len(tokens.len(), extras.logits.is_some())
            + snapshots.sum::<u64>(),
        other_version: None,
    };
    header.write(shared, &mut out)?;
    out.bytes(bytemuck::cast_slice(tokens))?;
    for (index, &(entry, len)) in points.iter().enumerate() {
        if index > 0 {
            out.number(len)?;
        }
        for block in store.cache.blocks(entry, len, index > 0) {
            runner
                .backend
                .save_block(block, &mut |bytes| out.bytes(bytes))?;
        }
    }
    out.bytes(bytemuck::cast_slice(extras.logits.unwrap_or(&[])))?;
    out.checksum()?;
    out.flush()
}

pub(super) enum Found {
    Computed(Restored),
    /// Another version's arithmetic may differ from ours, so only its tokens are taken.
    Tokens {
        version: String,
        tokens: Vec<Token>,
        had_logits: bool,
    },
}

pub(super) struct Restored {
    /// For the caller to assign, unless the sequence is empty.
    pub entry: Option<SequenceId>,
    pub len: usize,
    pub unshifted_len: Option<usize>,
    pub has_logits: bool,
}

/// Reads straight into the cache. Nothing can be found there before the checksum has been checked.
pub(super) fn read(
    shared: &Shared,
    runner: &mut Runner,
    logits: Option<&mut [f32]>,
    input: &mut dyn Read,
) -> Result<Found> {
    let mut input = Reader::new(input);
    let header = Header::read(shared, &mut input)?;
    if let Some(version) = header.other_version.clone() {
        return Ok(Found::Tokens {
            version,
            tokens: read_only_tokens(shared, &header, &mut input)?,
            had_logits: header.has_logits,
        });
    }
    ensure!(
        runner.store.allows_position(header.position),
        Malformed,
        "the saved state starts at position {}, which is out of range",
        header.position
    );
    let mut entries = Vec::new();
    let result = read_entries(shared, runner, &header, &mut entries, &mut input).and_then(|()| {
        match logits {
            _ if !header.has_logits => {}
            Some(logits) => input.bytes(bytemuck::cast_slice_mut(logits))?,
            None => input.skip(shared.place().layout.logits)?,
        }
        input.checksum()
    });
    match result {
        Ok(()) => entries
            .iter()
            .skip(1)
            .for_each(|&entry| runner.store.assign(entry, Use::Idle)),
        Err(_) => entries
            .iter()
            .for_each(|&entry| runner.store.assign(entry, Use::Free)),
    }
    result?;
    Ok(Found::Computed(Restored {
        entry: entries.first().copied(),
        len: header.len,
        unshifted_len: (header.position > 0).then_some(header.unshifted_len),
        has_logits: header.has_logits,
    }))
}

fn read_only_tokens(shared: &Shared, header: &Header, input: &mut Reader) -> Result<Vec<Token>> {
    let mut tokens = try_filled(0, header.len, "the saved tokens")?;
    read_tokens(shared, &mut tokens, input)?;
    input.skip(header.computed_len)?;
    input.checksum().map(|()| tokens)
}

fn read_tokens(shared: &Shared, tokens: &mut [Token], input: &mut Reader) -> Result<()> {
    input.bytes(bytemuck::cast_slice_mut(tokens))?;
    check_tokens(tokens, &shared.model)
        .map_err(|cause| error!(Malformed, "the saved state is damaged: {cause}"))
}

fn read_entries(
    shared: &Shared,
    runner: &mut Runner,
    header: &Header,
    entries: &mut Vec<SequenceId>,
    input: &mut Reader,
) -> Result<()> {
    let mut len = header.len;
    if len == 0 {
        return Ok(());
    }
    let whole = runner.store.make(len, header.position, None);
    let whole = whole.ok_or_else(|| error!(Internal, "the cache has no room for one sequence"))?;
    entries.push(whole);
    read_tokens(shared, &mut runner.store.tokens_mut(whole)[..len], input)?;
    read_blocks(runner, whole, false, input)?;

    for _ in 0..header.snapshots {
        let longer = std::mem::replace(&mut len, input.number()?);
        ensure!(
            (1..longer).contains(&len),
            Malformed,
            "the saved state is damaged: a snapshot of {len} tokens follows one of {longer}"
        );
        let is_wanted = shared.uses_snapshots && entries.len() <= shared.limits.snapshots;
        match is_wanted
            .then(|| runner.store.make(len, 0, Some(whole)))
            .flatten()
        {
            Some(entry) => {
                entries.push(entry);
                read_blocks(runner, entry, true, input)?;
            }
            None => input.skip(shared.place().layout.blocks_len(len, true))?,
        }
    }
    Ok(())
}

fn read_blocks(
    runner: &mut Runner,
    entry: SequenceId,
    is_snapshot: bool,
    input: &mut Reader,
) -> Result<()> {
    let cache = &runner.store.cache;
    let mut blocks = cache.blocks(entry, cache.len(entry), is_snapshot);
    blocks.try_for_each(|block| {
        runner
            .backend
            .load_block(block, &mut |bytes| input.bytes(bytes))
    })
}

impl Engine {
    /// Writes what the cache has of `tokens`, and gives how many that is, which may be none. It
    /// computes nothing, and requests wait meanwhile.
    ///
    /// A sliding-window or recurrent model's snapshots at or before the last few `checkpoints` are
    /// saved too, so that the restored text can still be edited there.
    pub fn save_prefix(
        &self,
        tokens: &[Token],
        checkpoints: &[usize],
        mut out: impl Write,
    ) -> Result<usize> {
        self.write_prefix(tokens, checkpoints, &mut out)
    }

    fn write_prefix(
        &self,
        tokens: &[Token],
        checkpoints: &[usize],
        out: &mut dyn Write,
    ) -> Result<usize> {
        let shared = self.shared();
        let mut control = shared.control();
        // What is being computed ahead is most likely what is to be saved.
        while control.ahead > 0 && control.requests == 0 && !control.paused {
            control = shared.wait(control, None);
        }
        drop(control);

        let runner = &shared.visit(false)?.runner;
        let mut points = Vec::from_iter(runner.store.best(tokens));
        while let Some(&(_, len)) = points.last()
            && points.len() <= MAX_SNAPSHOTS
            && shared.uses_snapshots
            && let Some(&at) = checkpoints.iter().filter(|&&at| at < len).max()
            && let Some(point) = runner.store.best(&tokens[..at])
        {
            points.push(point);
        }
        write(shared, runner, &points, Extras::default(), out)?;
        Ok(points.first().map_or(0, |point| point.1))
    }

    /// Reads a saved state into the cache, where any request or sequence that starts with its tokens
    /// will find it, and gives how many there are. It reads no byte past the state's end.
    ///
    /// It is refused as [`Context::restore_from`](super::Context::restore_from) describes. A shifted
    /// sequence cannot be reused, nor can what another version of the library computed: they give 0.
    pub fn restore_prefix(&self, mut input: impl Read) -> Result<usize> {
        Ok(self.read_prefix(&mut input)?.0)
    }

    /// Also gives the library's version, if another one saved it.
    pub(crate) fn read_prefix(&self, input: &mut dyn Read) -> Result<(usize, Option<String>)> {
        let runner = &mut self.shared().visit(false)?.runner;
        let restored = match read(self.shared(), runner, None, input)? {
            Found::Computed(restored) => restored,
            Found::Tokens { version, .. } => return Ok((0, Some(version))),
        };
        if let Some(entry) = restored.entry {
            runner.store.assign(entry, Use::Idle);
        }
        Ok((restored.unshifted_len.map_or(restored.len, |_| 0), None))
    }
}
