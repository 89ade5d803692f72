#include "sandbox/usage/metrics.h"

#include "sandbox/core/sandbox_private.h"

static const double bucket_ends_s[] = { 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60 };

/* Each family maps the rest of a series' name, with its labels, to its value, in print order. */
struct metrics {
    json_t *calls, *durations, *refusals;
};

PRINTF_LIKE(3) static void add(json_t *family, double amount, const char *format, ...)
{
    char series[128];
    va_list args;
    va_start(args, format);
    vsnprintf(series, sizeof series, format, args);
    va_end(args);
    json_object_set_new(family, series, json_real(json_get_number(family, series, 0) + amount));
}

struct metrics *metrics_new(void)
{
    struct metrics *metrics = xmalloc(sizeof *metrics);
    *metrics = (struct metrics){ json_object(), json_object(), json_object() };
    return metrics;
}

void metrics_free(struct metrics *metrics)
{
    json_decref(metrics->calls);
    json_decref(metrics->durations);
    json_decref(metrics->refusals);
    free(metrics);
}

void metrics_count_refusal(struct metrics *metrics, const char *reason)
{
    if (metrics)
        add(metrics->refusals, 1, "{reason=\"%s\"}", reason);
}

void metrics_count_call(struct metrics *metrics, const char *tool, const char *outcome,
                        uint64_t duration_ns)
{
    double seconds = (double)duration_ns / 1e9;
    if (!metrics)
        return;
    add(metrics->calls, 1, "{tool=\"%s\",outcome=\"%s\"}", tool, outcome);
    for (size_t i = 0; i < ARRAY_LEN(bucket_ends_s); i++)
        add(metrics->durations, seconds <= bucket_ends_s[i], "_bucket{tool=\"%s\",le=\"%g\"}", tool,
            bucket_ends_s[i]);
    add(metrics->durations, 1, "_bucket{tool=\"%s\",le=\"+Inf\"}", tool);
    add(metrics->durations, seconds, "_sum{tool=\"%s\"}", tool);
    add(metrics->durations, 1, "_count{tool=\"%s\"}", tool);
    if (streq(outcome, "limit") || streq(outcome, "denied") || streq(outcome, "rejected"))
        metrics_count_refusal(metrics, outcome);
}

static void print_family(struct buffer *into, const char *name, const char *type, const char *help,
                         json_t *family)
{
    const char *series;
    json_t *value;
    buffer_printf(into, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
    json_object_foreach (family, series, value)
        buffer_printf(into, "%s%s %.15g\n", name, series, json_number_value(value));
}

void metrics_print_gauge(struct buffer *into, const char *name, const char *help, size_t value)
{
    json_auto_t *family = json_pack("{s:f}", "", (double)value);
    print_family(into, name, "gauge", help, family);
}

static json_t *count_sandboxes(const struct manager *manager)
{
    static const char *const states[] = { "running", "paused", "spare", "stopping" };
    const struct enabled_backends *enabled = &manager->options.backends;
    json_t *family = json_object();
    for (size_t i = 0; i < enabled->count * ARRAY_LEN(states); i++)
        add(family, 0, "{backend=\"%s\",state=\"%s\"}",
            enabled->list[i / ARRAY_LEN(states)].backend->name, states[i % ARRAY_LEN(states)]);
    const struct sandbox *box;
    TAILQ_FOREACH (box, &manager->sandboxes, link)
        add(family, 1, "{backend=\"%s\",state=\"%s\"}", box->backend->name,
            !sandbox_is_live(box)          ? "stopping"
            : box->is_warm                 ? "spare"
            : box->state == SANDBOX_PAUSED ? "paused"
                                           : "running");
    return family;
}

void metrics_print(const struct manager *manager, struct buffer *into)
{
    const struct metrics *metrics = manager->metrics;
    json_auto_t *sandboxes = count_sandboxes(manager);
    size_t resident = 0;
    uv_resident_set_memory(&resident);
    print_family(into, "sandpit_sandboxes", "gauge", "Sandboxes that have processes.", sandboxes);
    metrics_print_gauge(into, "sandpit_sandboxes_max", "The value of --max-sandboxes.",
                        manager->options.max_sandboxes);
    print_family(into, "sandpit_calls_total", "counter", "Calls to tools that have ended.",
                 metrics->calls);
    print_family(into, "sandpit_call_duration_seconds", "histogram",
                 "From a call's start to its answer.", metrics->durations);
    print_family(into, "sandpit_refusals_total", "counter",
                 "Calls, requests and connections that were turned away.", metrics->refusals);
    metrics_print_gauge(into, "process_resident_memory_bytes", "Of the server alone.", resident);
}
