//! Reads JSON Lines, as written by `script --format jsonl` or by any program that uses that format.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};

use foldhash::HashMap;
use serde_json::{Map, Value as Json};

use crate::error::{Error, Result};
use crate::event::{Args, Event, Field, Kind, KindId, Quality, Stream, Type, Value, What};
use crate::files::without_byte_order_mark;
use crate::recording::MAX_FRAMES;
use crate::units::{Address, Nanos};

const MAX_LINE: usize = 4 << 20;
const MAX_ARGS: usize = 256;
const MAX_KINDS: usize = 50_000;
/// Multithreaded loggers write slightly out of order, so we sort within a window of this size.
const WINDOW_LINES: usize = 100_000;
const WINDOW_BYTES: usize = 32 << 20;

const SHAPE: &str =
    r#"each line is an object such as {"time":1500,"event":"demo:begin","args":{"id":3}}"#;

pub(super) fn read(input: &mut dyn Read, stream: &mut Stream<'_>) -> Result<()> {
    let mut input = BufReader::with_capacity(64 << 10, input);
    let mut sorter = LineSorter::default();
    let mut line = Vec::new();
    for number in 1_u64.. {
        line.clear();
        if (&mut input).take(MAX_LINE as u64 + 1).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        let at_line = |error: Error| error.during(format!("line {number}"));
        if line.len() > MAX_LINE {
            return Err(at_line(
                Error::new(format!("it is longer than the limit of {MAX_LINE} bytes"))
                    .with_remedy(SHAPE),
            ));
        }
        // Concatenated files can have a byte-order mark at the start of any line.
        let text = without_byte_order_mark(&line).trim_ascii();
        if text.is_empty() {
            continue;
        }
        match serde_json::from_slice::<Json>(text) {
            Ok(Json::Object(object)) => sorter.hold(object, line.len(), stream).map_err(at_line)?,
            Err(error) if error.is_eof() && !line.ends_with(b"\n") && sorter.serial > 0 => {
                stream.quality().gap(format!("the input was cut short in line {number}"));
            }
            _ if sorter.serial == 0 && !text.starts_with(b"{") => {
                return Err(unknown_format(&line));
            }
            Err(_) if str::from_utf8(text).is_err() => {
                let error = Error::new("it is not UTF-8").with_remedy("save JSON Lines as UTF-8");
                return Err(at_line(error));
            }
            Ok(_) => return Err(at_line(Error::new("it is not a JSON object").with_remedy(SHAPE))),
            Err(error) => {
                let cause = error.to_string().replace(" at line 1 column", " at column");
                return Err(at_line(
                    Error::new(format!("it is not JSON: {cause}")).with_remedy(SHAPE),
                ));
            }
        }
        while sorter.window.len() > WINDOW_LINES || sorter.held_bytes > WINDOW_BYTES {
            sorter.release(stream)?;
        }
    }
    if sorter.serial == 0 {
        return Err(Error::new("it is empty").with_remedy("check the command that wrote it"));
    }
    while !sorter.window.is_empty() {
        sorter.release(stream)?;
    }
    Ok(())
}

fn unknown_format(start: &[u8]) -> Error {
    match start {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
            Error::new("it is UTF-16 text").with_remedy("save JSON Lines as UTF-8")
        }
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => Error::new("it is compressed")
            .with_remedy("unpack it into a pipe, and read that with `-i -`"),
        [b'[', ..] => {
            Error::new("it starts with a JSON array, and is not JSON Lines").with_remedy(SHAPE)
        }
        _ => Error::new("it is not a recording, perf.data or JSON Lines")
            .with_remedy("make a recording with `sdt-trace record`"),
    }
}

struct Held {
    event: Event,
    /// The index of a hit's event name in `LineSorter::shapes`. `None` for a loss event.
    shape: Option<usize>,
    comm: Option<String>,
    bytes: usize,
}

/// The arguments seen so far for one event name.
struct Shape {
    name: String,
    /// Every argument, in the order first seen, with its latest type. This keeps positions stable
    /// even if the logger reorders or omits keys.
    fields: Vec<Field>,
    kinds: HashMap<Vec<Type>, KindId>,
}

