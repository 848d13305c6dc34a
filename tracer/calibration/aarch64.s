.text

function _start
    .cfi_undefined x30
    /* A trampoline finds its ring by the thread pointer, which a C library would have set. */
    mov x0, sp
    msr tpidr_el0, x0
    mov x29, 0
    mov x0, FRAMES
    bl descend
    mov x0, 0
    mov x8, 94 /* exit_group */
    svc 0
    brk 1
end_function _start

.macro enter_frame
    stp x29, x30, [sp, -144]!
    .cfi_def_cfa_offset 144
    .cfi_offset x29, -144
    .cfi_offset x30, -136
    mov x29, sp
.endm

.macro leave_frame
    ldp x29, x30, [sp], 144
    .cfi_restore x29
    .cfi_restore x30
    .cfi_def_cfa_offset 0
    ret
.endm

function descend
    enter_frame
    subs x0, x0, 1
    b.eq 1f
    bl descend
    b 2f
1:  bl loops
2:  leave_frame
end_function descend

.macro repeat
    mov x19, ROUNDS
1:
.endm

.macro again
    subs x19, x19, 1
    b.ne 1b
.endm

function loops
    enter_frame
    repeat
    marker marker, "8@x19"
    again

    repeat
    bl stepped
    again

    repeat
    bl emulated
    again

    repeat
    mov x8, 172 /* getpid */
    svc 0
    again

    /* SIGURG is ignored, but it stops a thread that is under ptrace. */
    mov x20, x0
    repeat
    marker stop, "8@x19"
    mov x0, x20
    mov x1, 23
    mov x8, 129 /* kill */
    svc 0
    again
    leave_frame
end_function loops

/* A uprobe has to single-step this function's first instruction. */
function stepped
    add x0, x0, 1
    add x0, x0, 1
    ret
end_function stepped

/* The kernel emulates a branch at a uprobe. */
function emulated
    b 1f
1:  add x0, x0, 1
    ret
end_function emulated
