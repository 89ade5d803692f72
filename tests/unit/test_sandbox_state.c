#include "tests/unit/unit.h"

#include "sandbox/core/state.h"

#define STATES (SANDBOX_STOPPED + 1)
#define EVENTS (SANDBOX_EVENT_DESTROYED + 1)

static void only_the_listed_moves_exist(void **unused)
{
    static const struct {
        enum sandbox_state from;
        enum sandbox_event event;
        enum sandbox_state to;
    } moves[] = {
        { SANDBOX_LAUNCHING, SANDBOX_EVENT_LAUNCHED, SANDBOX_PROVISIONING },
        { SANDBOX_LAUNCHING, SANDBOX_EVENT_STOP, SANDBOX_STOPPING },
        { SANDBOX_PROVISIONING, SANDBOX_EVENT_SET_UP, SANDBOX_RUNNING },
        { SANDBOX_PROVISIONING, SANDBOX_EVENT_STOP, SANDBOX_STOPPING },
        { SANDBOX_RUNNING, SANDBOX_EVENT_PAUSE, SANDBOX_PAUSED },
        { SANDBOX_RUNNING, SANDBOX_EVENT_SYNC, SANDBOX_SYNCING },
        { SANDBOX_RUNNING, SANDBOX_EVENT_STOP, SANDBOX_STOPPING },
        { SANDBOX_PAUSED, SANDBOX_EVENT_WAKE, SANDBOX_RUNNING },
        { SANDBOX_PAUSED, SANDBOX_EVENT_SYNC, SANDBOX_SYNCING },
        { SANDBOX_PAUSED, SANDBOX_EVENT_STOP, SANDBOX_STOPPING },
        { SANDBOX_SYNCING, SANDBOX_EVENT_STOP, SANDBOX_STOPPING },
        { SANDBOX_STOPPING, SANDBOX_EVENT_DESTROYED, SANDBOX_STOPPED },
    };
    for (enum sandbox_state from = 0; from < STATES; from++) {
        for (enum sandbox_event event = 0; event < EVENTS; event++) {
            enum sandbox_state expected = from;
            for (size_t i = 0; i < ARRAY_LEN(moves); i++)
                if (moves[i].from == from && moves[i].event == event)
                    expected = moves[i].to;
            assert_int_equal(sandbox_state_after(from, event), expected);
        }
    }
}

static void a_stop_is_final(void **unused)
{
    for (enum sandbox_state from = 0; from < STATES; from++) {
        assert_false(sandbox_state_is_live(sandbox_state_after(from, SANDBOX_EVENT_STOP)));
        for (enum sandbox_event event = 0; event < EVENTS; event++)
            if (!sandbox_state_is_live(from))
                assert_false(sandbox_state_is_live(sandbox_state_after(from, event)));
    }
    assert_true(sandbox_state_is_live(SANDBOX_PAUSED));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_listed_moves_exist),
        cmocka_unit_test(a_stop_is_final),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
