//! All that the hooks know about the processor. Each folder defines the same names.
//!
//! Entry points are in assembly, to note the caller's registers before any Rust code can move them.
//! So a stack starts at the program's own call, and no frame of ours needs unwinding. Each of these
//! macros defines the function `$name`:
//!
//! | Macro | `$name` does this |
//! |---|---|
//! | `entry!($name => $hook, N)` | Calls `$hook` with its N arguments, and then a `Caller` |
//! | `trampoline!($name => $hook)` | Calls `$hook` with [`Arguments`] and a `Caller`, and jumps to the function that it returns. It leaves no frame, and keeps no floating-point argument |
//! | `entry_with_context!($name => $hook, $static)` | Calls `$hook` with [`SavedArguments`] and the static's address |
//! | `stub_entry!($name => $hook)` | Calls `$hook` with four arguments, the context of the stub that led here, an unused word and a `Caller` |
//! | `try_first!($name => $hook, $original)` | Calls `$hook` with two arguments and a `Caller`. If that returns null, jumps to the address in the static `$original` |
//! | `call_then!($name => $original, $hook)` | Calls the address in the static `$original`, and then `$hook` with the same first argument |
//! | `list_entry!($name => $hook)` | Calls `$hook` with its first argument, and the address of an array of all the others |
//! | `struct_entry!($name => $hook)` | For a C++ function of one argument that returns an object: calls `$hook` with the result's address, and that argument |
//! | `indirect_function!($name => $hook)` | Is an exported indirect function, which `$hook` resolves |

/// Defines a function in assembly, with unwind information.
macro_rules! naked {
    ($(#[$attribute:meta])* $name:ident { $($line:expr),+ } $($operands:tt)*) => {
        $(#[$attribute])*
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            std::arch::naked_asm!(".cfi_startproc", $($line,)+ ".cfi_endproc", $($operands)*)
        }
    };
}

#[cfg(target_arch = "aarch64")]
#[macro_use]
mod aarch64;
#[cfg(target_arch = "x86_64")]
#[macro_use]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub(crate) use aarch64::*;
#[cfg(target_arch = "x86_64")]
pub(crate) use x86_64::*;

use floodmark_record::Caller;

/// Exports each name as an `entry!`.
macro_rules! export {
    ($($name:ident => $hook:path, $count:tt;)+) => {
        $(entry!(#[unsafe(no_mangle)] $name => $hook, $count);)+
    };
}

/// The registers that carry integer arguments, in order.
pub(crate) type Arguments = [usize; ARGUMENT_REGISTERS];

/// The stack as an `entry_with_context!` leaves it. The caller's frame follows.
#[repr(C)]
pub(crate) struct SavedArguments {
    registers: Arguments,
    bp: u64,
    return_address: u64,
}

impl SavedArguments {
    /// The first `N` arguments. Those that the function lacks hold arbitrary bits.
    ///
    /// # Safety
    /// It must be the entry point's, in a call that outlasts the result.
    pub(crate) unsafe fn read<'a, const N: usize>(this: *const Self) -> ([u64; N], Caller<'a>) {
        // SAFETY: passed on.
        unsafe {
            let caller = Caller::new(&raw const (*this).return_address as u64, (*this).bp);
            (std::array::from_fn(|at| argument(&(*this).registers, caller, at) as u64), caller)
        }
    }
}

/// # Safety
/// The registers must be those of that call, whose caller's frame must reach so far.
#[inline(always)]
unsafe fn argument(registers: &Arguments, caller: Caller, position: usize) -> usize {
    let on_stack = || (caller.sp() as *const usize).wrapping_add(1 + position - registers.len());
    // SAFETY: passed on.
    registers.get(position).copied().unwrap_or_else(|| unsafe { on_stack().read_volatile() })
}

/// An argument of a C++ function that returns an object, counted in words.
///
/// # Safety
/// The registers must be those of that call, and the function must have the argument.
pub(crate) unsafe fn argument_beside_result(
    registers: &Arguments,
    caller: Caller,
    position: usize,
) -> usize {
    // SAFETY: passed on.
    unsafe { argument(registers, caller, position + usize::from(RESULT_IS_FIRST_ARGUMENT)) }
}

/// The ELF relocations that store a symbol's address in a word.
pub(crate) struct Relocations {
    pub(crate) data: [u32; 2],
    pub(crate) call: u32,
}

/// Machine code at an address.
#[derive(Clone, Copy)]
pub(crate) struct Text<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
}

/// A function, the bytes up to where the next could begin, and the part that was split off as cold.
pub(crate) struct Function<'a> {
    pub body: Text<'a>,
    #[allow(dead_code, reason = "on some processors a jump fits in any function")]
    pub padding: &'a [u8],
    pub cold: Option<Text<'a>>,
}
