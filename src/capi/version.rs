//! Which library this is.

use std::ffi::c_char;

use super::args;

/// The version of this header. It rises by one with each release that adds to it.
pub const QUIPU_ABI_VERSION: u32 = 1;

/// The QUIPU_ABI_VERSION that the library was built with. It has everything in a header of that
/// version or lower. Any thread may call this.
#[unsafe(no_mangle)]
pub extern "C" fn quipu_abi_version() -> u32 {
    QUIPU_ABI_VERSION
}

/// The library's release, such as "0.1.0". The text is static, and `len` may be NULL. Any thread
/// may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn quipu_version(len: *mut usize) -> *const c_char {
    // SAFETY: The header's rules cover `len`.
    unsafe { args::lend(concat!(env!("CARGO_PKG_VERSION"), "\0"), len) }
}
