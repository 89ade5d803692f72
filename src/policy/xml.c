/* An element is a JSON object that maps each child's name to an array of elements, and TEXT to its
 * own text. expat does the parsing, and loads no external entity. */
#include "policy/xml.h"

#include <expat.h>

#include "base/memory.h"
#include "base/text.h"

#define TEXT "#text" /* not a valid name for an element */
#define MAX_DEPTH 32

struct reader {
    json_t *open[MAX_DEPTH]; /* open[0] holds the root element */
    size_t depth;            /* elements below MAX_DEPTH are counted but not kept */
    struct buffer text;
};

static void on_start(void *ctx, const char *name, const char **attributes)
{
    struct reader *reader = ctx;
    buffer_truncate(&reader->text, 0);
    if (++reader->depth >= MAX_DEPTH)
        return;
    json_t *parent = reader->open[reader->depth - 1];
    if (!xml_children(parent, name))
        json_object_set_new_nocheck(parent, name, json_array());
    reader->open[reader->depth] = json_object();
    json_array_append_new(xml_children(parent, name), reader->open[reader->depth]);
}

static void on_text(void *ctx, const char *text, int length)
{
    struct reader *reader = ctx;
    buffer_append(&reader->text, text, (size_t)length);
}

static void on_end(void *ctx, const char *name)
{
    struct reader *reader = ctx;
    auto_free char *text = trim_whitespace(buffer_text(&reader->text));
    if (reader->depth < MAX_DEPTH)
        json_set_string(reader->open[reader->depth], TEXT, text);
    reader->depth--;
    buffer_truncate(&reader->text, 0);
}

json_t *xml_parse(const char *bytes, size_t length, struct error *err)
{
    json_auto_t *document = json_object();
    struct reader reader = { .open = { document } };
    XML_Parser parser = XML_ParserCreate(NULL);
    if (!parser)
        abort();
    XML_SetUserData(parser, &reader);
    XML_SetElementHandler(parser, on_start, on_end);
    XML_SetCharacterDataHandler(parser, on_text);
    json_t *root = NULL;
    if (XML_Parse(parser, bytes, (int)length, true) == XML_STATUS_OK)
        root = json_incref(json_array_get(json_object_iter_value(json_object_iter(document)), 0));
    else
        error_set(err, ERR_INVALID_ARGUMENT, "%s at line %lu",
                  XML_ErrorString(XML_GetErrorCode(parser)), XML_GetCurrentLineNumber(parser));
    XML_ParserFree(parser);
    buffer_clear(&reader.text);
    return root;
}

json_t *xml_children(const json_t *element, const char *name)
{
    return json_object_get(element, name);
}

json_t *xml_child(const json_t *element, const char *name)
{
    return json_array_get(xml_children(element, name), 0);
}

const char *xml_own_text(const json_t *element)
{
    return json_get_string(element, TEXT, "");
}

const char *xml_text(const json_t *element, const char *name)
{
    return xml_own_text(xml_child(element, name));
}

void xml_append(struct buffer *into, const char *name, const char *text)
{
    if (!*text)
        return;
    buffer_printf(into, "<%s>", name);
    for (; *text; text++) {
        if (strchr("<>&\r", *text))
            buffer_printf(into, "&#%d;", *text);
        else
            buffer_append(into, text, 1);
    }
    buffer_printf(into, "</%s>", name);
}
