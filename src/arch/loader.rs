//! Fetches a family's settings and tensors, and checks each against the shape that the plan needs.

use std::cell::RefCell;
use std::collections::HashSet;

use crate::error::{Error, ErrorKind, Result, ensure, error, try_filled};
use crate::gguf::{FromValue, Gguf, Tensor, quoted};
use crate::plan::{
    Affine, Input, KvLayer, Matrix, Norm, Origin, Retention, Rope, RopeScaling, Value,
};
use crate::quant::dequantize;

/// Small enough that the product of two sizes cannot overflow.
const MAX_SIZE: usize = 1 << 30;
const MAX_HEAD_LEN: usize = 4096;

pub(super) struct Loader<'a> {
    gguf: &'a Gguf,
    family: &'a str,
    used: RefCell<HashSet<&'a str>>,
}

impl<'a> Loader<'a> {
    pub fn new(gguf: &'a Gguf, family: &'a str) -> Self {
        Self {
            gguf,
            family,
            used: RefCell::default(),
        }
    }

    /// A tensor that the plan ignores would be a feature of the model that we silently lack.
    pub fn check_all_used(&self) -> Result<()> {
        let used = self.used.borrow();
        match self
            .gguf
            .tensors()
            .iter()
            .find(|tensor| !used.contains(&*tensor.name))
        {
            Some(extra) => Err(error!(
                Unsupported,
                "tensor {} has no place in a {} model",
                quoted(&extra.name),
                self.family
            )),
            None => Ok(()),
        }
    }

    fn key(&self, key: &str) -> String {
        format!("{}.{key}", self.family)
    }

