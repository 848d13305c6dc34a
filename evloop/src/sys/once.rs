//! A `Box<dyn FnOnce(&mut A)>` that keeps small closures in place.
//!
//! An allocation would double the cost of a timer. The general small-box crates build their value
//! on the stack and copy it with wider loads, a stall that costs nearly as much.

use std::marker::PhantomData;
use std::mem::{ManuallyDrop, MaybeUninit, needs_drop};

/// Enough for a pointer and a handle.
type Space = MaybeUninit<[usize; 3]>;

/// What can be done with one type of closure. Each function takes it out of the space for good.
struct Methods<A> {
    call: unsafe fn(*mut Space, &mut A),
    /// `None` if the closure owns nothing, which spares a cancelled timer the call.
    drop: Option<unsafe fn(*mut Space)>,
}

pub(crate) struct Once<A: 'static> {
    methods: &'static Methods<A>,
    space: Space,
    /// The closure need not be `Send` or `Sync`.
    _closure: PhantomData<Box<dyn FnOnce()>>,
}

const fn fits<F>() -> bool {
    size_of::<F>() <= size_of::<Space>() && align_of::<F>() <= align_of::<Space>()
}

/// # Safety
/// `space` holds an `F`, and is not used again.
unsafe fn call<A, F: FnOnce(&mut A)>(space: *mut Space, argument: &mut A) {
    // SAFETY: as the caller promises.
    unsafe { space.cast::<F>().read()(argument) }
}

/// # Safety
/// As for [`call`].
unsafe fn discard<F>(space: *mut Space) {
    // SAFETY: as the caller promises.
    unsafe { space.cast::<F>().drop_in_place() }
}

impl<A> Once<A> {
    #[inline(always)]
    pub(crate) fn new<F: FnOnce(&mut A) + 'static>(closure: F) -> Self {
        if fits::<F>() { Self::in_place(closure) } else { Self::in_place(Box::new(closure)) }
    }

    #[inline(always)]
    fn in_place<F: FnOnce(&mut A) + 'static>(closure: F) -> Self {
        assert!(fits::<F>());
        let mut space = Space::uninit();
        // SAFETY: the space has the size and the alignment for an `F`.
        unsafe { space.as_mut_ptr().cast::<F>().write(closure) };
        let methods = &const {
            let drop = if needs_drop::<F>() { Some(discard::<F> as _) } else { None };
            Methods { call: call::<A, F>, drop }
        };
        Self { methods, space, _closure: PhantomData }
    }

    #[inline]
    pub(crate) fn call(self, argument: &mut A) {
        let mut this = ManuallyDrop::new(self);
        // SAFETY: the methods were made for what the space holds, and `drop` will not run.
        unsafe { (this.methods.call)(&mut this.space, argument) }
    }
}

impl<A> Drop for Once<A> {
    #[inline]
    fn drop(&mut self) {
        if let Some(drop) = self.methods.drop {
            // SAFETY: the methods were made for what the space holds, and `call` has not taken it.
            unsafe { drop(&mut self.space) }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::Once;

    fn check<T: Copy + PartialEq + std::fmt::Debug + 'static>(value: T) {
        let owner = Rc::new(());
        let make = || {
            let owner = Rc::clone(&owner);
            Once::new(move |seen: &mut Option<(T, usize)>| {
                *seen = Some((value, Rc::strong_count(&owner)))
            })
        };
        let called = make();
        let dropped = make();
        let mut seen = None;
        called.call(&mut seen);
        assert_eq!((seen, Rc::strong_count(&owner)), (Some((value, 3)), 2));
        drop(dropped);
        assert_eq!(Rc::strong_count(&owner), 1);
    }

    #[test]
    fn closures_of_any_size_and_alignment_keep_their_values_and_drop_once() {
        check(());
        check([1_usize, 2]);
        check([1_usize, 2, 3]);
        check(u128::MAX - 1);
    }
}
