/* Metrics in the Prometheus text format. No label names a principal or a sandbox. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"

struct metrics;
struct manager;

struct metrics *metrics_new(void);
void metrics_free(struct metrics *metrics);

/* These two do nothing if `metrics` is NULL. The strings become labels, so they must come from a
 * small set that needs no escaping. */
void metrics_count_call(struct metrics *metrics, const char *tool, const char *outcome,
                        uint64_t duration_ns);
void metrics_count_refusal(struct metrics *metrics, const char *reason);

void metrics_print(const struct manager *manager, struct buffer *into);
void metrics_print_gauge(struct buffer *into, const char *name, const char *help, size_t value);
