//! Writes a model again in fewer bits.

mod calibration;
mod choice;
mod mix;
mod options;
mod recode;

use std::path::{Path, PathBuf};

use super::output::{Output, file_sizes};
use crate::error::{Result, ensure, error, try_collect};
use crate::gguf::{Gguf, Metadata, Source, Tensor, TensorInfo, quoted};
use crate::os::check_thread_count;
use crate::quant::{Encoder, TensorType};
use crate::simd::Isa;
use calibration::Calibration;
pub use choice::fitted;
use choice::{Chooser, Role};
pub use mix::Mix;
pub use options::{QuantizeOptions, TensorRule};
use recode::Recoder;

/// The revision of the block formats, which engines check.
const QUANTIZATION_VERSION: u32 = 2;

/// A model, and the type that each of its tensors is to have.
///
/// ```no_run
/// use quipu::{Mix, Quantization, QuantizeOptions};
///
/// let plan = Quantization::plan("f16.gguf".as_ref(), &QuantizeOptions::new(Mix::Q4_K_M))?;
/// println!("{} bytes", plan.file_size());
/// plan.write("q4.gguf".as_ref(), |_done, _total| true)?;
/// # Ok::<(), quipu::Error>(())
/// ```
pub struct Quantization {
    input: PathBuf,
    mix: Mix,
    threads: usize,
    keep_split: bool,
    importance_path: Option<PathBuf>,
    model: Gguf,
    calibration: Option<Calibration>,
    metadata: Metadata,
    table: Vec<TensorInfo>,
    file_size: u64,
}

impl Quantization {
    /// Checks the model at `input` against `options`, and chooses the types. It reads no weights.
    pub fn plan(input: &Path, options: &QuantizeOptions) -> Result<Self> {
        check_thread_count(options.threads)?;
        let model = Gguf::inspect(Source::Path(input.to_owned()))?;
        let about_input = |error: crate::Error| error.about(input.display());
        let table = choose_types(&model, options).map_err(about_input)?;
        let mut metadata = Metadata::new();
        metadata.try_set_all(model.metadata())?;
        if let Some(number) = options.mix.number() {
            metadata.set("general.file_type", number);
            metadata.set("general.quantization_version", QUANTIZATION_VERSION);
        }
        let mut calibration = None;
        if let Some(path) = &options.importance {
            (calibration.insert(Calibration::read(path, &model, options)?))
                .describe(path, &mut metadata);
        }
        metadata.try_set_all(&options.metadata)?;
        let mut plan = Self {
            input: input.to_owned(),
            mix: options.mix,
            threads: options.threads,
            keep_split: options.keep_split,
            importance_path: options.importance.clone(),
            model,
            calibration,
            metadata,
            table,
            file_size: 0,
        };
        plan.file_size = file_sizes(&plan.metadata, &plan.parts()?)?.iter().sum();
        Ok(plan)
    }

    /// The size of the output, with all of its parts.
    pub fn file_size(&self) -> u64 {
        self.file_size
    }

    /// Each tensor of the input, and its type in the output.
    pub fn tensors(&self) -> impl Iterator<Item = (&Tensor, TensorType)> {
        let types = self.table.iter().map(|info| info.ty);
        self.model.tensors().iter().zip(types)
    }

    /// Fails, as [`Self::write`] would, if a tensor's type needs importance that it does not have.
    pub fn check_importance(&self) -> Result<()> {
        use TensorType::*;
        let mix = self.mix;
        let needs = |ty| match ty {
            IQ1_S | IQ1_M | IQ2_XXS | IQ2_XS | IQ2_S | IQ3_XXS => true,
            _ => ty == Q2_K && mix == Mix::Q2_K_S,
        };
        let Some((tensor, ty)) = self.uncalibrated().find(|&(_, ty)| needs(ty)) else {
            return Ok(());
        };
        let name = quoted(&tensor.name);
        Err(match &self.calibration {
            None => error!(
                InvalidArgument,
                "{mix} needs an importance matrix, since it stores {name} as {ty}; `quipu imatrix` makes one"
            ),
            Some(_) => error!(
                InvalidArgument,
                "{name} is to be {ty}, which needs importance, and the importance matrix gives it none; \
                 --tensor-type can give it another type"
            ),
        })
    }

    /// The matrices of the layers that are to be quantized without importance.
    fn uncalibrated(&self) -> impl Iterator<Item = (&Tensor, TensorType)> {
        self.tensors().filter(|&(tensor, ty)| {
            let is_table = matches!(Role::of(&tensor.name), Role::Output | Role::Embeddings);
            ty != tensor.ty && ty.block_len() > 1 && !is_table && self.importance(tensor).is_none()
        })
    }

