//! Prints events one by one, as text or JSON Lines.

use std::io::{self, Write};

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::json;

use super::event;
use super::json::write_json;
use crate::event::{Context, Event, is_trapped};
use crate::spec::Binding;
use crate::symbols::Frame;
use crate::units::Nanos;

pub(crate) fn hit_line(cx: &Context, binding: &Binding, hit: &Event) -> String {
    let cpu = hit.cpu.map(|cpu| format!(" [{cpu:03}]")).unwrap_or_default();
    let time = event::timestamp(hit.time);
    let thread = event::thread(cx, hit.tid);
    format!("{time} {thread}{cpu} {}", event::hit(binding, hit))
}

pub(crate) fn lost_text(out: &mut dyn Write, time: Nanos, count: u64) -> io::Result<()> {
    writeln!(out, "{} {}", event::timestamp(time), event::lost(count))
}

pub(crate) struct HitJson<'a> {
    pub(crate) cx: &'a Context,
    pub(crate) binding: &'a Binding,
    pub(crate) hit: &'a Event,
    /// The hit's symbolized stack, or empty if it was not looked up.
    pub(crate) frames: &'a [Frame],
}

pub(crate) struct ArgsJson<'a>(pub(crate) &'a Binding, pub(crate) &'a Event);

impl Serialize for HitJson<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut map = out.serialize_map(None)?;
        map.serialize_entry("time", &self.hit.time)?;
        map.serialize_entry("event", &self.binding.label)?;
        map.serialize_entry("pid", &self.hit.pid)?;
        map.serialize_entry("tid", &self.hit.tid)?;
        map.serialize_entry("cpu", &self.hit.cpu)?;
        map.serialize_entry("comm", &self.cx.comm(self.hit.tid))?;
        map.serialize_entry("args", &ArgsJson(self.binding, self.hit))?;
        if !self.hit.stack.is_empty() {
            map.serialize_entry("stack", &self.hit.stack)?;
        }
        if self.hit.stack_cut {
            map.serialize_entry("stack_cut", &true)?;
        }
        // Repeat `distorted` on each line, since users filter and split JSON Lines.
        if self.cx.quality().distorted {
            map.serialize_entry("distorted", &true)?;
        }
        if let Some(kind) = self.hit.kind()
            && is_trapped(self.cx.quality(), &self.cx.kind(kind).name)
        {
            map.serialize_entry("trapped", &true)?;
        }
        if !self.frames.is_empty() {
            map.serialize_entry("frames", &super::stack::json(self.frames))?;
        }
        map.end()
    }
}

impl Serialize for ArgsJson<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map(self.0.args(self.1))
    }
}

pub(crate) fn lost_json(time: Nanos, count: u64, until: Nanos) -> serde_json::Value {
    json!({ "time": time, "lost": count, "until": until })
}

pub(crate) fn interleaved_json(time: Nanos) -> serde_json::Value {
    json!({ "time": time, "interleaved": true })
}

/// Writes why the stream is incomplete, in the form of a loss record with a count of 0.
pub(crate) fn gap_json(out: &mut dyn Write, time: Nanos, why: &str) -> io::Result<()> {
    write_json(out, &json!({ "time": time, "lost": 0, "why": why }))
}
