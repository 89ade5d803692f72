#include "image/image_policy.h"

#include <fnmatch.h>
#include <pthread.h>

#include "base/memory.h"
#include "base/text.h"
#include "image/digest.h"
#include "image/reference.h"
#include "os/subprocess.h"

/* How long a name keeps resolving to the digest that was verified for it. */
#define CACHE_TTL_MS 60000
#define MAX_CACHE_ENTRIES 256

bool image_policy_has_rules(const struct image_rules *rules)
{
    return rules->allowed || rules->needs_digest || rules->key;
}

/* The registry and the path are matched separately. If a "*" in the registry could match a slash,
 * any registry could pass with a suitable path. */
static bool matches_repository(const char *pattern, const char *name)
{
    size_t in_pattern = strcspn(pattern, "/"), in_name = strcspn(name, "/");
    auto_free char *allowed = xstrndup(pattern, in_pattern), *registry = xstrndup(name, in_name);
    return fnmatch(allowed, registry, 0) == 0 &&
           fnmatch(pattern + in_pattern, name + in_name, 0) == 0;
}

/* Engines ignore the tag of a name that has a digest, so such a name never matches on its tag. */
static bool matches(const char *text, const struct image_reference *name)
{
    struct image_reference pattern = image_reference_parse(text);
    if (!matches_repository(pattern.repository, name->repository))
        return false;
    if (*pattern.digest)
        return streq(pattern.digest, name->digest);
    return !*pattern.tag ||
           (!*name->digest && fnmatch(pattern.tag, *name->tag ? name->tag : "latest", 0) == 0);
}

int image_policy_check_name(const struct image_rules *rules, const char *text,
                            bool is_operator_image, struct error *err)
{
    struct image_reference name = image_reference_parse(text);
    auto_buffer struct buffer list = { 0 };
    bool is_allowed = is_operator_image || !rules->allowed;
    for (size_t i = 0; i < json_array_size(rules->allowed); i++) {
        const char *pattern = json_string_value(json_array_get(rules->allowed, i));
        is_allowed |= matches(pattern, &name);
        append_to_list(&list, pattern);
    }
    if (!is_allowed)
        return fail(err, ERR_DENIED,
                    "The image %.300s is not among the server's --allow-image. %s%.600s.", text,
                    list.length ? "Use one of: " : "Leave `image` out", buffer_text(&list));
    if (rules->needs_digest && !digest_is_valid(name.digest))
        return fail(
            err, ERR_DENIED,
            "The server has --require-digest, and %.300s has none. Name it as NAME@sha256:DIGEST.",
            text);
    return 0;
}

/* Accepts only image signatures. The key may also have signed attestations, which imply no
 * trust. */
static const char *signed_digest(const json_t *payloads, const char *asked)
{
    for (size_t i = 0; i < json_array_size(payloads); i++) {
        const json_t *critical = json_object_get(json_array_get(payloads, i), "critical");
        const char *type = json_get_string(critical, "type", "");
        const char *digest =
            json_get_string(json_object_get(critical, "image"), "docker-manifest-digest", "");
        if ((streq(type, "cosign container image signature") ||
             streq(type, "https://sigstore.dev/cosign/sign/v1")) &&
            digest_is_valid(digest) && (!*asked || streq(asked, digest)))
            return digest;
    }
    return NULL;
}

/* Trust rests on the key alone. Sigstore's transparency log is skipped, because private images are
 * not in it. */
static char *run_cosign(const char *key, const char *name, struct timeout timeout,
                        struct error *err)
{
    auto_buffer struct buffer output = { 0 };
    json_t *argv = json_pack("[sssss o s]", "cosign", "verify", "--insecure-ignore-tlog",
                             "--output=json", "--key", json_string_nocheck(key), name);
    struct error why = { ERR_DENIED, "cosign: no signature is of this image" };
    json_auto_t *payloads = subprocess_run(argv, timeout, &output, &why) < 0
                                ? NULL
                                : json_loads(buffer_text(&output), JSON_DISABLE_EOF_CHECK, NULL);
    struct image_reference parsed = image_reference_parse(name);
    const char *digest = signed_digest(payloads, parsed.digest);
    if (digest)
        return image_reference_pin(name, digest);
    error_set(
        err, why.code,
        "No signature of %.200s by the server's --image-key could be verified, so it is not run "
        "(%.600s). Use an image that is signed with `cosign sign --key`.",
        name, why.message);
    return NULL;
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static json_t *cache;

static char *cache_get(const char *name)
{
    pthread_mutex_lock(&lock);
    const json_t *entry = json_object_get(cache, name);
    bool is_fresh = monotonic_ms() < json_get_count(entry, "until_ms", 0);
    char *pinned = is_fresh ? xstrdup(json_get_string(entry, "pinned", "")) : NULL;
    pthread_mutex_unlock(&lock);
    return pinned;
}

static void cache_put(const char *name, const char *pinned)
{
    pthread_mutex_lock(&lock);
    cache = cache ?: json_object();
    if (json_object_size(cache) == MAX_CACHE_ENTRIES)
        json_object_clear(cache);
    json_object_set_new(cache, name,
                        json_pack("{s:s, s:I}", "pinned", pinned, "until_ms",
                                  (json_int_t)monotonic_ms() + CACHE_TTL_MS));
    pthread_mutex_unlock(&lock);
}

char *image_policy_verify(const struct image_rules *rules, const char *name, struct timeout timeout,
                          struct error *err)
{
    char *pinned = cache_get(name);
    if (!pinned && (pinned = run_cosign(rules->key, name, timeout, err)))
        cache_put(name, pinned);
    return pinned;
}
