//! The instructions that a jump replaces.

use std::ops::{Range, RangeInclusive};

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};

use super::call;
use super::lead_in::LeadIn;
use super::sections::Sections;
use super::trampoline::Trampoline;
use crate::arch::function::Footprint;
use crate::arch::operand::Operand;
use crate::arch::trampoline::RelayBytes;

/// The length of a `jmp rel32`.
pub(crate) const JUMP_LENGTH: usize = 5;
pub(super) const SHORT_JUMP_LENGTH: usize = 2;
const JUMP_OPCODE: u8 = 0xe9;
const SHORT_JUMP_OPCODE: u8 = 0xeb;
const CALL_OPCODE: u8 = 0xe8;

const CALL: &str = "a call follows its nop, and is indirect or cannot stand in for the marker";
const UNMOVABLE: &str = "an instruction after its nop cannot be moved";
const TOO_SHORT: &str = "its code ends fewer than 5 bytes after its nop";

/// The code that a jump covers at one site. Addresses are link-time addresses. A site is a marker's
/// nop, the first instruction of a function, or a `ret`.
///
/// The trampoline runs the moved instructions from before the site, records the hit, then runs the
/// rest. If `start` is after the site, the code between them runs in place before the hit is
/// recorded.
///
/// A window never covers a site's short nop. If another tracer puts a uprobe on that nop, the
/// kernel resumes just after it, and that address must not be in the middle of our jump.
#[derive(Clone, Debug)]
pub(crate) struct Window {
    pub(crate) site: u64,
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(super) resume_at: u64,
    /// The instruction addresses inside the window. No thread may be at one as the jump is written.
    pub(crate) boundaries: Vec<u64>,
    /// The instructions that the window covers, except nops. The trampoline runs copies of them.
    pub(super) moved: Vec<Instruction>,
    /// Whether the window is a call, redirected to the trampoline, which then jumps to the callee.
    pub(crate) is_call: bool,
    /// How many bytes the stack has grown between the site and the trampoline.
    pub(crate) pushed: i32,
    /// Where the site's frame pointer was saved, as an offset from the stack pointer at the site.
    /// It is `None` if the frame pointer has not changed since the site.
    pub(crate) saved_frame_pointer: Option<i32>,
    /// The address of a `ret` that this window also covers. That `ret`'s trampoline runs next.
    pub(crate) then: Option<u64>,
    pub(super) jump_length: usize,
    pub(super) relay: Option<Relay>,
}

/// Nearby spare bytes that hold the long jump, when a site has room only for a short jump.
#[derive(Clone, Debug)]
pub(super) struct Relay {
    /// The address range that is overwritten: padding, or the `displaced` instructions.
    pub(super) code: Range<u64>,
    pub(super) jump_at: u64,
    /// The instructions moved to make room. A jump at the start of `code` leads to their copies.
    pub(super) displaced: Vec<Instruction>,
}

impl Window {
    fn empty(site: u64, start: u64) -> Self {
        Self {
            site,
            start,
            end: start,
            resume_at: start,
            boundaries: Vec::new(),
            moved: Vec::new(),
            is_call: false,
            pushed: 0,
            saved_frame_pointer: None,
            then: None,
            jump_length: JUMP_LENGTH,
            relay: None,
        }
    }

