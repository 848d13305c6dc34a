# A program with one marker, whose operands the `operands` target overwrites.
        .text
        .globl _start
_start: nop
        ret

        .data
value:  .quad 1, 2

        .section .tbss, "awT", @nobits
local:  .zero 8

        .section .note.stapsdt, "", @note
        .balign 4
        .long 8, 2f - 1f, 3
        .asciz "stapsdt"
1:      .quad _start, 0, 0
        .asciz "demo", "hit"
        .fill 256, 1, '?'
        .byte 0
2:      .balign 4
