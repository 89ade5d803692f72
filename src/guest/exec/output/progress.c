#include "guest/exec/output/progress.h"

#include <ctype.h>
#include <string.h>

#include "base/memory.h"

/* Parts of tqdm's and apt's lines, and of bars. */
static const char *const sure_signs[] = { "%|",   "it/s]", "s/it]",   "B/s]", "% [",
                                          "=>  ", "=>..",  "#####  ", "█",    "━" };
/* These need a percentage or a count beside them, since logs mention rates too. */
static const char *const rate_signs[] = {
    "B/s", "it/s", "s/it", " ETA", " eta ", "#####", "====="
};

static bool is_digit_at(struct frame frame, size_t at)
{
    return at < frame.length && isdigit((unsigned char)frame.bytes[at]);
}

static size_t skip_digits(struct frame frame, size_t at)
{
    while (is_digit_at(frame, at))
        at++;
    return at;
}

static bool has_at(struct frame frame, size_t at, char wanted)
{
    return at < frame.length && frame.bytes[at] == wanted;
}

static struct frame trimmed(struct frame frame)
{
    while (frame.length > 0 && frame.bytes[frame.length - 1] == ' ')
        frame.length--;
    return frame;
}

/* A row of a CSV or TSV file has a tab, or a separator with no space after it. tqdm's line may have
 * those in its description, but a row would not have its bar. */
static bool is_record(struct frame frame)
{
    const char *bar = memmem(frame.bytes, frame.length, "%|", 2);
    if (bar && memmem(bar, frame.length - (size_t)(bar - frame.bytes), "| ", 2) &&
        has_at(frame, trimmed(frame).length - 1, ']'))
        return false;
    for (size_t i = 0; i < frame.length; i++) {
        bool is_separator = frame.bytes[i] == ',' || frame.bytes[i] == ';';
        if (frame.bytes[i] == '\t' || (is_separator && !has_at(frame, i + 1, ' ')))
            return true;
    }
    return false;
}

/* A spinner is a single Braille character. */
static bool starts_with_spinner(struct frame frame)
{
    return frame.length >= 3 && has_at(frame, 0, '\xe2') && (frame.bytes[1] & 0xfc) == 0xa0 &&
           (frame.length == 3 || has_at(frame, 3, ' '));
}

/* curl's meter is all numbers, with three times such as 0:00:07 among them. */
static bool is_curl_meter(struct frame frame)
{
    size_t times = 0;
    for (size_t i = 0; i < frame.length; i++) {
        if (!strchr("0123456789 .:-kMGT", frame.bytes[i]))
            return false;
        if (frame.bytes[i] == ':' && has_at(frame, i + 3, ':'))
            times++;
    }
    return times == 3;
}

/* Whether a percentage or a count such as 3/10 starts here. A date such as 3/10/24 is no count. */
static bool is_fraction_at(struct frame frame, size_t at)
{
    size_t end = skip_digits(frame, at);
    if (has_at(frame, end, '/') && is_digit_at(frame, end + 1))
        return !has_at(frame, skip_digits(frame, end + 1), '/') && !has_at(frame, at - 1, '/');
    if (has_at(frame, end, '.'))
        end = skip_digits(frame, end + 1);
    return has_at(frame, end, '%');
}

/* Finds the text before the first percentage or count. */
static bool find_label(struct frame frame, struct frame *label)
{
    for (size_t at = 0; at < frame.length; at = skip_digits(frame, at) + 1) {
        if (!is_digit_at(frame, at) || !is_fraction_at(frame, at))
            continue;
        *label = trimmed((struct frame){ frame.bytes, at });
        return label->length == 0 || !strchr(",;|", label->bytes[label->length - 1]);
    }
    return false;
}

/* git gives both a percentage and a count, as in "33% (1/3)". */
static bool is_git_meter(struct frame frame)
{
    const char *sign = memmem(frame.bytes, frame.length, "% (", 3);
    size_t count = sign ? (size_t)(sign - frame.bytes) + 3 : frame.length;
    return is_digit_at(frame, count) && has_at(frame, skip_digits(frame, count), '/');
}

static bool contains_any(struct frame frame, const char *const *texts, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (memmem(frame.bytes, frame.length, texts[i], strlen(texts[i])))
            return true;
    return false;
}

/* Whether the frame is certainly a progress meter, whatever the next one says. */
static bool has_sure_sign(struct frame frame)
{
    struct frame label;
    return starts_with_spinner(frame) || is_curl_meter(frame) || is_git_meter(frame) ||
           contains_any(frame, sure_signs, ARRAY_LEN(sure_signs)) ||
           (find_label(frame, &label) && contains_any(frame, rate_signs, ARRAY_LEN(rate_signs)));
}

bool progress_is_meter(struct frame frame)
{
    struct frame label;
    return !is_record(frame) && (has_sure_sign(frame) || find_label(frame, &label));
}

bool progress_is_repeated(struct frame old, struct frame new)
{
    old = trimmed(old);
    return old.length <= new.length &&memcmp(old.bytes, new.bytes, old.length) == 0;
}

static size_t next_letter(struct frame frame, size_t at)
{
    while (at < frame.length && isascii(frame.bytes[at]) && !isalpha(frame.bytes[at]))
        at++;
    return at;
}

/* Whether `new` starts with the words of `old`, so that only numbers and punctuation changed. */
static bool keeps_words(struct frame old, struct frame new)
{
    for (size_t i = next_letter(old, 0), j = next_letter(new, 0); i < old.length;
         i = next_letter(old, i + 1), j = next_letter(new, j + 1))
        if (!has_at(new, j, old.bytes[i]))
            return false;
    return true;
}

/* Prose and tables have percentages too, but their next line says something else. */
static bool is_same_meter(struct frame old, struct frame new)
{
    struct frame label, new_label;
    if (!find_label(old, &label) || !progress_is_repeated(label, new) || !keeps_words(old, new))
        return false;
    if (find_label(new, &new_label))
        return new_label.length == label.length;
    return next_letter(label, 0) < label.length; /* as "Reading... 90%" becomes "Reading... Done" */
}

/* A program without escape sequences erases its line by writing spaces over it. */
static bool is_wiped(struct frame old, struct frame new)
{
    return new.length > 0 && trimmed(new).length == 0 &&
           (new.length >= trimmed(old).length || progress_is_meter(old));
}

bool progress_is_outdated(struct frame old, struct frame new, enum redraw redraw)
{
    if (is_record(old))
        return false;
    if (redraw == REDRAW_ERASE || is_wiped(old, new))
        return true;
    if (redraw == REDRAW_REVISIT)
        return progress_is_meter(old) ||
               (next_letter(old, 0) < old.length && keeps_words(old, new));
    return has_sure_sign(old) || is_same_meter(old, new);
}
