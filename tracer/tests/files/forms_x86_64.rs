//! Each form of operand, in x86-64 assembly.

use crate::argument::{Argument, Form, Reach};

/// By width: 1, 2, 4 and 8 bytes. The last is kept for the index.
const REGISTERS: [[&str; 4]; 15] = [
    ["al", "ax", "eax", "rax"],
    ["bl", "bx", "ebx", "rbx"],
    ["cl", "cx", "ecx", "rcx"],
    ["dl", "dx", "edx", "rdx"],
    ["sil", "si", "esi", "rsi"],
    ["dil", "di", "edi", "rdi"],
    ["bpl", "bp", "ebp", "rbp"],
    ["r8b", "r8w", "r8d", "r8"],
    ["r9b", "r9w", "r9d", "r9"],
    ["r10b", "r10w", "r10d", "r10"],
    ["r12b", "r12w", "r12d", "r12"],
    ["r13b", "r13w", "r13d", "r13"],
    ["r14b", "r14w", "r14d", "r14"],
    ["r15b", "r15w", "r15d", "r15"],
    ["r11b", "r11w", "r11d", "r11"],
];
const CALLEE_SAVED: [&str; 6] = ["rbx", "rbp", "r12", "r13", "r14", "r15"];
const INDEX: usize = 3;

/// How many registers `place` can be given.
pub(crate) const REGISTER_COUNT: usize = REGISTERS.len() - 1;

/// The code at a function's start, and at its end.
pub(crate) fn frame() -> [String; 2] {
    let push: String = CALLEE_SAVED.iter().map(|name| format!("push %{name}\n")).collect();
    let pop: String = CALLEE_SAVED.iter().rev().map(|name| format!("pop %{name}\n")).collect();
    [format!("{push}mov ${INDEX}, %r11"), pop]
}

/// The instructions that put argument number `at` in place, and its operand. The second word at
/// `symbol` holds its bits.
pub(crate) fn place(
    argument: Argument,
    symbol: &str,
    at: usize,
    register: usize,
) -> (String, String) {
    let Argument { ty, form, bits } = argument;
    let names = REGISTERS[register];
    let whole = names[3];
    let load = |bits: u64| format!("movabs ${bits:#x}, %{whole}");
    let point = |offset: isize| format!("lea {symbol}{offset:+}(%rip), %{whole}");
    match form {
        Form::Constant => (String::new(), format!("${}", argument.literal())),
        Form::Register => (load(bits), format!("%{}", names[ty.bytes.ilog2() as usize])),
        Form::OtherRegisterName if ty.bytes == 1 && register < 4 => {
            (load(bits.rotate_left(8)), format!("%{}h", &names[0][..1]))
        }
        Form::OtherRegisterName => (load(bits), format!("%{whole}")),
        Form::Vector => {
            (format!("{}; movq %{whole}, %xmm{register}", load(bits)), format!("%xmm{register}"))
        }
        Form::Stack => {
            let slot = format!("-{}(%rsp)", 8 * (at + 1));
            (format!("{}; mov %{whole}, {slot}", load(bits)), slot)
        }
        Form::Pointer if at == 0 => (point(8), format!("(%{whole})")),
        Form::Pointer => {
            let displacement = 100 * at.cast_signed() - 600;
            (point(8 - displacement), format!("{displacement}(%{whole})"))
        }
        Form::Symbol if at.is_multiple_of(2) => (String::new(), format!("8+{symbol}(%rip)")),
        Form::Symbol => (String::new(), format!("{symbol}+8(%rip)")),
        Form::Indexed => {
            let scale = 1 << (at % 4);
            (point(4 - scale * INDEX.cast_signed()), format!("4(%{whole},%r11,{scale})"))
        }
        Form::ThreadLocal => (String::new(), format!("%fs:{symbol}@tpoff+8")),
    }
}

/// What an operand is, as far as its being readable goes.
pub(crate) fn classify(operand: &str) -> Reach<'_> {
    let is_thread_local = operand.starts_with("%fs:");
    let mut words = operand.split(['+', '-', '(', ')', ',', '$', ':']);
    let symbol = words.find(|word| word.starts_with(|c: char| c != '%' && !c.is_ascii_digit()));
    Reach {
        is_register: operand.starts_with('%') && !is_thread_local,
        symbol: symbol.and_then(|word| word.split('@').next()),
        // A uprobe adds a constant to one general register, or to the address of its own site.
        is_beyond_uprobes: operand.starts_with("%xmm")
            || is_thread_local
            || operand.contains(',')
            || (symbol.is_some() && !operand.ends_with("(%rip)")),
    }
}
