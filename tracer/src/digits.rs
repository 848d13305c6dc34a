//! Appends numbers to a line, for output with a line an event, where `write!` is too slow.

/// As `{number}`.
#[inline]
pub(crate) fn decimal(line: &mut String, number: impl itoa::Integer) {
    line.push_str(itoa::Buffer::new().format(number));
}

/// As `{number:#x}`.
#[inline]
pub(crate) fn hex(line: &mut String, number: u64) {
    let digit = |at: u32| char::from(b"0123456789abcdef"[(number >> (4 * at)) as usize & 15]);
    line.push_str("0x");
    line.extend((0..=number.max(1).ilog2() / 4).rev().map(digit));
}

/// A count of thousandths as `12.345`, with spaces to give the whole part `width` places.
#[inline]
pub(crate) fn thousandths(line: &mut String, count: u64, width: u32) {
    let whole = count / 1000;
    line.extend((whole.max(1).ilog10() + 1..width).map(|_| ' '));
    decimal(line, whole);
    line.push('.');
    line.extend([100, 10, 1].map(|unit: u64| char::from(b'0' + (count / unit % 10) as u8)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_of_number_reads_as_std_writes_it() {
        let powers = (0..64).map(|bit| 1 << bit).chain((0..20).map(|power| 10_u64.pow(power)));
        for n in powers.flat_map(|n| [n - 1, n, n + 0xabc]).chain([u64::MAX]) {
            let mut line = String::new();
            hex(&mut line, n);
            thousandths(&mut line, n, 6);
            thousandths(&mut line, n, 0);
            let whole = n / 1000;
            let part = n % 1000;
            assert_eq!(line, format!("{n:#x}{whole:6}.{part:03}{whole}.{part:03}"));
        }
    }
}