    /// Adds whole instructions until the window reaches `end`. `code` starts at `self.end`.
    fn extend(mut self, code: &[u8], end: u64) -> Result<Self, &'static str> {
        let mut decoder = Decoder::with_ip(64, code, self.end, DecoderOptions::NONE);
        let mut has_left = false;
        while self.end < end {
            let instruction = decoder.decode();
            if self.end != self.extent().start {
                self.boundaries.push(self.end);
            }
            self.end = instruction.next_ip();
            match instruction.mnemonic() {
                Mnemonic::Nop => {}
                // After a return or a jump, only padding may be written over.
                Mnemonic::Int3 if has_left => {}
                _ if has_left => return Err(TOO_SHORT),
                _ => {
                    has_left = check_movable(&instruction)?;
                    self.moved.push(instruction);
                }
            }
        }
        // Cover only the padding that the jump needs, so that another jump can use the rest.
        if has_left && let Some(last) = self.moved.last() {
            self.end = end.max(last.next_ip());
        }
        Ok(Self { resume_at: self.end, ..self })
    }

    /// The shortest window that starts with the instructions in `code`, and has room for the jump.
    pub(super) fn covering(
        sections: &Sections<'_>,
        site: u64,
        code: RangeInclusive<u64>,
        jump_length: usize,
    ) -> Result<Self, &'static str> {
        let (start, last) = code.into_inner();
        let in_place = sections.instructions(&(site..start));
        let boundaries = in_place.skip(1).map(|it| it.ip()).collect();
        let end = (start + jump_length as u64).max(last + 1);
        Self { boundaries, jump_length, ..Self::empty(site, start) }
            .extend(sections.bytes_from(start), end)
    }

    /// The window for the entry of the function at `site`. Its jump goes at the instruction
    /// `first`, and the instructions before that (`lead_in`) run in place.
    pub(super) fn at_entry(
        sections: &Sections<'_>,
        site: u64,
        first: &Instruction,
        lead_in: LeadIn,
        jump_length: usize,
    ) -> Option<Self> {
        let start = first.ip();
        let mut window = if call::can_redirect(first) {
            let lead_in = sections.instructions(&(site..start));
            let boundaries = lead_in.map(|it| it.next_ip()).collect();
            Self { boundaries, ..Self::redirecting(site, first) }
        } else {
            Self::covering(sections, site, start..=start, jump_length).ok()?
        };
        window.pushed = window.pushed.checked_add(lead_in.pushed)?;
        window.saved_frame_pointer = lead_in.saved_frame_pointer();
        Some(window)
    }

    fn redirecting(site: u64, call: &Instruction) -> Self {
        Self {
            end: call.next_ip(),
            resume_at: call.near_branch64(),
            is_call: true,
            pushed: call::PUSHED,
            ..Self::empty(site, call.ip())
        }
    }

    /// Moves the final `ret` into a new window, whose trampoline runs right after this window's.
    pub(super) fn split_off_return(&mut self) -> Option<Self> {
        let last = self.moved.pop()?;
        self.then = Some(last.ip());
        self.resume_at = last.ip();
        Some(Self { moved: vec![last], ..Self::empty(last.ip(), last.ip()) })
    }

    /// Builds the window that follows the site's nop. If the nop is long enough for a jump, the
    /// window starts at the nop instead. `code` starts with the nop, which is `nop` bytes long.
    pub(super) fn after(code: &[u8], site: u64, nop: u64) -> Result<Self, &'static str> {
        let start = if nop < JUMP_LENGTH as u64 { site + nop } else { site };
        Self::empty(site, start).extend(
            code.get((start - site) as usize..).unwrap_or_default(),
            start + JUMP_LENGTH as u64,
        )
    }

    /// A window that redirects the call just after the site's short nop, if that is possible.
    pub(super) fn at_call(code: &[u8], site: u64, nop: u64, operands: &[&Operand]) -> Option<Self> {
        if nop >= JUMP_LENGTH as u64 {
            return None;
        }
        let call = call::find(code.get(nop as usize..)?, site + nop, operands)?;
        Some(Self::redirecting(site, &call))
    }

    /// The window that ends at the site. `all` holds the addresses of the function's instructions,
    /// and `code_from` returns the code that starts at an address.
    pub(super) fn before<'a>(
        all: &[u64],
        code_from: impl Fn(u64) -> &'a [u8],
        site: u64,
        nop: u64,
    ) -> Option<Self> {
        let first = all.partition_point(|&it| it + JUMP_LENGTH as u64 <= site).checked_sub(1)?;
        // Never cover a function's first instruction, since other tracers may probe it.
        let start = (first > 0).then_some(all[first])?;
        let code = code_from(start).get(..(site - start) as usize)?;
        let mut moved: Vec<Instruction> =
            Decoder::with_ip(64, code, start, DecoderOptions::NONE).into_iter().collect();
        // Refuse a site after padding: it is likely a branch target, and a branch skips our jump.
        if moved.last()?.mnemonic() == Mnemonic::Nop {
            return None;
        }
        let boundaries = moved.iter().map(Instruction::next_ip).collect();
        moved.retain(|instruction| instruction.mnemonic() != Mnemonic::Nop);
        let falls_through = moved.iter().all(|instruction| check_movable(instruction) == Ok(false));
        let resume_at = site + nop;
        let window = Self { end: site, resume_at, boundaries, moved, ..Self::empty(site, start) };
        falls_through.then_some(window)
    }

    pub(crate) fn going_on_at(&self, address: u64) -> Self {
        Self { resume_at: address, ..self.clone() }
    }

    pub(crate) fn is_before_site(&self) -> bool {
        self.start < self.site
    }

    /// Whether a jump is written here. A `ret` that shares the entry's jump has none of its own.
    pub(crate) fn has_jump(&self) -> bool {
        self.start < self.end
    }

    /// The window's address range, extended back to the site if the jump starts after it.
    pub(super) fn extent(&self) -> Range<u64> {
        self.start.min(self.site)..self.end
    }

    /// The addresses that nothing may branch to. Such a branch would land inside the jump, or
    /// record a hit without passing the site.
    pub(super) fn closed(&self) -> Range<u64> {
        self.extent().start + 1..self.end
    }

    /// Whether `instruction` branches forward to a site inside this window. If so, its copy must
    /// branch to the code that records the hit. An example is `jb 1f; mov %cl, (%rdi); 1: ret`.
    pub(super) fn redirects(&self, instruction: &Instruction) -> bool {
        instruction.ip() < self.site
            && self.site < self.end
            && instruction.near_branch_target() == self.site
    }

    pub(super) fn needs_relay(&self) -> bool {
        self.jump_length == SHORT_JUMP_LENGTH
    }

    pub(super) fn set_relay(&mut self, relay: Relay) {
        self.boundaries.extend(relay.displaced.iter().skip(1).map(Instruction::ip));
        self.relay = Some(relay);
    }

    pub(crate) fn relay_code(&self) -> Range<u64> {
        self.relay.as_ref().map_or(0..0, |relay| relay.code.clone())
    }

    pub(crate) fn footprint(&self) -> Footprint {
        let is_padding = self.relay.as_ref().is_some_and(|relay| relay.displaced.is_empty());
        let (padding, displaced) =
            if is_padding { (self.relay_code(), 0..0) } else { (0..0, self.relay_code()) };
        Footprint { window: self.extent(), padding, displaced }
    }

    /// Encodes the jump (or call) from `from` to `to`, or the short jump to the relay if there is
    /// one. Returns `None` if the target is out of range.
    pub(crate) fn jump(&self, from: u64, to: u64) -> Option<Vec<u8>> {
        if let Some(relay) = &self.relay {
            let distance = relay.jump_at.wrapping_sub(self.start + SHORT_JUMP_LENGTH as u64);
            let distance = i8::try_from(distance.cast_signed()).ok()?;
            return Some(vec![SHORT_JUMP_OPCODE, distance.cast_unsigned()]);
        }
        long_branch(if self.is_call { CALL_OPCODE } else { JUMP_OPCODE }, from, to)
    }

    pub(crate) fn relay_bytes(&self, bias: u64, trampoline: &Trampoline) -> Option<RelayBytes> {
        let relay = self.relay.as_ref()?;
        let [start, jump_at] = [relay.code.start, relay.jump_at].map(|it| it.wrapping_add(bias));
        let mut bytes = Vec::new();
        if !relay.displaced.is_empty() {
            bytes = long_branch(JUMP_OPCODE, start, trampoline.displaced)?;
        }
        bytes.extend(long_branch(JUMP_OPCODE, jump_at, trampoline.entry)?);
        Some(RelayBytes { start, jump_at, bytes })
    }
}

