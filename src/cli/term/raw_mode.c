#include "cli/term/raw_mode.h"

#include <termios.h>
#include <unistd.h>

static struct termios usual_modes;
static bool is_raw;

bool raw_mode_enter(void)
{
    if (tcgetattr(STDIN_FILENO, &usual_modes) < 0)
        return false;
    struct termios raw = usual_modes;
    cfmakeraw(&raw);
    tcsetattr(STDIN_FILENO, TCSANOW, &raw);
    is_raw = true;
    return true;
}

void raw_mode_leave(void)
{
    if (is_raw)
        tcsetattr(STDIN_FILENO, TCSANOW, &usual_modes);
    is_raw = false;
}

struct winsize terminal_size(void)
{
    struct winsize size;
    return ioctl(STDIN_FILENO, TIOCGWINSZ, &size) == 0 ? size : (struct winsize){ 0 };
}
