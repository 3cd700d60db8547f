//! The tile driver: several tokens against quantized rows.
//!
//! A step of the panel is 8 KB, so it stays in the first-level cache while every token passes over
//! it. Rows lie in the lanes, so any number of tokens is as efficient as a round one.

use super::panel::{Panel, panel_bias};
use super::{Ahead, PanelSums, Rows, Steps};
use crate::cpu::activations::QuantizedStep;
use crate::quant::{Format, Shape};
use crate::simd::{PANEL_ROWS, STEP, Simd, Tile, TileJob, TileShape, unroll};

pub fn multiply<S: Simd, F: Format>(
    s: S,
    rows: Rows,
    x: Steps<QuantizedStep>,
    panel: &mut Panel,
    sums: &mut [PanelSums],
) {
    let groups: [_; PANEL_ROWS / 8] = std::array::from_fn(|group| rows.eight(group));
    sums.as_flattened_mut().fill(0.0);
    for (step, start) in (0..rows.row_bytes).step_by(F::STEP_BYTES).enumerate() {
        let len = F::STEP_BYTES.min(rows.row_bytes - start);
        let parts = len / F::BYTES * F::PARTS;
        // The next panel is fetched evenly over the work, where unpacking eight rows is about a token's worth.
        let share = (PANEL_ROWS * len).div_ceil(groups.len() + sums.len());
        let mut ahead = rows.ahead(PANEL_ROWS, start * PANEL_ROWS);
        for (first, eight) in (0..).step_by(8).zip(&groups) {
            ahead.advance(share);
            panel.fill::<S, F>(s, first, eight, start, len);
        }
        let bias = panel_bias::<S::Wide, F::Shape>(F::BIAS);
        add_step::<S, F::Shape>(
            s,
            Step { panel, parts, bias },
            Tokens {
                x: x.get(step),
                sums,
                ahead,
                share,
            },
        );
    }
}

#[derive(Clone, Copy)]
struct Step<'a> {
    panel: &'a Panel,
    parts: usize,
    bias: u8,
}

/// The tokens that have yet to meet a step.
struct Tokens<'a> {
    x: &'a [QuantizedStep],
    sums: &'a mut [PanelSums],
    ahead: Ahead,
    /// The bytes to prefetch for each token.
    share: usize,
}

/// Prefetches a tile's share of the next panel, a little before each sub-block.
struct Spread {
    ahead: Ahead,
    bytes: usize,
}

impl Spread {
    /// With a few tokens, the widest tile's share is more misses than a core can have under way.
    /// Any other is fetched at once, which costs less.
    #[inline(always)]
    fn of<W: Tile, H: Shape>(ahead: &mut Ahead, bytes: usize) -> Option<Self> {
        if const { !matches!(W::SHAPE, TileShape::TwoBySix) } || bytes <= 512 {
            ahead.advance(bytes);
            return None;
        }
        let own = Ahead(ahead.0);
        ahead.0 = ahead.0.wrapping_add(bytes);
        Some(Self {
            ahead: own,
            bytes: bytes.div_ceil(STEP / H::SUB),
        })
    }

    #[inline(always)]
    fn advance(spread: &mut Option<Self>) {
        if let Some(Self { ahead, bytes }) = spread {
            ahead.advance(*bytes);
        }
    }
}

fn add_step<S: Simd, H: Shape>(s: S, step: Step, mut tokens: Tokens) {
    if const { matches!(S::Wide::SHAPE, TileShape::FourByTwo) } {
        add_tiles::<S, H, 4, 2>(s, step, &mut tokens);
        return add_tiles::<S, H, 4, 1>(s, step, &mut tokens);
    }
    if const { matches!(S::Wide::SHAPE, TileShape::TwoBySix) } {
        add_tiles::<S, H, 2, 6>(s, step, &mut tokens);
        add_tiles::<S, H, 2, 4>(s, step, &mut tokens);
    } else {
        add_tiles::<S, H, 1, 4>(s, step, &mut tokens);
    }
    add_tiles::<S, H, 2, 2>(s, step, &mut tokens);
    add_tiles::<S, H, 2, 1>(s, step, &mut tokens);
}

/// Takes as many tiles of `T` tokens as there are from the front of `tokens`.
fn add_tiles<S: Simd, H: Shape, const V: usize, const T: usize>(
    s: S,
    step: Step,
    tokens: &mut Tokens,
) {
    let (x_tiles, sum_tiles);
    (x_tiles, tokens.x) = tokens.x.as_chunks::<T>();
    (sum_tiles, tokens.sums) = std::mem::take(&mut tokens.sums).as_chunks_mut::<T>();
    if x_tiles.is_empty() {
        return;
    }
    s.vectorize(
        #[inline(always)]
        move || {
            for (x, sums) in x_tiles.iter().zip(sum_tiles) {
                let mut spread = Spread::of::<S::Wide, H>(&mut tokens.ahead, T * tokens.share);
                add_tile::<S::Wide, H, V, T>(s.wide(), step, x, sums, &mut spread);
            }
        },
    );
}

