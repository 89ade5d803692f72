/* A sandbox's limits, as create_sandbox takes them and as results name them. */
#pragma once

#include "tools/table.h"

/* Copies those that the call asks for to the new sandbox's settings. */
int limits_check(const struct call *call, json_t *settings, struct error *err);

/* Says what each is, and what enforces it. */
void limits_describe(struct call *call, const struct sandbox *box);

/* Names those that a job's reply says were met, each with its flag. */
void limits_note_met(struct call *call, const json_t *reply);
