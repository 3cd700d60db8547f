//! Finds the instruction sets that this processor runs.

use std::fmt;
use std::str::FromStr;

#[cfg(target_arch = "x86_64")]
use super::avx2::{AVX_VNNI, AVX2, AVX512, AVX512_VNNI, X86};
#[cfg(target_arch = "aarch64")]
use super::neon::{DOTPROD, I8MM, NEON, Neon};
use crate::error::{Error, Result, error, excerpt};

/// An instruction set that has kernels. All of them give the same results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isa {
    /// Portable code.
    Scalar,
    /// x86-64 with AVX2, FMA, F16C and BMI.
    Avx2,
    /// AVX2 with 256-bit integer dot products.
    AvxVnni,
    /// AVX-512 F, BW, DQ and VL.
    Avx512,
    /// AVX-512 with integer dot products.
    Avx512Vnni,
    /// Any 64-bit Arm processor.
    Neon,
    /// NEON with integer dot products.
    NeonDotprod,
    /// NEON with integer dot and matrix products.
    NeonI8mm,
}

/// Each family from slowest to fastest.
const NAMES: [(Isa, &str); 8] = [
    (Isa::Scalar, "scalar"),
    (Isa::Avx2, "avx2"),
    (Isa::AvxVnni, "avx-vnni"),
    (Isa::Avx512, "avx512"),
    (Isa::Avx512Vnni, "avx512-vnni"),
    (Isa::Neon, "neon"),
    (Isa::NeonDotprod, "neon-dotprod"),
    (Isa::NeonI8mm, "neon-i8mm"),
];

impl Isa {
    /// The sets that this processor runs, from slowest to fastest.
    pub fn available() -> Vec<Self> {
        let all = NAMES.iter().map(|&(isa, _)| isa);
        all.filter(|isa| isa.detect().is_some()).collect()
    }

    /// The set that the environment variable `QUIPU_ISA` names, or else the fastest.
    ///
    /// A name that is unknown, or that this processor cannot run, is an error.
    pub fn select() -> Result<Self> {
        match std::env::var_os("QUIPU_ISA").filter(|name| !name.is_empty()) {
            None => Ok(Self::available().pop().unwrap_or(Self::Scalar)),
            Some(name) => (name.to_string_lossy().parse())
                .and_then(|isa: Self| isa.target().map(|_| isa))
                .map_err(|error| error.about("QUIPU_ISA")),
        }
    }

    pub(crate) fn target(self) -> Result<Target> {
        self.detect().ok_or_else(|| {
            let available: Vec<String> = Self::available().iter().map(Self::to_string).collect();
            error!(
                Unsupported,
                "this processor cannot run {self}; it has {}",
                available.join(", ")
            )
        })
    }

    fn detect(self) -> Option<Target> {
        match self {
            #[cfg(any(not(target_arch = "aarch64"), test, feature = "tools"))]
            Self::Scalar => Some(Target::Scalar(super::Scalar)),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => X86::detect().map(Target::Avx2),
            #[cfg(target_arch = "x86_64")]
            Self::AvxVnni => X86::detect().map(Target::AvxVnni),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => X86::detect().map(Target::Avx512),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Vnni => X86::detect().map(Target::Avx512Vnni),
            #[cfg(target_arch = "aarch64")]
            Self::Neon => Neon::detect().map(Target::Neon),
            #[cfg(target_arch = "aarch64")]
            Self::NeonDotprod => Neon::detect().map(Target::NeonDotprod),
            #[cfg(target_arch = "aarch64")]
            Self::NeonI8mm => Neon::detect().map(Target::NeonI8mm),
            _ => None,
        }
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(NAMES[*self as usize].1)
    }
}

impl FromStr for Isa {
    type Err = Error;

