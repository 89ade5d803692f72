/* Which images the operator lets run. */
#pragma once

#include "base/json.h"
#include "os/timeout.h"

struct image_rules {
    json_t *allowed; /* patterns; NULL for any */
    bool needs_digest;
    const char *key; /* a public key's file, or NULL */
};

bool image_policy_has_rules(const struct image_rules *rules);

/* What can be told from the name. The operator's own image is on the list without saying. */
int image_policy_check_name(const struct image_rules *rules, const char *name,
                            bool is_operator_image, struct error *err);

/* Has cosign verify its signature, and returns the name with the digest that was verified, which
 * the caller frees. It blocks. */
char *image_policy_verify(const struct image_rules *rules, const char *name, struct timeout timeout,
                          struct error *err);
