#include "tests/unit/unit.h"

#include "sandbox/core/call_gate.h"

#define NEVER_MS 3600000

static struct call_gate gate;
static struct buffer answers; /* "a" for a call that passed, "a!" for one that failed */
static enum error_code last_error;
static char a[] = "a", b[] = "b", c[] = "c";

static void on_answer(void *name, const struct error *err)
{
    buffer_printf(&answers, "%s%s", (char *)name, err ? "!" : "");
    if (err)
        last_error = err->code;
}

static void expect(const char *text)
{
    assert_string_equal(buffer_text(&answers), text);
    buffer_clear(&answers);
}

static int open_gate(void **state)
{
    call_gate_init(&gate, uv_default_loop(), NEVER_MS);
    return 0;
}

/* This would hang on a timer that a waiter has left running. */
static int drain_loop(void **state)
{
    return uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}

static void calls_wait_for_every_delay_and_keep_their_order(void **state)
{
    call_gate_wait(&gate, on_answer, a);
    expect("a");
    call_gate_delay(&gate);
    call_gate_delay(&gate);
    assert_false(call_gate_has_queue(&gate));
    call_gate_wait(&gate, on_answer, b);
    call_gate_wait(&gate, on_answer, c);
    assert_true(call_gate_has_queue(&gate));
    call_gate_end_delay(&gate);
    expect("");
    call_gate_end_delay(&gate);
    expect("bc");
}

static void the_lock_has_one_holder_at_a_time(void **state)
{
    call_gate_lock(&gate, on_answer, a);
    call_gate_lock(&gate, on_answer, b);
    call_gate_wait(&gate, on_answer, c);
    expect("a");
    call_gate_unlock(&gate);
    expect("b");
    call_gate_unlock(&gate);
    expect("c");
    assert_false(call_gate_has_queue(&gate));
}

static void a_locker_waits_for_inhibitors_and_holds_up_later_calls(void **state)
{
    call_gate_inhibit_freeze(&gate);
    call_gate_inhibit_freeze(&gate);
    call_gate_lock(&gate, on_answer, a);
    call_gate_wait(&gate, on_answer, b);
    call_gate_allow_freeze(&gate);
    expect("");
    call_gate_allow_freeze(&gate);
    expect("a");
    call_gate_unlock(&gate);
    expect("b");
}

static void a_locker_gives_up_at_the_deadline(void **state)
{
    gate.lock_timeout_ms = 1;
    call_gate_inhibit_freeze(&gate);
    call_gate_lock(&gate, on_answer, a);
    call_gate_wait(&gate, on_answer, b);
    drain_loop(state);
    expect("ba!");
    assert_int_equal(last_error, ERR_LIMIT);
    call_gate_allow_freeze(&gate);
    expect("");
}

static void a_cancelled_locker_fails_from_the_loop_and_reopens_the_gate(void **state)
{
    call_gate_inhibit_freeze(&gate);
    call_gate_lock(&gate, on_answer, a);
    call_gate_wait(&gate, on_answer, b);
    call_gate_cancel_lock(&gate, a);
    expect("");
    drain_loop(state);
    expect("ba!");
    assert_int_equal(last_error, ERR_UNAVAILABLE);
}

static void a_cancelled_locker_leaves_the_queue_and_never_gets_the_lock(void **state)
{
    call_gate_lock_now(&gate);
    call_gate_lock(&gate, on_answer, a);
    call_gate_lock(&gate, on_answer, b);
    call_gate_wait(&gate, on_answer, c);
    call_gate_cancel_lock(&gate, a);
    drain_loop(state);
    expect("a!");
    call_gate_cancel_lock(&gate, b);
    call_gate_cancel_lock(&gate, c); /* it does not want the lock */
    call_gate_unlock(&gate);
    expect("b!c");
}

static void a_refusal_reaches_everyone_who_waits(void **state)
{
    call_gate_inhibit_freeze(&gate);
    call_gate_lock(&gate, on_answer, a);
    call_gate_lock(&gate, on_answer, b);
    call_gate_wait(&gate, on_answer, c);
    gate.refusal = &(struct error){ ERR_EXPIRED, "It was killed." };
    call_gate_allow_freeze(&gate);
    expect("b!c!a!");
    assert_int_equal(last_error, ERR_EXPIRED);
}

#define GATE_TEST(name) cmocka_unit_test_setup_teardown(name, open_gate, drain_loop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        GATE_TEST(calls_wait_for_every_delay_and_keep_their_order),
        GATE_TEST(the_lock_has_one_holder_at_a_time),
        GATE_TEST(a_locker_waits_for_inhibitors_and_holds_up_later_calls),
        GATE_TEST(a_locker_gives_up_at_the_deadline),
        GATE_TEST(a_cancelled_locker_fails_from_the_loop_and_reopens_the_gate),
        GATE_TEST(a_cancelled_locker_leaves_the_queue_and_never_gets_the_lock),
        GATE_TEST(a_refusal_reaches_everyone_who_waits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
