//! Targets without markers: arguments are checked and evaluated as elsewhere, and nothing is emitted.

#[doc(hidden)]
#[macro_export]
macro_rules! __site {
    ($provider:ident $name:ident $form:ident $(($names:tt $arg:expr))*) => {{
        $($crate::Arg::into_words($arg);)*
    }};
}

#[doc(hidden)]
#[macro_export]
macro_rules! __is_traced {
    ($provider:ident $name:ident) => {
        false
    };
}
