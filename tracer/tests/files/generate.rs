//! Writes C programs that fire markers with given types, values and operand forms.

use std::fmt::Write;

/// A C type, and the size that a note gives for it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Type {
    c: &'static str,
    pub(crate) bytes: usize,
    pub(crate) signed: bool,
    float: bool,
}

const fn integer(c: &'static str, bytes: usize, signed: bool) -> Type {
    Type { c, bytes, signed, float: false }
}

pub(crate) const TYPES: [Type; 10] = [
    integer("int8_t", 1, true),
    integer("uint8_t", 1, false),
    integer("int16_t", 2, true),
    integer("uint16_t", 2, false),
    integer("int32_t", 4, true),
    integer("uint32_t", 4, false),
    integer("int64_t", 8, true),
    integer("uint64_t", 8, false),
    Type { c: "float", bytes: 4, signed: false, float: true },
    Type { c: "double", bytes: 8, signed: false, float: true },
];

/// Where the value is put.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Form {
    Constant,
    /// By the name that has the value's width.
    Register,
    /// By its 64-bit name; for one byte, `%ah` and its kin where the register has such a part.
    OtherRegisterName,
    Vector,
    Stack,
    Pointer,
    Symbol,
    Indexed,
    ThreadLocal,
}

pub(crate) const FORMS: [Form; 9] = [
    Form::Constant,
    Form::Register,
    Form::OtherRegisterName,
    Form::Vector,
    Form::Stack,
    Form::Pointer,
    Form::Symbol,
    Form::Indexed,
    Form::ThreadLocal,
];

#[derive(Clone, Copy, Debug)]
pub(crate) struct Argument {
    pub(crate) ty: Type,
    pub(crate) form: Form,
    /// The value is in the low bytes, and the rest is junk that lies beside it.
    pub(crate) bits: u64,
}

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

impl Argument {
    /// The value as a C expression. The compiler does the cutting and extending.
    fn value(self) -> String {
        format!("((union {{ uint64_t bits; {} value; }}){{{:#x}u}}).value", self.ty.c, self.bits)
    }

    /// The `printf` format and its argument.
    fn printed(self) -> (&'static str, String) {
        match (self.ty.float, self.ty.bytes, self.ty.signed) {
            (true, 4, _) => ("f32:%x", format!("(uint32_t){:#x}u", self.bits)),
            (true, ..) => ("f64:%llx", format!("{:#x}ull", self.bits)),
            (.., true) => ("%lld", format!("(long long){}", self.value())),
            _ => ("%llu", format!("(unsigned long long){}", self.value())),
        }
    }

    /// The instructions that put the value in place, and the note's `SIZE@OPERAND`.
    fn place(self, symbol: &str, at: usize, register: usize) -> (String, String) {
        let Self { ty, form, bits } = self;
        let names = REGISTERS[register];
        let whole = names[3];
        let load = |bits: u64| format!("movabs ${bits:#x}, %{whole}");
        let point = |offset: isize| format!("lea {symbol}{offset:+}(%rip), %{whole}");
        let (code, operand) = match form {
            // gcc writes even unsigned constants with a sign.
            Form::Constant => {
                let spare = 64 - 8 * ty.bytes;
                (String::new(), format!("${}", (bits << spare).cast_signed() >> spare))
            }
            Form::Register => (load(bits), format!("%{}", names[ty.bytes.ilog2() as usize])),
            Form::OtherRegisterName if ty.bytes == 1 && register < 4 => {
                (load(bits.rotate_left(8)), format!("%{}h", &names[0][..1]))
            }
            Form::OtherRegisterName => (load(bits), format!("%{whole}")),
            Form::Vector => (
                format!("{}; movq %{whole}, %xmm{register}", load(bits)),
                format!("%xmm{register}"),
            ),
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
        };
        let sign = if ty.signed { "-" } else { "" };
        let float = if ty.float { "f" } else { "" };
        (code, format!("{sign}{}{float}@{operand}", ty.bytes))
    }

