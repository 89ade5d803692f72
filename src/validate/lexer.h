/* Reads bash words: quoting, expansions and here-documents. */
#pragma once

#include "validate/analysis.h"

#define MAX_HEREDOCS 8
/* Deeper constructs are read as if they were not nested, to bound recursion. */
#define MAX_NESTING 40

struct lexer {
    struct analysis *analysis;
    const char *at;
    const char *counted; /* the position up to which `line` has been counted */
    uint64_t line;
    bool in_backticks;

    /* Pending here-documents, whose bodies follow the next newline. */
    struct heredoc {
        char *delimiter;
        bool strips_tabs, is_literal, is_script;
    } heredocs[MAX_HEREDOCS];
    size_t heredoc_count;

    struct function_info *function; /* the function being defined; used by shell.c */
};

uint64_t lexer_line(struct lexer *lexer);

/* Consume `text` if it comes next. lexer_take_word matches only a complete word. */
bool lexer_take(struct lexer *lexer, const char *text);
bool lexer_take_word(struct lexer *lexer, const char *word);

/* lexer_skip_blanks stops at a newline. lexer_skip_lines continues, and reads any pending
 * here-documents. */
void lexer_skip_blanks(struct lexer *lexer);
void lexer_skip_lines(struct lexer *lexer);

/* Skips from an opening parenthesis to the matching closing one. */
void lexer_skip_arithmetic(struct lexer *lexer);

/* Skips a word, or one character if no word comes next. */
void lexer_skip_token(struct lexer *lexer);

bool lexer_is_at_end(const struct lexer *lexer);
bool lexer_is_at_word(const struct lexer *lexer);

/* Appends the word's text, and returns its taint. */
unsigned lexer_read_word(struct lexer *lexer, struct buffer *text);

/* Reads the delimiter after `<<`, and queues the here-document. */
void lexer_expect_heredoc(struct lexer *lexer);
void lexer_clear(struct lexer *lexer);

/* Defined in shell.c. Parses the commands of a substitution, including any closing `)`, and returns
 * the taint of their output. */
unsigned shell_read_substitution(struct lexer *lexer);
