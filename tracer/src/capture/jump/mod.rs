//! The sites, records and rings of the jump back end. `agent/patcher` plants the jumps.
//!
//! ```text
//! site ─ jump ─▶ trampoline ─ a ring a thread ─ collector thread ─ Decoder ─┐
//!                     │ no ring, no room or a bad pointer                   ├─ Merge ─ Stream
//! trap ───────────────┴─▶ agent ────────────────────────────────────────────┘
//! ```

pub(super) mod conflict;
pub(super) mod decode;
pub(super) mod record;
pub(super) mod rings;
pub(super) mod sites;
pub(super) mod stack;
