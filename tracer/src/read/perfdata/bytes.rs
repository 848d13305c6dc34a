//! Little-endian reads from a byte slice. A read past its end returns `None`.

#[derive(Clone, Copy, Debug)]
pub(super) struct Bytes<'a>(pub(super) &'a [u8]);

impl<'a> Bytes<'a> {
    pub(super) fn take(&mut self, length: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(length).ok()?)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*first)
    }

    pub(super) fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    pub(super) fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub(super) fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    pub(super) fn c_string(&mut self) -> Option<&'a [u8]> {
        let text = until_nul(self.0);
        self.take(text.len() as u64 + 1).map(|_| text)
    }

    pub(super) fn sized(&mut self) -> Option<&'a [u8]> {
        self.u64().and_then(|length| self.take(length))
    }
}

pub(super) fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Bytes(bytes.get(offset..offset.checked_add(8)?)?).u64()
}

pub(crate) fn number_at(bytes: &[u8], offset: usize, size: usize) -> Option<u64> {
    let mut rest = Bytes(bytes.get(offset..)?);
    match size {
        8 => rest.u64(),
        4 => rest.u32().map(u64::from),
        2 => rest.u16().map(u64::from),
        _ => rest.0.first().copied().map(u64::from),
    }
}

pub(crate) fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len())]
}

pub(super) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(until_nul(bytes)).into_owned()
}
