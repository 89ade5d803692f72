#include "validate/lexer.h"

#include <ctype.h>

#include "base/memory.h"
#include "base/text.h"

#define DELIMITERS " \t\r\n;&|()<>"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

/* A word that is being read. */
struct partial_word {
    struct buffer *text;
    unsigned taint;
    bool has_literal, has_equals;
};

uint64_t lexer_line(struct lexer *lexer)
{
    if (!lexer->analysis->is_on_one_line)
        lexer->line += count_newlines(lexer->counted, (size_t)(lexer->at - lexer->counted));
    lexer->counted = lexer->at;
    return lexer->line;
}

bool lexer_take(struct lexer *lexer, const char *text)
{
    bool is_next = *lexer->at == *text && starts_with(lexer->at, text);
    if (is_next)
        lexer->at += strlen(text);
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
        if (*lexer->at == '(')
            depth++;
        else if (*lexer->at == ')')
            depth--;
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
static void read_literal(struct lexer *lexer, struct partial_word *word, const char *special)
{
    size_t length = 1 + strcspn(lexer->at + 1, special);
    bool is_first_equals = lexer->at[length - 1] == '=' && !word->has_equals;
    word->has_literal = !is_first_equals;
    word->has_equals |= is_first_equals;
    buffer_append(word->text, lexer->at, length);
    lexer->at += length;
}

static void read_escape(struct lexer *lexer, struct partial_word *word, const char *escapable)
{
    if (lexer_take(lexer, "\\\n"))
        return;
    if (lexer->at[1] && (!escapable || strchr(escapable, lexer->at[1])))
        lexer->at++;
    buffer_append(word->text, lexer->at++, 1);
    word->has_literal = true;
}

static void read_single_quoted(struct lexer *lexer, struct partial_word *word, bool has_escapes)
{
    while (*lexer->at && !lexer_take(lexer, "'")) {
        if (has_escapes && lexer_take(lexer, "\\n"))
            buffer_puts(word->text, "\n");
        else if (has_escapes && *lexer->at == '\\')
            read_escape(lexer, word, NULL);
        else
            read_literal(lexer, word, "'\\");
    }
}

static void read_variable(struct lexer *lexer, struct partial_word *word)
{
    size_t length = strspn(lexer->at, NAME_CHARACTERS);
    word->taint |= (unsigned)json_integer_value(
        json_object_getn(lexer->analysis->variables, lexer->at, length));
    buffer_puts(word->text, length ? "$" : UNKNOWN_TEXT);
    buffer_append(word->text, lexer->at, length);
    lexer->at += length;
}

static void read_part(struct lexer *lexer, struct partial_word *word, bool in_quotes);

/* Reads ${...}, which may contain quotes and commands after the name. */
static void read_braced(struct lexer *lexer, struct partial_word *word, bool in_quotes)
{
    auto_buffer struct buffer ignored = { 0 };
    read_variable(lexer, word);
    while (*lexer->at && !lexer_take(lexer, "}")) {
        if (strchr(in_quotes ? "\\\"$`" : "\\\"$`'", *lexer->at))
            read_part(lexer, &(struct partial_word){ .text = &ignored }, in_quotes);
        else
            lexer->at++;
    }
}

static void read_commands(struct lexer *lexer, struct partial_word *word, const char *placeholder)
{
    bool outer = lexer->in_backticks;
    lexer->in_backticks = *lexer->at++ == '`';
    word->taint |= shell_read_substitution(lexer);
    if (lexer->in_backticks)
        lexer_take(lexer, "`");
    lexer->in_backticks = outer;
    buffer_puts(word->text, placeholder);
}

static void read_dollar(struct lexer *lexer, struct partial_word *word, bool in_quotes)
{
    lexer->at++;
    if (starts_with(lexer->at, "((")) {
        lexer_skip_arithmetic(lexer);
        buffer_puts(word->text, UNKNOWN_TEXT);
    } else if (*lexer->at == '(') {
        read_commands(lexer, word, UNKNOWN_TEXT);
    } else if (lexer_take(lexer, "{")) {
        read_braced(lexer, word, in_quotes);
    } else if (!in_quotes && lexer_take(lexer, "'")) {
        read_single_quoted(lexer, word, true);
    } else {
        read_variable(lexer, word);
        lexer_take(lexer, "$");
    }
}

/* Also reads the body of a here-document, which has no closing quote. */
static void read_double_quoted(struct lexer *lexer, struct partial_word *word, bool is_heredoc)
{
    while (*lexer->at && (is_heredoc || !lexer_take(lexer, "\""))) {
        if (strchr("\\$`", *lexer->at))
            read_part(lexer, word, true);
        else
            read_literal(lexer, word, "\\$`\"");
    }
}

/* Skips the words of an array, or of a pattern such as @(a|b). */
static void skip_bracketed(struct lexer *lexer)
{
    for (lexer_skip_lines(lexer); !lexer_is_at_end(lexer) && !lexer_take(lexer, ")");
         lexer_skip_lines(lexer))
        lexer_skip_token(lexer);
}

static void read_nested_part(struct lexer *lexer, struct partial_word *word, bool in_quotes)
{
    if (lexer_take(lexer, "\""))
        read_double_quoted(lexer, word, false);
    else if (lexer_take(lexer, "("))
        skip_bracketed(lexer);
    else if (*lexer->at == '$')
        read_dollar(lexer, word, in_quotes);
    else if (*lexer->at == '`')
        read_commands(lexer, word, UNKNOWN_TEXT);
    else if (lexer_take(lexer, "<") || lexer_take(lexer, ">"))
        read_commands(lexer, word, PIPE_PATH);
}

static void read_part(struct lexer *lexer, struct partial_word *word, bool in_quotes)
{
    if (*lexer->at == '\\') {
        read_escape(lexer, word, in_quotes ? "\\$`\"" : NULL);
    } else if (lexer_take(lexer, "'")) {
        read_single_quoted(lexer, word, false);
    } else if (strchr("\"($`<>", *lexer->at) && lexer->analysis->nesting < MAX_NESTING) {
        lexer->analysis->nesting++;
        read_nested_part(lexer, word, in_quotes);
        lexer->analysis->nesting--;
    } else {
        read_literal(lexer, word, DELIMITERS "\\'\"$`");
    }
}

unsigned lexer_read_word(struct lexer *lexer, struct buffer *text)
{
    struct partial_word word = { .text = text };
    const char *start = lexer->at;
    while (lexer_is_at_word(lexer) ||
           (*lexer->at == '(' && lexer->at > start && strchr("=@?*+!", lexer->at[-1])))
        read_part(lexer, &word, false);
    return word.has_literal ? 0 : word.taint;
}

void lexer_expect_heredoc(struct lexer *lexer)
{
    bool strips_tabs = lexer_take(lexer, "-");
    auto_buffer struct buffer delimiter = { 0 };
    lexer_skip_blanks(lexer);
    const char *start = lexer->at;
    lexer_read_word(lexer, &delimiter);
    if (lexer->heredoc_count < MAX_HEREDOCS)
        lexer->heredocs[lexer->heredoc_count++] =
            (struct heredoc){ .delimiter = xstrdup(buffer_text(&delimiter)),
                              .strips_tabs = strips_tabs,
                              .is_literal = start + delimiter.length != lexer->at };
}

static char *take_body(struct lexer *lexer, const struct heredoc *heredoc)
{
    const char *start = lexer->at, *end = start;
    size_t length = strlen(heredoc->delimiter);
    for (bool is_last = false; *lexer->at && !is_last; end = is_last ? end : lexer->at) {
        const char *line = lexer->at + (heredoc->strips_tabs ? strspn(lexer->at, "\t") : 0);
        lexer->at = strchrnul(line, '\n');
        is_last = line + length == lexer->at && memcmp(line, heredoc->delimiter, length) == 0;
        lexer_take(lexer, "\n");
    }
    return xstrndup(start, (size_t)(end - start));
}

static void read_heredoc(struct lexer *lexer, const struct heredoc *heredoc)
{
    uint64_t line = lexer_line(lexer);
    auto_free char *body = take_body(lexer, heredoc);
    auto_buffer struct buffer ignored = { 0 };
    struct lexer inner = { .analysis = lexer->analysis, .at = body, .counted = body, .line = line };
    if (heredoc->is_script)
        analysis_script(lexer->analysis, body, line);
    else if (!heredoc->is_literal)
        read_double_quoted(&inner, &(struct partial_word){ .text = &ignored }, true);
    lexer_clear(&inner);
}

void lexer_skip_lines(struct lexer *lexer)
{
    for (lexer_skip_blanks(lexer); lexer_take(lexer, "\n"); lexer_skip_blanks(lexer)) {
        for (size_t i = 0; i < lexer->heredoc_count; i++)
            read_heredoc(lexer, &lexer->heredocs[i]);
        lexer_clear(lexer);
    }
}

void lexer_clear(struct lexer *lexer)
{
    while (lexer->heredoc_count > 0)
        free(lexer->heredocs[--lexer->heredoc_count].delimiter);
}
