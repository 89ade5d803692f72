#include "cli/term/progress.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/utf8.h"

#define INITIAL_DELAY_MS 400
#define TICK_US 100000
#define DEFAULT_COLUMNS 80
#define CLOCK_COLUMNS 12
#define ERASE_LINE "\r\033[K"

/* A separate thread draws the line, because the command's own thread may block. */
static struct {
    pthread_mutex_t lock;
    char text[256];
    uint64_t since_ms; /* 0 while there is nothing to show */
    bool is_drawn, has_thread;
} line = { .lock = PTHREAD_MUTEX_INITIALIZER };

static void draw(uint64_t waited_ms)
{
    struct winsize size = { 0 };
    ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
    size_t room =
        (size_t)(size.ws_col > CLOCK_COLUMNS ? size.ws_col : DEFAULT_COLUMNS) - CLOCK_COLUMNS;
    int length = (int)utf8_fit_start(line.text, strlen(line.text), room);
    fprintf(stderr, ERASE_LINE "%c %.*s (%d s)\r", "|/-\\"[waited_ms * 1000 / TICK_US % 4], length,
            line.text, (int)(waited_ms / 1000));
    line.is_drawn = true;
}

static void *keep_drawing(void *unused)
{
    for (;;) {
        usleep(TICK_US);
        pthread_mutex_lock(&line.lock);
        if (line.since_ms && monotonic_ms() - line.since_ms >= INITIAL_DELAY_MS)
            draw(monotonic_ms() - line.since_ms);
        pthread_mutex_unlock(&line.lock);
    }
    return NULL;
}

static void erase(void)
{
    if (line.is_drawn)
        fputs(ERASE_LINE, stderr);
    line.is_drawn = false;
}

static void log_over_progress(const char *text)
{
    pthread_mutex_lock(&line.lock);
    erase();
    fprintf(stderr, "sandpit: %s\n", text);
    pthread_mutex_unlock(&line.lock);
}

static bool is_terminal(void)
{
    return isatty(STDERR_FILENO) && !streq(getenv("TERM") ?: "dumb", "dumb");
}

void progress_show(const char *format, ...)
{
    if (!is_terminal())
        return;
    pthread_mutex_lock(&line.lock);
    va_list args;
    va_start(args, format);
    vsnprintf(line.text, sizeof line.text, format, args);
    va_end(args);
    strip_controls(line.text);
    line.since_ms = line.since_ms ?: monotonic_ms();
    pthread_t thread;
    if (!line.has_thread && pthread_create(&thread, NULL, keep_drawing, NULL) == 0) {
        line.has_thread = true;
        log_set_writer(log_over_progress);
    }
    pthread_mutex_unlock(&line.lock);
}

void progress_clear(void)
{
    pthread_mutex_lock(&line.lock);
    erase();
    line.since_ms = 0;
    pthread_mutex_unlock(&line.lock);
}