    /// Accepts a name in any letter case, with `-`, `_` or nothing between its words.
    fn from_str(name: &str) -> Result<Self> {
        let plain = |name: &str| {
            excerpt(name.trim())
                .replace(['-', '_'], "")
                .to_ascii_lowercase()
        };
        let found = NAMES.iter().find(|(_, known)| plain(known) == plain(name));
        found.map(|&(isa, _)| isa).ok_or_else(|| {
            let known = NAMES.map(|(_, name)| name).join(", ");
            error!(
                InvalidArgument,
                "unknown instruction set '{name:.80}'; the names are {known}"
            )
        })
    }
}

/// The processor's features that some kernel uses.
pub fn cpu_features() -> Vec<&'static str> {
    #[allow(unused_macros)]
    macro_rules! detected {
        ($test:ident: $($name:tt)*) => {
            &[$(($name, std::arch::$test!($name))),*]
        };
    }
    #[cfg(target_arch = "x86_64")]
    let features: &[(&str, bool)] = detected!(is_x86_feature_detected:
        "avx2" "fma" "f16c" "bmi1" "bmi2" "avxvnni" "avx512f" "avx512bw" "avx512dq" "avx512vl" "avx512vnni");
    #[cfg(target_arch = "aarch64")]
    let features: &[(&str, bool)] = detected!(is_aarch64_feature_detected: "neon" "dotprod" "i8mm");
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let features: &[(&str, bool)] = &[];
    features
        .iter()
        .filter(|(_, present)| *present)
        .map(|&(name, _)| name)
        .collect()
}

/// The token of an instruction set that this processor runs.
#[derive(Clone, Copy, Debug)]
pub enum Target {
    /// Every arm64 processor has NEON, so the library that apps ship is spared these kernels there.
    #[cfg(any(not(target_arch = "aarch64"), test, feature = "tools"))]
    Scalar(super::Scalar),
    #[cfg(target_arch = "x86_64")]
    Avx2(X86<AVX2>),
    #[cfg(target_arch = "x86_64")]
    AvxVnni(X86<AVX_VNNI>),
    #[cfg(target_arch = "x86_64")]
    Avx512(X86<AVX512>),
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni(X86<AVX512_VNNI>),
    #[cfg(target_arch = "aarch64")]
    Neon(Neon<NEON>),
    #[cfg(target_arch = "aarch64")]
    NeonDotprod(Neon<DOTPROD>),
    #[cfg(target_arch = "aarch64")]
    NeonI8mm(Neon<I8MM>),
}

#[cfg(test)]
impl Target {
    pub fn available() -> impl Iterator<Item = Self> {
        NAMES.iter().filter_map(|(isa, _)| isa.detect())
    }
}

/// `dispatch!(target, s => body)` compiles `body` for each instruction set, with `s` as its token.
macro_rules! dispatch {
    ($target:expr, $s:ident => $body:expr) => {
        match $target {
            #[cfg(any(not(target_arch = "aarch64"), test, feature = "tools"))]
            $crate::simd::Target::Scalar($s) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Target::Avx2($s) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Target::AvxVnni($s) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Target::Avx512($s) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Target::Avx512Vnni($s) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Target::Neon($s) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Target::NeonDotprod($s) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Target::NeonI8mm($s) => $body,
        }
    };
}

pub(crate) use dispatch;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    #[test]
    fn names_round_trip_in_any_spelling() {
        for (isa, name) in NAMES {
            assert_eq!(isa.to_string(), name);
            assert_eq!(
                name.to_uppercase()
                    .replace('-', "_")
                    .parse::<Isa>()
                    .unwrap(),
                isa
            );
        }
        assert!(
            "sse9"
                .parse::<Isa>()
                .unwrap_err()
                .message()
                .contains("'sse9'")
        );
    }

    #[test]
    fn another_family_is_refused_by_name() {
        let foreign = if cfg!(target_arch = "aarch64") {
            Isa::Avx2
        } else {
            Isa::Neon
        };
        let error = foreign.target().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.message().contains(&foreign.to_string()));
    }
}
