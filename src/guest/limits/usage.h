/* Sends the `usage` event, with the sandbox's CPU time and peak memory, whenever they have
 * changed. */
#pragma once

#include <stdint.h>

void usage_report(void);

/* As of the last usage_report. 100% is one CPU, over about the last second. */
uint64_t usage_cpu_percent(void);
uint64_t usage_memory_bytes(void);

/* As usage_report, unless the last sample is less than 500 ms old. */
void usage_report_if_due(void);

/* Call this when a job ends. Reports usage, unless the job was too short to have changed it
 * much. */
void usage_note_job(uint64_t began_ms);
