/* The words of bash: quotes, expansions and here-documents. */
#pragma once

#include "validate/analysis.h"

#define MAX_DOCUMENTS 8
/* Anything deeper is read as if it were not nested. */
#define MAX_NESTING 40

struct lexer {
    struct review *review;
    const char *at;
    const char *counted; /* `line` is that of this place */
    uint64_t line;
    bool in_backticks;

    /* Their bodies follow the next newline. */
    struct document {
        char *delimiter;
        bool strips_tabs, is_literal, is_script;
    } documents[MAX_DOCUMENTS];
    size_t document_count;

    struct recursion *function; /* the grammar's */
};

uint64_t lexer_line(struct lexer *lexer);

/* Steps over the text if it is next. The second takes only a whole word. */
bool lexer_take(struct lexer *lexer, const char *text);
bool lexer_take_word(struct lexer *lexer, const char *word);

/* The first stops at a newline, and the second reads on, through any here-documents. */
void lexer_skip_blanks(struct lexer *lexer);
void lexer_skip_lines(struct lexer *lexer);

/* From an opening parenthesis to the one that matches it. */
void lexer_skip_arithmetic(struct lexer *lexer);

/* Steps over a word or, failing that, one character. */
void lexer_skip_token(struct lexer *lexer);

bool lexer_is_at_end(const struct lexer *lexer);
bool lexer_is_at_word(const struct lexer *lexer);

/* Appends the word's text, and returns its taint. */
unsigned lexer_read_word(struct lexer *lexer, struct buffer *text);

/* Reads what follows `<<`. */
void lexer_expect_document(struct lexer *lexer);
void lexer_clear(struct lexer *lexer);

/* The grammar's: reads the commands of a substitution, and its `)` if it has one. Returns the taint
 * of their output. */
unsigned shell_read_substitution(struct lexer *lexer);
