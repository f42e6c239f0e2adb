//! The entry points that [`crate::arch`] lists.

#[rustfmt::skip]
macro_rules! argument_register {
    (0) => { "rdi" };
    (1) => { "rsi" };
    (2) => { "rdx" };
    (3) => { "rcx" };
    (4) => { "r8" };
    (5) => { "r9" };
}

/// Calls `{hook}` with a `Caller` on the stack, since the registers are taken.
macro_rules! call_with_caller {
    () => {
        "mov rax, rsp; sub rsp, 24; .cfi_adjust_cfa_offset 24
        mov [rsp], rax; mov [rsp + 8], rbp
        call {hook}
        add rsp, 24; .cfi_adjust_cfa_offset -24
        ret"
    };
}

macro_rules! entry {
    ($(#[$a:meta])* $name:ident => $hook:path, 0) => { entry!($(#[$a])* $name => $hook, 0 1); };
    ($(#[$a:meta])* $name:ident => $hook:path, 1) => { entry!($(#[$a])* $name => $hook, 1 2); };
    ($(#[$a:meta])* $name:ident => $hook:path, 2) => { entry!($(#[$a])* $name => $hook, 2 3); };
    ($(#[$a:meta])* $name:ident => $hook:path, 3) => { entry!($(#[$a])* $name => $hook, 3 4); };
    ($(#[$a:meta])* $name:ident => $hook:path, 4) => { entry!($(#[$a])* $name => $hook, 4 5); };
    ($(#[$a:meta])* $name:ident => $hook:path, 6) => {
        naked!($(#[$a])* $name { call_with_caller!() } hook = sym $hook);
    };
    ($(#[$a:meta])* $name:ident => $hook:path, $sp:tt $bp:tt) => {
        naked!($(#[$a])* $name {
            concat!("mov ", argument_register!($sp), ", rsp"),
            concat!("mov ", argument_register!($bp), ", rbp"),
            "jmp {hook}"
        } hook = sym $hook);
    };
}

macro_rules! trampoline {
    ($(#[$a:meta])* $name:ident => $hook:path) => {
        naked!($(#[$a])* $name {
            "push rax", "push r9", "push r8", "push rcx", "push rdx", "push rsi", "push rdi",
            ".cfi_adjust_cfa_offset 56",
            "mov rdi, rsp", "lea rsi, [rsp + 56]", "mov rdx, rbp",
            "call {hook}",
            "mov r11, rax",
            "pop rdi", "pop rsi", "pop rdx", "pop rcx", "pop r8", "pop r9", "pop rax",
            ".cfi_adjust_cfa_offset -56",
            "jmp r11"
        } hook = sym $hook);
    };
}

macro_rules! entry_with_context {
    ($name:ident => $hook:path, $context:path) => {
        naked!($name {
            "push rbp", "push r9", "push r8", "push rcx", "push rdx", "push rsi", "push rdi",
            ".cfi_adjust_cfa_offset 56",
            "mov rdi, rsp", "lea rsi, [rip + {context}]",
            "call {hook}",
            "add rsp, 56",
            ".cfi_adjust_cfa_offset -56",
            "ret"
        } hook = sym $hook, context = sym $context);
    };
}

/// A stub leaves its context in `r11`.
macro_rules! stub_entry {
    ($name:ident => $hook:path) => {
        naked!($name { "mov r8, r11", call_with_caller!() } hook = sym $hook);
    };
}

macro_rules! try_first {
    ($name:ident => $hook:path, $original:path) => {
        naked!($name {
            "push rdi", "push rsi", "push rdx",
            ".cfi_adjust_cfa_offset 24",
            "lea rdx, [rsp + 24]", "mov rcx, rbp",
            "call {hook}",
            "pop rdx", "pop rsi", "pop rdi",
            ".cfi_adjust_cfa_offset -24",
            "test rax, rax", "jz 2f", "ret",
            "2: jmp [rip + {original}]"
        } hook = sym $hook, original = sym $original);
    };
}

macro_rules! call_then {
    ($name:ident => $original:path, $hook:path) => {
        naked!($name {
            "push rdi",
            ".cfi_adjust_cfa_offset 8",
            "call [rip + {original}]",
            "pop rdi",
            ".cfi_adjust_cfa_offset -8",
            "jmp {hook}"
        } hook = sym $hook, original = sym $original);
    };
}

/// Pushing the registers where the return address was makes them one array with the stack's.
macro_rules! list_entry {
    ($(#[$a:meta])* $name:ident => $hook:path) => {
        naked!($(#[$a])* $name {
            "pop rax", ".cfi_def_cfa_offset 0", ".cfi_register rip, rax",
            "push r9", "push r8", "push rcx", "push rdx", "push rsi",
            "mov rsi, rsp",
            "push rax", ".cfi_def_cfa_offset 48", ".cfi_offset rip, -48",
            "call {hook}",
            "pop rcx",
            "add rsp, 40",
            "push rcx", ".cfi_def_cfa_offset 8", ".cfi_offset rip, -8",
            "ret"
        } hook = sym $hook);
    };
}

macro_rules! struct_entry {
    ($name:ident => $hook:path) => {
        naked!($name { "jmp {hook}" } hook = sym $hook);
    };
}

macro_rules! indirect_function {
    ($name:ident => $hook:path) => {
        naked!(#[unsafe(no_mangle)] $name {
            concat!(".type ", stringify!($name), ", @gnu_indirect_function"),
            "jmp {hook}"
        } hook = sym $hook);
    };
}
