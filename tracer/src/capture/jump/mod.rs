//! The sites, records and rings of the jump back end. `agent/patcher` plants the jumps.
//!
//! ```text
//! site ─ jump ─▶ trampoline ─ a ring a thread ─ collector thread ─ Decoder ─┐
//!                     │ no ring, no room or a bad pointer                   ├─ Merge ─ Stream
//! trap ───────────────┴─▶ agent ────────────────────────────────────────────┘
//! ```
//!
//! - **Sites.** `sites` decides which can jump. A site with 2 to 4 free bytes takes a short jump to
//!   a relay (`agent::space::relay`): a full jump nearby, in padding or in room made by moving
//!   other code.
//! - **Hits.** The trampoline writes a `record`, and commits it with one store. For anything rare
//!   it traps. It finds its ring by a segment base on x86-64, and by its thread pointer on aarch64.
//! - **Functions.** `arch::exits` finds each `ret` that a call can reach, and tells a `switch` from
//!   a tail call by stack depth. Entries and exits record their return slot and address, by which
//!   `matcher` pairs them. If the exits are unknown, `agent::space::returns` traps the return
//!   address.
//! - **Stacks.** The trampoline sends what differs from its last snapshot, and `stack` walks the
//!   reader's copy.
//! - **Planting** happens only in code that no thread runs: after `exec`, as a library is mapped,
//!   or with all threads stopped.
//! - **Signals.** Before the commit, the thread goes back to its site. After it, the thread is
//!   single-stepped out.
//! - **Detaching** puts a trap on each jump, waits for every processor, and then restores the code.
//!
//! On x86-64 a jump never covers a marker's one-byte nop, nor runs on past a function's first
//! instruction: most kernels put a uprobe over whatever is there, and go on behind that
//! instruction. Nor are a jump's bytes ever chosen so that they are also instructions or traps.

pub(super) mod call_record;
pub(super) mod conflict;
pub(super) mod decode;
pub(super) mod file_sites;
pub(super) mod matcher;
pub(super) mod record;
pub(super) mod rings;
pub(super) mod sites;
pub(super) mod stack;
