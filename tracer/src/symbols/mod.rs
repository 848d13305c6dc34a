//! Maps addresses to function names and source lines.
//!
//! An address is valid only while its mapping lasts, so a sink at once turns it into a [`Place`] (a
//! file and offset), which is cheap. A [`Symbolizer`] reads the files later, to name the places. If
//! a file has changed or cannot be read, its frames stay unnamed, and a note says why.

mod binary;
mod dropped;
mod frame;
mod kernel;
mod lines;
mod segments;
mod source_lines;
mod table;

use std::cell::OnceCell;
use std::rc::Rc;

use foldhash::HashMap;

pub(crate) use binary::is_anonymous;
pub(crate) use frame::Frame;
pub(crate) use kernel::holds as is_kernel;
pub(crate) use segments::CodeSegments;
pub use source_lines::SourceLines;

use crate::elf::ElfFile;
use crate::event::{Context, Event, Location, MappedFile, Quality, Remark};
use crate::units::Address;
use binary::Binary;
use kernel::Kernel;

/// A code address, stored as a file and offset if possible so that it stays valid after an unmap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Place {
    Mapped(Location),
    Unmapped(Address),
}

impl Place {
    pub(crate) fn of(cx: &Context, pid: u32, address: Address) -> Self {
        let owner = if kernel::holds(address) { kernel::PID } else { pid };
        cx.locate(owner, address).map_or(Self::Unmapped(address), Self::Mapped)
    }

    /// The place of the call that returns to `address`. We look one byte back, because the return
    /// address may be on the next source line, or even in the next function after a noreturn call.
    pub(crate) fn of_caller(cx: &Context, pid: u32, address: Address) -> Self {
        Self::of(cx, pid, Address(address.0.saturating_sub(1)))
    }

    /// A hit's call stack, innermost first.
    pub(crate) fn stack(cx: &Context, hit: &Event) -> impl Iterator<Item = Self> {
        hit.stack.iter().enumerate().map(|(depth, &address)| {
            // The first user frame after kernel frames is the thread's pc, not a return address.
            let is_innermost =
                depth == 0 || kernel::holds(hit.stack[depth - 1]) != kernel::holds(address);
            if is_innermost {
                Self::of(cx, hit.pid, address)
            } else {
                Self::of_caller(cx, hit.pid, address)
            }
        })
    }
}

/// A data address, stored as a distance from the nearest code mapping below it, since only code
/// mappings are recorded. This works because a file's data lies at a fixed distance from its code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DataPlace(Location, u64);

impl DataPlace {
    pub(crate) fn of(cx: &Context, pid: u32, address: Address) -> Option<Self> {
        cx.code_below(pid, address).map(|(code, distance)| Self(code, distance))
    }
}

/// Symbolizes the call stacks of one stream of events. It reads each file only once.
#[derive(Default)]
pub struct Symbols(Symbolizer);

impl Symbols {
    /// Returns the unescaped function names in a hit's stack, innermost first. An unknown name is
    /// given as `file+0xOFFSET`. Call this before the next event, which may change the mappings.
    pub fn stack(&mut self, cx: &Context, hit: &Event) -> Vec<String> {
        Place::stack(cx, hit).map(|place| self.0.function(cx, place)).collect()
    }

    /// Adds a note to `cx` for each file that gave no names, saying why. Call this after the last
    /// event.
    pub fn finish(self, cx: &mut Context) {
        self.0.explain(&mut cx.quality);
    }
}

#[derive(Default)]
pub(crate) struct Symbolizer {
    srcline: bool,
    binaries: HashMap<MappedFile, Option<Rc<Binary>>>,
    frames: HashMap<Place, Rc<[Frame]>>,
    kernel: OnceCell<Option<Kernel>>,
    notes: Vec<Remark>,
}

impl Symbolizer {
    /// With `srcline`, frames have source lines, and inlined functions get frames of their own.
    pub(crate) fn new(srcline: bool) -> Self {
        Self { srcline, ..Self::default() }
    }

    /// The frames at `place`: any inlined functions, innermost first, then the containing function.
    pub(crate) fn frames(&mut self, cx: &Context, place: Place) -> Rc<[Frame]> {
        if let Some(frames) = self.frames.get(&place) {
            return Rc::clone(frames);
        }
        let frames: Rc<[Frame]> = match place {
            Place::Unmapped(address) => [Frame::unknown(None, address.0)].into(),
            Place::Mapped(location) => self.look_up(cx, location).into(),
        };
        self.frames.insert(place, Rc::clone(&frames));
        frames
    }

    pub(crate) fn stack(
        &mut self,
        cx: &Context,
        places: impl Iterator<Item = Place>,
    ) -> Vec<Frame> {
        places.flat_map(|place| self.frames(cx, place).to_vec()).collect()
    }

    /// The unescaped name of the function that contains `place`, or else `file+0xOFFSET`.
    pub(crate) fn function(&mut self, cx: &Context, place: Place) -> String {
        self.frames(cx, place).last().map(Frame::name).unwrap_or_default()
    }

    /// Like [`Self::frames`], but takes a link-time address in `file`.
    pub(crate) fn frames_in(&mut self, file: &ElfFile, address: Address) -> Vec<Frame> {
        let file = MappedFile { path: file.path().to_owned(), build_id: file.build_id().to_vec() };
        let unknown = Frame::unknown(Some(&file.path), address.0);
        self.describe(&file, unknown, |_| Some(address))
    }

    /// The global or static variable at `place`, as `name` or `name+0xOFFSET`.
    pub(crate) fn variable(&mut self, cx: &Context, place: DataPlace) -> Option<String> {
        let DataPlace(code, distance) = place;
        let binary = self.binary(cx.file(code))?;
        binary.variable(Address(binary.code.address(code.offset)?.0.checked_add(distance)?))
    }

    /// Adds a note for each file that gave no names or lines, with the reason. Call it last.
    pub(crate) fn explain(&self, quality: &mut Quality) {
        for note in self.notes.iter() {
            quality.note(note.clone());
        }
    }

    fn look_up(&mut self, cx: &Context, location: Location) -> Vec<Frame> {
        let file = cx.file(location);
        // A deleted file's path is a link in /proc, so read the link to show the file's real name.
        let name =
            if file.path.starts_with("/proc") { std::fs::read_link(&file.path).ok() } else { None };
        let unknown = Frame::unknown(Some(name.as_ref().unwrap_or(&file.path)), location.offset.0);
        if !kernel::is_image(file) {
            return self.describe(file, unknown, |binary| binary.code.address(location.offset));
        }
        let kernel = self.kernel.get_or_init(|| {
            let explain =
                |why| self.notes.push(format!("kernel frames have no names: {why}").into());
            Kernel::load(cx, file).map_err(explain).ok()
        });
        let function = kernel.as_ref().and_then(|kernel| kernel.function(location.offset));
        vec![Frame { function, ..unknown }]
    }

    fn describe(
        &mut self,
        file: &MappedFile,
        unknown: Frame,
        address: impl FnOnce(&Binary) -> Option<Address>,
    ) -> Vec<Frame> {
        match self.binary(file).and_then(|binary| Some((address(&binary)?, binary))) {
            Some((address, binary)) => binary.frames(address, unknown),
            None => vec![unknown],
        }
    }

    fn binary(&mut self, file: &MappedFile) -> Option<Rc<Binary>> {
        if let Some(known) = self.binaries.get(file) {
            return known.clone();
        }
        let binary = Binary::load(file, self.srcline, &mut self.notes).map(Rc::new);
        self.binaries.insert(file.clone(), binary.clone());
        binary
    }
}
