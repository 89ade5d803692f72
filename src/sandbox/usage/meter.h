/* Measures what a sandbox uses: time, CPU, memory, calls and bytes sent. The figures are added to
 * its metadata, to a row per day in the audit database, and to its principal's quotas. One timer
 * serves all of a server's sandboxes. */
#pragma once

#include "sandbox/core/sandbox.h"

void meters_open(struct manager *manager);
void meters_close(struct manager *manager);

/* Call it when the quotas have changed. */
void meters_check_quotas(struct manager *manager);

/* Call these when the sandbox gets an owner, and when its processes are gone. */
void meter_start(struct sandbox *box);
void meter_stop(struct sandbox *box);

/* Call it when the launch has fallen back to another backend. */
void meter_change_backend(struct sandbox *box);

void meter_count_call(struct sandbox *box);
void meter_count_bytes_out(struct sandbox *box, size_t length);

/* Takes the guest's totals for this launch. */
void meter_on_usage(struct sandbox *box, uint64_t cpu_ms, uint64_t peak_kib);

/* Brings the `usage` in its metadata up to date. */
void meter_update(struct sandbox *box);

/* The same, and writes the metadata and the row out. */
void meter_save(struct sandbox *box);
