/* Reads an XML configuration file into a tree. Attributes are dropped. */
#pragma once

#include "base/error.h"
#include "base/json.h"

/* Returns the root element, or NULL. The caller releases it with json_decref. */
json_t *xml_parse(const char *bytes, size_t length, struct error *err);

/* These accept NULL for a missing element. */

/* Returns an array of the children with this name, or NULL. */
json_t *xml_children(const json_t *element, const char *name);
json_t *xml_child(const json_t *element, const char *name);

/* Return the trimmed text of the element, or of its first child with this name, or "". */
const char *xml_own_text(const json_t *element);
const char *xml_text(const json_t *element, const char *name);

/* Appends <name>text</name>, unless the text is empty. */
void xml_append(struct buffer *into, const char *name, const char *text);
