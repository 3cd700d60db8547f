//! The cache's pages, in f16.
//!
//! A page holds every layer of its group, so it is one range of addresses. Within it each head has
//! its keys and then its values, both as strips of [`STRIP`] columns. A strip of keys is sixteen
//! tokens wide and a head deep, and a strip of values is sixteen elements wide and a page deep. So
//! scores and outputs are both sums of rows, and neither needs a sum across lanes.
#![allow(unsafe_code)]

use super::disjoint::Disjoint;
use super::workers::Workers;
use crate::backend::{Batch, Limits};
use crate::cache::{Cache, PAGE_TOKENS, PageId, pages_for, retentions};
use crate::error::Result;
use crate::os::Reserved;
use crate::plan::{KvLayer, Plan};
use crate::simd::{Simd, dispatch};

pub const STRIP: usize = 16;

/// One row of a strip.
pub type StripRow = [u16; STRIP];

pub struct KvStore {
    groups: Vec<Group>,
    layers: Vec<Placement>,
}

struct Group {
    pages: Reserved<StripRow>,
    page_rows: usize,
}

#[derive(Clone, Copy)]
struct Placement {
    shape: KvLayer,
    group: usize,
    /// The layer's first row within a page.
    start: usize,
}

impl KvLayer {
    fn key_rows(&self) -> usize {
        PAGE_TOKENS / STRIP * self.key_len
    }

    fn head_rows(&self) -> usize {
        self.key_rows() + self.value_len.div_ceil(STRIP) * PAGE_TOKENS
    }
}

/// One layer of one sequence.
#[derive(Clone, Copy)]
pub struct LayerView<'a> {
    pub shape: KvLayer,
    rows: &'a [StripRow],
    page_rows: usize,
    table: &'a [PageId],
}

impl<'a> LayerView<'a> {
    /// The keys and the values of `head` in the sequence's `page`th page, if it has one.
    #[inline(always)]
    pub fn page(&self, head: usize, page: usize) -> Option<(&'a [StripRow], &'a [StripRow])> {
        let start =
            *self.table.get(page)? as usize * self.page_rows + head * self.shape.head_rows();
        Some(
            self.rows
                .get(start..start + self.shape.head_rows())?
                .split_at(self.shape.key_rows()),
        )
    }
}

impl KvStore {
    pub fn new(plan: &Plan, limits: Limits) -> Result<Self> {
        let (shapes, context_len) = (&plan.kv_layers, limits.context_len);
        let retentions = retentions(shapes);
        let mut page_rows = vec![0; retentions.len()];
        let place = |&shape: &KvLayer| {
            let group = retentions
                .iter()
                .take_while(|&&retention| retention != shape.retention)
                .count();
            let start = page_rows[group];
            page_rows[group] += shape.heads * shape.head_rows();
            Placement {
                shape,
                group,
                start,
            }
        };
        let layers = shapes.iter().map(place).collect();
        let group = |(retention, page_rows)| {
            let pages = Reserved::new(
                &[pages_for(retention, context_len), page_rows],
                "the KV cache",
            )?;
            Ok(Group {
                pages: pages.with_huge_pages(),
                page_rows,
            })
        };
        Ok(Self {
            groups: retentions
                .into_iter()
                .zip(page_rows)
                .map(group)
                .collect::<Result<_>>()?,
            layers,
        })
    }

    pub fn layer<'a>(&'a self, layer: usize, cache: &'a Cache) -> LayerView<'a> {
        let Placement {
            shape,
            group,
            start,
        } = self.layers[layer];
        let Group { pages, page_rows } = &self.groups[group];
        LayerView {
            shape,
            rows: &pages[start..],
            page_rows: *page_rows,
            table: cache.table(group),
        }
    }

    /// Stores a row of `keys` and of `values` in each slot of `batch`. `values` is empty if they are in the keys.
    pub fn store(
        &mut self,
        workers: &mut Workers,
        layer: usize,
        batch: Batch,
        [keys, values]: [&[f32]; 2],
    ) {
        let (cache, first_slot) = (batch.cache, batch.runs[0].first_slot);
        let Placement {
            shape,
            group,
            start,
        } = self.layers[layer];
        let (table, page_rows) = (cache.table(group), self.groups[group].page_rows);
        let pages = Disjoint::new(&mut self.groups[group].pages);
        let (tokens, target) = (keys.len() / (shape.heads * shape.key_len), workers.target);
        // A strip of keys is touched whole, however few of its tokens are written.
        let floats = tokens.max(STRIP) * shape.key_len + tokens * shape.value_len;
        workers.for_runs(shape.heads, floats, |heads, _| {
            for head in heads {
                for token in 0..tokens {
                    let (slot, index) = (first_slot + token, token * shape.heads + head);
                    let page = table[slot / PAGE_TOKENS] as usize * page_rows;
                    // SAFETY: each head belongs to one run, and has its own rows of every page.
                    let rows = unsafe { pages.part(page + start + head * shape.head_rows(), shape.head_rows()) };
                    let key = &keys[index * shape.key_len..][..shape.key_len];
                    let value = &values[index * shape.value_len..][..shape.value_len];
                    dispatch!(target, s => store_head(s.base(), key, value, slot % PAGE_TOKENS, rows));
                }
            }
        });
    }
}

fn store_head<S: Simd>(s: S, key: &[f32], value: &[f32], slot: usize, rows: &mut [StripRow]) {
    s.vectorize(
        #[inline(always)]
        move || {
            let (keys, values) = rows.split_at_mut(PAGE_TOKENS / STRIP * key.len());
            let strip = &mut keys[slot / STRIP * key.len()..][..key.len()];
            for (rows, eight) in strip.chunks_mut(8).zip(key.chunks(8)) {
                for (row, bits) in rows.iter_mut().zip(narrow(s, eight)) {
                    row[slot % STRIP] = bits;
                }
            }
            for (index, eight) in value.chunks(8).enumerate() {
                values[index / 2 * PAGE_TOKENS + slot].as_chunks_mut().0[index % 2] =
                    narrow(s, eight);
            }
        },
    );
}

/// Up to eight values as f16, saturating so that a large activation does not become infinite.
#[inline(always)]
fn narrow<S: Simd>(s: S, values: &[f32]) -> [u16; 8] {
    const LARGEST: f32 = half::f16::MAX.to_f32_const();
    let values = if values.len() == 8 {
        s.load(values)
    } else {
        let mut padded = [0.0; 8];
        padded[..values.len()].copy_from_slice(values);
        s.load(&padded)
    };
    s.to_f16(s.min(s.splat(LARGEST), s.max(s.splat(-LARGEST), values)))
}
