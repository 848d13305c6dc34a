//! Guesses which arguments are strings or pointers, since an ELF note lists both as integers.

use sdt_tracer::{Event, Value};

use super::draft::Entry;

fn candidates(entry: &Entry) -> Vec<usize> {
    let is_word = |ty: &Option<String>| matches!(ty.as_deref(), Some("u64" | "i64"));
    let types = entry.types.iter().flatten().enumerate();
    types.filter(|(_, ty)| is_word(ty)).map(|(at, _)| at).collect()
}

/// Adds an extra `args` entry of type `str` for each argument that may be a pointer, so that the
/// trial runs read the argument both as a number and as text.
pub(super) fn prepare(entry: &mut Entry) {
    let field = |at: usize| format!("text{0}: str in arg{0}", at + 1);
    entry.fields = candidates(entry).into_iter().map(field).collect();
}

/// Gives `entry` the types that its `hits` suggest.
pub(super) fn apply(entry: &mut Entry, hits: &[&Event]) {
    let candidates = candidates(entry);
    entry.fields.clear();
    let Some(types) = &mut entry.types else { return };
    for (field, at) in (types.len()..).zip(candidates) {
        let next = Some(at + 1).filter(|&next| next < types.len());
        let sample = |hit: &&Event| Sample {
            text: text(hit.args.get(field)).map(<[u8]>::to_vec),
            next: next.and_then(|next| usize::try_from(hit.args.get(next).as_int()?).ok()),
        };
        let not_null = hits.iter().filter(|hit| !hit.args.get(at).is_null());
        let length = format!("arg{}", at + 2);
        let guessed = guess(&Vec::from_iter(not_null.map(sample)));
        if guessed == Some(Guess::MaybeCounted) {
            entry
                .comments
                .push(format!("If {length} is the length of arg{}, write str[{length}].", at + 1));
        }
        types[at] = match guessed {
            None => continue,
            Some(Guess::Pointer) => Some("ptr".to_owned()),
            Some(Guess::Text | Guess::MaybeCounted) => Some("str".to_owned()),
            Some(Guess::Counted) => Some(format!("str[{length}]")),
        };
    }
}

fn text(value: Value<'_>) -> Option<&[u8]> {
    if let Value::Str(bytes) | Value::CutStr(bytes) = value { Some(bytes) } else { None }
}

/// One observation of an argument that may be a pointer. Zero values are not sampled.
struct Sample {
    /// The bytes that the argument points to, up to a NUL. `None` if the address is unreadable.
    text: Option<Vec<u8>>,
    /// The value of the next argument, if it could be this argument's length.
    next: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Guess {
    Pointer,
    Text,
    MaybeCounted,
    Counted,
}

/// Whether all `texts` are printable, and at least one has 2 or more bytes. One printable byte is
/// not enough, because a struct often starts that way by chance.
fn are_text<'a>(mut texts: impl Iterator<Item = &'a [u8]> + Clone) -> bool {
    let is_printable = |bytes: &[u8]| {
        str::from_utf8(bytes)
            .is_ok_and(|text| text.chars().all(|c| !c.is_control() || c.is_whitespace()))
    };
    texts.clone().any(|text| text.len() >= 2) && texts.all(is_printable)
}

fn guess(samples: &[Sample]) -> Option<Guess> {
    let texts: Vec<&[u8]> = samples.iter().map(|it| it.text.as_deref()).collect::<Option<_>>()?;
    let starts: Option<Vec<&[u8]>> =
        samples.iter().zip(&texts).map(|(sample, text)| text.get(..sample.next?)).collect();
    let starts = starts.filter(|starts| are_text(starts.iter().copied()));
    match (are_text(texts.iter().copied()), starts) {
        _ if samples.is_empty() => None,
        (true, Some(starts)) if starts != texts => Some(Guess::MaybeCounted),
        (_, Some(_)) => Some(Guess::Counted),
        (true, None) => Some(Guess::Text),
        (false, None) => Some(Guess::Pointer),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_every_hit_shows_is_guessed() {
        let guessed = |hits: &[(Option<&[u8]>, Option<usize>)]| {
            let sample = |&(text, next): &(Option<&[u8]>, _)| Sample {
                text: text.map(<[u8]>::to_vec),
                next,
            };
            guess(&Vec::from_iter(hits.iter().map(sample)))
        };
        assert_eq!(guessed(&[]), None);
        assert_eq!(guessed(&[(Some(b"tea"), None), (None, None)]), None);
        assert_eq!(guessed(&[(Some(b"tea"), Some(9)), (Some(b""), Some(0))]), Some(Guess::Text));
        assert_eq!(
            guessed(&[(Some(b"tea"), None), (Some(b"\x01\xff"), None)]),
            Some(Guess::Pointer)
        );
        assert_eq!(guessed(&[(Some(b"A"), None)]), Some(Guess::Pointer));
        assert_eq!(guessed(&[(Some(b"tea"), Some(3))]), Some(Guess::Counted));
        assert_eq!(guessed(&[(Some(b"tea\xff"), Some(3))]), Some(Guess::Counted));
        assert_eq!(guessed(&[(Some(b"GETPUT"), Some(3))]), Some(Guess::MaybeCounted));
    }
}
