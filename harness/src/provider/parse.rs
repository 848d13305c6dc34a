//! Parses the `provider`, `probe` and `typedef` declarations in preprocessed tokens.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use sdt_tracer::internal::{DataModel, ParamType};
use sdt_tracer::{Result, Type};

use super::declaration::{Typedefs, declarator, group_length, specifiers, split};
use super::lexer::Token;
use super::preprocess::Expanded;
use super::probe::{CType, Probe, ProbeArg};

/// The most arguments that a probe may declare. It is generous: `sys/sdt.h` takes only 12.
const MAX_ARGS: usize = 64;
/// The longest name or `#if` condition allowed. Each probe copies them, so this bounds memory use.
const MAX_NAME: usize = 1024;

#[derive(Default)]
struct Parser<'a> {
    typedefs: Typedefs<'a>,
    probes: Vec<Probe>,
    by_name: HashMap<String, usize>,
}

pub(super) fn probes(mut tokens: &[Expanded<'_>]) -> Result<Vec<Probe>> {
    let is_long = |it: &&Expanded<'_>| {
        let condition = it.condition.as_deref().unwrap_or_default();
        (it.token.is_word() && it.token.text.len() > MAX_NAME) || condition.len() > MAX_NAME
    };
    if let Some(long) = tokens.iter().find(is_long) {
        let message = format!("a name or an #if is longer than the limit of {MAX_NAME} bytes");
        return Err(long.token.error(message));
    }
    let mut parser = Parser::default();
    while let Some(first) = tokens.split_off_first() {
        let next = |at: usize| tokens.get(at).map_or("", |it| it.token.text);
        match (first.token.text, next(1)) {
            ("provider", "{") => {
                let provider = next(0);
                tokens = &tokens[1..];
                let body = take_group(&mut tokens, "{", &first.token)?;
                parser.provider(provider, body)?;
            }
            ("probe", "(") => {
                let message = "this probe is not inside `provider NAME { ... };`";
                return Err(first.token.error(message));
            }
            ("typedef", _) => {
                let declaration = split(tokens, ";").next().unwrap_or_default();
                if declaration.iter().any(|it| it.token.text == "probe") {
                    return Err(first.token.error("this typedef has no `;`"));
                }
                tokens = &tokens[declaration.len()..];
                parser.typedef(declaration, first.condition.is_some());
            }
            // Skip D's structs, translators and inlines, which do not affect probe arguments.
            _ => {}
        }
    }
    Ok(parser.probes)
}

/// Consumes the bracketed group that starts with `opener`, and returns the tokens inside it.
fn take_group<'t, 'a>(
    tokens: &mut &'t [Expanded<'a>],
    opener: &str,
    owner: &Token<'_>,
) -> Result<&'t [Expanded<'a>]> {
    if tokens.first().is_none_or(|first| first.token.text != opener) {
        return Err(owner.error(format!("expected `{opener}` after the {}'s name", owner.text)));
    }
    let unclosed = || owner.error(format!("a bracket in this {} is never closed", owner.text));
    let (group, rest) = tokens.split_at(group_length(tokens).ok_or_else(unclosed)?);
    *tokens = rest;
    Ok(&group[1..group.len() - 1])
}

