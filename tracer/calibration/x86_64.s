.text

function _start
    .cfi_undefined %rip
    xor %ebp, %ebp
    mov $FRAMES, %edi
    call descend
    xor %edi, %edi
    mov $231, %eax /* exit_group */
    syscall
    ud2
end_function _start

function descend
    push %rbp
    .cfi_def_cfa_offset 16
    .cfi_offset %rbp, -16
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
    sub $128, %rsp
    dec %edi
    jz 1f
    call descend
    jmp 2f
1:  call loops
2:  leave
    .cfi_def_cfa %rsp, 8
    ret
end_function descend

.macro repeat
    mov $ROUNDS, %ebx
1:
.endm

.macro again
    dec %ebx
    jnz 1b
.endm

/* Each `mov` after a marker's nop gives a jump the five bytes that it needs. */
function loops
    repeat
    marker marker, "8@%rbx"
    mov $0, %eax
    again

    repeat
    marker long_marker, "8@%rbx"
    .byte 0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0
    again

    repeat
    call stepped
    mov $0, %eax
    again

    repeat
    call emulated
    mov $0, %eax
    again

    repeat
    mov $39, %eax /* getpid */
    syscall
    again

    /* SIGURG is ignored, but it stops a thread that is under ptrace. */
    mov %eax, %edi
    mov $23, %esi
    repeat
    marker stop, "8@%rbx"
    mov $62, %eax /* kill */
    syscall
    again
    ret
end_function loops

/* A uprobe has to single-step this function's first instruction. */
function stepped
    xor %eax, %eax
    add $1, %rax
    add $1, %rax
    add $1, %rax
    ret
end_function stepped

/* The kernel emulates a `push` at a uprobe. */
function emulated
    push %rbx
    .cfi_def_cfa_offset 16
    add $1, %rax
    add $1, %rax
    add $1, %rax
    pop %rbx
    .cfi_def_cfa_offset 8
    ret
end_function emulated
.balign 16
