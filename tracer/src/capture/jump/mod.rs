//! The sites, records and rings of the jump back end. `agent/patcher` plants the jumps.
//!
//! ```text
//! site ─ jump ─▶ trampoline ─ a ring a thread ─ collector thread ─ Decoder ─┐
//!                     │ no ring, no room or a bad pointer                   ├─ Merge ─ Stream
//! trap ───────────────┴─▶ agent ────────────────────────────────────────────┘
//! ```

pub(super) mod call_record;
pub(super) mod conflict;
pub(super) mod decode;
pub(super) mod file_sites;
pub(super) mod matcher;
pub(super) mod record;
pub(super) mod rings;
pub(super) mod sites;
pub(super) mod stack;
