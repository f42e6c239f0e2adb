# A 32-bit program that needs no 32-bit libraries. It says that it is ready, and waits.
.globl _start
_start:
    mov $4, %eax
    mov $1, %ebx
    mov $ready, %ecx
    mov $6, %edx
    int $0x80
    mov $29, %eax
    int $0x80
ready:
    .ascii "ready\n"