impl Shape {
    fn fill(&mut self, given: Option<Json>, args: &mut Args) -> Result<()> {
        let given: Map<String, Json> = match given {
            None | Some(Json::Null) => Map::new(),
            Some(Json::Object(object)) => object,
            Some(Json::Array(list)) => (0..).map(Field::default_name).zip(list).collect(),
            Some(_) => return Err(Error::new("\"args\" is not an object").with_remedy(SHAPE)),
        };
        for key in given.keys() {
            if !self.fields.iter().any(|field| field.name == *key) {
                self.fields.push(Field::new(key, Type::UNKNOWN));
            }
            if self.fields.len() > MAX_ARGS {
                let name = &self.name;
                let cause = format!("{name} has more than the limit of {MAX_ARGS} arguments");
                return Err(Error::new(cause));
            }
        }
        for (at, field) in self.fields.iter_mut().enumerate() {
            push_json_value(given.get(&field.name), args);
            field.ty = type_in(field, args.get(at));
        }
        Ok(())
    }

    /// Returns the event kind whose field types match `args`. This is not called until a line
    /// leaves the sort window, so the kind also has the arguments that later lines introduced.
    fn kind(&mut self, args: &mut Args, stream: &mut Stream<'_>) -> Result<KindId> {
        let known = args.iter().len();
        for _ in known..self.fields.len() {
            push_json_value(None, args);
        }
        let typed = args.iter().zip(&self.fields);
        let types: Vec<Type> = typed.map(|(value, field)| type_in(field, value)).collect();
        if let Some(&kind) = self.kinds.get(&types) {
            return Ok(kind);
        }
        if stream.context().kinds().len() >= MAX_KINDS {
            let cause = format!("there are more than the limit of {MAX_KINDS} kinds of event");
            return Err(Error::new(cause)
                .with_remedy("put values that vary in \"args\", not in the event's name"));
        }
        let fields = self.fields.iter().zip(&types);
        let fields = fields.map(|(field, &ty)| Field::new(&field.name, ty)).collect();
        let kind = stream.define(Kind::new(&self.name, fields));
        self.kinds.insert(types, kind);
        Ok(kind)
    }
}

/// Holds the events of the latest lines, and emits them in time order.
#[derive(Default)]
struct LineSorter {
    shapes: Vec<Shape>,
    by_name: HashMap<String, usize>,
    window: BTreeMap<(Nanos, u64), Held>,
    held_bytes: usize,
    serial: u64,
}

impl LineSorter {
    fn hold(
        &mut self,
        mut line: Map<String, Json>,
        bytes: usize,
        stream: &mut Stream<'_>,
    ) -> Result<()> {
        let no_time = || Error::new("it has no \"time\"").with_remedy(SHAPE);
        let time = Nanos(whole(&line, "time")?.ok_or_else(no_time)?);
        let pid = whole(&line, "pid")?;
        let tid = whole(&line, "tid")?;
        let mut event =
            Event::new(time, pid.or(tid).unwrap_or(0), tid.or(pid).unwrap_or(0), What::Exit);
        event.cpu = whole(&line, "cpu")?;
        stream.quality().distorted |= line.get("distorted") == Some(&Json::Bool(true));
        self.serial += 1;
        let shape = match (line.swap_remove("event"), whole(&line, "lost")?, line.get("why")) {
            (Some(Json::String(name)), ..) => {
                if line.get("trapped") == Some(&Json::Bool(true)) {
                    stream.quality().trap(&name);
                }
                read_stack(&line, &mut event, stream.quality());
                let shape = self.shape(name);
                self.shapes[shape].fill(line.swap_remove("args"), &mut event.args)?;
                Some(shape)
            }
            (None, Some(0), Some(Json::String(why))) => {
                stream.quality().gap(why.as_str());
                return Ok(());
            }
            (None, Some(count), _) => {
                let until = whole(&line, "until")?.map_or(time, Nanos);
                event.what = What::Lost { count, until };
                None
            }
            (None, None, _) if line.get("interleaved") == Some(&Json::Bool(true)) => {
                stream.quality().note_interleaving();
                return Ok(());
            }
            _ => return Err(Error::new("it has no \"event\" that is a string").with_remedy(SHAPE)),
        };
        let comm = line.get("comm").and_then(Json::as_str).map(str::to_owned);
        // Count the memory for arguments and frames. Even an omitted argument uses a slot.
        let bytes = bytes + 48 * event.args.iter().len() + 8 * event.stack.len();
        self.held_bytes += bytes;
        self.window.insert((time, self.serial), Held { event, shape, comm, bytes });
        Ok(())
    }

    fn shape(&mut self, name: String) -> usize {
        *self.by_name.entry(name).or_insert_with_key(|name| {
            let name = name.clone();
            let kinds = HashMap::default();
            self.shapes.push(Shape { name, fields: Vec::new(), kinds });
            self.shapes.len() - 1
        })
    }

