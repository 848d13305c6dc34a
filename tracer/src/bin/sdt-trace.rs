//! The `sdt-trace` command.

/// Fires the marker that `doctor` traces. This function is kept out of the library, or the marker
/// would end up in users' binaries.
fn fire(number: u64) {
    sdt_marker::marker!(sdt_trace, doctor, number);
}

fn main() -> std::process::ExitCode {
    sdt_tracer::internal::sdt_trace(fire)
}
