//! Writes functions in assembly: a site amid random instructions, and some other way into those.
//! `fixtures/c/jump/registers.c` calls each with every register, flag and red zone byte in use.

use std::fmt::Write;

use proptest::prelude::*;
use proptest::sample::select;

/// None of them leaves a flag undefined, or an address in a register.
const INSTRUCTIONS: [&str; 20] = [
    "cmc",
    "nop",
    "xchg %eax, %ecx",
    "adc %edx, %eax",
    "sbb %rsi, %rdi",
    "seto %dl",
    "setp %cl",
    "cmovl %r9, %rsi",
    "push %rbx; pop %rbp",
    "add -16(%rsp), %rdi",
    "mov %al, -128(%rsp)",
    "add data(%rip), %r10",
    "cmpb $77, data+3(%rip)",
    "addl $0x12345, data+8(%rip)",
    "movq %xmm3, %r11",
    "jc 9f",
    "{disp32} jle 9f",
    "jmp 9f",
    "jrcxz 9f",
    "call leaf",
];
const OPERANDS: [&str; 10] = [
    "8@%rax",
    "-4@%ecx",
    "1@%dh",
    "-2@%si",
    "8@%rdi",
    "-8@%r12",
    "4@-24(%rsp)",
    "8@data+8(%rip)",
    "-1@$-5",
    "8f@%xmm3",
];

/// How the code is entered, other than from its start.
#[derive(Clone, Copy, Debug)]
enum Entry {
    None,
    ShortBranch,
    FromBehind,
    FromFarAway,
    JumpTable,
    PointerInData,
    AddressInCode,
    LabelDistances,
}

#[derive(Clone, Debug)]
pub(crate) struct Case {
    operands: Vec<&'static str>,
    instructions: Vec<&'static str>,
    /// How many of them come before the site.
    before: usize,
    entry: Entry,
    /// The instruction that is entered.
    entered: usize,
    /// Whether the function returns right after the instructions.
    is_short: bool,
}

pub(crate) fn case() -> impl Strategy<Value = Case> {
    use Entry::*;
    let entries = [
        ShortBranch,
        FromBehind,
        FromFarAway,
        JumpTable,
        PointerInData,
        AddressInCode,
        LabelDistances,
    ];
    let entry = prop_oneof![2 => Just(None), 3 => select(entries.to_vec())];
    let operands = prop::collection::vec(select(&OPERANDS[..]), 0..5);
    let instructions = prop::collection::vec(select(&INSTRUCTIONS[..]), 1..8);
    (operands, instructions, entry, [0..8_usize, 0..8], prop::bool::weighted(0.2)).prop_map(
        |(operands, instructions, entry, [before, entered], is_short)| Case {
            before: before % instructions.len(),
            operands,
            entered: entered % instructions.len(),
            instructions,
            entry,
            is_short,
        },
    )
}

impl Entry {
    /// Code that goes to label 2, and changes only `%r14` and `%r15`, which the caller ignores.
    fn code(self, is_pie: bool) -> String {
        let data = |section: &str, words: &str| {
            format!(".pushsection {section}; .balign 8; 5: {words}; .popsection")
        };
        match self {
            Self::None => "jmp 1f".to_owned(),
            Self::ShortBranch => "jmp 2f".to_owned(),
            Self::FromBehind => "jmp 8f".to_owned(),
            Self::FromFarAway => {
                "jmp 5f; .pushsection .text.far, \"ax\"; .skip 200, 0xcc; 5: jmp 2f; .popsection"
                    .to_owned()
            }
            Self::JumpTable if is_pie => format!(
                "lea 5f(%rip), %r14; movslq 4(%r14), %r15; lea (%r14,%r15), %r15; jmp *%r15; {}",
                data(".rodata", ".long 1f-5b, 2f-5b")
            ),
            Self::JumpTable => {
                format!("mov 5f+5, %r15d; jmp *%r15; {}", data(".rodata", ".byte 0; .long 1f, 2f"))
            }
            Self::PointerInData => format!("jmp *5f(%rip); {}", data(".data", ".quad 2f")),
            Self::AddressInCode if is_pie => "lea 2f(%rip), %r15; jmp *%r15".to_owned(),
            Self::AddressInCode => "mov $2f, %r15d; jmp *%r15".to_owned(),
            Self::LabelDistances => format!(
                "lea 5f(%rip), %r14; movswq 2(%r14), %r15; lea 9f(%rip), %r14; lea (%r14,%r15), %r15; jmp *%r15; {}",
                data(".rodata", ".short 1f-9f, 2f-9f")
            ),
        }
    }
}

/// Each function runs from its start if `%r15` is 0, and the other way if it is 1.
pub(crate) fn program(cases: &[Case], is_pie: bool) -> String {
    let mut text = "#include <sys/sdt.h>\n.text\nleaf: ret\n".to_owned();
    for (at, case) in cases.iter().enumerate() {
        let Case { operands, instructions, before, entry, entered, is_short } = case;
        // `jrcxz` tests a register, and leaves the flags alone.
        writeln!(text, "f{at}: .cfi_startproc; xchg %r15, %rcx; jrcxz 0f; xchg %r15, %rcx")
            .unwrap();
        writeln!(text, "{}\n0: xchg %r15, %rcx\n1:", entry.code(is_pie)).unwrap();
        let operands =
            if operands.is_empty() { String::new() } else { format!(", {}", operands.join(" ")) };
        let site = format!(
            "STAP_PROBE{}(gen, s{at}{operands})",
            if operands.is_empty() { "" } else { "1" }
        );
        for (index, instruction) in instructions.iter().enumerate() {
            let site = if index == *before { &site[..] } else { "" };
            let label = if index == *entered { "2:" } else { "" };
            let [first, second] = if at % 3 == 0 { [label, site] } else { [site, label] };
            writeln!(text, "{first}\n{second}\n{instruction}").unwrap();
        }
        let ending = if *is_short { "ret" } else { "lea 1(%r8), %r8; lea 2(%r9), %r9; ret" };
        let behind = if matches!(entry, Entry::FromBehind) { "8: jmp 2b" } else { "" };
        writeln!(
            text,
            "9: {ending}\n{behind}\n.cfi_endproc\n{}",
            if at % 2 == 0 { ".p2align 4" } else { "" }
        )
        .unwrap();
    }
    let functions: String = (0..cases.len()).map(|at| format!("f{at}, ")).collect();
    text + &format!(
        ".data\n.balign 8\n.globl functions\nfunctions: .quad {functions} 0\n.section .note.GNU-stack, \"\", @progbits\n"
    )
}
