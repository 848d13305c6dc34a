//! The general registers, and their names.

/// A general register, whole. An operand such as `%eax` means its low bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Register {
    Ax,
    Bx,
    Cx,
    Dx,
    Si,
    Di,
    Bp,
    Sp,
    R8,
    R9,
    R10,
    R11,
    R12,
    R13,
    R14,
    R15,
}

impl Register {
    /// Each register with its 16-bit or numbered name, which is also what uprobes call it.
    const NAMES: [(Self, &str); 16] = [
        (Self::Ax, "ax"),
        (Self::Bx, "bx"),
        (Self::Cx, "cx"),
        (Self::Dx, "dx"),
        (Self::Si, "si"),
        (Self::Di, "di"),
        (Self::Bp, "bp"),
        (Self::Sp, "sp"),
        (Self::R8, "r8"),
        (Self::R9, "r9"),
        (Self::R10, "r10"),
        (Self::R11, "r11"),
        (Self::R12, "r12"),
        (Self::R13, "r13"),
        (Self::R14, "r14"),
        (Self::R15, "r15"),
    ];

    /// `ax`, `r8`.
    pub(crate) fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    pub(super) fn find(is_it: impl Fn(&str) -> bool) -> Option<Self> {
        Self::NAMES.into_iter().find(|(_, name)| is_it(name)).map(|(register, _)| register)
    }

    /// By its 64-bit name, the only kind that an address may use here.
    pub(super) fn whole(text: &str) -> Option<Self> {
        let text = text.trim().strip_prefix('%')?;
        Self::find(|name| {
            if name.starts_with('r') { text == name } else { text.strip_prefix('r') == Some(name) }
        })
    }

    /// By any name for its low 32, 16 or 8 bits.
    pub(super) fn low(text: &str) -> Option<Self> {
        Self::find(|name| match name.strip_suffix('x') {
            _ if name.starts_with('r') => {
                matches!(text.strip_prefix(name), Some("d" | "w" | "b" | "l"))
            }
            _ if text == name || text.strip_prefix('e') == Some(name) => true,
            letter => text.strip_suffix('l') == Some(letter.unwrap_or(name)),
        })
    }
}
