#include "guest/limits/du.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

/* Empty files are not free: each takes an inode. */
#define LEAST_COST 1024
/* Some milliseconds of work, counted in entries. */
#define SLICE_STEPS 4000
#define MOVE_STEPS 10
#define MAX_TO_VISIT (32 * MIB)

void survey_start(struct survey *survey, int root, const char *spared)
{
    *survey = (struct survey){ .folder = open_listing(root, "."), .spared = spared };
}

static void push(struct survey *survey, const char *text)
{
    buffer_append(&survey->to_visit, "", 1);
    buffer_puts(&survey->to_visit, text);
}

static void add_entry(struct survey *survey, const char *name)
{
    struct stat status;
    if ((survey->spared && streq(name, survey->spared)) ||
        fstatat(dirfd(survey->folder), name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return;
    survey->count++;
    uint64_t links = S_ISDIR(status.st_mode) ? 1 : MAX(status.st_nlink, 1);
    survey->bytes += MAX((uint64_t)status.st_blocks * 512 / links, LEAST_COST);
    if (S_ISDIR(status.st_mode) && survey->to_visit.length < MAX_TO_VISIT)
        push(survey, name);
    else if (S_ISDIR(status.st_mode)) /* too many to look into, so they count as too large */
        survey->bytes += 1024 * MIB;
}

/* A way back up is a slash and the inode that must be found there. */
static void describe_way_back(DIR *folder, char text[static 24])
{
    struct stat status = { 0 };
    fstat(dirfd(folder), &status);
    snprintf(text, 24, "/%" PRIx64, (uint64_t)status.st_ino);
}

/* Goes down into the next folder, or one level up. */
static void move_on(struct survey *survey)
{
    char *mark = memrchr(survey->to_visit.data, '\0', survey->to_visit.length), way_back[24];
    bool up = mark[1] == '/';
    DIR *next = open_listing(dirfd(survey->folder), up ? ".." : mark + 1);
    describe_way_back(up && next ? next : survey->folder, way_back);
    survey->disturbed = up && (!next || !streq(way_back, mark + 1));
    buffer_truncate(&survey->to_visit, (size_t)(mark - survey->to_visit.data));
    if (!next)
        return;
    if (!up)
        push(survey, way_back);
    closedir(survey->folder);
    survey->folder = next;
    survey->listed = up;
    survey->spared = NULL;
}

bool survey_go_on(struct survey *survey, uint64_t slice_ms)
{
    uint64_t end_ms = monotonic_ms() + slice_ms;
    for (size_t steps = 0; survey->folder && steps < SLICE_STEPS && monotonic_ms() <= end_ms;
         steps++) {
        struct dirent *entry = survey->listed ? NULL : next_entry(survey->folder);
        survey->listed = !entry;
        if (entry) {
            add_entry(survey, entry->d_name);
        } else if (survey->to_visit.length > 0 && !survey->disturbed) {
            move_on(survey);
            steps += MOVE_STEPS;
        } else {
            closedir(survey->folder);
            survey->folder = NULL;
            buffer_clear(&survey->to_visit);
        }
    }
    return !survey->folder;
}
