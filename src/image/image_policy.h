/* Enforces the operator's rules on images: --allow-image, --require-digest and --image-key. */
#pragma once

#include "base/json.h"
#include "os/timeout.h"

struct image_rules {
    json_t *allowed; /* patterns; NULL for any */
    bool needs_digest;
    const char *key; /* the path of a public key, or NULL */
};

bool image_policy_has_rules(const struct image_rules *rules);

/* Applies the rules that depend only on the name. The operator's own --image is implicitly on the
 * allowlist. */
int image_policy_check_name(const struct image_rules *rules, const char *name,
                            bool is_operator_image, struct error *err);

/* Verifies the image's signature with cosign. Returns the name pinned to the verified digest, which
 * the caller frees, or NULL. Blocks. */
char *image_policy_verify(const struct image_rules *rules, const char *name, struct timeout timeout,
                          struct error *err);