    fn release(&mut self, stream: &mut Stream<'_>) -> Result<()> {
        let Some((_, held)) = self.window.pop_first() else { return Ok(()) };
        let Held { mut event, shape, comm, bytes } = held;
        self.held_bytes -= bytes;
        if let Some(shape) = shape {
            event.what = What::Hit(self.shapes[shape].kind(&mut event.args, stream)?);
        }
        if let Some(comm) = comm.filter(|comm| stream.context().comm(event.tid) != Some(comm)) {
            stream.emit(&Event::new(event.time, event.pid, event.tid, What::Comm(comm)))?;
        }
        stream.emit(&event)
    }
}

/// Reads `stack`. If it is not a list of addresses, it is ignored like any other unknown key.
fn read_stack(line: &Map<String, Json>, hit: &mut Event, quality: &mut Quality) {
    let Some(Json::Array(stack)) = line.get("stack") else { return };
    let addresses = stack.iter().take(MAX_FRAMES).map(|address| address.as_u64().map(Address));
    let Some(addresses) = addresses.collect() else { return };
    hit.stack = addresses;
    hit.stack_cut = stack.len() > MAX_FRAMES || line.get("stack_cut") == Some(&Json::Bool(true));
    quality.marks_cut_stacks = true;
    if line.contains_key("frames") {
        quality.note("stacks in JSON Lines are read as addresses, without their `frames`");
    }
}

/// Reads the optional integer at `key`. It also accepts `"1500"`, and a float such as `1500.0`.
fn whole<T: TryFrom<u64>>(line: &Map<String, Json>, key: &str) -> Result<Option<T>> {
    let Some(json) = line.get(key).filter(|json| !json.is_null()) else { return Ok(None) };
    let exact =
        || json.as_f64().filter(|x| x.fract() == 0.0 && (0.0..9e15).contains(x)).map(|x| x as u64);
    let number = json.as_u64().or_else(exact).or_else(|| json.as_str()?.parse().ok());
    number.and_then(|n| T::try_from(n).ok()).map(Some).ok_or_else(|| {
        let shown: String = json.to_string().chars().take(60).collect();
        Error::new(format!("\"{key}\" is {shown}, which is not a whole number in range"))
            .with_remedy("times are whole nanoseconds, and ids whole numbers")
    })
}

pub(crate) fn push_json_value(json: Option<&Json>, args: &mut Args) {
    let text = |key: &str| json?.get(key)?.as_str();
    let raw = text("hex").or_else(|| text("bytes")).and_then(unhex);
    let string = raw.as_deref().or_else(|| text("text").map(str::as_bytes));
    args.push(match (json, string) {
        (None | Some(Json::Null), _) => Value::Unreadable("the line gives no value"),
        (Some(Json::Bool(flag)), _) => Value::Signed(i64::from(*flag)),
        (Some(Json::String(text)), _) => Value::Str(text.as_bytes()),
        (Some(Json::Number(n)), _) => match (n.as_i64(), n.as_u64()) {
            (Some(n), _) => Value::Signed(n),
            (_, Some(n)) => Value::Unsigned(n),
            _ => Value::F64(n.as_f64().unwrap_or(f64::NAN)),
        },
        (_, Some(bytes)) if text("bytes").is_some() => Value::Bytes(bytes),
        (Some(object), Some(bytes)) if object["cut"] == true => Value::CutStr(bytes),
        (_, Some(bytes)) => Value::Str(bytes),
        _ => match text("float").and_then(|name| name.parse().ok()) {
            Some(x) => Value::F64(x),
            None => Value::Unreadable(text("unreadable").unwrap_or("it is a JSON array or object")),
        },
    });
}

/// The type of `field` in a line where it has `value`. Once a byte array's length has varied, it
/// gets the maximum length as its type, so that each new length does not define a new kind.
fn type_in(field: &Field, value: Value<'_>) -> Type {
    match (field.ty, type_of(value)) {
        (Type::Bytes(old @ 1..), Some(Type::Bytes(new))) if old != new => {
            Type::Bytes(old.max(new).max(Type::MAX_COUNTED))
        }
        (old, new) => new.unwrap_or(old),
    }
}

fn type_of(value: Value<'_>) -> Option<Type> {
    match value {
        Value::Signed(_) => Some(Type::Signed(8)),
        Value::Unsigned(_) | Value::Pointer(_) => Some(Type::Unsigned(8)),
        Value::F32(_) | Value::F64(_) => Some(Type::F64),
        Value::Str(_) | Value::CutStr(_) => Some(Type::Str),
        Value::Bytes(bytes) => u16::try_from(bytes.len()).ok().map(Type::Bytes),
        Value::Unreadable(_) => None,
    }
}

fn unhex(digits: &str) -> Option<Vec<u8>> {
    (0..digits.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok())
        .collect()
}
