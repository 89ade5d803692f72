/* Backend lookup, isolation levels, and helpers that apply to every backend. */
#include "backends/backend.h"

#include "base/memory.h"
#include "base/text.h"

const struct backend *backend_find(const char *name)
{
    for (const struct backend *const *backend = backends; *backend; backend++)
        if (strcasecmp((*backend)->name, name) == 0)
            return *backend;
    return NULL;
}

const char *backend_isolation(const struct backend *backend, const struct backend_options *host)
{
    return backend->isolation ? backend->isolation(host) : backend->capabilities.isolation;
}

static int isolation_rank(const char *isolation)
{
    if (streq(isolation, "vm"))
        return 2;
    return streq(isolation, "user_kernel") ? 1 : 0;
}

bool isolation_meets(const char *isolation, const char *floor)
{
    return !floor || isolation_rank(isolation) >= isolation_rank(floor);
}

void backend_add_check(json_t *checks, const char *name, enum verdict verdict, const char *format,
                       ...)
{
    static const char *const statuses[] = { "ok", "warn", "fail" };
    auto_buffer struct buffer detail = { 0 };
    va_list args;
    va_start(args, format);
    buffer_vprintf(&detail, format, args);
    va_end(args);
    json_array_append_new(checks,
                          json_pack("{s:s, s:s, s:o}", "name", name, "status", statuses[verdict],
                                    "detail", json_from_text(buffer_text(&detail))));
}

const char *const rlimit_names[RLIMIT_NAMES] = { "address_space_mb", "data_mb", "file_size_mb",
                                                 "cpu_time_s" };

void launch_spec_take_setup(struct launch_spec *spec, const json_t *reply)
{
    const json_t *rlimits = json_object_get(reply, "rlimits");
    struct limits *limits = &spec->limits;
    limits->open_files = MIN(json_get_count(rlimits, "open_files", UINT64_MAX), limits->open_files);
    if (json_get_count(rlimits, "pids", UINT64_MAX) < limits->pids) {
        limits->pids = json_get_count(rlimits, "pids", 0);
        spec->report->pids = "rlimit";
    }
    for (size_t i = 0; i < RLIMIT_NAMES; i++)
        spec->report->rlimits[i] =
            (struct inherited_limit){ json_is_integer(json_object_get(rlimits, rlimit_names[i])),
                                      json_get_count(rlimits, rlimit_names[i], 0) };
    spec->report->sockets_unguarded |= json_get_flag(reply, "sockets_unguarded");
}
