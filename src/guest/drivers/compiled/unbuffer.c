/* Linked with each program, so that a crash loses nothing that was printed before it. */
#include <stdio.h>

__attribute__((constructor(101))) static void unbuffer(void)
{
    setvbuf(stdout, NULL, _IONBF, 0);
}
