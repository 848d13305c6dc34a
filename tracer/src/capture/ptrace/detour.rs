//! Gets a thread past a breakpoint without taking it out, so that no other thread slips by.
//!
//! A nop is skipped. Any other instruction is copied to a page that we map into the target, with a
//! jump back behind it. Such a detour needs no tracer, so a thread may be in one when we detach.

use iced_x86::{Code, Decoder, DecoderOptions, Mnemonic, OpKind};

use super::engine::Backlog;
use super::inject::Injector;
use super::memory::PAGE;
use super::space::Space;
use crate::sys::procfs::{self, Region};
use crate::sys::ptrace::Tracee;

const SLOT: u64 = 64;
const AREA: u64 = 16 * PAGE;

/// A detour this close to its instruction can name whatever that names relative to `%rip`.
const NEAR: u64 = 1 << 30;

/// The areas that we mapped: the start of each, and the address that each of its slots stands for.
#[derive(Clone, Default)]
pub(super) struct Detours(Vec<(u64, Vec<u64>)>);

impl Detours {
    /// The instruction whose copy starts at `address`.
    pub(super) fn origin(&self, address: u64) -> Option<u64> {
        self.0.iter().find_map(|(start, origins)| {
            let within = address.checked_sub(*start).filter(|within| within % SLOT == 0)?;
            origins.get((within / SLOT) as usize).copied()
        })
    }

    fn take_slot(&mut self, origin: u64) -> Option<u64> {
        let (start, origins) = self.0.iter_mut().find(|(start, origins)| {
            start.abs_diff(origin) < NEAR && (origins.len() as u64) < AREA / SLOT
        })?;
        origins.push(origin);
        Some(*start + (origins.len() as u64 - 1) * SLOT)
    }
}

/// Builds the decoder's tables, which would otherwise stall the target at its first hit.
pub(super) fn prepare_decoder() {
    let _ = Decoder::new(64, &[], DecoderOptions::NONE);
}

/// Works out where to go on from the breakpoint at `address`, where `tracee` is stopped.
pub(super) fn onward(
    address: u64,
    tracee: Tracee,
    space: &mut Space,
    backlog: &mut Backlog,
) -> Option<u64> {
    let mut buffer = [0; 16];
    let code = space.instruction(address, &mut buffer);
    // Markers and the loader's hook need no decoder, whose tables take a while to build.
    let skipped = match code {
        // One `ret` is as good as another, and spares the target a mapping.
        [0xc3, ..] => return space.find_code(&[0xc3]),
        [0x90, ..] => 1,
        [0x66, 0x90, ..] => 2,
        // endbr64
        [0xf3, 0x0f, 0x1e, 0xfa, ..] => 4,
        [0x0f, 0x1f, 0x44, _, _, ..] => 5,
        [0x66, 0x2e, 0x0f, 0x1f, 0x84, _, _, _, _, _, ..] => 10,
        _ => 0,
    };
    if skipped > 0 {
        return Some(address + skipped);
    }
    space.changes += 1;
    let slot = space.detours.take_slot(address).or_else(|| {
        let start = map_area(address, tracee, space, backlog)?;
        space.detours.0.push((start, Vec::new()));
        space.detours.take_slot(address)
    })?;
    space.memory.poke(slot, &relocate(code, address, slot)?).then_some(slot)
}

fn map_area(near: u64, tracee: Tracee, space: &Space, backlog: &mut Backlog) -> Option<u64> {
    let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as u64;
    let access = (libc::PROT_READ | libc::PROT_EXEC) as u64;
    // Only a hint. If another thread takes that place first, the kernel picks one near the libraries.
    let hint = free_place(&procfs::regions(tracee.0).ok()?, near)?;
    let args = [hint, AREA, access, flags, u64::MAX, 0];
    Injector { tracee, space, backlog }.call(libc::SYS_mmap, args)
}

/// The nearest place just below a mapping. The heap grows into those above, and the stack below.
fn free_place(regions: &[Region], near: u64) -> Option<u64> {
    let floors = [AREA].into_iter().chain(regions.iter().map(|region| region.end.0));
    let places = floors.zip(regions).filter_map(|(floor, above)| {
        let start = above.start.0.checked_sub(AREA)?;
        (start >= floor && above.path != *"[stack]" && above.path != *"[heap]").then_some(start)
    });
    places.min_by_key(|start| start.abs_diff(near))
}

/// `jmp *0(%rip)`, and the address that it reads.
fn jump(to: u64) -> Vec<u8> {
    [&[0xff, 0x25, 0, 0, 0, 0], &to.to_le_bytes()[..]].concat()
}

/// Code to run at `slot` that does what the first instruction of `code` does at `address`.
fn relocate(code: &[u8], address: u64, slot: u64) -> Option<Vec<u8>> {
    let mut decoder = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
    let instruction = decoder.decode();
    let (parts, next) = (decoder.get_constant_offsets(&instruction), instruction.next_ip());
    let mut copy = code.get(..instruction.len()).filter(|_| !instruction.is_invalid())?.to_vec();
    if instruction.is_ip_rel_memory_operand() {
        let distance = instruction.ip_rel_memory_address().wrapping_sub(slot + copy.len() as u64);
        let distance = i32::try_from(distance.cast_signed()).ok()?;
        copy[parts.displacement_offset()..][..4].copy_from_slice(&distance.to_le_bytes());
    }
    // A call must leave the true return address, or exceptions could not find their way up.
    Some(match instruction.code() {
        Code::Call_rel32_64 => {
            // push 14(%rip), which lies behind the jump.
            let push = vec![0xff, 0x35, 14, 0, 0, 0];
            [push, jump(instruction.near_branch64()), next.to_le_bytes().to_vec()].concat()
        }
        Code::Call_rm64 => {
            // `push` is `call` with one more bit in the byte after the opcode; no prefix is 0xff.
            let opcode = copy.iter().position(|&byte| byte == 0xff)?;
            copy[opcode + 1] |= 0x20;
            let next = next.to_le_bytes();
            // push (%rsp); movl $LOW, 8(%rsp); movl $HIGH, 12(%rsp); ret
            let (low, high) = ([0xc7, 0x44, 0x24, 8], [0xc7, 0x44, 0x24, 12]);
            [&copy, &[0xff, 0x34, 0x24][..], &low, &next[..4], &high, &next[4..], &[0xc3]].concat()
        }
        _ if instruction.mnemonic() == Mnemonic::Call => return None,
        _ if instruction.op0_kind() == OpKind::NearBranch64 => {
            // Taken, the branch hops over the jump back, onto a jump to its own target.
            let back = jump(next);
            let distance = &mut copy[parts.immediate_offset()..][..parts.immediate_size()];
            distance.fill(0);
            *distance.first_mut()? = back.len() as u8;
            [copy, back, jump(instruction.near_branch64())].concat()
        }
        _ => [copy, jump(next)].concat(),
    })
}
