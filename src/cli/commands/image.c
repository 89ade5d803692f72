/* `sandpit image`: manages the image store. */
#include <stdio.h>

#include "cli/commands/commands.h"
#include "cli/term/output.h"
#include "cli/term/progress.h"
#include "image/digest.h"
#include "image/disk.h"
#include "image/import.h"
#include "os/fd.h"

#define SHOWN_DIGITS 12

static const char *store_dir_of(const struct settings *settings)
{
    return settings->manager.host.image_dir;
}

/* Takes the reference to `names`. */
static int print_added(json_t *names)
{
    json_auto_t *owned = names;
    progress_clear();
    for (size_t i = 0; i < json_array_size(owned); i++)
        printf("%s\n", json_string_value(json_array_get(owned, i)));
    return owned ? 0 : -1;
}

static int import(const struct settings *settings, struct error *err)
{
    struct import how = { store_dir_of(settings), settings->name, settings->with_disk };
    return print_added(image_import(&how, settings->second_operand, err));
}

static int pull(const struct settings *settings, struct error *err)
{
    const struct image_rules *rules = &settings->manager.host.image_rules;
    const char *name = settings->second_operand;
    if (image_policy_check_name(rules, name, false, err) < 0)
        return -1;
    auto_free char *source =
        rules->key ? image_policy_verify(rules, name, TIMEOUT_NEVER, err) : xstrdup(name);
    struct import how = { store_dir_of(settings), name, settings->with_disk };
    return source ? print_added(image_pull(&how, source, err)) : -1;
}

static int make_disk(const struct settings *settings, struct error *err)
{
    auto_image struct image image = { 0 };
    if (image_store_take(store_dir_of(settings), settings->second_operand, &image, err) < 0 ||
        disk_make_root(store_dir_of(settings), &image, err) < 0)
        return -1;
    progress_clear();
    printf("%s/" IMAGE_DISK "\n", image.directory);
    return 0;
}

static int remove_name(const struct settings *settings, struct error *err)
{
    return image_store_remove_name(store_dir_of(settings), settings->second_operand, err);
}

static int list(const struct settings *settings, struct error *err)
{
    json_auto_t *all = json_pack("{s:o}", "images", image_store_list(store_dir_of(settings)));
    if (settings->json) {
        output_json(all);
        return 0;
    }
    const json_t *image;
    size_t i;
    printf("%-48s %-*s %8s %s\n", "IMAGE", SHOWN_DIGITS, "DIGEST", "MB", "DISK");
    json_array_foreach (json_object_get(all, "images"), i, image) {
        const char *digest =
            json_string_value(json_array_get(json_object_get(image, "digests"), 0)) ?: "";
        printf("%-48s %.*s %8.1f %s\n", json_get_string(image, "name", ""), SHOWN_DIGITS,
               digest_is_valid(digest) ? DIGEST_HEX(digest) : "",
               json_get_number(image, "bytes", 0) / 1e6,
               json_get_flag(image, "disk") ? "yes" : "no");
    }
    return 0;
}

static const struct verb {
    /* `operand` and `doing` are NULL for a verb that takes no operand. */
    const char *name, *operand, *doing;
    int (*run)(const struct settings *settings, struct error *err);
} verbs[] = {
    { "import", "PATH", "Importing", import },         { "pull", "NAME", "Pulling", pull },
    { "disk", "NAME", "Making a disk of", make_disk }, { "ls", NULL, NULL, list },
    { "rm", "NAME", "Removing", remove_name },
};

static const struct verb *find_verb(const char *name, struct error *err)
{
    struct did_you_mean search = { .typed = name };
    for (size_t i = 0; i < ARRAY_LEN(verbs); i++) {
        if (streq(verbs[i].name, name))
            return &verbs[i];
        did_you_mean_offer(&search, verbs[i].name);
    }
    auto_free char *question = did_you_mean_sentence(search.best, "'");
    error_set(err, ERR_INVALID_ARGUMENT,
              "The image commands are import, pull, disk, ls and rm, not '%s'.%s", name, question);
    return NULL;
}

static int check_operands(const struct verb *verb, const struct settings *settings,
                          struct error *err)
{
    const char *operand = settings->second_operand;
    if (!verb->operand != !operand)
        return fail(err, ERR_INVALID_ARGUMENT, "Give it as: sandpit image %s %s.", verb->name,
                    verb->operand ?: "");
    if (operand && streq(verb->operand, "NAME") && !image_reference_is_valid(operand))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "'%s' is not an image name. Give one like python:3.13.", operand);
    if (settings->name && (verb->run != import || !image_reference_is_valid(settings->name)))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "--name is for import, and takes a name like python:3.13.");
    return 0;
}

int command_image(const struct settings *settings)
{
    struct error err;
    const struct verb *verb = find_verb(settings->operand ?: "ls", &err);
    if (!verb || check_operands(verb, settings, &err) < 0) {
        log_line("%s See `sandpit image --help`.", err.message);
        return EXIT_USAGE;
    }
    /* Create the state directory first, or the image store would create it world-readable. */
    make_directories(settings->manager.state_dir, 0700);
    if (verb->doing)
        progress_show("%s %s", verb->doing, settings->second_operand);
    int result = verb->run(settings, &err);
    if (verb->run != list)
        image_store_sweep(store_dir_of(settings));
    progress_clear();
    if (result < 0)
        log_line("%s", err.message);
    return result < 0;
}
