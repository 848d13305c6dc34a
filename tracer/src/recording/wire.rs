//! Varints and length-prefixed bytes.

pub(super) trait Put {
    fn number(&mut self, n: u64);
    fn bytes(&mut self, bytes: &[u8]);

    /// Appends `n - last` as a zigzag varint, and sets `last` to `n`.
    #[inline]
    fn delta(&mut self, n: u64, last: &mut u64) {
        let difference = n.wrapping_sub(std::mem::replace(last, n)).cast_signed();
        self.number(((difference << 1) ^ (difference >> 63)).cast_unsigned());
    }
}

impl Put for Vec<u8> {
    #[inline]
    fn number(&mut self, mut n: u64) {
        while n >= 0x80 {
            self.push(n as u8 | 0x80);
            n >>= 7;
        }
        self.push(n as u8);
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.number(bytes.len() as u64);
        self.extend_from_slice(bytes);
    }
}

/// A cursor over a block. Each method returns `None` if the bytes run out or are malformed.
pub(super) struct Take<'a>(pub(super) &'a [u8]);

impl<'a> Take<'a> {
    #[inline(always)]
    pub(super) fn number(&mut self) -> Option<u64> {
        let mut n: u64 = 0;
        let mut shift: u32 = 0;
        loop {
            let (&byte, rest) = self.0.split_first()?;
            self.0 = rest;
            n |= u64::from(byte & 0x7f).checked_shl(shift)?;
            if byte < 0x80 {
                return Some(n);
            }
            shift += 7;
        }
    }

    pub(super) fn small(&mut self) -> Option<u32> {
        self.number()?.try_into().ok()
    }

    pub(super) fn count(&mut self, limit: usize) -> Option<usize> {
        usize::try_from(self.number()?).ok().filter(|&count| count <= limit)
    }

    #[inline(always)]
    pub(super) fn delta(&mut self, last: &mut u64) -> Option<u64> {
        let zigzag = self.number()?;
        *last = last.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg());
        Some(*last)
    }

    pub(super) fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.count(usize::MAX)?;
        self.0.split_off(..length)
    }

    pub(super) fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }
}
