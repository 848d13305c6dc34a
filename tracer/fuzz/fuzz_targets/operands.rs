//! The operands of one note, in a file that is otherwise sound.

#![no_main]

const TEMPLATE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/template"));
const ROOM: usize = 256;

static PLACE: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| {
    TEMPLATE.windows(ROOM).position(|bytes| bytes == [b'?'; ROOM]).expect("the template has room")
});

libfuzzer_sys::fuzz_target!(|operands: &[u8]| {
    let mut file = TEMPLATE.to_vec();
    let padded = operands.iter().copied().chain(std::iter::repeat(0));
    for (old, new) in file[*PLACE..][..ROOM].iter_mut().zip(padded) {
        *old = new;
    }
    // A bad operand is unreadable, and never takes the site with it.
    assert_eq!(sdt_fuzz::list(&file).expect("the file is sound").sites().len(), 1);
});
