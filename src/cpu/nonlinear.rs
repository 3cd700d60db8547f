//! Activation functions, with the same bits on every instruction set.

use crate::plan::Activation;
use crate::simd::{Lanes, exp};

#[inline(always)]
pub fn activate<L: Lanes>(l: L, activation: Activation, x: L::Floats) -> L::Floats {
    match activation {
        Activation::Sigmoid => times_sigmoid(l, l.splat(1.0), x),
        Activation::Silu => times_sigmoid(l, x, x),
        Activation::Gelu => {
            // `(1 + tanh(u)) / 2` is the sigmoid of `2u`.
            const LINEAR: f32 = std::f32::consts::FRAC_2_SQRT_PI * std::f32::consts::SQRT_2;
            let slope = l.mul_add(l.mul(x, x), l.splat(0.044715 * LINEAR), l.splat(LINEAR));
            times_sigmoid(l, x, l.mul(x, slope))
        }
        Activation::ExactGelu => exact_gelu(l, x),
    }
}

/// `cap * tanh(x / cap)`.
#[inline(always)]
pub fn soft_cap<L: Lanes>(l: L, cap: f32, x: L::Floats) -> L::Floats {
    l.sub(
        times_sigmoid(l, l.splat(2.0 * cap), l.mul(x, l.splat(2.0 / cap))),
        l.splat(cap),
    )
}

#[inline(always)]
fn times_sigmoid<L: Lanes>(l: L, factor: L::Floats, x: L::Floats) -> L::Floats {
    l.div(factor, l.add(l.splat(1.0), exp(l, l.sub(l.splat(0.0), x))))
}

/// `max(x, 0)`, less `|x|` times the normal distribution's tail, which is Hastings' fit (formula
/// 7.1.26 of Abramowitz and Stegun).
#[inline(always)]
fn exact_gelu<L: Lanes>(l: L, x: L::Floats) -> L::Floats {
    const FIT: [f32; 5] = [
        1.061_405_4,
        -1.453_152_1,
        1.421_413_8,
        -0.284_496_72,
        0.254_829_6,
    ];
    const SPREAD: f32 = 0.327_591_1 * std::f32::consts::FRAC_1_SQRT_2;
    let (zero, one) = (l.splat(0.0), l.splat(1.0));
    let size = l.max(l.sub(zero, x), x);
    let t = l.div(one, l.mul_add(size, l.splat(SPREAD), one));
    let mut fit = l.splat(FIT[0] / 2.0);
    for coefficient in &FIT[1..] {
        fit = l.mul_add(fit, t, l.splat(coefficient / 2.0));
    }
    let density = exp(l, l.mul(l.mul(x, x), l.splat(-0.5)));
    // `(x + |x|) / 2` has one sign of zero on every processor, where `max` has not.
    let positive = l.mul(l.add(x, size), l.splat(0.5));
    l.sub(positive, l.mul(l.mul(l.mul(size, t), fit), density))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::{Scalar, Simd, Target, dispatch};

    fn apply<L: Lanes>(l: L, activation: Option<Activation>, x: f32) -> f32 {
        let (x, mut lanes) = (l.splat(x), [0.0; 16]);
        l.store(
            activation.map_or_else(|| soft_cap(l, 5.0, x), |f| activate(l, f, x)),
            &mut lanes,
        );
        lanes[0]
    }

    #[test]
    fn each_function_matches_its_definition_with_the_same_bits() {
        for step in -300..=300 {
            let x = f64::from(step) / 16.0;
            let inner = (2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3));
            for (function, exact) in [
                (Some(Activation::Sigmoid), 1.0 / (1.0 + (-x).exp())),
                (Some(Activation::Silu), x / (1.0 + (-x).exp())),
                (Some(Activation::Gelu), x / 2.0 * (1.0 + inner.tanh())),
                (
                    Some(Activation::ExactGelu),
                    x / 2.0 * (1.0 + libm::erf(x / 2_f64.sqrt())),
                ),
                (None, 5.0 * (x / 5.0).tanh()),
            ] {
                let ours = apply(Scalar, function, x as f32);
                assert!(
                    (f64::from(ours) - exact).abs() < 1e-6 * x.abs().max(1.0),
                    "{function:?} of {x}"
                );
                for target in Target::available() {
                    assert_eq!(
                        dispatch!(target, s => apply(s.wide(), function, x as f32)),
                        ours
                    );
                }
            }
        }
    }
}
