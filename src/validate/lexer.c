#include "validate/lexer.h"

#include <ctype.h>

#include "base/memory.h"
#include "base/text.h"

#define DELIMITERS " \t\r\n;&|()<>"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

/* A word that is being read. */
struct draft {
    struct buffer *text;
    unsigned taint;
    bool has_literal, has_equals;
};

uint64_t lexer_line(struct lexer *lexer)
{
    if (!lexer->review->is_on_one_line)
        lexer->line += count_newlines(lexer->counted, (size_t)(lexer->at - lexer->counted));
    lexer->counted = lexer->at;
    return lexer->line;
}

bool lexer_take(struct lexer *lexer, const char *text)
{
    bool is_next = *lexer->at == *text && starts_with(lexer->at, text);
    lexer->at += is_next ? strlen(text) : 0;
    return is_next;
}

bool lexer_take_word(struct lexer *lexer, const char *word)
{
    return *lexer->at == *word && starts_with(lexer->at, word) &&
           strchr(DELIMITERS "`", lexer->at[strlen(word)]) && lexer_take(lexer, word);
}

bool lexer_is_at_end(const struct lexer *lexer)
{
    return !*lexer->at || (lexer->in_backticks && *lexer->at == '`');
}

static bool is_at_process_substitution(const struct lexer *lexer)
{
    return (*lexer->at == '<' || *lexer->at == '>') && lexer->at[1] == '(';
}

bool lexer_is_at_word(const struct lexer *lexer)
{
    return !lexer_is_at_end(lexer) &&
           (!strchr(DELIMITERS, *lexer->at) || is_at_process_substitution(lexer));
}

void lexer_skip_blanks(struct lexer *lexer)
{
    do
        lexer->at += strspn(lexer->at, " \t\r");
    while (lexer_take(lexer, "\\\n"));
    if (*lexer->at == '#')
        lexer->at += strcspn(lexer->at, lexer->in_backticks ? "\n`" : "\n");
}

void lexer_skip_arithmetic(struct lexer *lexer)
{
    size_t depth = 0;
    do {
        depth += *lexer->at == '(';
        depth -= *lexer->at == ')';
    } while (*++lexer->at && depth > 0);
}

void lexer_skip_token(struct lexer *lexer)
{
    auto_buffer struct buffer ignored = { 0 };
    if (lexer_is_at_word(lexer))
        lexer_read_word(lexer, &ignored);
    else if (!lexer_is_at_end(lexer))
        lexer->at++;
}

/* Reads one character, and then up to the next character in `special`. */
static void read_literal(struct lexer *lexer, struct draft *draft, const char *special)
{
    size_t length = 1 + strcspn(lexer->at + 1, special);
    bool is_first_equals = lexer->at[length - 1] == '=' && !draft->has_equals;
    draft->has_literal = !is_first_equals;
    draft->has_equals |= is_first_equals;
    buffer_append(draft->text, lexer->at, length);
    lexer->at += length;
}

static void read_escape(struct lexer *lexer, struct draft *draft, const char *escapable)
{
    if (lexer_take(lexer, "\\\n"))
        return;
    lexer->at += lexer->at[1] && (!escapable || strchr(escapable, lexer->at[1]));
    buffer_append(draft->text, lexer->at++, 1);
    draft->has_literal = true;
}

static void read_single_quoted(struct lexer *lexer, struct draft *draft, bool has_escapes)
{
    while (*lexer->at && !lexer_take(lexer, "'")) {
        if (has_escapes && lexer_take(lexer, "\\n"))
            buffer_puts(draft->text, "\n");
        else if (has_escapes && *lexer->at == '\\')
            read_escape(lexer, draft, NULL);
        else
            read_literal(lexer, draft, "'\\");
    }
}

static void read_variable(struct lexer *lexer, struct draft *draft)
{
    size_t length = strspn(lexer->at, NAME_CHARACTERS);
    draft->taint |=
        (unsigned)json_integer_value(json_object_getn(lexer->review->variables, lexer->at, length));
    buffer_puts(draft->text, length ? "$" : UNKNOWN_TEXT);
    buffer_append(draft->text, lexer->at, length);
    lexer->at += length;
}

static void read_part(struct lexer *lexer, struct draft *draft, bool in_quotes);

/* Reads ${...}, which may contain quotes and commands after the name. */
static void read_braced(struct lexer *lexer, struct draft *draft, bool in_quotes)
{
    auto_buffer struct buffer ignored = { 0 };
    read_variable(lexer, draft);
    while (*lexer->at && !lexer_take(lexer, "}")) {
        if (strchr(in_quotes ? "\\\"$`" : "\\\"$`'", *lexer->at))
            read_part(lexer, &(struct draft){ .text = &ignored }, in_quotes);
        else
            lexer->at++;
    }
}

static void read_commands(struct lexer *lexer, struct draft *draft, const char *stand_in)
{
    bool outer = lexer->in_backticks;
    lexer->in_backticks = *lexer->at++ == '`';
    draft->taint |= shell_read_substitution(lexer);
    if (lexer->in_backticks)
        lexer_take(lexer, "`");
    lexer->in_backticks = outer;
    buffer_puts(draft->text, stand_in);
}

