//! Keeps each wrapper of an intrinsic to one line.

/// Declares methods of an instruction set's token whose bodies use only its register intrinsics.
macro_rules! register_ops {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name(self, $($arg: $type),*) -> $result {
            // SAFETY: the token proves that the processor has these instructions, and they touch no memory.
            #[allow(unused_unsafe)]
            unsafe { $body }
        }
    )*};
}

/// Declares methods that convert the first `len` items of a slice, given as the pointer `from`.
macro_rules! load_ops {
    ($(fn $name:ident($from:ident: [$item:ty; $len:expr]) -> $result:ty = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name(self, from: &[$item]) -> $result {
            let $from = from[..$len].as_ptr();
            // SAFETY: the token proves that the processor has these instructions. They read the
            // `len` items that were just checked, and need no alignment.
            unsafe { $body }
        }
    )*};
}

/// Declares methods that fill the first `len` items of a slice, given as the pointer `to`.
macro_rules! store_ops {
    ($(fn $name:ident($value:ident: $type:ty, $to:ident: [$item:ty; $len:expr]) = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name(self, $value: $type, to: &mut [$item]) {
            let $to = to[..$len].as_mut_ptr();
            // SAFETY: the token proves that the processor has these instructions. They write the
            // `len` items that were just checked, and need no alignment.
            unsafe { $body }
        }
    )*};
}

pub(super) use {load_ops, register_ops, store_ops};

/// Declares functions that return their argument, and differ in what the compiler may move past them.
#[cfg(target_arch = "x86_64")]
macro_rules! barriers {
    ($feature:literal, $vector:ty, $register:ident; $($(#[$doc:meta])* $name:ident: $($option:ident)*;)*) => {$(
        $(#[$doc])*
        #[inline]
        #[target_feature(enable = $feature)]
        fn $name(mut value: $vector) -> $vector {
            // SAFETY: the assembly is a comment.
            unsafe { std::arch::asm!("/* {} */", inout($register) value, options(nostack, preserves_flags, $($option),*)) };
            value
        }
    )*};
}

#[cfg(target_arch = "x86_64")]
pub(super) use barriers;
