/* The state machines of the guest agent's jobs and interpreters, and a job's outcome as JSON. */
#include <signal.h>
#include <sys/wait.h>

#include "guest/exec/job.h"
#include "tests/unit/unit.h"

#define REFUSED (-1)

static void test_job_accepts_exactly_the_documented_transitions(void **state)
{
    /* The columns are enqueue, dispatch, start, clean up and end. */
    static const int expected[][JOB_END + 1] = {
        [JOB_NEW] = { JOB_QUEUED, JOB_STARTING, REFUSED, REFUSED, JOB_ENDED },
        [JOB_QUEUED] = { REFUSED, JOB_STARTING, REFUSED, REFUSED, JOB_ENDED },
        [JOB_STARTING] = { REFUSED, REFUSED, JOB_RUNNING, JOB_CLEANING_UP, JOB_ENDED },
        [JOB_RUNNING] = { REFUSED, REFUSED, REFUSED, JOB_CLEANING_UP, JOB_ENDED },
        [JOB_CLEANING_UP] = { REFUSED, REFUSED, REFUSED, REFUSED, JOB_ENDED },
        [JOB_ENDED] = { REFUSED, REFUSED, REFUSED, REFUSED, REFUSED },
    };
    for (int from = JOB_NEW; from <= JOB_ENDED; from++) {
        for (int event = JOB_ENQUEUE; event <= JOB_END; event++) {
            struct job job = { .state = (enum job_state)from };
            int to = expected[from][event];
            assert_int_equal(job_transition(&job, (enum job_event)event), to != REFUSED);
            assert_int_equal(job.state, to == REFUSED ? from : to);
        }
    }
}

static void step(struct interpreter *interpreter, enum interpreter_event event,
                 enum interpreter_state expected)
{
    assert_true(interpreter_transition(interpreter, event));
    assert_int_equal(interpreter->state, expected);
}

static void refuse(struct interpreter *interpreter, enum interpreter_event event)
{
    enum interpreter_state before = interpreter->state;
    assert_false(interpreter_transition(interpreter, event));
    assert_int_equal(interpreter->state, before);
}

static void test_interpreter_runs_one_cell_at_a_time(void **state)
{
    struct interpreter interpreter = { 0 };
    refuse(&interpreter, INTERPRETER_FINISH);
    refuse(&interpreter, INTERPRETER_RESUME);
    step(&interpreter, INTERPRETER_RUN, INTERPRETER_RUNNING);
    refuse(&interpreter, INTERPRETER_RUN);
    refuse(&interpreter, INTERPRETER_RESUME);
    step(&interpreter, INTERPRETER_FINISH, INTERPRETER_IDLE);
}

static void test_shell_takes_no_cell_while_it_saves(void **state)
{
    struct interpreter interpreter = { 0 };
    refuse(&interpreter, INTERPRETER_SAVE);
    step(&interpreter, INTERPRETER_RUN, INTERPRETER_RUNNING);
    step(&interpreter, INTERPRETER_SAVE, INTERPRETER_SAVING);
    refuse(&interpreter, INTERPRETER_RUN);
    step(&interpreter, INTERPRETER_FINISH, INTERPRETER_IDLE);
}

static void test_death_in_a_cell_undoes_it_even_if_the_standby_dies_too(void **state)
{
    struct interpreter interpreter = { .state = INTERPRETER_RUNNING };
    step(&interpreter, INTERPRETER_ROLL_BACK, INTERPRETER_UNDOING_CELL);
    assert_true(interpreter_is_rolling_back(&interpreter));
    refuse(&interpreter, INTERPRETER_FINISH);
    refuse(&interpreter, INTERPRETER_RUN);
    step(&interpreter, INTERPRETER_ROLL_BACK, INTERPRETER_UNDOING_CELL);
    step(&interpreter, INTERPRETER_RESUME, INTERPRETER_IDLE);
    assert_false(interpreter_is_rolling_back(&interpreter));
}

