//! A system call, its result, and how both are formatted as text.

use std::fmt::Write;
use std::io;
use std::sync::LazyLock;

use syscalls::Errno;
use syscalls::x86_64::Sysno;

use super::Number;
use super::forms::{Form, HEX};
use crate::event::{Args, Value};
use crate::pairing::Unpaired;
use crate::units::Nanos;

#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub(crate) number: Number,
    pub(crate) pid: u32,
    pub(crate) tid: u32,
    /// When the call was entered, or `None` if only its return was seen.
    pub(crate) entered: Option<Nanos>,
    /// The raw arguments. Each is `None` if the source did not record it.
    pub(crate) args: [Option<u64>; 6],
    /// The string that each argument points to, if the call takes strings and the source has them.
    pub(super) text: Args,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct End {
    /// When the call returned, or when we stopped waiting for its return.
    pub(crate) time: Nanos,
    pub(crate) result: Result<i64, Unpaired>,
}

const UNNAMED: &[(&str, Form)] =
    &[("arg1", HEX), ("arg2", HEX), ("arg3", HEX), ("arg4", HEX), ("arg5", HEX), ("arg6", HEX)];

/// ERESTARTSYS and the kernel's other codes for an interrupted call. The program never sees them.
const RESTARTS: [i32; 4] = [512, 513, 514, 516];

impl Call {
    /// The call's duration, or `None` unless both its entry and its return were seen.
    #[inline]
    pub(crate) fn span(&self, end: End) -> Option<Nanos> {
        end.result.is_ok().then_some(end.time.since(self.entered?))
    }

    /// How long the call had run when its thread exited or the trace ended. `None` if its entry was
    /// not seen, or if it may have returned.
    pub(crate) fn cut_off_after(&self, end: End) -> Option<Nanos> {
        let is_cut_off = matches!(end.result, Err(Unpaired::Abandoned | Unpaired::NoEnd));
        is_cut_off.then_some(end.time.since(self.entered?))
    }

    /// Appends the call, escaped, as in `openat(dfd: CWD, filename: "/x", flags: RDONLY)`. Unless
    /// `zeros` is true, it omits zero arguments that have no symbolic name.
    pub(crate) fn write(&self, line: &mut String, zeros: bool) {
        line.push_str(&self.number.name());
        line.push('(');
        let mut is_first = true;
        for (at, name, form) in self.parameters() {
            if !zeros && self.args[at].is_some_and(|bits| form.is_blank(bits)) {
                continue;
            }
            if !std::mem::take(&mut is_first) {
                line.push_str(", ");
            }
            line.push_str(name);
            line.push_str(": ");
            match (self.text(at, form), self.args[at]) {
                (Some(text), _) => drop(write!(line, "{text}")),
                (None, Some(bits)) => form.write(line, bits),
                (None, None) => line.push('?'),
            }
        }
        line.push(')');
    }

    /// Appends ` = ` and the result: a value, `-1 EAGAIN (description)`, or `?` with a reason.
    pub(crate) fn write_result(&self, line: &mut String, end: End) {
        use Sysno::{brk, exit, exit_group, mmap, mremap, shmat};
        line.push_str(" = ");
        match (end.result, end.error(), self.number.native()) {
            (Err(_), _, Some(exit | exit_group)) => line.push('?'),
            (Err(why), ..) => drop(write!(line, "? ({why})")),
            (_, Some(code), _) => match Errno::new(code).name() {
                Some(name) if RESTARTS.contains(&code) => {
                    line.extend(["? ", name, " (Interrupted by a signal)"]);
                }
                Some(name) => line.extend(["-1 ", name, " (", error_text(code), ")"]),
                None => drop(write!(line, "-1 (error {code})")),
            },
            (Ok(value), _, Some(brk | mmap | mremap | shmat)) => {
                line.push_str(&format!("{value:#x}"));
            }
            (Ok(value), ..) => line.push_str(&value.to_string()),
        }
    }

    pub(crate) fn with_result(&self, end: End) -> String {
        let mut line = String::new();
        self.write(&mut line, false);
        self.write_result(&mut line, end);
        line
    }

    pub(crate) fn text(&self, at: usize, form: Form) -> Option<Value<'_>> {
        let text = self.text.get(at);
        matches!((form, text), (Form::Text, Value::Str(_) | Value::CutStr(_))).then_some(text)
    }

    /// The position, name and form of each argument that the kernel looks at.
    pub(crate) fn parameters(&self) -> impl Iterator<Item = (usize, &'static str, Form)> {
        let all = self.number.parameters().unwrap_or(UNNAMED);
        let used = if self.entered.is_some() { self.used() } else { 0 };
        let all = all.iter().enumerate().map(|(at, &(name, form))| (at, name, form));
        all.filter(move |(at, ..)| used >> at & 1 == 1)
    }

    /// A mask of the arguments that the kernel reads. Some flags make a call ignore arguments, and
    /// the registers for those hold junk.
    fn used(&self) -> u8 {
        const CREATES: u64 = 0x40 | 0x40_0000;
        const MREMAP_TO: u64 = 2 | 4;
        let lacks = |at: usize, bits: u64| self.args[at].is_some_and(|arg| arg & bits == 0);
        match (self.number.native(), self.args[1].map(|command| command as u32)) {
            (Some(Sysno::open), _) if lacks(1, CREATES) => 0b11,
            (Some(Sysno::openat), _) if lacks(2, CREATES) => 0b111,
            (Some(Sysno::mremap), _) if lacks(3, MREMAP_TO) => 0b1111,
            // F_GETFD, F_GETFL and the other commands that take no third argument.
            (Some(Sysno::fcntl), Some(1 | 3 | 9 | 11 | 1025 | 1032 | 1034)) => 0b11,
            // The arguments depend on the futex operation, ignoring its private and realtime flags.
            // See `FUTEX` in forms.rs for the operations' names.
            (Some(Sysno::futex), Some(op)) => match op & !0x180 {
                0 => 0b1111,
                1 => 0b111,
                3 | 11 => 0b1_1111,
                6 | 13 => 0b1011,
                7 | 8 => 0b11,
                9 => 0b10_1111,
                10 => 0b10_0111,
                _ => u8::MAX,
            },
            _ => u8::MAX,
        }
    }
}

impl End {
    #[inline]
    pub(crate) fn error(self) -> Option<i32> {
        self.result.ok().filter(|value| (-4095..0).contains(value)).map(|value| -value as i32)
    }
}

/// The C library's `strerror` text for `code`. We prefer it because users know its wording.
fn error_text(code: i32) -> &'static str {
    static TEXTS: LazyLock<Vec<String>> = LazyLock::new(|| {
        let text = |code| io::Error::from_raw_os_error(code).to_string();
        (0..=libc::EHWPOISON)
            .map(|code| text(code).replace(&format!(" (os error {code})"), ""))
            .collect()
    });
    let text = TEXTS.get(code as usize).map(String::as_str);
    text.or_else(|| Errno::new(code).description()).unwrap_or_default()
}
