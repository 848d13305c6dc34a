//! Writes C programs that fire markers with given types, values and operand forms.

use std::fmt::Write;

use crate::argument::{Argument, Form};
use crate::forms;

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
            let register = (number + at) % forms::REGISTER_COUNT;
            let (put, operand) = forms::place(*argument, &symbol, at, register);
            writeln!(code, "{put}").unwrap();
            let sign = if argument.ty.signed { "-" } else { "" };
            let float = if argument.ty.float { "f" } else { "" };
            operands.push(format!("{sign}{}{float}@{operand}", argument.ty.bytes));
        }
        let [push, pop] = forms::frame();
        let name = format!("m{number}");
        let operands = operands.join(" ");
        writeln!(assembly, ".text\n.globl {name}\n{name}:\n{push}\n{code}").unwrap();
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
