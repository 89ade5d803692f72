#include "wire/guest_events.h"

#include <string.h>
#include <sys/param.h>

#include "base/memory.h"

/* Small enough that no sum of usage figures can overflow. */
#define MAX_FIGURE ((uint64_t)1 << 40)

static uint64_t capped(const json_t *message, const char *member, uint64_t most)
{
    return MIN(json_get_count(message, member, 0), most);
}

bool guest_event_decode(const json_t *message, struct guest_event *event)
{
    static const char *const names[] = {
        [GUEST_JOB_BEGAN] = "began",
        [GUEST_JOB_ENDED] = "ended",
        [GUEST_DENIED] = "denied",
        [GUEST_USAGE] = "usage",
        [GUEST_ACTIVITY] = "activity",
        [GUEST_VISITED] = "visited",
        [GUEST_LEFT_EMPTY] = "left_empty",
        [GUEST_LEASE_EXPIRED] = "lease_expired",
        [GUEST_SYSTEM_WANTED] = "system_wanted",
        [GUEST_SYSTEM_WRITABLE] = "system_writable",
        [GUEST_SAVING_VARIABLES] = "saving_variables",
        [GUEST_START_IMAGE_WANTED] = "start_image_wanted",
    };
    size_t kind = json_get_choice(message, "event", names, ARRAY_LEN(names));
    if (kind == ARRAY_LEN(names))
        return false;

    *event = (struct guest_event){ .kind = (enum guest_event_kind)kind };
    switch (event->kind) {
    case GUEST_JOB_BEGAN:
    case GUEST_JOB_ENDED:
        event->job = json_get_string(message, "job", "");
        break;
    case GUEST_DENIED:
        event->denied.host = json_get_string(message, "host", "");
        event->denied.port = (uint16_t)capped(message, "port", UINT16_MAX);
        event->denied.omitted = capped(message, "left_out", UINT32_MAX);
        break;
    case GUEST_USAGE:
        event->usage.cpu_ms = capped(message, "cpu_ms", MAX_FIGURE);
        event->usage.peak_kib = capped(message, "peak_kib", MAX_FIGURE);
        break;
    case GUEST_ACTIVITY:
        event->quiet_ms = json_get_count(message, "quiet_ms", UINT64_MAX);
        break;
    default:
        break;
    }
    return true;
}

static bool is_language_name(const char *name)
{
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789+#_-");
    return length > 0 && length < GUEST_MAX_LANGUAGE_NAME && name[length] == '\0';
}

void guest_decode_lost_packages(const json_t *list, char text[static GUEST_MAX_LOST_PACKAGES])
{
    char *end = text;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *name = json_string_value(json_array_get(list, i)) ?: "";
        size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789+.-");
        if (length == 0 || name[length] != '\0' || *name == '-')
            continue;
        bool fits = (size_t)(end - text) + 1 + length + sizeof " ..." <= GUEST_MAX_LOST_PACKAGES;
        end = stpcpy(stpcpy(end, " "), fits ? name : "...");
        if (!fits)
            return;
    }
}

bool guest_setup_decode(const json_t *reply, struct guest_setup *setup)
{
    const json_t *list = json_object_get(reply, "languages");
    struct guest_languages *languages = &setup->languages;
    *setup =
        (struct guest_setup){ .is_transparent = json_get_flag(reply, "transparent"),
                              .has_saved_variables = json_get_flag(reply, "has_saved_variables") };
    for (size_t i = 0; i < MIN(json_array_size(list), GUEST_MAX_LANGUAGES); i++) {
        const char *name = json_string_value(json_array_get(list, i)) ?: "";
        if (is_language_name(name))
            stpcpy(languages->names[languages->count++], name);
    }
    guest_decode_lost_packages(json_object_get(reply, "lost_packages"), setup->lost_packages);
    return json_is_array(list);
}

struct guest_measurement guest_measurement_decode(const json_t *reply)
{
    return (struct guest_measurement){ .cpu_percent = capped(reply, "cpu_percent", UINT32_MAX),
                                       .memory_bytes = capped(reply, "memory", MAX_FIGURE * 16),
                                       .disk_bytes = capped(reply, "disk", MAX_FIGURE * 16),
                                       .is_final = json_get_flag(reply, "final") };
}