    fn importance(&self, tensor: &Tensor) -> Option<impl Iterator<Item = f32>> {
        self.calibration.as_ref()?.of(tensor)
    }

    fn parts(&self) -> Result<Vec<&[TensorInfo]>> {
        let mut rest = self.table.as_slice();
        if !self.keep_split {
            return Ok(vec![rest]);
        }
        let lens = self.model.part_lens().iter();
        try_collect(
            lens.filter_map(|&len| rest.split_off(..len)).map(Ok),
            "the parts",
        )
    }

    /// Writes the model to `output`, and gives the paths of its parts. After a failure, whatever was
    /// there still is.
    ///
    /// `progress` hears the bytes of weights read so far and in all. Returning `false` cancels.
    pub fn write(
        &self,
        output: &Path,
        mut progress: impl FnMut(u64, u64) -> bool,
    ) -> Result<Vec<PathBuf>> {
        self.write_with(output, &mut progress)
    }

    fn write_with(
        &self,
        output: &Path,
        progress: &mut dyn FnMut(u64, u64) -> bool,
    ) -> Result<Vec<PathBuf>> {
        self.check_importance()?;
        let inputs = [Some(&self.input), self.importance_path.as_ref()];
        let inputs: Vec<_> = inputs.into_iter().flatten().map(PathBuf::as_path).collect();
        let parts = self.parts()?;
        let output = Output::new(output, parts.len(), &inputs)?;
        if let (Some(_), count @ 1..) = (&self.calibration, self.uncalibrated().count()) {
            log::warn!("{count} matrices are quantized without importance");
        }
        let (total, mut done) = (self.model.tensor_bytes(), 0);
        let mut report = |done| {
            ensure!(progress(done, total), Cancelled, "quantizing was cancelled");
            Ok(())
        };
        report(0)?;
        let mut recoder = Recoder::new(self.threads)?;
        output.write(&self.metadata, &parts, |index, writer| {
            let (tensor, ty) = (&self.model.tensors()[index], self.table[index].ty);
            let importance = self.importance(tensor).filter(|_| ty != tensor.ty);
            let importance = importance
                .map(|means| try_collect(means.map(Ok), "a tensor's importance"))
                .transpose()?;
            recoder.recode(tensor, ty, importance.as_deref(), writer, &mut |read| {
                done += read as u64;
                report(done)
            })?;
            tensor.data.release_pages();
            Ok(())
        })?;
        try_collect(output.paths().iter().cloned().map(Ok), "the parts")
    }
}

fn choose_types(model: &Gguf, options: &QuantizeOptions) -> Result<Vec<TensorInfo>> {
    let asked = [options.output_type, options.embedding_type]
        .into_iter()
        .flatten();
    for ty in asked.chain(options.rules.iter().map(|rule| rule.ty)) {
        Encoder::new(ty, Isa::select()?)?;
    }
    ensure!(
        !matches!(
            model.metadata().optional("general.type"),
            Ok(Some("adapter"))
        ),
        InvalidArgument,
        "it is an adapter: merge it into its model with export-lora, and quantize that"
    );
    ensure!(
        options.mix != Mix::COPY || options.rules.is_empty(),
        InvalidArgument,
        "COPY changes no tensor, so it takes no rules"
    );
    let chooser = Chooser::new(model, options)?;
    let table = model.tensors().iter().map(TensorInfo::from);
    let mut table = try_collect(table.map(Ok), "the tensor table")?;
    let mut fallbacks = 0;
    for (tensor, info) in model.tensors().iter().zip(&mut table) {
        let Some(wanted) = chooser.wanted(tensor) else {
            continue;
        };
        info.ty = fitted(wanted, tensor.dims[0]);
        fallbacks += usize::from(info.ty != wanted);
        let (name, old) = (quoted(&tensor.name), tensor.ty);
        ensure!(
            info.ty == old || old.is_supported(),
            Unsupported,
            "tensor {name} is {old}, which cannot be read"
        );
        ensure!(
            info.ty == old || old.block_len() == 1 || options.allow_requantize,
            InvalidArgument,
            "tensor {name} is already {old}, and quantizing twice loses accuracy; \
             start from F16, or allow it with --allow-requantize"
        );
    }
    if fallbacks > 0 {
        let mix = options.mix;
        log::warn!(
            "{fallbacks} matrices get more bits than {mix} gives, since their rows are not whole blocks"
        );
    }
    Ok(table)
}
