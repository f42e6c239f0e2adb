//! The entry points that [`crate::arch`] lists.
//!
//! Each that makes a `Caller` pushes `x29` and `x30` first, which leaves the return address just below
//! the caller's frame. Indirect jumps go through `x17`, which any `bti c` accepts. `dmb ishld` keeps
//! the load of an original function's address after that of the table entry that led here.

macro_rules! push_frame {
    () => {
        "stp x29, x30, [sp, #-16]!; .cfi_def_cfa_offset 16; .cfi_offset x29, -16; .cfi_offset x30, -8"
    };
}

macro_rules! pop_frame {
    () => {
        "ldp x29, x30, [sp], #16; .cfi_def_cfa_offset 0; .cfi_restore x29; .cfi_restore x30"
    };
}

macro_rules! load_original {
    () => {
        "dmb ishld; adrp x17, {original}; ldr x17, [x17, :lo12:{original}]"
    };
}

macro_rules! entry {
    ($(#[$a:meta])* $name:ident => $hook:path, $count:tt) => {
        naked!($(#[$a])* $name {
            push_frame!(),
            "add x{count}, sp, #8", "mov x{next}, x29",
            "bl {hook}",
            pop_frame!(),
            "ret"
        } hook = sym $hook, count = const $count, next = const $count + 1);
    };
}

/// `x8` has the address for a returned object.
macro_rules! trampoline {
    ($(#[$a:meta])* $name:ident => $hook:path) => {
        naked!($(#[$a])* $name {
            push_frame!(),
            "stp x0, x1, [sp, #-80]!", ".cfi_def_cfa_offset 96",
            "stp x2, x3, [sp, #16]", "stp x4, x5, [sp, #32]", "stp x6, x7, [sp, #48]", "str x8, [sp, #64]",
            "mov x0, sp", "add x1, sp, #88", "mov x2, x29",
            "bl {hook}",
            "mov x17, x0",
            "ldp x2, x3, [sp, #16]", "ldp x4, x5, [sp, #32]", "ldp x6, x7, [sp, #48]", "ldr x8, [sp, #64]",
            "ldp x0, x1, [sp], #80", ".cfi_def_cfa_offset 16",
            pop_frame!(),
            "br x17"
        } hook = sym $hook);
    };
}

macro_rules! entry_with_context {
    ($name:ident => $hook:path, $context:path) => {
        naked!($name {
            push_frame!(),
            "stp x0, x1, [sp, #-64]!", ".cfi_def_cfa_offset 80",
            "stp x2, x3, [sp, #16]", "stp x4, x5, [sp, #32]", "stp x6, x7, [sp, #48]",
            "mov x0, sp", "adrp x1, {context}", "add x1, x1, :lo12:{context}",
            "bl {hook}",
            "add sp, sp, #64", ".cfi_def_cfa_offset 16",
            pop_frame!(),
            "ret"
        } hook = sym $hook, context = sym $context);
    };
}

/// A stub leaves its context in `x16`.
macro_rules! stub_entry {
    ($name:ident => $hook:path) => {
        naked!($name {
            push_frame!(),
            "mov x4, x16", "add x6, sp, #8", "mov x7, x29",
            "bl {hook}",
            pop_frame!(),
            "ret"
        } hook = sym $hook);
    };
}

macro_rules! try_first {
    ($name:ident => $hook:path, $original:path) => {
        naked!($name {
            push_frame!(),
            "stp x0, x1, [sp, #-32]!", ".cfi_def_cfa_offset 48",
            "str x2, [sp, #16]",
            "add x2, sp, #40", "mov x3, x29",
            "bl {hook}",
            "ldr x2, [sp, #16]",
            "ldp x16, x1, [sp], #32", ".cfi_def_cfa_offset 16",
            pop_frame!(),
            "cbz x0, 2f", "ret",
            "2: mov x0, x16",
            load_original!(),
            "br x17"
        } hook = sym $hook, original = sym $original);
    };
}

macro_rules! call_then {
    ($name:ident => $original:path, $hook:path) => {
        naked!($name {
            push_frame!(),
            "str x0, [sp, #-16]!", ".cfi_def_cfa_offset 32",
            load_original!(),
            "blr x17",
            "ldr x0, [sp], #16", ".cfi_def_cfa_offset 16",
            pop_frame!(),
            "b {hook}"
        } hook = sym $hook, original = sym $original);
    };
}

/// Pushing the registers just below the caller's frame makes them one array with the stack's.
macro_rules! list_entry {
    ($(#[$a:meta])* $name:ident => $hook:path) => {
        naked!($(#[$a])* $name {
            "stp x30, x1, [sp, #-64]!", ".cfi_def_cfa_offset 64", ".cfi_offset x30, -64",
            "stp x2, x3, [sp, #16]", "stp x4, x5, [sp, #32]", "stp x6, x7, [sp, #48]",
            "add x1, sp, #8",
            "bl {hook}",
            "ldr x30, [sp], #64", ".cfi_def_cfa_offset 0", ".cfi_restore x30",
            "ret"
        } hook = sym $hook);
    };
}

macro_rules! struct_entry {
    ($name:ident => $hook:path) => {
        naked!($name { "mov x1, x0", "mov x0, x8", "b {hook}" } hook = sym $hook);
    };
}

macro_rules! indirect_function {
    ($name:ident => $hook:path) => {
        naked!(#[unsafe(no_mangle)] $name {
            concat!(".type ", stringify!($name), ", %gnu_indirect_function"),
            "b {hook}"
        } hook = sym $hook);
    };
}
