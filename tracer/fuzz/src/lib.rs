//! What the fuzz targets share. They use only the public API, so each input is a file in memory.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::os::fd::AsRawFd;

use nix::sys::memfd::{MFdFlags, memfd_create};
use sdt_tracer::{Context, ElfFile, Error, Event, Recorder, Sink};

fn with_file<T>(bytes: &[u8], action: impl FnOnce(&str) -> T) -> T {
    let mut file = File::from(memfd_create("input", MFdFlags::MFD_CLOEXEC).expect("memfd"));
    file.write_all(bytes).expect("memory for the input");
    action(&format!("/proc/self/fd/{}", file.as_raw_fd()))
}

/// Asserts that a terminal would act on nothing in `text`.
fn assert_inert(text: &str) {
    assert!(!text.contains(char::is_control), "{text:?}");
}

/// Asserts that the message names a cause, and is safe to print.
pub fn check_error(error: &Error) {
    assert!(!error.cause().is_empty());
    assert_inert(&error.to_string().replacen("\n  help: ", " ", 1));
}

/// Lists `bytes` as an ELF file. A site that may be armed must lie inside the file.
pub fn list(bytes: &[u8]) -> Result<ElfFile, Error> {
    let file = with_file(bytes, |path| ElfFile::open(path)).inspect_err(check_error)?;
    for site in file.markers().iter().flat_map(|marker| &marker.sites) {
        if site.fault.is_none() {
            assert!(site.file_offset.is_some_and(|offset| offset.0 < bytes.len() as u64));
        }
        for arg in &site.args {
            assert!(!(arg.suits_stock_perf() && arg.unreadable().is_some()), "{arg:?}");
        }
    }
    Ok(file)
}

/// Adds all that a user can see of `event` to `digest`.
fn absorb(digest: &mut DefaultHasher, cx: &Context, event: &Event) {
    (event.time, event.pid, event.tid, event.cpu, &event.stack, cx.comm(event.tid)).hash(digest);
    match event.kind() {
        Some(kind) => cx.kind(kind).name.hash(digest),
        None => format!("{:?}", event.what).hash(digest),
    }
    for value in event.args.iter() {
        assert_inert(&value.to_string());
        serde_json::to_string(&value).expect("every value has a JSON form").hash(digest);
    }
}

/// Reads `bytes` as events. Whatever is read must come back the same from a recording of it.
pub fn read(bytes: &[u8]) {
    let mut recorder = Recorder::new(Vec::new()).expect("a vector takes the header");
    let mut first = DefaultHasher::new();
    let mut second = DefaultHasher::new();
    let result = with_file(bytes, |path| {
        sdt_tracer::read(path, &mut |cx: &Context, event: &Event| {
            absorb(&mut first, cx, event);
            recorder.event(cx, event)
        })
    });
    let recorded = result.and_then(|cx| Ok((recorder.finish(&cx)?, cx)));
    let Ok((recording, before)) = recorded.inspect_err(check_error) else { return };
    for remark in before.quality().remarks().iter() {
        assert_inert(remark);
    }
    let after = with_file(&recording, |path| {
        sdt_tracer::read(path, &mut |cx: &Context, event: &Event| {
            absorb(&mut second, cx, event);
            Ok(())
        })
    });
    let after = after.expect("our own recording opens");
    assert_eq!(first.finish(), second.finish(), "the events changed");
    assert_eq!(before.kinds(), after.kinds());
    assert_eq!(before.quality().lost, after.quality().lost);
    assert_eq!(before.quality().is_complete(), after.quality().is_complete());
}
