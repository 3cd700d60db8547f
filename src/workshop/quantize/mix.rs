//! The named mixes of tensor types, and the numbers that `general.file_type` gives them.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result, error};
use crate::gguf::quoted;
use crate::quant::TensorType;

macro_rules! mixes {
    ($($name:ident = $number:literal, $usual:ident;)*) => {
        /// A type for each tensor of a model. The names and the choices are `llama-quantize`'s.
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Mix {
            $(#[doc = concat!("Mostly `", stringify!($usual), "`.")] $name,)*
            /// Every tensor as it is.
            COPY,
        }

        impl Mix {
            /// Every mix but [`Mix::COPY`], from about the smallest to the largest.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// The name that files are given.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)*
                    Self::COPY => "COPY",
                }
            }

            /// The value of `general.file_type`.
            pub const fn number(self) -> Option<u32> {
                match self {
                    $(Self::$name => Some($number),)*
                    Self::COPY => None,
                }
            }

            /// The type of a matrix that gets no special treatment.
            pub const fn usual_type(self) -> Option<TensorType> {
                match self {
                    $(Self::$name => Some(TensorType::$usual),)*
                    Self::COPY => None,
                }
            }
        }
    };
}

mixes! {
    Q1_0 = 40, Q1_0;
    IQ1_S = 24, IQ1_S;
    TQ1_0 = 36, TQ1_0;
    IQ1_M = 31, IQ1_M;
    TQ2_0 = 37, TQ2_0;
    IQ2_XXS = 19, IQ2_XXS;
    Q2_0 = 41, Q2_0;
    IQ2_XS = 20, IQ2_XS;
    IQ2_S = 28, IQ2_XS;
    IQ2_M = 29, IQ2_S;
    Q2_K_S = 21, Q2_K;
    Q2_K = 10, Q2_K;
    IQ3_XXS = 23, IQ3_XXS;
    IQ3_XS = 22, IQ3_S;
    Q3_K_S = 11, Q3_K;
    IQ3_S = 26, IQ3_S;
    IQ3_M = 27, IQ3_S;
    Q3_K_M = 12, Q3_K;
    Q3_K_L = 13, Q3_K;
    IQ4_XS = 30, IQ4_XS;
    MXFP4_MOE = 38, MXFP4;
    Q4_0 = 2, Q4_0;
    IQ4_NL = 25, IQ4_NL;
    Q4_K_S = 14, Q4_K;
    Q4_K_M = 15, Q4_K;
    Q4_1 = 3, Q4_1;
    Q5_0 = 8, Q5_0;
    Q5_K_S = 16, Q5_K;
    Q5_K_M = 17, Q5_K;
    Q5_1 = 9, Q5_1;
    Q6_K = 18, Q6_K;
    Q8_0 = 7, Q8_0;
    F16 = 1, F16;
    BF16 = 32, BF16;
    F32 = 0, F32;
}

impl Mix {
    /// The mix that a value of `general.file_type` stands for.
    pub fn from_number(number: u32) -> Option<Self> {
        let mut all = Self::ALL.iter().copied();
        all.find(|mix| mix.number() == Some(number))
    }

    /// Whether it has types so coarse that they need an importance matrix.
    pub const fn needs_importance(self) -> bool {
        use Mix::*;
        matches!(
            self,
            IQ1_S | IQ1_M | IQ2_XXS | IQ2_XS | IQ2_S | IQ2_M | Q2_K_S | IQ3_XXS | IQ3_XS
        )
    }
}

impl fmt::Display for Mix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Mix {
    type Err = Error;

    /// Accepts a name in any letter case, or a number. `Q4_K` and its like mean the medium mix.
    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let named = |name: &str| {
            let mut all = Self::ALL.iter().copied().chain([Self::COPY]);
            all.find(|mix| mix.name().eq_ignore_ascii_case(name))
        };
        let found = (named(text).or_else(|| text.parse().ok().and_then(Self::from_number)))
            .or_else(|| named(&format!("{text:.80}_M")).filter(|mix| mix.name().contains('K')));
        found.ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|mix| mix.name()).collect();
            let (text, names) = (quoted(text), names.join(", "));
            error!(
                InvalidArgument,
                "unknown type {text}; the types are {names}"
            )
        })
    }
}
