#include <sys/auxv.h>

// Spins with known values in the general, vector and predicate registers, and the flags.
// Returns zero if all are still there.
long hold_registers(long has_sve);
#define KEPT "19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30"
#define HELD "2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, " KEPT
__asm__(".arch_extension sve\n"
        ".text\n"
        "hold_registers: .cfi_startproc\n"
        ".irp r, " KEPT "\n"
        "  str x\\r, [sp, #-16]!; .cfi_adjust_cfa_offset 16; .cfi_rel_offset \\r, 0\n"
        ".endr\n"
        ".irp r, " HELD "\n"
        "  mov x\\r, #100 + \\r\n"
        ".endr\n"
        "dup v7.2d, x2; cbz x0, 1f; dup z7.d, x2; ptrue p3.d, vl2\n"
        "1: mov x1, #1 << 20; cmp x1, x1\n"
        "2: sub x1, x1, #1; cbnz x1, 2b\n"
        "b.ne 4f\n"
        ".irp r, " HELD "\n"
        "  cmp x\\r, #100 + \\r; b.ne 4f\n"
        ".endr\n"
        "mov x1, v7.d[1]; cbz x0, 3f\n"
        "ptrue p0.d; cntp x1, p0, p3.d; cmp x1, #2; b.ne 4f; lastb x1, p0, z7.d\n"
        "3: sub x0, x1, x2; b 5f\n"
        "4: mov x0, #1\n"
        "5:\n"
        ".irp r, 30, 29, 28, 27, 26, 25, 24, 23, 22, 21, 20, 19\n"
        "  ldr x\\r, [sp], #16; .cfi_adjust_cfa_offset -16; .cfi_restore \\r\n"
        ".endr\n"
        "ret; .cfi_endproc\n");

static int keeps_registers(void) { return !hold_registers(getauxval(AT_HWCAP) & HWCAP_SVE); }
