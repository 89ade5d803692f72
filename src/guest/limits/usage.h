/* Tells the server how much CPU time and memory the sandbox has used, whenever that has changed. */
#pragma once

#include <stdint.h>

void usage_report(void);

/* The same, unless the last look was a moment ago. */
void usage_report_if_due(void);

/* A job that began then has ended. A quick one has changed too little to be worth a look. */
void usage_note_job(uint64_t began_ms);
