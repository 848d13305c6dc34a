//! Each form of operand, in aarch64 assembly. The functions are those of `forms_x86_64.rs`.

use crate::argument::{Argument, Form, Reach};

/// x0 and up. x16 holds an index of 3, and x17 one of -3 in its low half, with junk above.
pub(crate) const REGISTER_COUNT: usize = 16;

pub(crate) fn frame() -> [String; 2] {
    let start = "sub sp, sp, 112\nmov x16, 3\nldr x17, =0x5afffffffd";
    [start.to_owned(), "add sp, sp, 112\n".to_owned()]
}

pub(crate) fn place(
    argument: Argument,
    symbol: &str,
    at: usize,
    register: usize,
) -> (String, String) {
    let x = format!("x{register}");
    let load = format!("ldr {x}, ={:#x}", argument.bits);
    let point = |offset: i64| {
        format!("adrp {x}, {symbol}; add {x}, {x}, :lo12:{symbol}; add {x}, {x}, {offset}")
    };
    let shift = at % 4;
    match argument.form {
        Form::Constant => (String::new(), argument.literal().to_string()),
        Form::Register => (load, x),
        Form::OtherRegisterName if argument.ty.bytes < 8 => (load, format!("w{register}")),
        Form::OtherRegisterName => (load, x),
        // The caller relies on the low halves of v8 to v15.
        Form::Vector => {
            (format!("{load}; fmov d{}, {x}", 16 + register), format!("v{}", 16 + register))
        }
        Form::Stack => {
            let slot = if at == 0 { "[sp]".to_owned() } else { format!("[sp, {}]", 8 * at) };
            (format!("{load}; str {x}, {slot}"), slot)
        }
        Form::Pointer if at == 0 => (point(8), format!("[{x}]")),
        Form::Pointer => {
            let displacement = 100 * at as i64 - 600;
            (point(8 - displacement), format!("[{x}, {displacement}]"))
        }
        Form::Symbol => (format!("adrp {x}, {symbol}+8"), format!("[{x}, #:lo12:{symbol}+8]")),
        Form::Indexed => match at % 3 {
            0 if shift == 0 => (point(5), format!("[{x}, x16]")),
            0 => (point(8 - (3 << shift)), format!("[{x}, x16, lsl {shift}]")),
            1 => (point(8 - (3 << shift)), format!("[{x}, w16, uxtw {shift}]")),
            _ => (point(8 + (3 << shift)), format!("[{x}, w17, sxtw {shift}]")),
        },
        Form::ThreadLocal => {
            let find = format!("mrs {x}, tpidr_el0; add {x}, {x}, :tprel_lo12:{symbol}");
            (find, format!("[{x}, 8]"))
        }
    }
}

pub(crate) fn classify(operand: &str) -> Reach<'_> {
    let symbol = operand.split_once(":lo12:").and_then(|(_, rest)| rest.split(['+', ']']).next());
    Reach {
        is_register: operand.starts_with(['x', 'w']),
        symbol,
        is_beyond_uprobes: operand.starts_with('v')
            || operand.contains(", x")
            || operand.contains(", w"),
    }
}
