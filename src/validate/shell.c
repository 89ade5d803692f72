/* Parses enough of bash's grammar to tell commands from data. Syntax errors are ignored, because
 * bash runs the commands that come before one. */
#include "base/memory.h"
#include "base/text.h"
#include "validate/lexer.h"

#define MAX_WORDS 128
#define MAX_SCRIPTS 6

enum closer {
    CLOSER_NONE,
    CLOSER_PARENTHESIS,
    CLOSER_BRACE,
    CLOSER_CASE,
};

/* Facts about the function being defined, for detecting fork bombs. */
struct function_info {
    const char *name;
    size_t calls;
    bool forks, has_condition;
};

/* A simple command that is being read. */
struct words {
    struct buffer texts; /* the words, each NUL-terminated */
    struct word items[MAX_WORDS];
    size_t count;
};

static unsigned read_list(struct lexer *lexer, enum closer closer, unsigned input);
static unsigned read_command(struct lexer *lexer, unsigned input);

static void note_condition(struct lexer *lexer)
{
    if (lexer->function)
        lexer->function->has_condition = true;
}

static void add_word(struct lexer *lexer, struct words *words, enum word_role role)
{
    size_t start = words->texts.length;
    lexer_skip_blanks(lexer);
    unsigned taint = lexer_read_word(lexer, &words->texts);
    if (words->count == MAX_WORDS) {
        buffer_truncate(&words->texts, start);
        return;
    }
    buffer_append(&words->texts, "", 1);
    words->items[words->count++] = (struct word){ .taint = taint, .role = role };
}

static bool read_redirection(struct lexer *lexer, struct words *words)
{
    static const struct {
        const char *sign;
        enum word_role role;
    } kinds[] = { { "<<<", WORD_INPUT_TEXT },      { "<<", WORD_ARGUMENT },
                  { "<&", WORD_INPUT_DESCRIPTOR }, { "<>", WORD_INPUT_FILE },
                  { "<", WORD_INPUT_FILE },        { "&>>", WORD_OUTPUT_FILE },
                  { "&>", WORD_OUTPUT_FILE },      { ">>", WORD_OUTPUT_FILE },
                  { ">&", WORD_OUTPUT_FILE },      { ">|", WORD_OUTPUT_FILE },
                  { ">", WORD_OUTPUT_FILE } };
    const char *sign = lexer->at + strspn(lexer->at, "0123456789");
    for (size_t i = 0; *sign && strchr("<>&", *sign) && i < ARRAY_LEN(kinds); i++) {
        if (!starts_with(sign, kinds[i].sign) || sign[1] == '(')
            continue;
        lexer->at = sign + strlen(kinds[i].sign);
        if (kinds[i].role == WORD_ARGUMENT)
            lexer_expect_heredoc(lexer);
        else
            add_word(lexer, words, kinds[i].role);
        return true;
    }
    return false;
}

static unsigned check_command(struct lexer *lexer, const struct words *words, unsigned input,
                              uint64_t line)
{
    auto_free struct word *lists = xzalloc(2 * (words->count + 1) * sizeof *lists);
    struct word *argument = lists, *redirection = lists + words->count + 1;
    struct command command = { argument, redirection, input, line };
    const char *text = words->texts.data;
    for (size_t i = 0; i < words->count; i++, text += strlen(text) + 1) {
        struct word *place = words->items[i].role == WORD_ARGUMENT ? argument++ : redirection++;
        *place = words->items[i];
        place->text = text;
    }
    if (lexer->function && lists->text)
        lexer->function->calls += streq(lists->text, lexer->function->name);
    return analysis_command(lexer->analysis, &command);
}

static bool take_empty_parentheses(struct lexer *lexer)
{
    if (*lexer->at != '(' || lexer->at[1 + strspn(lexer->at + 1, " \t")] != ')')
        return false;
    lexer->at = strchr(lexer->at, ')') + 1;
    return true;
}

static void read_function(struct lexer *lexer, const char *name, uint64_t line)
{
    struct function_info function = { .name = name }, *outer = lexer->function;
    lexer->function = &function;
    lexer_skip_lines(lexer);
    read_command(lexer, 0);
    lexer->function = outer;
    if (function.calls > 1 && function.forks && !function.has_condition)
        findings_add(lexer->analysis->findings, HAZARD_FORK_BOMB, line);
}

static unsigned read_simple_command(struct lexer *lexer, unsigned input)
{
    uint64_t line = lexer_line(lexer);
    bool is_function = lexer_take_word(lexer, "function");
    struct words words; /* too large to zero for every command */
    words.texts = (struct buffer){ 0 };
    words.count = 0;
    for (lexer_skip_blanks(lexer); !is_function || words.count == 0; lexer_skip_blanks(lexer)) {
        if (read_redirection(lexer, &words))
            continue;
        if (!lexer_is_at_word(lexer))
            break;
        add_word(lexer, &words, WORD_ARGUMENT);
    }
    auto_buffer struct buffer texts = words.texts;
    if (words.count != 1 || !(take_empty_parentheses(lexer) || is_function))
        return check_command(lexer, &words, input, line);
    read_function(lexer, buffer_text(&texts), line);
    return 0;
}

