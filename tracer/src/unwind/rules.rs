//! Finds the unwind rule for an address in a process, and caches it.

use std::rc::Rc;

use foldhash::HashMap;

use super::cut::Cut;
use super::tables::{Rule, Tables};
use crate::event::{Context, Location, MappedFile, MapsId};
use crate::symbols;
use crate::units::Address;

/// The name of the mapping that holds the kernel's uretprobe trampoline.
const RETURN_TRAMPOLINE: &str = "[uprobes]";
const CACHE_BITS: u32 = 13;

type Found = Result<(Rc<Tables>, Rule), Cut>;

/// What the unwinder needs to know about one code address.
#[derive(Clone, Default)]
pub(super) struct Code {
    /// The cache key: the id of the process's current mappings, and the address. An unused entry
    /// has address 0, which is never mapped.
    key: (MapsId, u64),
    /// The unwind rule, or `None` if the address is in no known mapping.
    pub(super) found: Option<Found>,
    /// Whether this address plus one is in the uretprobe trampoline. We look up return addresses
    /// one byte back, so this means that a uretprobe has replaced the return address.
    pub(super) precedes_return_probe: bool,
}

#[derive(Default)]
pub(super) struct Rules {
    /// A direct-mapped cache, for speed: every frame needs a look-up. It is allocated on first use.
    by_address: Vec<Code>,
    by_file: FileRules,
}

impl Rules {
    #[inline]
    pub(super) fn at(&mut self, cx: &Context, pid: u32, maps: MapsId, address: Address) -> &Code {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        if self.by_address.is_empty() {
            self.by_address.resize(1 << CACHE_BITS, Code::default());
        }
        let hash = (address.0 ^ maps.0 << 32).wrapping_mul(GOLDEN_RATIO) >> (64 - CACHE_BITS);
        let code = &mut self.by_address[hash as usize];
        if code.key != (maps, address.0) {
            *code = self.by_file.code(cx, pid, address);
        }
        code
    }
}

#[derive(Default)]
struct FileRules {
    files: HashMap<MappedFile, Result<Rc<Tables>, Cut>>,
    rules: HashMap<Location, Found>,
}

impl FileRules {
    #[cold]
    fn code(&mut self, cx: &Context, pid: u32, address: Address) -> Code {
        let next = cx.locate(pid, Address(address.0.wrapping_add(1)));
        Code {
            key: (cx.maps_id(pid), address.0),
            found: cx.locate(pid, address).map(|location| self.rule(cx, location)),
            precedes_return_probe: next.is_some_and(|it| cx.file(it).path == *RETURN_TRAMPOLINE),
        }
    }

    fn rule(&mut self, cx: &Context, location: Location) -> Found {
        let look_up = || {
            let file = cx.file(location);
            let no_table =
                |why: &str| Cut::NoTable(format!("in {}: {why}", file.path.display()).into());
            if symbols::is_anonymous(&file.path) {
                return Err(no_table(
                    "it is no file, and so has no unwind tables; try --unwind fp",
                ));
            }
            let load = || Tables::load(file).map(Rc::new).map_err(|error| no_table(error.cause()));
            let tables = self.files.entry(file.clone()).or_insert_with(load).clone()?;
            let Some(rule) = tables.rule(location.offset) else {
                return Err(no_table("no unwind table covers that code; try --unwind fp"));
            };
            Ok((tables, rule))
        };
        self.rules.entry(location).or_insert_with(look_up).clone()
    }
}