#[inline(always)]
fn add_tile<W: Tile, H: Shape, const V: usize, const T: usize>(
    w: W,
    step: Step,
    x: &[QuantizedStep; T],
    sums: &mut [PanelSums; T],
    spread: &mut Option<Spread>,
) {
    for index in 0..PANEL_ROWS / (V * W::LANES) {
        let tile = Operands::<W, V, T> {
            w,
            step,
            x,
            row: index * V * W::LANES,
        };
        if H::NESTED {
            tile.add_nested::<H>(sums, spread)
        } else {
            tile.add_flat::<H>(sums, spread)
        }
    }
}

/// `V` vectors of rows, from `row`, and `T` tokens.
struct Operands<'a, W, const V: usize, const T: usize> {
    w: W,
    step: Step<'a>,
    x: &'a [QuantizedStep; T],
    row: usize,
}

impl<W: Tile, const V: usize, const T: usize> Operands<'_, W, V, T> {
    #[inline(always)]
    fn job<H: Shape>(&self, sub: usize) -> TileJob<'_, T> {
        let mut x = [&self.x[0].codes; T];
        for token in 0..T {
            x[token] = &self.x[token].codes;
        }
        let Panel { planes, scales, .. } = self.step.panel;
        TileJob {
            planes,
            row: self.row,
            x,
            start: sub * H::SUB,
            len: H::SUB,
            max_code: H::MAX_CODE,
            scales: if H::NESTED {
                Some([&scales[sub], &scales[(sub + 8) % 16]])
            } else {
                None
            },
        }
    }

    #[inline(always)]
    fn load(&self, per_row: &[f32; PANEL_ROWS]) -> [W::Floats; V] {
        let mut values = [self.w.splat(0.0); V];
        unroll!(vector in V => values[vector] = self.w.load(&per_row[self.row + vector * W::LANES..]));
        values
    }

    #[inline(always)]
    fn store(&self, values: [W::Floats; V], per_row: &mut [f32; PANEL_ROWS]) {
        unroll!(vector in V => self.w.store(values[vector], &mut per_row[self.row + vector * W::LANES..]));
    }

    #[inline(always)]
    fn add_nested<H: Shape>(&self, sums: &mut [PanelSums; T], spread: &mut Option<Spread>) {
        let (w, panel) = (self.w, self.step.panel);
        let mut dots = [[w.splat_int(0); V]; T];
        for sub in 0..STEP / H::SUB {
            Spread::advance(spread);
            w.add_products(&mut dots, self.job::<H>(sub));
        }

        w.finish_products(&mut dots);

        // These are whole numbers under 2^24, so floats sum them exactly.
        let mut offsets = [[w.splat(0.0); V]; T];
        let biased = !H::HAS_MINS && !W::SIGNED;
        if H::HAS_MINS || biased {
            for sub in 0..STEP / H::SUB {
                let weights = self.load(&panel.offsets[sub]);
                for token in 0..T {
                    let x_sum = w.splat(self.x[token].sums(H::SUB)[sub]);
                    for vector in 0..V {
                        offsets[token][vector] =
                            w.mul_add(weights[vector], x_sum, offsets[token][vector]);
                    }
                }
            }
        }

        let (factors, min_factors) = (
            self.load(&panel.factors[0]),
            self.load(&panel.min_factors[0]),
        );
        for token in 0..T {
            let scale = w.splat(self.x[token].scales[0]);
            let mut sum = self.load(&sums[token]);
            for vector in 0..V {
                let (mut dot, offset) = (dots[token][vector], offsets[token][vector]);
                if biased {
                    dot = w.sub_ints(dot, w.round(w.mul(offset, w.splat(self.step.bias.into()))));
                }
                sum[vector] =
                    w.mul_add(w.to_floats(dot), w.mul(factors[vector], scale), sum[vector]);
                if H::HAS_MINS {
                    sum[vector] = w.mul_add(offset, w.mul(min_factors[vector], scale), sum[vector]);
                }
            }
            self.store(sum, &mut sums[token]);
        }
    }

    #[inline(always)]
    fn add_flat<H: Shape>(&self, sums: &mut [PanelSums; T], spread: &mut Option<Spread>) {
        let (w, panel) = (self.w, self.step.panel);
        let mut totals = [[w.splat(0.0); V]; T];
        unroll!(token in T => totals[token] = self.load(&sums[token]));
        for span in 0..self.step.parts.min(8) * 32 / H::SPAN {
            let mut dots = [[w.splat_int(0); V]; T];
            Spread::advance(spread);
            w.add_products(&mut dots, self.job::<H>(span));
            w.finish_products(&mut dots);
            let factors = self.load(&panel.factors[span]);
            for token in 0..T {
                let x = &self.x[token];
                let (scale, x_sum) = (
                    w.splat(x.scales[span * H::SPAN / 32]),
                    w.splat(x.sums(H::SPAN)[span]),
                );
                let sum = &mut totals[token];
                for vector in 0..V {
                    let mut dot = w.to_floats(dots[token][vector]);
                    if !H::HAS_MINS && !W::SIGNED {
                        dot = w.mul_add(x_sum, w.splat(-f32::from(self.step.bias)), dot);
                    }
                    sum[vector] = w.mul_add(dot, w.mul(factors[vector], scale), sum[vector]);
                    if H::HAS_MINS {
                        let min_factor = self.load(&panel.min_factors[span])[vector];
                        sum[vector] = w.mul_add(min_factor, w.mul(x_sum, scale), sum[vector]);
                    }
                }
            }
        }
        unroll!(token in T => self.store(totals[token], &mut sums[token]));
    }
}
