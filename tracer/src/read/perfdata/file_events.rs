//! Names and decodes the events of a perf.data file, using the tracepoint formats stored in it.

use foldhash::HashSet;

use super::catalog::Catalog;
use super::emitter::{Consumer, Sample};
use super::format::{Column, Format};
use super::task::MapDetails;
use crate::error::Result;
use crate::event::{
    Event, Field, Kind, KindId, Quality, SYS_ENTER, SYS_EXIT, Stream, Topic, Type, Value, What,
};

/// The most arguments that a marker has.
const MAX_ARGS: usize = 12;

#[derive(Debug, Default)]
pub(super) struct FileEvents {
    /// The kind and format of each event in the catalog. perf's dummy event has the entry `None`.
    kinds: Vec<Option<Known>>,
}

#[derive(Debug)]
struct Known {
    kind: KindId,
    format: Option<Format>,
    /// The `AUDIT_ARCH_*` value for each hit. It is set only for system calls not made on x86-64.
    arch: Option<u32>,
}

impl FileEvents {
    /// Defines a kind for each perf event that has none yet, even if the event never fired.
    pub(super) fn define(&mut self, catalog: &Catalog, stream: &mut Stream<'_>) {
        let formats = catalog.formats.values();
        let known: HashSet<(&str, &str)> =
            formats.map(|(group, it)| (&**group, &*it.name)).collect();
        let mut seen: HashSet<u64> = HashSet::default();
        for attr in &catalog.attrs[self.kinds.len()..] {
            stream.quality().has_switches |= attr.has_switches;
            if attr.is_dummy() {
                self.kinds.push(None);
                continue;
            }
            let quality = stream.quality();
            if attr.tracepoint().is_some_and(|id| !seen.insert(id)) {
                let text = format!("{} was recorded twice, so hits may repeat", attr.label());
                quality.gap(Topic::RecordedTwice.says(text).listed_as(attr.label()));
            }
            let (name, format) = match attr.tracepoint().map(|id| catalog.formats.get(&id)) {
                Some(Some((group, format))) => {
                    let (name, format) = describe(group, format, &known, quality);
                    (name, Some(format))
                }
                Some(None) => {
                    quality.gap("the tracepoint formats are missing, so events have no fields");
                    let name = attr.name.as_ref().and_then(|name| name.split_once(':'));
                    let name = name.map(|(group, name)| event_name(group, name));
                    (name.unwrap_or_else(|| format!("perf:{}", attr.label())), None)
                }
                None => (format!("perf:{}", attr.label()), None),
            };
            if attr.is_sampled && attr.tracepoint().is_some() {
                let text = format!("{name} was sampled (-F or -c), so only some hits are there");
                quality.gap(Topic::Sampled.says(text).listed_as(&name));
            }
            if attr.defers_stacks {
                let text = format!(
                    "the user stacks of {name} are missing, because they were deferred; record \
                     with --call-graph fp, without `defer`"
                );
                quality.gap(Topic::DeferredStacks.says(text).listed_as(&name));
            }
            if !attr.has_time() {
                let text = format!("{name} was recorded without times");
                quality.gap(Topic::Untimed.says(text).listed_as(&name));
            }
            let mut fields = format.as_ref().map(Format::fields).unwrap_or_default();
            let arch =
                if name == SYS_ENTER || name == SYS_EXIT { catalog.foreign_arch } else { None };
            fields.extend(arch.map(|_| Field::new("arch", Type::Unsigned(4))));
            self.kinds.push(Some(Known {
                kind: stream.define(Kind::new(name, fields)),
                format,
                arch,
            }));
        }
    }
}

fn event_name(group: &str, name: &str) -> String {
    match group.strip_prefix("sdt_") {
        Some(provider) => format!("{provider}:{name}"),
        None => format!("tp:{group}:{name}"),
    }
}

fn describe(
    group: &str,
    format: &Format,
    known: &HashSet<(&str, &str)>,
    quality: &mut Quality,
) -> (String, Format) {
    let mut format = format.clone();
    let name = event_name(group, &format.name);
    if !group.starts_with("sdt_") {
        return (name, format);
    }
    restore_positions(&mut format.columns);
    // `perf probe` names the second and later sites of a marker NAME_1, NAME_2 and so on.
    let marker = format.name.rsplit_once('_').and_then(|(marker, number)| {
        let before = match number.parse::<u16>().ok()?.checked_sub(1)? {
            0 => marker.to_owned(),
            before => format!("{marker}_{before}"),
        };
        (known.contains(&(group, marker)) && known.contains(&(group, &before))).then_some(marker)
    });
    let Some(marker) = marker.map(|marker| event_name(group, marker)) else {
        return (name, format);
    };
    let text = format!("{name} is taken as a further site of {marker}, as perf probe names them");
    quality.note(Topic::FurtherSite.says(text).listed_as(name));
    (marker, format)
}

/// Inserts a placeholder for each argument that `perf probe` omitted because it could not read it,
/// so that `argN` stays at position N.
fn restore_positions(columns: &mut Vec<Column>) {
    for at in 0..MAX_ARGS {
        let position = |column: &Column| column.field.name.strip_prefix("arg")?.parse().ok();
        if columns.get(at).and_then(position).is_some_and(|n| (at + 2..=MAX_ARGS).contains(&n)) {
            columns.insert(at, Column::absent(Field::default_name(at)));
        }
    }
}

impl Consumer for FileEvents {
    fn sample(
        &mut self,
        catalog: &Catalog,
        Sample { attr, raw, .. }: Sample<'_>,
        event: &mut Event,
        stream: &mut Stream<'_>,
    ) -> Result<()> {
        if attr >= self.kinds.len() {
            self.define(catalog, stream);
        }
        let Some(Known { kind, format, arch }) = &self.kinds[attr] else { return Ok(()) };
        event.what = What::Hit(*kind);
        if let Some(format) = format {
            format.read(raw, &mut event.args);
        }
        if let Some(arch) = *arch {
            event.args.push(Value::Unsigned(arch.into()));
        }
        stream.emit(event)
    }

    fn other(
        &mut self,
        catalog: &Catalog,
        event: &mut Event,
        _details: Option<MapDetails>,
        stream: &mut Stream<'_>,
    ) -> Result<()> {
        if let What::Map(mapping) = &mut event.what
            && mapping.file.build_id.is_empty()
            && let Some(id) = catalog.build_id(&mapping.file.path)
        {
            mapping.file.build_id.clone_from(id);
        }
        stream.emit(event)
    }
}
