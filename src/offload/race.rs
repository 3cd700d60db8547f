//! Times a sample of a model's products on the CPU and on a device. A phone's GPU is often slower.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use super::Recipe;
use super::folder::Checks;
use super::split::Split;
use super::trial::{Trial, embeddings};
use crate::backend::{Backend, Output};
use crate::error::{Result, ensure};
use crate::plan::{Affine, Matrix, Op, Part, Plan, PlanBuilder};
use crate::vulkan::{Device, Settings};

/// More than most processors' caches hold, and quick to upload.
const SAMPLE_BYTES: usize = 64 << 20;
const SAMPLE_MATRICES: usize = 1024;
const PROMPT_LEN: usize = 32;
/// A conversation has about four tokens of prompt for each one that is generated.
const PROMPTS_PER_TOKEN: f64 = 4.0 / PROMPT_LEN as f64;
const ROUNDS: usize = 3;

/// Fails if the CPU would be quicker for `part`. Only a win is remembered, since a GPU may have
/// lost by being busy.
pub fn run(
    recipe: &Recipe,
    device: &Arc<Device>,
    part: &Part,
    settings: Settings,
    checks: &mut Checks,
) -> Result<()> {
    let (plan, legs) = (&recipe.plan, recipe.plan.legs(part));
    let (mut sample, mut sampled, mut all) = (Vec::new(), 0, 0);
    let mut count = |matrix: &Matrix| {
        all += matrix.data.len();
        let rows = matrix
            .rows
            .min((SAMPLE_BYTES - sampled) / matrix.row_bytes());
        if rows > 0 && sample.len() < SAMPLE_MATRICES {
            sample.push(matrix.slice(0..rows));
            sampled += rows * matrix.row_bytes();
        }
    };
    for op in legs.iter().flat_map(|leg| &plan.ops[leg.ops.clone()]) {
        let used = match op {
            Op::Experts { mixture, .. } => 3 * mixture.routing.used,
            _ => usize::MAX,
        };
        op.matrices().into_iter().take(used).for_each(&mut count);
    }
    (plan.head.iter().filter(|_| part.has_output)).for_each(|head| count(&head.matrix));

    let kinds = Vec::from_iter(sample.iter().map(|matrix| (matrix.ty, matrix.columns)));
    let (threads, tiles, cap) = (
        recipe.limits.threads,
        settings.tiles,
        settings.submission_cap,
    );
    let name = format!(
        "race {kinds:?} {all} {} {threads} {tiles} {cap:?}",
        legs.len()
    );
    checks.ensure(device, &name, || {
        let recipe_for = |sample| recipe.for_trial(sample_plan(sample)?, PROMPT_LEN);
        let recipes = [recipe_for(&[])?, recipe_for(&sample)?];
        // What a pass costs with no products is paid once for each leg, and does not grow with them.
        let estimate = |[empty, full]: [Result<f64>; 2], legs: usize| -> Result<f64> {
            let (empty, scale) = (empty?, all as f64 / sampled.max(1) as f64);
            Ok(empty * legs as f64 + (full? - empty).max(0.0) * scale)
        };
        let on_cpu = |own: &Recipe| seconds(own.cpu(own.plan.ops.len())?, own);
        let on_gpu = |own: &Recipe| seconds(Split::on(own, device, 0, settings)?, own);
        let cpu = estimate(recipes.each_ref().map(on_cpu), 0)?;
        let gpu = estimate(recipes.each_ref().map(on_gpu), legs.len())?;
        ensure!(
            gpu < cpu,
            Unsupported,
            "a short measurement finds it slower than the CPU: {:.2} ms against {:.2} ms",
            1e3 * gpu,
            1e3 * cpu
        );
        Ok(())
    })
}

fn sample_plan(sample: &[Matrix]) -> Result<Plan> {
    let widest = sample.iter().map(|matrix| matrix.columns).max();
    let (mut builder, x) = PlanBuilder::new(embeddings(widest.unwrap_or(1))?);
    let mut inputs = HashMap::new();
    for matrix in sample {
        let narrow = || builder.gather(1, [(x.columns(0, 0), matrix.columns)]);
        let input = *inputs.entry(matrix.columns).or_insert_with(narrow);
        let matrix = matrix.clone();
        builder.linear(input.into(), [Affine { matrix, bias: None }]);
    }
    let last = builder.gather(1, [(x.columns(0, 0), 1)]);
    builder.finish(last.into(), 0)
}

/// For one generated token with its share of prompt, from the best of a few rounds.
fn seconds(backend: impl Backend, recipe: &Recipe) -> Result<f64> {
    let (mut trial, mut best) = (Trial::new(backend, recipe)?, [f64::INFINITY; 2]);
    for _ in 0..ROUNDS {
        for (len, best) in [1, PROMPT_LEN].into_iter().zip(&mut best) {
            trial.cache.clear(0);
            let start = Instant::now();
            trial.pass(&[[0, len, len]], Output::State)?;
            *best = best.min(start.elapsed().as_secs_f64());
        }
    }
    Ok(best[0] + PROMPTS_PER_TOKEN * best[1])
}
