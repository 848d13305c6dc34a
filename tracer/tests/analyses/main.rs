//! `count`, `delay`, `pair`, `alloc` and `script`: against brute force, snapshots and real programs.

mod alloc;
mod bench;
mod causes;
mod common;
mod comparing;
mod cost;
mod count;
mod display;
mod example;
mod hostile;
mod live;
mod model;
mod outliers;
mod pages;
mod pairing;
mod postgres;
mod reports;
mod rows;
mod sent_stacks;
mod stacks;

use std::process::ExitCode;

use sdt_test_support::{Need, on_backends, run, test};

const GCC: Need = Need::SdtHeader;
const POSTGRES: Need = Need::File(postgres::SERVER);
const PYTHON: Need = Need::File("/usr/bin/python3.11");

fn main() -> ExitCode {
    let tests = [
        on_backends!(postgres::each_query_has_its_text_and_its_time).needs(POSTGRES),
        test!(postgres::normalized_queries_of_pgbench_are_seven_rows)
            .needs(POSTGRES)
            .needs(Need::Attach),
        test!(postgres::the_recipe_attaches_and_explains_the_slow_query)
            .needs(POSTGRES)
            .needs(Need::Perf),
        test!(postgres::two_commands_lead_from_slow_queries_to_the_locked_table)
            .needs(POSTGRES)
            .needs(Need::Perf),
        test!(postgres::bench_compares_scripts_that_start_the_server_and_pgbench)
            .needs(POSTGRES)
            .needs(Need::Jump),
        test!(
            postgres::stacks::by_default_a_breakdown_with_stacks_loses_nothing_and_finds_the_lock
        )
        .needs(POSTGRES),
        test!(pages::the_examples_in_the_manual_print_what_it_shows),
        test!(pages::the_jvm_recipe_times_each_pause)
            .needs(Need::File(sdt_test_support::debian::LIBJVM)),
        test!(pages::the_ruby_recipe_counts_calls_only_with_a_tracepoint)
            .needs(Need::Program("ruby")),
        test!(pages::the_leak_recipe_finds_the_stack_and_the_exact_bytes).needs(GCC),
        on_backends!(pages::the_python_recipe_counts_every_collection_by_generation).needs(PYTHON),
        on_backends!(alloc::the_malloc_family_adds_up_to_the_programs_own_totals).needs(GCC),
        on_backends!(alloc::an_allocators_own_function_can_be_named).needs(GCC),
        on_backends!(alloc::glibc_s_frees_at_a_thread_s_exit_are_not_unmatched).needs(GCC),
        test!(alloc::another_thread_may_get_the_old_address_before_realloc_returns),
        test!(alloc::a_block_whose_free_may_have_been_missed_is_never_called_a_leak),
        test!(alloc::markers_allocate_by_any_key_and_size),
        test!(alloc::by_default_a_tight_loop_of_allocations_is_counted_exactly)
            .needs(GCC)
            .needs(Need::Jump),
        test!(alloc::the_peak_is_what_the_largest_process_held_at_once),
        on_backends!(live::delay_reports_the_same_live_and_from_its_recording).needs(GCC),
        on_backends!(live::alloc_reports_the_same_live_and_from_its_recording).needs(GCC),
        on_backends!(live::pair_says_that_a_thread_ended_in_mid_span).needs(GCC),
        on_backends!(live::a_slow_span_is_explained_by_its_own_system_calls).needs(GCC),
        on_backends!(live::script_prints_stacks_with_source_lines).needs(GCC),
        on_backends!(live::one_recording_gives_named_stacks_and_a_timeline).needs(GCC),
        test!(model::pairing_matches_brute_force_under_any_loss),
        test!(model::pairing_matches_brute_force_with_hundreds_of_keys_open),
        test!(model::the_limit_drops_pairs_but_never_makes_a_wrong_one),
        test!(model::percentiles_match_brute_force_at_any_moment),
        test!(model::past_four_million_samples_percentiles_are_close_and_say_so),
        test!(model::the_commands_match_brute_force_under_any_loss),
        test!(pairing::recursion_pairs_inside_out),
        test!(pairing::overlapping_spans_pair_by_key_across_threads),
        test!(pairing::a_filter_that_may_have_made_a_false_pair_gets_a_note),
        test!(pairing::a_thread_that_moves_cpu_still_pairs_unless_the_key_is_the_cpu),
        test!(pairing::equal_times_pair_in_the_order_given),
        test!(pairing::percentiles_of_no_one_and_a_hundred_samples),
        test!(pairing::each_link_and_alternative_has_a_row_under_its_alias),
        test!(pairing::a_hit_that_is_both_end_and_start_gives_the_period),
        test!(pairing::a_key_can_have_another_name_in_each_step),
        test!(pairing::rows_take_values_from_the_start_or_else_the_end),
        test!(pairing::an_argument_named_like_a_column_does_not_replace_it),
        test!(pairing::periods_add_up_to_the_whole_and_own_their_losses),
        test!(pairing::passing_the_limit_on_open_starts_is_reported),
        test!(pairing::unreadable_keys_match_nothing_and_make_the_result_incomplete),
        test!(pairing::a_reused_id_does_not_end_what_its_old_owner_started),
        test!(pairing::mistakes_are_refused_with_a_remedy),
        test!(outliers::a_span_of_exactly_the_threshold_is_no_outlier),
        test!(outliers::only_than_prints_only_tables_with_an_outlier),
        test!(outliers::a_start_whose_end_may_be_lost_took_at_least_until_the_loss),
        test!(outliers::the_window_reaches_exactly_as_far_as_asked),
        test!(outliers::same_keeps_the_events_that_share_it),
        test!(outliers::folding_keeps_the_events_beside_a_long_gap),
        test!(outliers::events_that_the_history_could_not_hold_are_said_to_be_missing),
        test!(outliers::very_many_starts_with_no_end_are_all_listed_but_not_all_explained),
        test!(outliers::a_start_with_no_end_shows_what_came_first_and_last),
        test!(hostile::a_terminal_gets_no_control_codes_and_no_forged_lines),
        test!(hostile::json_gives_the_text_back_unchanged),
        test!(hostile::folded_stacks_get_no_extra_frames),
        test!(hostile::csv_keeps_its_columns_and_starts_no_formula).needs(PYTHON),
        test!(hostile::an_svg_gets_no_new_elements).needs(PYTHON),
        test!(hostile::the_largest_times_overflow_nothing),
        test!(example::an_analysis_of_ones_own_names_functions_and_marks_its_gap),
        test!(reports::heatmap),
        test!(reports::the_fixed_recording_is_what_its_script_writes).needs(PYTHON),
    ];
    let topics = [
        bench::tests(),
        causes::tests(),
        comparing::tests(),
        cost::tests(),
        count::tests(),
        display::tests(),
        rows::tests(),
        sent_stacks::tests(),
        stacks::tests(),
    ];
    run(tests.into_iter().chain(topics.into_iter().flatten()).chain(reports::golden()))
}
