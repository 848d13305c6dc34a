/* How often each loop runs. The median of this many hits is steady, and they take 2 ms as traps. */
.set ROUNDS, 32
/* The loops run below this many frames, so that there is a typical stack to take. */
.set FRAMES, 12

.pushsection .stapsdt.base, "a"
.Lbase: .byte 0
.popsection

/* A marker of the provider `cost`, with the note that <sys/sdt.h> would write. */
.macro marker name, operand
990: nop
    .pushsection .note.stapsdt, "", %note
    .balign 4
    .4byte 8, 992f - 991f, 3
    .asciz "stapsdt"
991: .8byte 990b, .Lbase, 0
    .asciz "cost"
    .asciz "\name"
    .asciz "\operand"
992: .balign 4
    .popsection
.endm

.macro function name
    .balign 16
    .globl \name
    .type \name, %function
\name:
    .cfi_startproc
.endm

.macro end_function name
    .cfi_endproc
    .size \name, . - \name
.endm
