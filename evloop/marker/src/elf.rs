//! The assembly for a marker on Linux. Per-architecture parts are in `x86_64.rs` and `aarch64.rs`.

/// Emits one site and its version 3 `stapsdt` note.
#[doc(hidden)]
#[macro_export]
macro_rules! __site {
    ($provider:ident $name:ident $form:ident $((($value:ident $type:ident) $arg:expr))*) => {
        // A value takes one or two note arguments depending on its type, but a macro cannot see
        // types. So emit all twelve possible arguments, and let the assembler skip the empty ones.
        $crate::__site!(
            @ $provider $name $form [$($value $type $arg,)*] [$(<$type as $crate::Arg>::TYPES),*]
            0 "" 1 " " 2 " " 3 " " 4 " " 5 " " 6 " " 7 " " 8 " " 9 " " 10 " " 11 " "
        )
    };
    (
        @ $provider:ident $name:ident $form:ident [$($value:ident $type:ident $arg:expr,)*] $types:tt
        $($index:literal $gap:literal)*
    ) => {
        // Only a generic function can turn an expression's type into a `const` operand of `asm!`.
        // The arguments are evaluated outside this block, so that our `site` cannot shadow a name
        // that they use.
        ({
            #[inline(always)]
            #[allow(clippy::too_many_arguments)]
            fn site<$($type: $crate::Arg),*>($($value: $type),*) {
                let registers = $crate::Registers::empty() $(.with($value))*;
                // SAFETY: the only instructions are nops; the rest is data in other sections.
                // `readonly`, not `nomem`, because a tracer may follow a pointer argument.
                unsafe {
                    $crate::__asm!(
                        [readonly, nostack, preserves_flags]
                        // This no-op relocation differs at each site. It stops the linker from
                        // folding two functions that differ only in their markers.
                        ::core::concat!(".reloc ., ", $crate::__target!(no_relocation), ", 995f"),
                        "990:",
                        $crate::__target!(nops),
                        // The flag R (SHF_GNU_RETAIN) stops lld from dropping the function and
                        // leaving its note behind. `unique` separates this section from other
                        // crates' note sections, whose flags would clash.
                        ".pushsection .note.stapsdt, \"R\", @note, unique, 0x534454",
                        ".balign 4",
                        ".4byte 992f-991f, 994f-993f, 3",
                        "991: .asciz \"stapsdt\"",
                        "992: .balign 4",
                        "993: .8byte 990b, _.stapsdt.base",
                        ::core::concat!(".8byte ", $crate::__semaphore!($form $provider $name)),
                        $crate::__name!($provider),
                        $crate::__name!($name),
                        $(
                            ".if {}",
                            ::core::concat!(".ascii \"", $gap, "{}\""),
                            ".fill {}, 1, 'f'",
                            ::core::concat!(".ascii \"@", $crate::__target!(register), "\""),
                            ".endif",
                        )*
                        ".byte 0",
                        "994: .balign 4",
                        ".popsection",
                        // gold ignores the note's R (retain) flag, discards the function and fails
                        // to link. It does respect R on an allocated section, so refer to the site
                        // from an allocated section too.
                        ".pushsection .rodata.stapsdt, \"aR\", @progbits",
                        "995: .4byte 990b - .",
                        ".popsection",
                        // perf computes a site's file offset as if the site were in the same
                        // segment as `.stapsdt.base`. Under lld another segment gives a wrong
                        // result, so mark the section executable (x) to put it in the code segment.
                        ".ifndef _.stapsdt.base",
                        ".pushsection .stapsdt.base, \"axGR\", @progbits, .stapsdt.base, comdat",
                        ".weak _.stapsdt.base",
                        ".hidden _.stapsdt.base",
                        "_.stapsdt.base:",
                        $crate::__target!(trap),
                        ".size _.stapsdt.base, . - _.stapsdt.base",
                        ".popsection",
                        ".endif",
                        $crate::__define_semaphore!($form $provider $name),
                        $(
                            const $crate::NoteType::at(&$types, $index).size,
                            const $crate::NoteType::at(&$types, $index).size,
                            const $crate::NoteType::at(&$types, $index).is_float as u8,
                            in(reg) registers.words[$index],
                        )*
                    )
                }
            }
            site
        })($($arg),*)
    };
}

/// Emits a provider or marker name.
#[doc(hidden)]
#[macro_export]
macro_rules! __name {
    ($name:ident) => {
        ::core::concat!(".asciz \"", ::core::stringify!($name), "\"")
    };
}

/// The semaphore's symbol, or 0 if there is none. Dots separate the provider from the name, so that
/// `a_b:c` and `a:b_c` get different symbols.
#[doc(hidden)]
#[macro_export]
macro_rules! __semaphore {
    (plain $provider:ident $name:ident) => {
        "0"
    };
    (lazy $provider:ident $name:ident) => {
        ::core::concat!(
            "\"_.stapsdt.semaphore.",
            ::core::stringify!($provider),
            ".",
            ::core::stringify!($name),
            "\""
        )
    };
}

/// Defines the semaphore in a COMDAT group, so that the linker keeps a single copy across crates.
#[doc(hidden)]
#[macro_export]
macro_rules! __define_semaphore {
    (plain $provider:ident $name:ident) => {
        ""
    };
    (lazy $provider:ident $name:ident) => {
        $crate::__define_semaphore!(@ $crate::__semaphore!(lazy $provider $name))
    };
    (@ $symbol:expr) => {
        ::core::concat!(
            // The kernel increments a semaphore in the first writable mapping of its file page. lld
            // and mold map the last RELRO page twice, so on that page the kernel would increment a
            // copy that nobody reads. Page-aligning `.probes` keeps the semaphores off that page.
            ".ifndef _.stapsdt.probes\n",
            ".pushsection .probes, \"awGR\", @progbits, _.stapsdt.probes, comdat\n",
            ".balign ", $crate::__target!(max_page_size), "\n",
            ".weak _.stapsdt.probes\n",
            ".hidden _.stapsdt.probes\n",
            "_.stapsdt.probes: .2byte 0\n",
            ".popsection\n",
            ".endif\n",
            ".ifndef ", $symbol, "\n",
            ".pushsection .probes, \"awGR\", @progbits, ", $symbol, ", comdat\n",
            ".balign 2\n",
            ".weak ", $symbol, "\n",
            ".hidden ", $symbol, "\n",
            $symbol, ": .2byte 0\n",
            ".size ", $symbol, ", 2\n",
            ".popsection\n",
            ".endif",
        )
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __is_traced {
    ($provider:ident $name:ident) => {{
        let tracers: u64;
        // SAFETY: the assembly only reads the two-byte semaphore, which it also defines. Without
        // `pure`, the load runs every time, and so sees a tracer that attaches later.
        unsafe {
            $crate::__asm!(
                [nomem, nostack, preserves_flags]
                $crate::__define_semaphore!(lazy $provider $name),
                $crate::__target!(load $crate::__semaphore!(lazy $provider $name)),
                out(reg) tracers,
            );
        }
        tracers != 0
    }};
}