/* Needs its own parser because patterns such as `a | b)` look like pipelines. */
static unsigned read_case(struct lexer *lexer, unsigned input)
{
    unsigned output = 0;
    note_condition(lexer);
    lexer_skip_blanks(lexer);
    lexer_skip_token(lexer);
    for (lexer_skip_lines(lexer); !lexer_is_at_end(lexer) && !lexer_take_word(lexer, "esac");
         lexer_skip_lines(lexer)) {
        if (lexer_take(lexer, ")"))
            output |= read_list(lexer, CLOSER_CASE, input);
        else
            lexer_skip_token(lexer);
    }
    return output;
}

static void skip_test(struct lexer *lexer)
{
    for (lexer_skip_lines(lexer); !lexer_is_at_end(lexer) && !lexer_take_word(lexer, "]]");
         lexer_skip_lines(lexer))
        lexer_skip_token(lexer);
}

static void skip_keywords(struct lexer *lexer)
{
    static const char *const keywords[] = { "if",   "while", "until", "for", "elif",
                                            "then", "else",  "do",    "!",   "time" };
    for (size_t i = 0; i < ARRAY_LEN(keywords);) {
        if (!lexer_take_word(lexer, keywords[i++]))
            continue;
        note_condition(lexer);
        lexer_skip_blanks(lexer);
        i = 0;
    }
}

static unsigned read_compound_command(struct lexer *lexer, unsigned input)
{
    if (starts_with(lexer->at, "(("))
        lexer_skip_arithmetic(lexer);
    else if (lexer_take(lexer, "("))
        return read_list(lexer, CLOSER_PARENTHESIS, input);
    else if (lexer_take_word(lexer, "{"))
        return read_list(lexer, CLOSER_BRACE, input);
    else if (lexer_take_word(lexer, "case"))
        return read_case(lexer, input);
    else if (lexer_take_word(lexer, "[["))
        skip_test(lexer);
    else
        return read_simple_command(lexer, input);
    return 0;
}

static unsigned read_command(struct lexer *lexer, unsigned input)
{
    struct analysis *analysis = lexer->analysis;
    skip_keywords(lexer);
    if (analysis->nesting >= MAX_NESTING) {
        lexer_skip_token(lexer);
        return 0;
    }
    analysis->nesting++;
    unsigned output = read_compound_command(lexer, input);
    analysis->nesting--;
    return output;
}

static bool take_pipe(struct lexer *lexer)
{
    lexer_skip_blanks(lexer);
    if (starts_with(lexer->at, "||") || !(lexer_take(lexer, "|&") || lexer_take(lexer, "|")))
        return false;
    if (lexer->function)
        lexer->function->forks = true;
    lexer_skip_lines(lexer);
    return true;
}

static unsigned read_pipeline(struct lexer *lexer, unsigned taint)
{
    size_t first_heredoc = lexer->heredoc_count;
    do {
        taint = read_command(lexer, taint);
        for (size_t i = first_heredoc; i < lexer->heredoc_count; i++)
            lexer->heredocs[i].is_script |= taint & TAINT_SHELL;
    } while (take_pipe(lexer));
    return taint & ~(unsigned)TAINT_SHELL;
}

static bool take_closer(struct lexer *lexer, enum closer closer)
{
    const char *start = lexer->at;
    if (closer == CLOSER_CASE && lexer_take_word(lexer, "esac")) {
        lexer->at = start;
        return true;
    }
    switch (closer) {
    case CLOSER_CASE:
        return lexer_take(lexer, ";;") || lexer_take(lexer, ";&");
    case CLOSER_BRACE:
        return lexer_take_word(lexer, "}");
    case CLOSER_PARENTHESIS:
        return lexer_take(lexer, ")");
    default:
        return false;
    }
}

static unsigned read_list(struct lexer *lexer, enum closer closer, unsigned input)
{
    unsigned output = 0;
    for (lexer_skip_lines(lexer); !lexer_is_at_end(lexer) && !take_closer(lexer, closer);
         lexer_skip_lines(lexer)) {
        const char *start = lexer->at;
        if (lexer_take(lexer, "&&") || lexer_take(lexer, "||"))
            note_condition(lexer);
        else if (*start == '&' && start[1] != '>' && lexer->function)
            lexer->function->forks = true;
        else if (*start != ';')
            output |= read_pipeline(lexer, input);
        if (lexer->at == start) /* always make progress */
            lexer->at++;
    }
    return output;
}

unsigned shell_read_substitution(struct lexer *lexer)
{
    return read_list(lexer, lexer->in_backticks ? CLOSER_NONE : CLOSER_PARENTHESIS, 0);
}

void analysis_script(struct analysis *analysis, const char *text, uint64_t line)
{
    struct lexer lexer = { .analysis = analysis, .at = text, .counted = text, .line = line };
    if (analysis->scripts++ < MAX_SCRIPTS)
        read_list(&lexer, CLOSER_NONE, 0);
    analysis->scripts--;
    lexer_clear(&lexer);
}

void analysis_clear(struct analysis *analysis)
{
    json_decref(analysis->variables);
    buffer_clear(&analysis->echoed);
    *analysis = (struct analysis){ .findings = analysis->findings };
}
