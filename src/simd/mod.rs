//! Vector operations, once per instruction set, and the choice between them at run time.
//!
//! Kernels are written once against the traits in [`ops`]. Each instruction set implements them on
//! a zero-sized token that exists only after its features were detected, which makes the calls safe.
#![allow(unsafe_code)]
// Kernels index several small arrays by one counter, which the compiler unrolls into registers.
#![allow(clippy::needless_range_loop)]

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod intrinsics;
mod isa;
mod math;
#[cfg(target_arch = "aarch64")]
mod neon;
mod ops;
mod scalar;
#[cfg(target_arch = "x86_64")]
mod x86_pairs;
#[cfg(target_arch = "x86_64")]
mod x86_tile;

pub use isa::{Isa, cpu_features};
pub(crate) use isa::{Target, dispatch};
#[cfg(feature = "tools")]
pub use math::exponentiate;
pub(crate) use math::{exp, exp_one};
pub(crate) use ops::{
    Lanes, PANEL_ROWS, Packed, PackedJob, PanelCodes, Runs, STEP, Simd, Tile, TileJob, TileShape,
    dot_each_row, prefetch, unroll,
};
pub(crate) use scalar::Scalar;
