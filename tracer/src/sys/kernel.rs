//! The version of the running kernel.

use std::fs;
use std::sync::LazyLock;

/// The kernel's major, minor and patch numbers. A number that cannot be read is 0.
pub(crate) fn version() -> [u32; 3] {
    static VERSION: LazyLock<[u32; 3]> = LazyLock::new(|| {
        let read =
            |name: &str| fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap_or_default();
        parse(&read("osrelease"), &read("version"))
    });
    *VERSION
}

fn parse(release: &str, build: &str) -> [u32; 3] {
    // Debian's `uname -r` always has patch level 0. The real one is in `uname -v`.
    let version = build.split_once("Debian ").map_or(release, |(_, rest)| rest);
    let mut numbers =
        version.split(|c: char| !c.is_ascii_digit()).map(|it| it.parse().unwrap_or(0));
    [(); 3].map(|()| numbers.next().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn debian_s_third_number_comes_from_its_build() {
        assert_eq!(
            parse("6.1.0-50-cloud-amd64", "#1 SMP Debian 6.1.170-1 (2026-05-01)"),
            [6, 1, 170]
        );
        assert_eq!(parse("6.8.0-31-generic", "#31-Ubuntu SMP"), [6, 8, 0]);
        assert_eq!(parse("", ""), [0; 3]);
    }
}
