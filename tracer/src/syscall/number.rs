//! Maps system call numbers to calls. The mapping depends on the ABI.

use std::borrow::Cow;
use std::sync::LazyLock;

use syscalls::x86_64::Sysno;

use super::abi::{AARCH64, ARM, I386, X86_64};
use super::forms::Form;
use super::table;

/// `__X32_SYSCALL_BIT`, which is set in the number of every x32 call.
const X32: i32 = 0x4000_0000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Number {
    pub(crate) arch: u32,
    pub(crate) id: i32,
}

impl Number {
    pub(super) fn all_named() -> impl Iterator<Item = Self> {
        let ids = |arch| (0..=Sysno::last().id()).map(move |id| Self { arch, id });
        let all = [X86_64, I386, AARCH64, ARM].into_iter().flat_map(ids);
        all.filter(|number| number.bare_name().is_some())
    }

    pub(super) fn is_narrow(self) -> bool {
        matches!(self.arch, I386 | ARM)
    }

    /// The equivalent x86-64 call. For a 32-bit call, the arguments may differ.
    #[inline]
    pub(super) fn as_native(self) -> Option<Sysno> {
        if self.is_narrow() {
            return self.bare_name()?.trim_end_matches("_time64").parse().ok();
        }
        self.native()
    }

    /// Maps an x86-64 or aarch64 call to the x86-64 call with the same name. `None` for other ABIs.
    #[inline]
    pub(super) fn native(self) -> Option<Sysno> {
        static FROM_AARCH64: LazyLock<Vec<Option<Sysno>>> = LazyLock::new(|| {
            let call = |id: usize| match syscalls::aarch64::Sysno::new(id)?.name() {
                "fstatat" => Some(Sysno::newfstatat),
                "sync_file_range2" => Some(Sysno::sync_file_range),
                name => name.parse().ok(),
            };
            (0..=Sysno::last().id() as usize).map(call).collect()
        });
        let id = usize::try_from(self.id).ok()?;
        match self.arch {
            X86_64 => Sysno::new(id),
            AARCH64 => *FROM_AARCH64.get(id)?,
            _ => None,
        }
    }

    /// The name and display format of each argument. `None` if the call is not in `table.rs`.
    #[inline]
    pub(super) fn parameters(self) -> Option<&'static [(&'static str, Form)]> {
        let call = self.native()?;
        let own = if self.arch == AARCH64 { table::on_aarch64(call) } else { None };
        own.or_else(|| table::parameters(call))
    }

    /// A bitmask of the arguments that point to strings. Bit 0 is the first argument.
    #[inline]
    pub(crate) fn text_args(self) -> u8 {
        let forms = self.parameters().unwrap_or_default().iter().rev();
        forms.fold(0, |mask, (_, form)| mask << 1 | u8::from(matches!(form, Form::Text)))
    }

    /// The call's name, without a prefix such as `i386:`.
    pub(super) fn bare_name(self) -> Option<&'static str> {
        let id = usize::try_from(self.id).ok()?;
        let name = match self.arch {
            I386 => syscalls::x86::Sysno::new(id)?.name(),
            ARM => syscalls::arm::Sysno::new(id)?.name(),
            _ => self.native()?.name(),
        };
        Some(name.trim_start_matches("r#"))
    }

    /// The name to show: `read`, `i386:read` in a 32-bit ABI, or `syscall_999` if it is unknown.
    pub(crate) fn name(self) -> Cow<'static, str> {
        let id = self.id;
        let name = self.bare_name().map_or_else(|| format!("syscall_{id}").into(), Cow::from);
        match self.arch {
            X86_64 if id & !0xfff == X32 => format!("x32:syscall_{}", id & !X32).into(),
            X86_64 | AARCH64 => name,
            I386 => format!("i386:{name}").into(),
            ARM => format!("arm:{name}").into(),
            arch => format!("arch_{arch:x}:{name}").into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_calls_of_aarch64_have_their_names() {
        let name = |arch, id| Number { arch, id }.name();
        let names = [56, 63, 79, 84, 220, 221, 435, 999].map(|id| name(AARCH64, id)).join(" ");
        assert_eq!(names, "openat read newfstatat sync_file_range clone execve clone3 syscall_999");
        assert_eq!(name(ARM, 3), "arm:read");
        let unnamed = (0..=243)
            .chain(260..=294)
            .filter(|&id| Number { arch: AARCH64, id }.native().is_none());
        assert_eq!(unnamed.collect::<Vec<_>>(), [] as [i32; 0]);
    }
}
