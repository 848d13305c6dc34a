//! Live capture, on every back end.

mod arguments;
mod attach;
mod auto;
mod common;
mod endings;
mod family;
mod fields;
mod function_jumps;
mod functions;
mod grammar;
mod harm;
mod inheritance;
mod jump_memory;
mod jumps;
mod kernel;
mod library;
mod log;
mod memory_limits;
mod panics;
mod real;
mod signals;
mod unwinding;
mod yama;

use std::path::Path;
use std::process::ExitCode;

use sdt_test_support::{Need, Scratch, on_backends, on_ptrace_engine, run, test};

fn main() -> ExitCode {
    let programs = Scratch::default();
    // `ci/kernels` builds the programs beforehand, because its guests have no compiler.
    let prebuilt = std::env::var("SDT_PROGRAMS").ok();
    common::build_in(prebuilt.as_ref().map_or(programs.dir(), Path::new));
    if std::env::args().any(|arg| arg == "--build-programs") {
        common::build_all();
        return ExitCode::SUCCESS;
    }
    if let Ok(case) = std::env::var(yama::CASE) {
        yama::run_case(&case);
        return ExitCode::SUCCESS;
    }
    let compiler = |need: Need| if prebuilt.is_some() { Need::Program("sh") } else { need };
    let cpp = Need::Program("g++");
    let under_perf = [
        test!(kernel::forks_and_threads_under_a_shell_give_every_hit_and_arm_no_bystander),
        test!(kernel::a_site_that_the_kernel_refuses_is_a_gap_and_auto_avoids_it),
        test!(kernel::a_refused_site_in_a_running_process_costs_no_other_site),
        test!(kernel::a_loss_that_no_record_follows_is_reported),
        test!(kernel::paths_of_system_calls_are_shown_or_a_note_says_why_not),
        test!(kernel::the_default_buffer_fits_what_can_be_locked),
        test!(kernel::strings_near_the_kernels_limit_are_whole_or_marked_as_cut),
        test!(kernel::the_long_nop_is_probed_only_where_the_kernel_makes_it_a_call)
            .needs(Need::X86_64),
        test!(kernel::every_missing_capability_is_named),
    ];
    let in_c = [
        on_ptrace_engine!(panics::a_command_finishes_unharmed).needs(Need::DebugBuild),
        on_ptrace_engine!(panics::a_process_runs_on_unharmed).needs(Need::DebugBuild),
        test!(log::it_has_the_choice_and_each_stop_patch_and_injected_call).needs(Need::Jump),
        test!(log::it_is_off_by_default_and_a_bad_level_is_an_error),
        on_backends!(kernel::a_global_argument_behind_a_semaphore_is_right),
        on_backends!(kernel::a_long_nop_across_two_pages_gives_its_hit),
        on_backends!(kernel::our_own_markers_give_every_hit),
        on_backends!(family::every_hit_comes_from_the_thread_that_fired_it),
        on_ptrace_engine!(family::every_run_on_one_cpu_gives_every_hit),
        on_ptrace_engine!(family::children_of_a_process_that_dies_inside_fork_are_traced),
        on_backends!(family::eight_runs_of_one_binary_each_see_only_their_own),
        on_backends!(family::odd_paths_and_names_like_perf_keywords_work),
        on_backends!(arguments::counted_values_have_their_length_or_are_unreadable),
        on_backends!(arguments::long_values_belong_to_their_own_hit),
        on_backends!(arguments::fields_are_right_null_or_unreadable),
        on_backends!(arguments::portable_types_and_a_functions_counted_argument_are_read),
        on_backends!(arguments::a_recording_keeps_fields_and_knows_where_they_came_from),
        test!(arguments::a_number_is_refused_as_a_pointer),
        on_backends!(fields::numbers_have_the_type_of_their_field),
        on_backends!(fields::text_and_bytes_are_read_in_the_struct_or_behind_it),
        on_backends!(fields::text_in_an_array_ends_at_its_nul_or_with_the_array),
        on_backends!(fields::pointers_are_followed_until_one_is_null),
        on_backends!(fields::a_functions_argument_and_result_have_fields),
        on_backends!(fields::a_recording_has_only_the_fields_that_were_named),
        on_backends!(grammar::strings_are_whole_cut_or_unreadable_as_at_the_hit),
        on_backends!(grammar::an_unreadable_string_passes_no_filter),
        on_backends!(grammar::names_types_globs_filters_functions_and_tracepoints_work_together),
        on_backends!(grammar::stacks_name_the_callers),
        on_backends!(grammar::a_recording_reads_as_the_live_run_did),
        on_backends!(signals::nohup_holds_for_the_tracer_and_the_command),
        on_ptrace_engine!(grammar::floats_of_functions_are_read),
        on_ptrace_engine!(grammar::other_tracepoints_are_refused_with_the_remedy),
        on_ptrace_engine!(
            functions::a_sandbox_may_cost_the_function_probe_and_does_the_program_no_harm
        ),
        on_ptrace_engine!(functions::functions_that_the_loader_picks_are_named_as_not_armed),
        on_backends!(endings::an_exit_status_is_reported_and_is_not_ours),
        on_backends!(endings::a_crash_keeps_its_hits),
        on_backends!(endings::a_command_that_hangs_is_killed_when_its_time_is_up),
        on_backends!(endings::a_daemon_is_traced_and_not_left_running),
        test!(endings::a_program_that_cannot_start_is_an_error),
        on_backends!(signals::the_program_gets_its_own_traps_and_real_time_signals),
        on_backends!(signals::a_stopped_process_stays_stopped_until_it_is_continued),
        on_ptrace_engine!(signals::a_trap_that_was_ignored_before_exec_stays_ignored),
        on_backends!(attach::old_and_new_threads_and_children_are_traced),
        on_backends!(attach::a_process_in_other_namespaces_is_traced).needs(Need::Namespaces),
        on_backends!(attach::a_process_runs_on_when_the_time_is_up),
        on_backends!(attach::ctrl_c_leaves_a_whole_recording_and_no_harm),
        on_backends!(attach::sigterm_leaves_a_whole_recording_and_no_harm),
        on_backends!(attach::sigkill_leaves_a_readable_recording_and_no_harm),
        on_ptrace_engine!(attach::attaching_again_and_again_does_no_harm),
        on_ptrace_engine!(attach::a_process_that_has_ended_is_named_as_such),
        on_ptrace_engine!(attach::a_stopped_process_is_left_stopped),
        on_ptrace_engine!(attach::a_second_tracer_is_told_of_the_first),
        test!(yama::a_live_test_can_launch),
        test!(yama::a_live_test_can_attach_to_itself),
        test!(yama::a_refused_attach_names_the_cause_and_the_ways_round).needs(Need::Yama),
        on_backends!(library::births_execs_and_exits_are_events),
        on_backends!(library::the_callers_other_children_are_left_alone),
        on_backends!(library::an_error_of_the_sink_ends_the_run),
    ];
    let under_jump = [
        test!(jump_memory::the_address_space_grows_by_less_than_a_mebibyte),
        test!(jump_memory::a_thread_takes_over_the_ring_of_one_that_has_ended),
        test!(jump_memory::no_hit_is_lost_while_a_ring_grows),
        test!(jump_memory::a_program_may_limit_its_address_space),
        test!(jump_memory::a_program_may_lock_its_memory),
        test!(jump_memory::a_thread_with_no_room_for_a_ring_traps_or_is_a_gap),
        test!(jump_memory::hooks_need_no_descriptor_to_map_a_ring),
        test!(jump_memory::the_first_mapping_stays_the_programs),
        test!(jump_memory::a_hit_leaves_the_stack_alone),
        test!(jump_memory::a_thread_with_no_ring_raises_no_fault),
        test!(jump_memory::signals_at_any_point_of_a_hit_leave_registers_and_flags_as_they_were)
            .needs(Need::X86_64),
        test!(jumps::hits_that_jump_need_no_note),
        test!(jumps::a_signal_in_mid_hit_sees_only_the_program_and_costs_no_hit),
        test!(jumps::a_moved_instruction_faults_at_its_own_address).needs(Need::X86_64),
        test!(jumps::a_bad_pointer_leaves_a_blocked_signal_as_it_was),
        test!(jumps::a_program_may_single_step_itself).needs(Need::X86_64),
        test!(jumps::a_program_may_use_the_register_that_finds_rings),
        test!(jumps::threads_that_share_a_thread_pointer_keep_their_own_ids),
        test!(jumps::more_threads_than_rings_lose_no_hit),
        test!(jumps::a_full_ring_makes_its_thread_wait),
        test!(jumps::a_library_that_comes_and_goes_jumps_and_leaves_nothing),
        test!(jumps::a_seccomp_filter_gets_traps_and_no_system_call_of_ours),
        test!(jumps::another_tracers_uprobe_works_beside_a_jump).needs(Need::Perf),
        test!(jumps::attaching_again_and_again_restores_every_byte),
        test!(jumps::detaching_restores_the_code_under_a_relay),
    ];
    let in_cpp = [
        on_backends!(functions::every_call_and_return_is_seen_in_every_thread),
        test!(functions::a_load_of_a_literal_survives_perf_and_auto_sees_it).needs(Need::Perf),
        on_ptrace_engine!(functions::calls_left_by_exception_or_longjmp_do_not_return),
        on_ptrace_engine!(functions::a_landing_pad_right_behind_a_call_is_no_return),
        on_ptrace_engine!(functions::a_fault_is_seen_at_its_own_address_and_vfork_returns_twice),
        on_ptrace_engine!(unwinding::a_return_ends_its_own_call_after_a_throw_or_longjmp),
        on_ptrace_engine!(unwinding::a_return_ends_its_own_call_after_a_panic)
            .needs(Need::Program("rustc")),
        on_ptrace_engine!(unwinding::calls_after_a_throw_have_their_own_callers),
        on_ptrace_engine!(unwinding::returns_out_of_order_are_a_gap_for_what_pairs_them),
        on_ptrace_engine!(unwinding::an_allocator_that_throws_hides_no_later_block),
        on_ptrace_engine!(unwinding::each_tail_call_of_a_cycle_returns),
        on_ptrace_engine!(unwinding::a_return_beside_builtin_setjmp_is_in_doubt)
            .needs(Need::X86_64),
        test!(unwinding::too_many_tail_calls_are_a_gap).needs(Need::Jump),
        test!(unwinding::no_gate_passes_inside_a_call_that_never_ended),
    ];
    let real = [
        on_backends!(real::throws_in_libstdcxx_are_counted).needs(cpp),
        on_backends!(real::collections_in_a_jvm_are_counted)
            .needs(Need::File(sdt_test_support::debian::LIBJVM)),
    ];
    let under_perf = under_perf.map(|tests| tests.needs(Need::Perf));
    let in_cpp = in_cpp.map(|tests| tests.needs(compiler(cpp)));
    let under_jump = under_jump.map(|tests| tests.needs(Need::Jump));
    let compiled =
        under_perf.into_iter().chain(under_jump).chain(in_c).chain(harm::tests()).chain(in_cpp);
    let compiled = compiled.chain(auto::tests()).chain(function_jumps::tests());
    let compiled = compiled.chain(inheritance::tests()).chain(memory_limits::tests());
    run(compiled.map(|tests| tests.needs(compiler(Need::SdtHeader))).chain(real))
}