    /// A declaration, and an expression that draws the compiler to this form.
    fn expression(self, name: &str) -> (String, String) {
        let c = self.ty.c;
        let value = self.value();
        let set = |storage, place: String| (format!("{storage}; {place} = {value};"), place);
        match self.form {
            Form::Constant => (String::new(), value),
            Form::Register | Form::OtherRegisterName | Form::Vector => {
                (format!("volatile {c} {name}_ = {value}; {c} {name} = {name}_;"), name.into())
            }
            Form::Stack => set(format!("volatile {c} {name}"), name.into()),
            Form::Pointer => set(
                format!("{c} {name}_[4], *volatile {name}_at = {name}_, *{name} = {name}_at"),
                format!("{name}[2]"),
            ),
            Form::Symbol => set(format!("static volatile {c} {name}"), name.into()),
            Form::Indexed => set(format!("static volatile {c} {name}[4]"), format!("{name}[argc]")),
            Form::ThreadLocal => set(format!("static __thread volatile {c} {name}"), name.into()),
        }
    }
}

fn say(marker: &str, arguments: &[Argument]) -> String {
    let (formats, values): (String, String) = (arguments.iter().map(|argument| argument.printed()))
        .map(|(format, value)| (format!(" {format}"), format!(", {value}")))
        .unzip();
    format!("SAY(\"{marker}{formats}\"{values});")
}

/// An assembly file that puts each argument in exactly its form, and the C file that calls it.
pub(crate) fn in_assembly(markers: &[Vec<Argument>]) -> (String, String) {
    let mut assembly = String::from("#include \"note.h\"\n");
    let mut c = String::from("#include \"say.h\"\nint main(void) {\n");
    for (number, arguments) in markers.iter().enumerate() {
        let mut code = String::new();
        let mut operands = Vec::new();
        for (at, argument) in arguments.iter().enumerate() {
            let symbol = format!("m{number}_{at}");
            let bits = argument.bits;
            let section = match argument.form {
                Form::ThreadLocal => ".tdata, \"awT\", @progbits",
                _ => ".data",
            };
            writeln!(assembly, ".section {section}\n{symbol}: .8byte ~{bits:#x}, {bits:#x}")
                .unwrap();
            let (put, operand) = argument.place(&symbol, at, (number + at) % (REGISTERS.len() - 1));
            writeln!(code, "{put}").unwrap();
            operands.push(operand);
        }
        let push: String = CALLEE_SAVED.iter().map(|name| format!("push %{name}\n")).collect();
        let pop: String = CALLEE_SAVED.iter().rev().map(|name| format!("pop %{name}\n")).collect();
        let name = format!("m{number}");
        let operands = operands.join(" ");
        writeln!(assembly, ".text\n.globl {name}\n{name}:\n{push}mov ${INDEX}, %r11\n{code}")
            .unwrap();
        writeln!(assembly, ".L{name}: nop\nnote .L{name}, {name}, \"{operands}\"\n{pop}ret")
            .unwrap();
        let say = say(&format!("asm:{name}"), arguments);
        writeln!(c, "void {name}(void); {name}(); {say}").unwrap();
    }
    (assembly, c + "return 0;\n}\n")
}

/// A C file on `sys/sdt.h`, where the compiler has the last word on each operand.
pub(crate) fn in_c(markers: &[Vec<Argument>]) -> String {
    let mut c = String::from("#include <sys/sdt.h>\n#include \"say.h\"\n");
    let mut calls = String::new();
    for (number, arguments) in markers.iter().enumerate() {
        let (declarations, expressions): (String, String) = (arguments.iter().enumerate())
            .map(|(at, argument)| argument.expression(&format!("m{number}_{at}")))
            .map(|(declaration, expression)| (declaration + "\n", format!(", ({expression})")))
            .unzip();
        let count = if arguments.is_empty() { String::new() } else { arguments.len().to_string() };
        let say = say(&format!("c:m{number}"), arguments);
        writeln!(c, "__attribute__((noinline)) void m{number}(int argc) {{\n{declarations}")
            .unwrap();
        writeln!(c, "STAP_PROBE{count}(c, m{number}{expressions});\n{say}\n}}").unwrap();
        writeln!(calls, "m{number}(argc);").unwrap();
    }
    format!("{c}int main(int argc, char **argv) {{\n{calls}return 0;\n}}\n")
}
