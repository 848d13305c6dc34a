//! A bpftrace script that prints every hit of a contract's markers.

use std::fmt::Write;

use sdt_tracer::internal::{DataModel, Params, safe};
use sdt_tracer::{Site, Type};

use crate::contract::{MarkerRule, Markers};
use crate::files::Files;

/// `text` inside a string literal.
fn escaped(text: &str) -> String {
    safe(text).replace('\\', "\\\\").replace('"', "\\\"")
}

fn integer_type(ty: Type) -> String {
    match ty {
        Type::Signed(bytes) => format!("int{}", bytes * 8),
        Type::Unsigned(bytes) => format!("uint{}", bytes * 8),
        Type::F32 => "uint32".to_owned(),
        _ => "uint64".to_owned(),
    }
}

/// The arguments of one marker at one site.
struct Arguments<'a> {
    params: &'a Params,
    site: &'a Site,
    model: DataModel,
}

impl Arguments<'_> {
    fn ty(&self, at: usize) -> Type {
        let stated = self.params.get(at).and_then(|param| param.ty.as_ref());
        stated.map_or_else(|| self.site.args[at].ty, |ty| ty.resolve(self.model))
    }

    /// The expression for its number or, for text and bytes, their address.
    fn value(&self, at: usize) -> String {
        let ty = integer_type(self.ty(at));
        let member = self.params.get(at).and_then(|param| param.member.as_ref());
        let Some((member, pointer)) =
            member.and_then(|it| Some((it, self.params.position(&it.pointer)?)))
        else {
            return format!("({ty})arg{at}");
        };
        let sign = if member.offset < 0 { '-' } else { '+' };
        let address = format!("({} {sign} {})", self.value(pointer), member.offset.unsigned_abs());
        if member.is_array { address } else { format!("(*uptr(({ty} *){address}))") }
    }

    /// Its part of the format, and the expression for that.
    fn printed(&self, at: usize) -> (&'static str, String) {
        let value = self.value(at);
        let stated = self.params.get(at).and_then(|param| param.ty.as_ref());
        let length =
            stated.and_then(|ty| self.params.position(ty.length()?)).map(|at| self.value(at));
        match (self.ty(at), length) {
            (Type::Signed(_), _) => ("%ld", format!("(int64){value}")),
            (Type::Unsigned(_), _) => ("%lu", format!("(uint64){value}")),
            (Type::Str, None) => ("\\\"%s\\\"", format!("str({value})")),
            (Type::Str, Some(length)) => ("\\\"%r\\\"", format!("buf({value}, {length})")),
            (Type::Bytes(_), Some(length)) => ("%r", format!("buf({value}, {length})")),
            (Type::Bytes(length), None) if stated.is_some() => {
                ("%r", format!("buf({value}, {length})"))
            }
            // BPF has no floats, so their bits are shown.
            _ => ("0x%lx", format!("(uint64){value}")),
        }
    }
}

fn action(rule: &MarkerRule, site: &Site, model: DataModel) -> String {
    let no_params = Params::default();
    let fits = rule.params.positional().len() == site.args.len();
    let arguments = Arguments { params: if fits { &rule.params } else { &no_params }, site, model };
    let mut format = format!("%d {}", escaped(&rule.name).replace('%', "%%"));
    let mut values = String::from("tid");
    for at in 0..site.args.len().max(arguments.params.len()) {
        let name = arguments.params.get(at).and_then(|param| param.name.clone());
        let (part, value) = arguments.printed(at);
        let _ = write!(format, " {}={part}", name.unwrap_or_else(|| format!("arg{}", at + 1)));
        let _ = write!(values, ", {value}");
    }
    format!("{{\n    printf(\"{format}\\n\", {values});\n}}\n")
}

pub(crate) fn script(markers: &Markers, files: &Files) -> String {
    let found = files.by_marker();
    let mut script = String::from(
        "#!/usr/bin/env bpftrace\n// Run it with -p PID or -c COMMAND, so that semaphores are raised.\n",
    );
    for rule in markers.values().filter(|rule| rule.is_required()) {
        script.push('\n');
        script.extend(rule.description.iter().map(|text| format!("// {}\n", safe(text.trim()))));
        let places = found.get(&rule.name).map_or(&[][..], Vec::as_slice);
        if places.is_empty() {
            let _ = writeln!(script, "// {} is not in the build.", safe(&rule.name));
        }
        for (file, sites) in places {
            let path = file.path().to_string_lossy();
            let [path, provider, name] = [&*path, &sites[0].provider, &sites[0].name].map(escaped);
            let _ = writeln!(script, "usdt:\"{path}\":\"{provider}\":\"{name}\"");
            script += &action(rule, sites[0], file.data_model());
        }
    }
    script
}
