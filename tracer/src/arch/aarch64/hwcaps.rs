//! The subdirectories in which glibc's loader looks for a library first.

/// It defines none for aarch64.
pub(crate) fn subdirectories() -> &'static [&'static str] {
    &[]
}