fn long_branch(opcode: u8, from: u64, to: u64) -> Option<Vec<u8>> {
    let distance = to.wrapping_sub(from + JUMP_LENGTH as u64).cast_signed();
    let [a, b, c, d] = i32::try_from(distance).ok()?.to_le_bytes();
    Some(vec![opcode, a, b, c, d])
}

pub(super) fn always_leaves(instruction: &Instruction) -> bool {
    matches!(
        instruction.flow_control(),
        FlowControl::UnconditionalBranch | FlowControl::IndirectBranch | FlowControl::Return
    )
}

/// Fails if the instruction cannot be moved. Otherwise returns true if it never falls through.
pub(super) fn check_movable(instruction: &Instruction) -> Result<bool, &'static str> {
    // We single-step the copies when a signal arrives, so `pushf` would see the trap flag and `rep`
    // would take many steps. `endbr64` must stay, as it marks an indirect branch's target.
    let is_unfit = instruction.is_string_instruction()
        || instruction.is_loop()
        || instruction.is_loopcc()
        || instruction.is_jcx_short()
        || instruction.is_privileged()
        || matches!(
            instruction.mnemonic(),
            Mnemonic::Pushf
                | Mnemonic::Pushfq
                | Mnemonic::Popf
                | Mnemonic::Popfq
                | Mnemonic::Endbr64
        );
    match instruction.flow_control() {
        _ if instruction.mnemonic() == Mnemonic::Call => Err(CALL),
        _ if is_unfit => Err(UNMOVABLE),
        FlowControl::Next | FlowControl::ConditionalBranch => Ok(false),
        _ if always_leaves(instruction) => Ok(true),
        _ => Err(UNMOVABLE),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::x86_64::code::nop_length;

    fn window(code: &[u8]) -> Result<(u64, u64, Vec<u64>, usize), &'static str> {
        Window::after(code, 100, nop_length(code).unwrap())
            .map(|it| (it.start, it.end, it.boundaries, it.moved.len()))
    }

    #[test]
    fn a_window_takes_whole_instructions_and_padding() {
        // nop; push %rbx; mov $1, %eax
        assert_eq!(window(&[0x90, 0x53, 0xb8, 1, 0, 0, 0]), Ok((101, 107, vec![101, 102], 2)));
        // nop; ret; nopl 0(%rax)
        assert_eq!(window(&[0x90, 0xc3, 0x0f, 0x1f, 0x40, 0]), Ok((101, 106, vec![101, 102], 1)));
        assert_eq!(window(&[0x0f, 0x1f, 0x44, 0, 0, 0xe8]), Ok((100, 105, vec![], 0)));
        let long = [0x90, 0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0, 0xe8];
        assert_eq!(window(&long), Ok((101, 111, vec![101], 0)));
    }

    #[test]
    fn a_window_before_the_site_spares_calls_and_the_functions_entry() {
        let before = |code: &'static [u8]| {
            let all = Decoder::with_ip(64, code, 100, DecoderOptions::NONE).into_iter();
            let all: Vec<u64> = all.map(|it| it.ip()).collect();
            let site = 99 + code.len() as u64;
            Window::before(&all, |at| &code[at as usize - 100..], site, 1)
                .map(|it| (it.start, it.boundaries))
        };
        // push %rbp; mov %rsp, %rbp; mov %edi, %eax; nop
        assert_eq!(
            before(&[0x55, 0x48, 0x89, 0xe5, 0x89, 0xf8, 0x90]),
            Some((101, vec![104, 106]))
        );
        assert_eq!(before(&[0x48, 0x89, 0xe5, 0x89, 0xf8, 0x90]), None);
        assert_eq!(before(&[0x55, 0xe8, 0, 0, 0, 0, 0x90]), None);
    }

    #[test]
    fn calls_system_calls_and_the_next_function_are_left_alone() {
        assert_eq!(window(&[0x90, 0x53, 0xff, 0xd0, 0x90]), Err(CALL));
        assert_eq!(window(&[0x90, 0x0f, 0x05, 0x90, 0x90]), Err(UNMOVABLE));
        assert_eq!(window(&[0x90, 0x5d, 0xc3, 0x55, 0x53]), Err(TOO_SHORT));
        assert_eq!(window(&[0x90, 0x53]), Err(UNMOVABLE), "the file ends");
    }
}
