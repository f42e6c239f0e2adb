// Spins with known values in the general, vector and x87 registers, the flags and the red zone.
// Returns zero if all are still there.
long hold_registers(long has_avx);
__asm__(".intel_syntax noprefix\n"
        ".text\n"
        "hold_registers: .cfi_startproc\n"
        ".irp r, rbx, rbp, r12, r13, r14, r15\n"
        "  push \\r; .cfi_adjust_cfa_offset 8; .cfi_rel_offset \\r, 0\n"
        ".endr\n"
        "mov [rsp - 16], rdi\n"
        ".set value, 100\n"
        ".irp r, rax, rbx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15\n"
        "  mov \\r, value; .set value, value + 1\n"
        ".endr\n"
        "mov [rsp - 8], rax; mov [rsp - 128], rax; fild qword ptr [rsp - 8]; movq xmm7, rax\n"
        "cmp qword ptr [rsp - 16], 0; je 1f; vinsertf128 ymm7, ymm7, xmm7, 1\n"
        "1: mov ecx, 1000000; stc; std\n"
        "2: loop 2b\n"
        "jnc 4f\n"
        ".set value, 100\n"
        ".irp r, rax, rbx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15\n"
        "  cmp \\r, value; jne 4f; .set value, value + 1\n"
        ".endr\n"
        "mov rsi, rsp; lodsb; cmp rsi, rsp; ja 4f; mov eax, 100\n"
        "cmp [rsp - 8], rax; jne 4f; cmp [rsp - 128], rax; jne 4f\n"
        "fistp qword ptr [rsp - 24]; cmp [rsp - 24], rax; jne 4f\n"
        "cmp qword ptr [rsp - 16], 0; je 3f; vextractf128 xmm7, ymm7, 1\n"
        "3: movq rdx, xmm7; sub rax, rdx; jmp 5f\n"
        "4: mov eax, 1\n"
        "5: cld\n"
        ".irp r, r15, r14, r13, r12, rbp, rbx\n"
        "  pop \\r; .cfi_adjust_cfa_offset -8; .cfi_restore \\r\n"
        ".endr\n"
        "ret; .cfi_endproc\n"
        ".att_syntax\n");

static int keeps_registers(void) {
    return !hold_registers(__builtin_cpu_supports("avx")) && !(__builtin_ia32_stmxcsr() & 0x6000);
}
