//! The subdirectories that glibc's loader searches first when it looks for a library.

/// The `glibc-hwcaps` subdirectories that this processor supports, best first.
#[cfg(all(traceable, target_arch = "x86_64"))]
pub(crate) fn subdirectories() -> &'static [&'static str] {
    use std::arch::is_x86_feature_detected as has;
    const ALL: [&str; 3] =
        ["glibc-hwcaps/x86-64-v4", "glibc-hwcaps/x86-64-v3", "glibc-hwcaps/x86-64-v2"];
    let v2 = has!("sse4.2") && has!("popcnt") && has!("cmpxchg16b");
    let v3 = v2 && has!("avx2") && has!("bmi2") && has!("fma") && has!("movbe") && has!("lzcnt");
    let v4 = v3 && has!("avx512bw") && has!("avx512cd") && has!("avx512dq") && has!("avx512vl");
    &ALL[[v2, v3, v4].iter().filter(|&&is_met| !is_met).count()..]
}

/// Always empty, since glibc defines no `glibc-hwcaps` subdirectories for aarch64.
#[cfg(not(all(traceable, target_arch = "x86_64")))]
pub(crate) fn subdirectories() -> &'static [&'static str] {
    &[]
}