static void read_dollar(struct lexer *lexer, struct draft *draft, bool in_quotes)
{
    lexer->at++;
    if (starts_with(lexer->at, "((")) {
        lexer_skip_arithmetic(lexer);
        buffer_puts(draft->text, UNKNOWN_TEXT);
    } else if (*lexer->at == '(') {
        read_commands(lexer, draft, UNKNOWN_TEXT);
    } else if (lexer_take(lexer, "{")) {
        read_braced(lexer, draft, in_quotes);
    } else if (!in_quotes && lexer_take(lexer, "'")) {
        read_single_quoted(lexer, draft, true);
    } else {
        read_variable(lexer, draft);
        lexer_take(lexer, "$");
    }
}

/* Also reads the body of a here-document, which has no closing quote. */
static void read_double_quoted(struct lexer *lexer, struct draft *draft, bool is_document)
{
    while (*lexer->at && (is_document || !lexer_take(lexer, "\""))) {
        if (strchr("\\$`", *lexer->at))
            read_part(lexer, draft, true);
        else
            read_literal(lexer, draft, "\\$`\"");
    }
}

/* Skips the words of an array, or of a pattern such as @(a|b). */
static void skip_bracketed(struct lexer *lexer)
{
    for (lexer_skip_lines(lexer); !lexer_is_at_end(lexer) && !lexer_take(lexer, ")");
         lexer_skip_lines(lexer))
        lexer_skip_token(lexer);
}

static void read_nested_part(struct lexer *lexer, struct draft *draft, bool in_quotes)
{
    if (lexer_take(lexer, "\""))
        read_double_quoted(lexer, draft, false);
    else if (lexer_take(lexer, "("))
        skip_bracketed(lexer);
    else if (*lexer->at == '$')
        read_dollar(lexer, draft, in_quotes);
    else if (*lexer->at == '`')
        read_commands(lexer, draft, UNKNOWN_TEXT);
    else if (lexer_take(lexer, "<") || lexer_take(lexer, ">"))
        read_commands(lexer, draft, PIPE_PATH);
}

static void read_part(struct lexer *lexer, struct draft *draft, bool in_quotes)
{
    if (*lexer->at == '\\') {
        read_escape(lexer, draft, in_quotes ? "\\$`\"" : NULL);
    } else if (lexer_take(lexer, "'")) {
        read_single_quoted(lexer, draft, false);
    } else if (strchr("\"($`<>", *lexer->at) && lexer->review->nesting < MAX_NESTING) {
        lexer->review->nesting++;
        read_nested_part(lexer, draft, in_quotes);
        lexer->review->nesting--;
    } else {
        read_literal(lexer, draft, DELIMITERS "\\'\"$`");
    }
}

unsigned lexer_read_word(struct lexer *lexer, struct buffer *text)
{
    struct draft draft = { .text = text };
    const char *start = lexer->at;
    while (lexer_is_at_word(lexer) ||
           (*lexer->at == '(' && lexer->at > start && strchr("=@?*+!", lexer->at[-1])))
        read_part(lexer, &draft, false);
    return draft.has_literal ? 0 : draft.taint;
}

void lexer_expect_document(struct lexer *lexer)
{
    bool strips_tabs = lexer_take(lexer, "-");
    auto_buffer struct buffer delimiter = { 0 };
    lexer_skip_blanks(lexer);
    const char *start = lexer->at;
    lexer_read_word(lexer, &delimiter);
    if (lexer->document_count < MAX_DOCUMENTS)
        lexer->documents[lexer->document_count++] =
            (struct document){ .delimiter = xstrdup(buffer_text(&delimiter)),
                               .strips_tabs = strips_tabs,
                               .is_literal = start + delimiter.length != lexer->at };
}

static char *take_body(struct lexer *lexer, const struct document *document)
{
    const char *start = lexer->at, *end = start;
    size_t length = strlen(document->delimiter);
    for (bool is_last = false; *lexer->at && !is_last; end = is_last ? end : lexer->at) {
        const char *line = lexer->at + (document->strips_tabs ? strspn(lexer->at, "\t") : 0);
        lexer->at = strchrnul(line, '\n');
        is_last = line + length == lexer->at && memcmp(line, document->delimiter, length) == 0;
        lexer_take(lexer, "\n");
    }
    return xstrndup(start, (size_t)(end - start));
}

static void read_document(struct lexer *lexer, const struct document *document)
{
    uint64_t line = lexer_line(lexer);
    auto_free char *body = take_body(lexer, document);
    auto_buffer struct buffer ignored = { 0 };
    struct lexer inner = { .review = lexer->review, .at = body, .counted = body, .line = line };
    if (document->is_script)
        review_script(lexer->review, body, line);
    else if (!document->is_literal)
        read_double_quoted(&inner, &(struct draft){ .text = &ignored }, true);
    lexer_clear(&inner);
}

void lexer_skip_lines(struct lexer *lexer)
{
    for (lexer_skip_blanks(lexer); lexer_take(lexer, "\n"); lexer_skip_blanks(lexer)) {
        for (size_t i = 0; i < lexer->document_count; i++)
            read_document(lexer, &lexer->documents[i]);
        lexer_clear(lexer);
    }
}

void lexer_clear(struct lexer *lexer)
{
    while (lexer->document_count > 0)
        free(lexer->documents[--lexer->document_count].delimiter);
}
