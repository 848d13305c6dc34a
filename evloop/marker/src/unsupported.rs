//! The fallback for unsupported targets. It checks and evaluates arguments, but emits no marker.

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
