//! Tells whether rustc treats a struct or an enum as one or two scalars. Those are passed and
//! returned in a register each. Any other value of over 8 bytes goes through memory.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::dies::{Die, Dies};
use super::graph::MAX_NESTING;
use super::subprograms::Key;
use super::value_type::ValueType;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Scalar {
    offset: u64,
    size: u64,
    is_integer: bool,
}

/// The variants of an enum share a scalar if they agree on its place and type, so this is a set.
type Scalars = BTreeSet<Scalar>;

#[derive(Default)]
pub(super) struct ScalarPairs {
    known: HashMap<Key, Option<Scalars>>,
}

impl ScalarPairs {
    /// How many scalars make up `ty`, or `None` if it is more than a pair of them.
    pub(super) fn count<'a>(&mut self, dies: &mut Dies<'_, 'a>, ty: &Die<'a>) -> Option<usize> {
        Some(self.scalars(dies, ty, 0)?.len())
    }

    fn scalars<'a>(
        &mut self,
        dies: &mut Dies<'_, 'a>,
        ty: &Die<'a>,
        depth: usize,
    ) -> Option<Scalars> {
        let size = ty.number(gimli::DW_AT_byte_size);
        if size == Some(0) {
            return Some(Scalars::new());
        }
        if let Some(scalar) = ty.scalar() {
            let is_integer = scalar == ValueType::Integer;
            return Some([Scalar { offset: 0, size: size.unwrap_or(8), is_integer }].into());
        }
        if ty.entry.tag() == gimli::DW_TAG_array_type || depth > MAX_NESTING {
            return None;
        }
        if let Some(known) = self.known.get(&ty.key()) {
            return known.clone();
        }
        let found = self.scalars_of_members(dies, ty, depth + 1);
        self.known.insert(ty.key(), found.clone());
        found
    }

    fn scalars_of_members<'a>(
        &mut self,
        dies: &mut Dies<'_, 'a>,
        parent: &Die<'a>,
        depth: usize,
    ) -> Option<Scalars> {
        let mut all = Scalars::new();
        let mut variants = Vec::new();
        for child in parent.children()? {
            match child.entry.tag() {
                gimli::DW_TAG_member => {
                    let start = child.number(gimli::DW_AT_data_member_location).unwrap_or(0);
                    let ty = dies.type_of(&child)?;
                    for scalar in self.scalars(dies, &ty, depth)? {
                        all.insert(Scalar { offset: scalar.offset.checked_add(start)?, ..scalar });
                    }
                }
                // A future, named like `{async_fn_env#0}`, is never treated as scalars.
                gimli::DW_TAG_variant_part if dies.name(parent).starts_with('{') => return None,
                gimli::DW_TAG_variant_part => all.extend(self.scalars(dies, &child, depth)?),
                gimli::DW_TAG_variant => variants.push(self.scalars(dies, &child, depth)?),
                _ => {}
            }
        }
        // Beside variants, the only member is the tag. If the tag hides in a variant's unused
        // values, rustc keeps the scalars only when all other variants are empty.
        variants.retain(|variant| !variant.is_empty());
        if variants.len() > 1 && variants.iter().any(|variant| !variant.is_disjoint(&all)) {
            return None;
        }
        all.extend(variants.into_iter().flatten());
        (all.len() <= 2).then_some(all)
    }
}