impl<'a> Parser<'a> {
    /// Records a typedef. If we cannot parse the typedef, it is skipped and its name stays unknown.
    fn typedef(&mut self, mut tokens: &[Expanded<'a>], is_conditional: bool) {
        let Some(base) = specifiers(&mut tokens, &self.typedefs) else { return };
        for (name, ty) in split(tokens, ",").filter_map(|tokens| declarator(&base, tokens)) {
            let Some(name) = name else { continue };
            let is_in_doubt = is_conditional && self.typedefs.get(name).is_some_and(|it| *it != ty);
            self.typedefs
                .insert(name, if is_in_doubt { CType::Unresolved(name.into()) } else { ty });
        }
    }

    fn provider(&mut self, provider: &str, mut tokens: &[Expanded<'_>]) -> Result<()> {
        while let Some(first) = tokens.split_off_first() {
            match first.token.text {
                ";" => {}
                "probe" => self.probe(provider, first, &mut tokens)?,
                other => return Err(first.token.error(format!("expected `probe`, not `{other}`"))),
            }
        }
        Ok(())
    }

    fn probe(
        &mut self,
        provider: &str,
        keyword: &Expanded<'_>,
        tokens: &mut &[Expanded<'_>],
    ) -> Result<()> {
        let name =
            take_name(tokens).ok_or_else(|| keyword.token.error("this probe has no name"))?;
        let args = self.arguments(take_group(tokens, "(", &keyword.token)?, &keyword.token)?;
        // Skip a second argument list after a colon: it has the types that only D scripts see.
        if tokens.first().is_some_and(|next| next.token.text == ":") {
            *tokens = &tokens[1..];
            take_group(tokens, "(", &keyword.token)?;
        }
        let probe = Probe {
            name: format!("{provider}:{name}"),
            args: Some(args),
            place: keyword.token.place(),
            description: keyword.token.comment.and_then(description),
            condition: keyword.condition.as_deref().map(str::to_owned),
        };
        match self.by_name.entry(probe.name.clone()) {
            Entry::Vacant(entry) => {
                entry.insert(self.probes.len());
                self.probes.push(probe);
            }
            Entry::Occupied(entry) => {
                let first = &mut self.probes[*entry.get()];
                if first.args != probe.args && first.condition.is_none() {
                    let message =
                        format!("{} is declared differently at {}", probe.name, first.place);
                    return Err(keyword.token.error(message));
                }
                first.args.take_if(|args| Some(&*args) != probe.args.as_ref());
            }
        }
        Ok(())
    }

    fn arguments(&self, tokens: &[Expanded<'_>], probe: &Token<'_>) -> Result<Vec<ProbeArg>> {
        let mut args: Vec<ProbeArg> = Vec::new();
        let mut buffers: Vec<bool> = Vec::new();
        if tokens.len() <= 1 && tokens.iter().all(|only| only.token.text == "void") {
            return Ok(args);
        }
        for mut tokens in split(tokens, ",") {
            let number = args.len() + 1;
            if number > MAX_ARGS {
                return Err(
                    probe.error(format!("it has more than the limit of {MAX_ARGS} arguments"))
                );
            }
            buffers.push(is_buffer(tokens));
            let base = specifiers(&mut tokens, &self.typedefs);
            let (name, ty) = base.and_then(|base| declarator(&base, tokens)).ok_or_else(|| {
                probe.error(format!("argument {number} is not a C type with an optional name"))
            })?;
            let is_usable = |name: &&str| *name != "_" && !name.contains('$');
            let mut name = name.filter(is_usable).map_or(format!("arg{number}"), str::to_owned);
            while args.iter().any(|arg| arg.name == name) {
                name.push('_');
            }
            args.push(ProbeArg { name, ty, may_be_counted: false });
        }
        find_lengths(&mut args, &buffers);
        Ok(args)
    }
}

/// Consumes a probe's name. Some `.d` files write `-` for `__`, so each `-` becomes `__`.
fn take_name(tokens: &mut &[Expanded<'_>]) -> Option<String> {
    let is_part = |text: &str| text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_');
    let mut name =
        tokens.split_off_first().filter(|it| is_part(it.token.text))?.token.text.to_owned();
    while let [dash, part, rest @ ..] = tokens
        && dash.token.text == "-"
        && is_part(part.token.text)
    {
        name.extend(["__", part.token.text]);
        *tokens = rest;
    }
    Some(name)
}

/// Whether `tokens` declare a pointer to constant bytes, such as `const void *data`.
fn is_buffer(tokens: &[Expanded<'_>]) -> bool {
    let count = |word: &str| tokens.iter().filter(|it| it.token.text == word).count();
    let is_bytes = count("void") + count("uint8_t") + count("unsigned") * count("char") > 0;
    is_bytes && count("const") > 0 && count("*") == 1
}

/// Finds each pointer followed by its length, as in `char *key, int keylen`, and makes its type use
/// that length, since the data may lack a NUL. `buffers` says which `args` point to raw bytes.
fn find_lengths(args: &mut [ProbeArg], buffers: &[bool]) {
    for at in 1..args.len() {
        let length = args[at].clone();
        let data = &mut args[at - 1];
        let is_text = data.ty == CType::Known(ParamType::Exact(Type::Str));
        let is_integer = matches!(&length.ty, CType::Known(ty)
            if matches!(ty.resolve(DataModel::HOST), Type::Signed(_) | Type::Unsigned(_)));
        if !is_integer || !(is_text || buffers[at - 1]) {
            continue;
        }
        let is_size = |word: &str| {
            matches!(&*word.trim_start_matches('_').to_lowercase(), "len" | "length" | "size")
        };
        let is_named_after_data = length.name.strip_prefix(&data.name).is_some_and(is_size)
            || length.name.strip_prefix('n') == Some(&data.name);
        if is_named_after_data || (is_size(&length.name) && !is_text) {
            data.ty = CType::Known(ParamType::counted(is_text, &length.name));
        } else {
            // The name alone does not prove that the next argument is this one's length. In
            // `wrote(char *path, size_t len)`, for example, `len` is not the length of `path`.
            data.may_be_counted = is_size(&length.name);
        }
    }
}

/// The first paragraph of prose in a comment, without Doxygen's tags or a `provider:::name` line.
fn description(comment: &str) -> Option<String> {
    let lines = comment
        .lines()
        .map(|line| line.trim().trim_end_matches("*/").trim_start_matches(['/', '*', '!']).trim());
    let is_prose = |line: &&str| {
        let is_signature =
            line.split_once(":::").is_some_and(|(before, _)| !before.contains([' ', '"']));
        line.contains(char::is_alphanumeric) && !line.starts_with('@') && !is_signature
    };
    let paragraph: Vec<&str> =
        lines.skip_while(|line| !is_prose(line)).take_while(is_prose).collect();
    let text: String = paragraph.join(" ").chars().take(MAX_NAME).collect();
    Some(text).filter(|text| !text.is_empty())
}
