//! A bpftrace script that prints every hit of a contract's markers.

use std::fmt::Write;

use sdt_tracer::internal::{DataModel, ParamType, Params, Resolved, safe};
use sdt_tracer::{ElfFile, Site, Type};

use crate::contract::{MarkerRule, Markers};
use crate::files::Files;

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

fn moved(address: &str, offset: i32) -> String {
    let sign = if offset < 0 { '-' } else { '+' };
    format!("({address} {sign} {})", offset.unsigned_abs())
}

struct Arguments<'a> {
    params: &'a Params,
    resolved: &'a [Resolved],
    site: &'a Site,
    model: DataModel,
}

impl Arguments<'_> {
    fn stated(&self, at: usize) -> Option<&ParamType> {
        self.resolved.get(at)?.ty.as_ref()
    }

    fn ty(&self, at: usize) -> Type {
        self.stated(at).map_or_else(|| self.site.args[at].ty, |ty| ty.resolve(self.model))
    }

    /// The bpftrace expression for argument `at`: its value or, for text and bytes, their address.
    fn value(&self, at: usize) -> String {
        let ty = integer_type(self.ty(at));
        let Some(field) = self.resolved.get(at).and_then(|entry| entry.field.as_ref()) else {
            return format!("({ty})arg{at}");
        };
        let mut value = self.value(field.pointer);
        for (step, &offset) in field.offsets.iter().enumerate() {
            let ty = if step + 1 == field.offsets.len() { &ty } else { "uint64" };
            value = format!("(*uptr(({ty} *){}))", moved(&value, offset));
        }
        match field.array_offset {
            Some(offset) => moved(&value, offset),
            None => value,
        }
    }

    /// The `printf` conversion for argument `at`, and the bpftrace expression to pass for it.
    fn printed(&self, at: usize) -> (&'static str, String) {
        let value = self.value(at);
        let stated = self.stated(at);
        let length =
            stated.and_then(|ty| self.params.position(ty.length()?)).map(|at| self.value(at));
        if let Some(capacity) = self.resolved.get(at).and_then(|it| it.field.as_ref()?.capacity) {
            return ("\\\"%s\\\"", format!("str({value}, {capacity})"));
        }
        match (self.ty(at), length) {
            (Type::Signed(_), _) => ("%ld", format!("(int64){value}")),
            (Type::Unsigned(_), _) => ("%lu", format!("(uint64){value}")),
            (Type::Str, None) => ("\\\"%s\\\"", format!("str({value})")),
            (Type::Str, Some(length)) => ("\\\"%r\\\"", format!("buf({value}, {length})")),
            (Type::Bytes(_), Some(length)) => ("%r", format!("buf({value}, {length})")),
            (Type::Bytes(length), None) if stated.is_some() => {
                ("%r", format!("buf({value}, {length})"))
            }
            // BPF has no floats, so print their bits in hex, as for pointers.
            _ => ("0x%lx", format!("(uint64){value}")),
        }
    }
}

fn action(rule: &MarkerRule, file: &ElfFile, site: &Site) -> String {
    let no_params = Params::default();
    let mut comment = String::new();
    let (params, resolved) = match file.resolve(&rule.params, site.address) {
        Ok(resolved) if rule.params.positional().len() == site.args.len() => {
            (&rule.params, resolved)
        }
        Ok(_) => (&no_params, Vec::new()),
        Err((_, why)) => {
            comment = format!("    // No field is shown: {}\n", safe(why.error.cause()));
            (&no_params, Vec::new())
        }
    };
    let arguments = Arguments { params, resolved: &resolved, site, model: file.data_model() };
    let mut format = format!("%d {}", escaped(&rule.name).replace('%', "%%"));
    let mut values = String::from("tid");
    for at in 0..site.args.len().max(arguments.params.len()) {
        let name = arguments.params.get(at).and_then(|param| param.name.clone());
        let (part, value) = arguments.printed(at);
        let _ = write!(format, " {}={part}", name.unwrap_or_else(|| format!("arg{}", at + 1)));
        let _ = write!(values, ", {value}");
    }
    format!("{{\n{comment}    printf(\"{format}\\n\", {values});\n}}\n")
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
            let site = sites.iter().find(|site| site.fault.is_none()).unwrap_or(&sites[0]);
            script += &action(rule, file, site);
        }
    }
    script
}
