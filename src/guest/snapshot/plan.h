/* Works out the least that turns the sandbox's files into a snapshot's. */
#pragma once

#include "guest/snapshot/current.h"
#include "guest/snapshot/journal.h"

/* Top directories that `wanted` lacks are left alone. */
void plan_restore(const struct current *current, struct node *wanted, struct restore_plan *plan);
