//! The jump back end: a fast path of the ptrace engine, whose part of it is in `ptrace/jumps`.
//!
//! ```text
//! site ─ jump ─▶ trampoline ─ a ring a thread ─ collector thread ─ Decoder ─┐
//!                     │ no ring, no room or a bad pointer                   ├─ Merge ─ Stream
//! trap ───────────────┴─▶ agent ────────────────────────────────────────────┘
//! ```

mod decode;
pub(super) mod record;
pub(super) mod rings;
mod session;
pub(super) mod sites;

pub(super) use session::JumpBackend;