    /// A setting under the family's prefix.
    pub fn optional<T: FromValue<'a>>(&self, key: &str) -> Result<Option<T>> {
        self.gguf.metadata().optional(&self.key(key))
    }

    pub fn size(&self, key: &str) -> Result<usize> {
        self.size_in(key, self.gguf.metadata().require(&self.key(key))?, MAX_SIZE)
    }

    fn size_or(&self, key: &str, default: usize, limit: usize) -> Result<usize> {
        self.size_in(key, self.optional(key)?.unwrap_or(default), limit)
    }

    fn size_in(&self, key: &str, size: usize, limit: usize) -> Result<usize> {
        ensure!(
            (1..=limit).contains(&size),
            Malformed,
            "{} is {size}, outside 1 to {limit}",
            self.key(key)
        );
        Ok(size)
    }

    /// The number of query heads, and the shape of the keys and values that they share.
    pub fn attention_heads(&self, width: usize) -> Result<(usize, KvLayer)> {
        let heads = self.size("attention.head_count")?;
        let kv = KvLayer {
            retention: Retention::Full,
            values_in_keys: false,
            heads: self.size_or("attention.head_count_kv", heads, MAX_SIZE)?,
            key_len: self.size_or("attention.key_length", width / heads, MAX_HEAD_LEN)?,
            value_len: self.size_or("attention.value_length", width / heads, MAX_HEAD_LEN)?,
        };
        ensure!(
            heads.is_multiple_of(kv.heads),
            Malformed,
            "{heads} attention heads cannot share {} key and value heads evenly",
            kv.heads
        );
        Ok((heads, kv))
    }

    pub fn rope(&self, head_len: usize, trained_len: usize) -> Result<Rope> {
        let turned = self.size_or("rope.dimension_count", head_len, head_len)?;
        ensure!(
            turned.is_multiple_of(2),
            Malformed,
            "RoPE turns pairs, but has {turned} dimensions"
        );
        let scaling = match self.optional("rope.scaling.type")?.unwrap_or("linear") {
            "none" => RopeScaling::None,
            "linear" => RopeScaling::Linear,
            "yarn" => RopeScaling::Yarn,
            other => {
                return Err(error!(
                    Unsupported,
                    "unsupported RoPE scaling {}",
                    quoted(other)
                ));
            }
        };
        // Writers use zero for a setting that they do not have.
        let number = |key| Ok::<_, Error>(self.optional(key)?.filter(|&value: &f32| value != 0.0));
        let original_len = self.optional("rope.scaling.original_context_length")?;
        let rope = Rope {
            pairs: turned / 2,
            base: number("rope.freq_base")?.unwrap_or(10_000.0),
            scaling,
            factor: number("rope.scaling.factor")?
                .or(number("rope.scale_linear")?)
                .unwrap_or(1.0),
            original_len: original_len.filter(|&len| len != 0).unwrap_or(trained_len),
            fast_turns: number("rope.scaling.yarn_beta_fast")?.unwrap_or(32.0),
            slow_turns: number("rope.scaling.yarn_beta_slow")?.unwrap_or(1.0),
            whole_pairs: self.optional("rope.scaling.yarn_truncate")?.unwrap_or(true),
            gain: number("rope.scaling.attn_factor")?.unwrap_or(1.0),
            divisors: self.optional_vector("rope_freqs.weight", turned / 2)?,
        };
        rope.check()
            .map_err(|error| Error::new(ErrorKind::Malformed, error.message()))?;
        Ok(rope)
    }

    fn tensor(&self, name: &str, dims: &[usize]) -> Result<&'a Tensor> {
        let tensor = (self.gguf.tensor(name)).ok_or_else(|| {
            error!(
                Malformed,
                "tensor '{name}' is missing; it should have shape {dims:?}"
            )
        })?;
        let dim = |dims: &[usize], axis: usize| dims.get(axis).copied().unwrap_or(1);
        ensure!(
            (0..tensor.dims.len().max(dims.len()))
                .all(|axis| dim(&tensor.dims, axis) == dim(dims, axis)),
            Malformed,
            "tensor '{name}' has shape {:?}, but should have {dims:?}",
            tensor.dims
        );
        ensure!(
            tensor.ty.is_supported(),
            Unsupported,
            "tensor '{name}' has the unsupported type {}",
            tensor.ty
        );
        self.used.borrow_mut().insert(&tensor.name);
        Ok(tensor)
    }

    fn has(&self, name: &str) -> bool {
        self.gguf.tensor(name).is_some()
    }

    fn matrix(&self, name: &str, columns: usize, rows: usize) -> Result<Matrix> {
        let tensor = self.tensor(name, &[columns, rows])?;
        Ok(Matrix {
            ty: tensor.ty,
            rows,
            columns,
            data: tensor.data.clone(),
            stored_scale: 1.0,
            scale: 1.0,
            origin: self
                .gguf
                .tensors()
                .element_offset(tensor)
                .map(|tensor| Origin {
                    tensor,
                    first_row: 0,
                }),
        })
    }

    /// `matrix` with the factor that NVFP4 files keep beside the weights called `name`.
    fn scaled(&self, name: &str, matrix: Matrix) -> Result<Matrix> {
        // This one is for rounding activations to four bits, which we never do.
        self.optional_vector(&format!("{name}.input_scale"), 1)?;
        let name = format!("{name}.scale");
        let scale = self.optional_vector(&name, 1)?.map_or(1.0, |one| one[0]);
        ensure!(scale.is_finite(), Malformed, "tensor '{name}' is {scale}");
        Ok(Matrix {
            stored_scale: scale,
            ..matrix
        })
    }

    /// Vectors are copied, since they are tiny and the file may not align them.
    fn vector(&self, name: &str, len: usize) -> Result<Vec<f32>> {
        let tensor = self.tensor(name, &[len])?;
        let mut values = try_filled(0.0, len, name)?;
        dequantize(tensor.ty, &tensor.data, &mut values)?;
        Ok(values)
    }

    fn optional_vector(&self, name: &str, len: usize) -> Result<Option<Vec<f32>>> {
        self.has(name).then(|| self.vector(name, len)).transpose()
    }

    /// The token embeddings, whose rows give the size of the vocabulary.
    pub fn embeddings(&self, width: usize) -> Result<Matrix> {
        const NAME: &str = "token_embd.weight";
        let rows = self
            .gguf
            .tensor(NAME)
            .map(|tensor| tensor.dims.get(1).copied().unwrap_or(1));
        let rows = rows.ok_or_else(|| error!(Malformed, "tensor '{NAME}' is missing"))?;
        ensure!(
            (1..=MAX_SIZE).contains(&rows),
            Malformed,
            "tensor '{NAME}' has {rows} rows, outside 1 to {MAX_SIZE}"
        );
        self.matrix(NAME, width, rows)
    }

    pub fn output_or_tied(&self, embeddings: &Matrix) -> Result<Matrix> {
        const NAME: &str = "output.weight";
        let matrix = if self.has(NAME) {
            self.matrix(NAME, embeddings.columns, embeddings.rows)?
        } else {
            embeddings.clone()
        };
        self.scaled("output", matrix)
    }

    pub fn affine(&self, name: &str, columns: usize, rows: usize) -> Result<Affine> {
        Ok(Affine {
            matrix: self.scaled(name, self.matrix(&format!("{name}.weight"), columns, rows)?)?,
            bias: self.optional_vector(&format!("{name}.bias"), rows)?,
        })
    }

    /// A layer's query, key and value projections, whether the file has them apart or stacked.
    pub fn qkv(&self, layer: usize, columns: usize, rows: [usize; 3]) -> Result<[Affine; 3]> {
        let affine =
            |part: &str, rows| self.affine(&format!("blk.{layer}.attn_{part}"), columns, rows);
        if !self.has(&format!("blk.{layer}.attn_qkv.weight")) {
            return Ok([
                affine("q", rows[0])?,
                affine("k", rows[1])?,
                affine("v", rows[2])?,
            ]);
        }
        let Affine { matrix, bias } = affine("qkv", rows.iter().sum())?;
        let mut end = 0;
        Ok(rows.map(|rows| {
            let start = end;
            end += rows;
            Affine {
                matrix: matrix.slice(start..end),
                bias: bias.as_ref().map(|bias| bias[start..end].to_vec()),
            }
        }))
    }

    /// `value` after the RMS norm called `name`.
    pub fn normed(&self, value: Value, name: &str) -> Result<Input> {
        let key = self.key("attention.layer_norm_rms_epsilon");
        let epsilon: f32 = self.gguf.metadata().require(&key)?;
        ensure!(
            epsilon >= 0.0 && epsilon.is_finite(),
            Malformed,
            "{key} is {epsilon}"
        );
        let gains = self.vector(&format!("{name}.weight"), value.width)?;
        Ok(Input {
            value,
            norm: Some(Norm { gains, epsilon }),
        })
    }
}
