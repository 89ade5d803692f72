/* Input: a JSON object from the guest agent. Checks that, decoded as an event or as the reply to
 * "setup", it stays within the limits that the server relies on. */
#include "wire/guest_events.h"
#include "tests/fuzz/fuzz.h"

#define MAX_FIGURE ((uint64_t)1 << 40)

static void check_event(const json_t *message)
{
    struct guest_event event;
    if (!guest_event_decode(message, &event))
        return;
    check(event.kind <= GUEST_LEASE_EXPIRED);
    if (event.kind == GUEST_JOB_BEGAN || event.kind == GUEST_JOB_ENDED)
        check(event.job);
    else if (event.kind == GUEST_DENIED)
        check(event.denied.host && event.denied.omitted <= UINT32_MAX);
    else if (event.kind == GUEST_USAGE)
        check(event.usage.cpu_ms <= MAX_FIGURE && event.usage.peak_kib <= MAX_FIGURE);
}

static void check_setup(const json_t *reply)
{
    struct guest_setup setup;
    if (!guest_setup_decode(reply, &setup))
        return;
    check(setup.languages.count <= GUEST_MAX_LANGUAGES);
    for (size_t i = 0; i < setup.languages.count; i++) {
        const char *name = setup.languages.names[i];
        check(*name && strnlen(name, GUEST_MAX_LANGUAGE_NAME) < GUEST_MAX_LANGUAGE_NAME);
        for (; *name; name++)
            check(*name > ' ' && *name <= '~');
    }
}

void fuzz(struct buffer input)
{
    json_auto_t *message = json_parse_object(buffer_text(&input), input.length);
    check_event(message);
    check_setup(message);
}