static void test_cell_sent_during_a_rollback_runs_after_it(void **state)
{
    struct interpreter interpreter = { 0 };
    step(&interpreter, INTERPRETER_ROLL_BACK, INTERPRETER_ROLLING_BACK);
    step(&interpreter, INTERPRETER_ROLL_BACK, INTERPRETER_ROLLING_BACK);
    step(&interpreter, INTERPRETER_RESUME, INTERPRETER_IDLE);

    step(&interpreter, INTERPRETER_ROLL_BACK, INTERPRETER_ROLLING_BACK);
    step(&interpreter, INTERPRETER_RUN, INTERPRETER_CELL_WAITING);
    refuse(&interpreter, INTERPRETER_FINISH);
    step(&interpreter, INTERPRETER_RESUME, INTERPRETER_RUNNING);
}

static void test_waiting_cell_is_undone_if_the_standby_dies(void **state)
{
    struct interpreter interpreter = { .state = INTERPRETER_CELL_WAITING };
    step(&interpreter, INTERPRETER_ROLL_BACK, INTERPRETER_UNDOING_CELL);
}

static void test_interpreter_can_die_in_any_state_and_stays_dead(void **state)
{
    for (int from = INTERPRETER_IDLE; from < INTERPRETER_DEAD; from++) {
        struct interpreter interpreter = { .state = (enum interpreter_state)from };
        step(&interpreter, INTERPRETER_DIE, INTERPRETER_DEAD);
        for (int event = INTERPRETER_RUN; event <= INTERPRETER_DIE; event++)
            refuse(&interpreter, (enum interpreter_event)event);
    }
}

static void assert_json(const struct outcome *outcome, const char *expected)
{
    json_auto_t *reply = outcome_to_json(outcome);
    auto_free char *text = json_dumps(reply, JSON_COMPACT | JSON_SORT_KEYS);
    for (char *quote = text; (quote = strchr(quote, '"'));)
        *quote = '\'';
    assert_string_equal(text, expected);
}

static void test_outcome_keeps_the_stored_member_names(void **state)
{
    struct outcome outcome = { 0 };
    assert_json(&outcome, "{'duration_ms':0,'state':'kept','status':'running'}");

    outcome = (struct outcome){ .is_final = true,
                                .duration_ms = 5,
                                .notice = { VARIABLES_FROM_STANDBY, 3, "by one call.", false } };
    outcome_set_wait_status(&outcome, W_EXITCODE(0, SIGSEGV));
    assert_true(outcome_is_undone(&outcome));
    assert_json(&outcome,
                "{'duration_ms':5,'exit_code':139,'rollback':'by one call.',"
                "'rolled_back_to':3,'signal':11,'state':'rolled_back','status':'crashed'}");

    outcome.notice.variables = VARIABLES_LOST;
    outcome.with_sandbox = true;
    outcome.stop_cause = "idle";
    outcome_override_status(&outcome, OUTCOME_KILLED);
    assert_json(&outcome, "{'duration_ms':5,'state':'lost','status':'killed','stop_cause':'idle',"
                          "'with_sandbox':true}");
}

static void test_outcome_is_running_until_it_is_final(void **state)
{
    struct outcome outcome = { 0 };
    outcome_set_exit_code(&outcome, 128 + SIGINT);
    assert_json(&outcome, "{'duration_ms':0,'state':'kept','status':'running'}");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_job_accepts_exactly_the_documented_transitions),
        cmocka_unit_test(test_interpreter_runs_one_cell_at_a_time),
        cmocka_unit_test(test_shell_takes_no_cell_while_it_saves),
        cmocka_unit_test(test_death_in_a_cell_undoes_it_even_if_the_standby_dies_too),
        cmocka_unit_test(test_cell_sent_during_a_rollback_runs_after_it),
        cmocka_unit_test(test_waiting_cell_is_undone_if_the_standby_dies),
        cmocka_unit_test(test_interpreter_can_die_in_any_state_and_stays_dead),
        cmocka_unit_test(test_outcome_keeps_the_stored_member_names),
        cmocka_unit_test(test_outcome_is_running_until_it_is_final),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
