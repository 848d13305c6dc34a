//! The perf back end, the perf.data reader, and stock perf beside them.

mod common;
mod failures;
mod live;
mod probed;
mod reader;
mod series;
mod stock;
mod syscalls;
mod writer;

use std::process::ExitCode;

use sdt_test_support::{Need, run, test};

fn main() -> ExitCode {
    let stock = [
        test!(stock::stock_perf_lists_probes_and_records_our_markers)
            .needs(Need::Program("readelf")),
        test!(stock::file_pipe_and_compressed_agree_with_perf_script_field_by_field),
        test!(stock::a_recording_of_cpu_samples_says_what_it_holds_and_what_was_wanted),
        test!(failures::a_perf_that_takes_tracepoints_only_by_name_works),
    ];
    let live = [
        test!(live::a_forking_threaded_program_on_one_cpu_gives_every_hit_every_run),
        test!(live::a_flood_of_hits_gives_none_twice),
        test!(live::markers_spread_over_several_kernel_events_keep_their_order_and_values),
        test!(live::hits_kept_plus_hits_lost_are_the_hits_fired),
        test!(live::no_pair_spans_a_loss_that_is_told_late),
        test!(live::hits_are_shown_while_the_program_is_idle),
        test!(live::failed_and_crowded_reads_are_never_passed_off_as_values),
        test!(live::tracepoints_come_by_glob_with_their_fields_abi_and_paths).needs(Need::X86_64),
        test!(live::a_tracepoint_that_counts_nanoseconds_gives_one_hit_each_time),
        test!(live::an_unknown_tracepoint_gets_the_nearest_name),
        test!(live::a_shadowed_semaphore_is_a_gap_under_perf_and_auto_avoids_it)
            .needs(Need::Program("ld.lld")),
        test!(live::where_the_pinning_event_is_refused_forks_are_followed_or_are_a_gap)
            .needs(Need::Program("strace")),
        test!(live::a_failure_to_attach_is_not_taken_for_an_old_kernel),
        test!(live::returns_nested_deeper_than_the_kernel_follows_are_a_gap),
        test!(live::a_child_that_the_kernel_stops_tracing_is_a_gap).needs(Need::Program("setpriv")),
        test!(live::the_callers_mounts_stay_as_they_were),
        test!(live::doctor_measures_every_back_end).needs(Need::Jump),
        test!(failures::missing_perf_names_its_package_and_auto_falls_back),
        test!(failures::a_perf_that_takes_no_tracepoint_says_so_and_auto_falls_back),
        test!(failures::a_hanging_perf_is_an_error_even_for_auto_and_is_ended),
        test!(failures::another_locale_and_perf_settings_change_nothing),
        test!(failures::a_perf_that_is_killed_leaves_an_incomplete_result_and_no_probe),
        test!(failures::the_next_run_sweeps_a_killed_runs_probes_and_spares_a_live_one),
    ];
    let anyone = [
        test!(failures::without_privileges_the_remedy_is_root_or_ptrace)
            .needs(Need::Program("gcc")),
        test!(reader::every_form_gives_the_same_events_past_unknown_parts),
        test!(reader::the_cookie_of_a_deferred_stack_is_no_frame),
        test!(reader::throttling_makes_the_result_incomplete),
        test!(reader::loss_is_counted_once_and_placed_at_the_start_of_its_gap),
        test!(reader::loss_on_the_dummy_event_is_left_out_of_the_count_in_every_form),
        test!(reader::what_perf_wrote_twice_counts_once),
        test!(reader::a_file_cut_anywhere_gives_its_whole_records_and_is_never_complete),
        test!(reader::the_file_of_a_killed_perf_gives_its_records_and_says_why_they_have_no_names),
        test!(reader::a_thread_that_moves_comes_in_stable_time_order_with_or_without_rounds),
        test!(reader::an_event_that_breaks_the_promise_of_rounds_is_reported),
        test!(series::random_samples_among_odd_ones_come_back_exactly),
        test!(series::loss_begins_at_the_last_sample_of_its_own_processor),
        test!(reader::sizes_past_the_limits_are_refused_by_name),
        test!(reader::damage_anywhere_gives_an_error_or_no_more_hits_than_there_is_room_for),
    ];
    let stock = stock.map(|test| test.needs(Need::StockPerf));
    let live = live.into_iter().chain(syscalls::tests()).map(|test| test.needs(Need::Perf));
    let compiled = stock.into_iter().chain(live).map(|test| test.needs(Need::Program("gcc")));
    run(compiled.chain(anyone))
}
