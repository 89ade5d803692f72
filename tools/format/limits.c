#include "tools/format/limits.h"

#include <inttypes.h>
#include <sched.h>
#include <strings.h>

#include "base/clock.h"

static double host_cpus(void)
{
    cpu_set_t all;
    return sched_getaffinity(0, sizeof all, &all) < 0 ? 1 : CPU_COUNT(&all);
}

static int check_ceiling(const struct call *call, const char *name, double ceiling,
                         const char *flag, struct error *err)
{
    if (json_get_number(call->args, name, 0) <= ceiling)
        return 0;
    return fail(err, ERR_LIMIT, "%s may be at most %.15g, the server's %s.", name, ceiling, flag);
}

static int check_gpu(const struct call *call, json_t *settings, struct error *err)
{
    const char *gpu = json_get_string(call->args, "gpu", "0");
    if (streq(gpu, "0") || strcasecmp(gpu, "false") == 0 || strcasecmp(gpu, "none") == 0)
        return 0;
    if (!client_of(call)->manager->options.allow_gpu)
        return fail(err, ERR_DENIED,
                    "This server gives out no GPU. Its operator can start it with --allow-gpu.");
    task_pass_argument(call, settings, "gpu");
    return 0;
}

int limits_check(const struct call *call, json_t *settings, struct error *err)
{
    const struct manager_options *options = &client_of(call)->manager->options;
    const struct limits *most = &options->limits;
    if (check_ceiling(call, "idle_timeout_s", ms_to_seconds(options->max_lifetime_ms),
                      "--max-lifetime", err) < 0 ||
        check_ceiling(call, "memory_mb", (double)most->memory_mb, "--memory-mb", err) < 0 ||
        check_ceiling(call, "disk_mb", (double)most->disk_mb, "--disk-mb", err) < 0 ||
        check_ceiling(call, "cpus", most->cpus > 0 ? most->cpus : host_cpus(), "--cpus", err) < 0)
        return -1;

    uint64_t idle_ms = seconds_to_ms(json_get_number(call->args, "idle_timeout_s", 0));
    if (idle_ms > 0)
        json_set_count(settings, "idle_timeout_ms", idle_ms);
    task_pass_argument(call, settings, "memory_mb");
    task_pass_argument(call, settings, "disk_mb");
    task_pass_argument(call, settings, "cpus");
    return check_gpu(call, settings, err);
}

static void add_limit(json_t *limits, const char *name, double value, const char *enforced_by)
{
    json_t *number =
        value == (double)(json_int_t)value ? json_integer((json_int_t)value) : json_real(value);
    json_object_set_new(limits, name,
                        json_pack("{s:o, s:s}", "value", number, "enforced_by", enforced_by));
}

/* An affinity can only be whole processors. */
static double cpus_of(const struct sandbox *box, const char *enforced_by)
{
    double all = box->report.cpu_count ?: host_cpus();
    double cpus = box->spec.limits.cpus > 0 ? MIN(box->spec.limits.cpus, all) : all;
    return streq(enforced_by, "affinity") ? (double)(int)(cpus + 0.999) : cpus;
}

void limits_describe(struct call *call, const struct sandbox *box)
{
    const struct limits *limits = &box->spec.limits;
    const char *memory = box->report.memory ?: "watchdog", *pids = box->report.pids ?: "rlimit";
    const char *cpus = box->report.cpus ?: "affinity";
    json_t *all = json_object();
    add_limit(all, "memory_mb", (double)limits->memory_mb, memory);
    add_limit(all, "cpus", cpus_of(box, cpus), cpus);
    add_limit(all, "disk_mb", (double)limits->disk_mb, "watchdog");
    add_limit(all, "pids", (double)limits->pids, pids);
    add_limit(all, "open_files", (double)limits->open_files, "rlimit");
    for (size_t i = 0; i < RLIMIT_NAMES; i++) {
        if (!box->report.rlimits[i].is_set)
            continue;
        add_limit(all, rlimit_names[i], (double)box->report.rlimits[i].value, "rlimit");
        call_note(call, "The host's ulimit holds each process to %s %" PRIu64 ".", rlimit_names[i],
                  box->report.rlimits[i].value);
    }
    add_limit(all, "idle_timeout_s", ms_to_seconds(sandbox_idle_timeout_ms(box)), "server");
    add_limit(all, "max_lifetime_s", ms_to_seconds(box->manager->options.max_lifetime_ms),
              "server");
    json_object_set_new(call->facts, "limits", all);
    json_set_flag(call->facts, "gpu", box->spec.gpu);
    call_note(call,
              "Limits: memory %" PRIu64 " MB (%s), CPUs %.15g (%s), disk %" PRIu64
              " MB (watchdog), processes %" PRIu64 " (%s).%s",
              limits->memory_mb, memory, cpus_of(box, cpus), cpus, limits->disk_mb, limits->pids,
              pids, box->spec.gpu ? " It has a GPU." : "");
}

void limits_note_met(struct call *call, const json_t *reply)
{
    const struct limits *limits = &task_of(call)->box->spec.limits;
    const struct {
        const char *name, *before;
        uint64_t value;
        const char *after;
    } notes[LIMIT_KINDS] = {
        [LIMIT_MEMORY] = { "memory_mb",
                           "A process was killed for passing the sandbox's memory limit of",
                           limits->memory_mb,
                           "MB (memory_mb; the server's --memory-mb). Work on smaller pieces." },
        [LIMIT_MEMORY_DIRECTORIES] = { "memory_mb",
                                       "/dev/shm may take half and /run a quarter of the memory "
                                       "limit "
                                       "of",
                                       limits->memory_mb,
                                       "MB (memory_mb; the server's --memory-mb). Use /tmp, which "
                                       "is "
                                       "on disk." },
        [LIMIT_PIDS] = { "pids", "The sandbox met its limit of", limits->pids,
                         "processes and threads (the server's --pids). Start fewer at a time." },
        [LIMIT_LEFTOVERS] = { "pids", "Processes left by an earlier call had filled the limit of",
                              limits->pids, "(the server's --pids), and were killed." },
        [LIMIT_DISK] = { "disk_mb", "The sandbox's files are over its disk limit of",
                         limits->disk_mb,
                         "MB (disk_mb; the server's --disk-mb), so code that writes more is "
                         "killed. Delete some; /tmp and " GUEST_LOGS " count too." },
        [LIMIT_OPEN_FILES] = { "open_files", "A process may have", limits->open_files,
                               "files and sockets open (the server's --open-files). Close some." },
    };
    json_auto_t *names = json_array();
    for (size_t kind = 0; kind < LIMIT_KINDS; kind++) {
        if (!json_get_flag(json_object_get(reply, "limits"), limit_names[kind]))
            continue;
        call_note(call, "%s %" PRIu64 " %s", notes[kind].before, notes[kind].value,
                  notes[kind].after);
        const char *last = json_string_value(json_array_get(names, json_array_size(names) - 1));
        if (!last || !streq(last, notes[kind].name))
            json_array_append_new(names, json_string(notes[kind].name));
    }
    if (json_array_size(names) > 0)
        json_object_set(call->facts, "limits_met", names);
}
