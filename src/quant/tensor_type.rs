//! GGUF's tensor types: their numbers, names and block sizes.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, error};

macro_rules! tensor_types {
    ($($(#[$doc:meta])* $name:ident = $id:literal, $len:literal, $bytes:literal;)*) => {
        /// How a tensor's values are stored.
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum TensorType {
            $($(#[$doc])* $name = $id,)*
        }

        impl TensorType {
            /// Every type that GGUF defines, whether or not there is a kernel for it.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// The name that GGUF tools print.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$name => stringify!($name),)* }
            }

            /// The number of values in one block.
            pub const fn block_len(self) -> usize {
                match self { $(Self::$name => $len,)* }
            }

            /// The size of one block.
            pub const fn block_bytes(self) -> usize {
                match self { $(Self::$name => $bytes,)* }
            }
        }
    };
}

// Name = number in the file, values per block, bytes per block.
tensor_types! {
    /// 32-bit floats.
    F32 = 0, 1, 4;
    /// 16-bit IEEE floats.
    F16 = 1, 1, 2;
    /// 4-bit codes and a scale.
    Q4_0 = 2, 32, 18;
    /// 4-bit codes, a scale and a minimum.
    Q4_1 = 3, 32, 20;
    /// 5-bit codes and a scale.
    Q5_0 = 6, 32, 22;
    /// 5-bit codes, a scale and a minimum.
    Q5_1 = 7, 32, 24;
    /// 8-bit codes and a scale.
    Q8_0 = 8, 32, 34;
    /// An activation format of ggml.
    Q8_1 = 9, 32, 36;
    /// 2-bit codes with sub-block scales and minimums.
    Q2_K = 10, 256, 84;
    /// 3-bit codes with sub-block scales.
    Q3_K = 11, 256, 110;
    /// 4-bit codes with sub-block scales and minimums.
    Q4_K = 12, 256, 144;
    /// 5-bit codes with sub-block scales and minimums.
    Q5_K = 13, 256, 176;
    /// 6-bit codes with sub-block scales.
    Q6_K = 14, 256, 210;
    /// An activation format of ggml.
    Q8_K = 15, 256, 292;
    /// A codebook at 2.06 bits a weight.
    IQ2_XXS = 16, 256, 66;
    /// A codebook at 2.31 bits a weight.
    IQ2_XS = 17, 256, 74;
    /// A codebook at 3.06 bits a weight.
    IQ3_XXS = 18, 256, 98;
    /// A codebook at 1.56 bits a weight.
    IQ1_S = 19, 256, 50;
    /// Sixteen uneven levels and a scale.
    IQ4_NL = 20, 32, 18;
    /// A codebook at 3.44 bits a weight.
    IQ3_S = 21, 256, 110;
    /// A codebook at 2.56 bits a weight.
    IQ2_S = 22, 256, 82;
    /// Sixteen uneven levels with sub-block scales.
    IQ4_XS = 23, 256, 136;
    /// 8-bit integers.
    I8 = 24, 1, 1;
    /// 16-bit integers.
    I16 = 25, 1, 2;
    /// 32-bit integers.
    I32 = 26, 1, 4;
    /// 64-bit integers.
    I64 = 27, 1, 8;
    /// 64-bit floats.
    F64 = 28, 1, 8;
    /// A codebook at 1.75 bits a weight.
    IQ1_M = 29, 256, 56;
    /// 16-bit brain floats.
    BF16 = 30, 1, 2;
    /// Ternary weights, five to a byte.
    TQ1_0 = 34, 256, 54;
    /// Ternary weights, four to a byte.
    TQ2_0 = 35, 256, 66;
    /// 4-bit floats with a power-of-two scale.
    MXFP4 = 39, 32, 17;
    /// 4-bit floats with 8-bit float scales.
    NVFP4 = 40, 64, 36;
    /// Signs and a scale.
    Q1_0 = 41, 128, 18;
    /// 2-bit codes and a scale.
    Q2_0 = 42, 64, 18;
    /// 8-bit floats.
    F8_E4M3 = 43, 1, 1;
}

impl TensorType {
    /// The number that stands for this type in a file.
    pub const fn id(self) -> u32 {
        self as u32
    }

    /// The type that `id` stands for.
    pub fn from_id(id: u32) -> Option<Self> {
        Self::ALL.iter().copied().find(|ty| ty.id() == id)
    }

    /// The size of `len` values, or `None` if they are not whole blocks or the size overflows.
    pub const fn row_bytes(self, len: usize) -> Option<usize> {
        if !len.is_multiple_of(self.block_len()) {
            return None;
        }
        (len / self.block_len()).checked_mul(self.block_bytes())
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for TensorType {
    type Err = Error;

    /// Accepts a name in any letter case.
    fn from_str(name: &str) -> Result<Self, Error> {
        let found = Self::ALL
            .iter()
            .find(|ty| ty.name().eq_ignore_ascii_case(name));
        found
            .copied()
            .ok_or_else(|| error!(InvalidArgument, "unknown tensor type '{name}'"))
    }
}
