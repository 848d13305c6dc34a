//! `[[scenario.order]]`: markers fire in the listed order, among the hits of each key.

use std::collections::HashMap;

use sdt_tracer::Key;

use crate::contract::{At, Markers, Node, Parsed, Shared};
use crate::facts::{Facts, Hit};
use crate::marker_id::MarkerId;
use crate::report::{Check, Code, Finding};

#[derive(Debug)]
pub(crate) struct Order {
    pub(crate) markers: At<Vec<MarkerId>>,
    key: Vec<Shared>,
    exact: bool,
}

impl Order {
    pub(crate) fn parse(node: &Node<'_>, rules: &Markers) -> Parsed<Self> {
        let table = node.table(&["markers", "key", "exact"])?;
        let listed = table.need("markers")?;
        let markers = rules.find_all(listed)?;
        if markers.value.len() < 2 {
            return Err(listed.fault("an order needs at least two markers"));
        }
        Ok(Self {
            key: Shared::parse_key(&table, &markers.value, rules)?.unwrap_or_default(),
            exact: table.switch("exact")?.is_some(),
            markers,
        })
    }

    pub(crate) fn check(&self, facts: &Facts<'_>) -> Check {
        let markers = &self.markers.value;
        let name = format!("in order: {}", facts.names(markers, ", "));
        match facts.blocker(markers) {
            None => {
                Check::new(name, fault(self, facts).map(|finding| finding.at(&self.markers.span)))
            }
            blocker => Check::new(name, None).blocked(blocker),
        }
    }
}

/// How many hits before the offending one are shown.
const CONTEXT: usize = 4;

fn fault(rule: &Order, facts: &Facts<'_>) -> Option<Finding> {
    let markers = &rule.markers.value;
    let mut groups: HashMap<Option<Key>, Vec<Hit<'_>>> = HashMap::new();
    for hit in facts.hits_of(markers) {
        groups.entry(hit.key(&rule.key)).or_default().push(hit);
    }
    if let Some(keyless) = groups.get(&None) {
        return facts.unreadable("the key", keyless);
    }
    let mut groups: Vec<Vec<Hit<'_>>> = groups.into_values().collect();
    groups.sort_by_key(|hits| hits[0].number);
    if groups.is_empty() {
        groups.push(Vec::new());
    }
    groups.iter().find_map(|hits| {
        let (at, due) = first_break(markers, rule.exact, hits.iter().map(|hit| hit.marker))?;
        let due = facts.name(due);
        let came = hits.get(at).map_or("no further hit", |hit| facts.name(hit.marker));
        let finding = Finding::new(Code::WrongOrder, format!("{came} came where {due} was due"));
        let shown = &hits[at.saturating_sub(CONTEXT)..hits.len().min(at + 1)];
        Some(facts.with_hits(finding.compare(due, came), shown))
    })
}

/// The position at which `hits` leave the order, and the marker that was due there.
///
/// If `exact`, they must be the list, once or several times over. Otherwise each marker must fire,
/// none may come before its turn, and one that has had its turn may fire again at any time.
fn first_break<M: Copy + PartialEq>(
    list: &[M],
    exact: bool,
    hits: impl Iterator<Item = M>,
) -> Option<(usize, M)> {
    let mut done = 0;
    let mut seen = 0;
    for marker in hits {
        if exact && done == list.len() {
            done = 0;
        }
        if list.get(done) == Some(&marker) {
            done += 1;
        } else if exact || !list[..done].contains(&marker) {
            return Some((seen, list[done]));
        }
        seen += 1;
    }
    list.get(done).map(|&due| (seen, due))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_order_accepts_what_its_regular_expression_accepts() {
        for (exact, pattern) in [(true, "^(012)+$"), (false, "^0+1[01]*2[012]*$")] {
            let model = regex_lite::Regex::new(pattern).unwrap();
            for length in 0..=7 {
                for number in 0..3_usize.pow(length) {
                    let hits = (0..length).map(|digit| number / 3_usize.pow(digit) % 3);
                    let text: String = hits.clone().map(|marker| marker.to_string()).collect();
                    let holds = first_break(&[0, 1, 2], exact, hits).is_none();
                    assert_eq!(holds, model.is_match(&text), "{text} against {pattern}");
                }
            }
        }
    }
}
