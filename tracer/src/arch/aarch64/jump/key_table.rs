//! The table in which a thread finds its ring, by its thread pointer.
//!
//! aarch64 has no spare per-thread register to point to the ring. So each address space gets a hash
//! table with linear probing, which only the agent writes. An entry is two words: a thread pointer,
//! and the address of that thread's ring state (its slot).

pub(crate) const ENTRY_SIZE: u64 = 16;
/// The table's size in bytes. Keys hash into the first half, so a search never has to wrap.
pub(crate) const SIZE: u64 = 2 * (ENTRY_SIZE << HASH_BITS);
/// The key of an entry that was never used. A search stops there.
pub(crate) const EMPTY: u64 = 0;
/// The key of a deleted entry (a tombstone). A search continues past it.
pub(crate) const REMOVED: u64 = 1;

pub(super) const HASH_BITS: u32 = 12;
pub(super) const INDEX_BITS: u32 = HASH_BITS + 1;
/// The number of low bits of a thread pointer that form its key. A trampoline has only two
/// registers for the search, so it packs the table index into the key's unused high bits.
pub(super) const KEY_BITS: u32 = u64::BITS - INDEX_BITS;
pub(super) const HASH_FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;

/// A thread pointer's key, which is its low bits. Pointers with the same key are treated as equal.
pub(crate) fn key(pointer: u64) -> u64 {
    pointer & ((1 << KEY_BITS) - 1)
}

/// The addresses of the entries that a search for `key` may visit. The table's last entry is left
/// out, so that it stays empty and ends every search.
pub(crate) fn entries(table: u64, key: u64) -> impl Iterator<Item = u64> {
    let first = key.wrapping_mul(HASH_FACTOR) >> (u64::BITS - HASH_BITS);
    (table + first * ENTRY_SIZE..table + SIZE - ENTRY_SIZE).step_by(ENTRY_SIZE as usize)
}
