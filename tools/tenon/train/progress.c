/* The progress bar. */
#include "train.h"

#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

static const double redraw_seconds = 0.2;

progress_bar progress_start(bool wanted)
{
    return (progress_bar){.enabled = wanted && isatty(STDERR_FILENO), .started = seconds_now()};
}

bool progress_is_due(const progress_bar *bar)
{
    return bar->enabled && seconds_now() >= bar->next_drawing;
}

/* The bar must fit the terminal, since a line that has wrapped cannot be redrawn in place. */
static int usable_columns(void)
{
    struct winsize window;
    bool known = !ioctl(STDERR_FILENO, TIOCGWINSZ, &window) && window.ws_col;
    return (known ? window.ws_col : 80) - 1;
}

void progress_draw(progress_bar *bar, const char *label, double done, const char *detail)
{
    static const char full[] = "########################";
    int width = sizeof full - 1;
    double now = seconds_now(), left = (now - bar->started) * (1 - done) / done;
    char *line = format_text("%s [%-*.*s] %3.0f%%  %s  %.0f s left", label, width,
                             (int)(done * width), full, 100 * done, detail, left);
    fprintf(stderr, "\r%.*s\033[K", usable_columns(), line);
    free(line);
    bar->drawn = true;
    bar->next_drawing = now + redraw_seconds;
}

void progress_erase(progress_bar *bar)
{
    if (bar->drawn)
        fputs("\r\033[K", stderr);
    bar->drawn = false;
}
