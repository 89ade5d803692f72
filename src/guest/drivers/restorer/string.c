/* The string functions that the restorer needs. Those of a static glibc work only after its
 * start-up code, which registers memory with the kernel that the restorer would have to unmap. */
#include <stddef.h>

void *memchr(const void *bytes, int wanted, size_t length);
void *memcpy(void *to, const void *from, size_t length);
void *memset(void *to, int value, size_t length);
char *stpcpy(char *to, const char *from);
size_t strlen(const char *text);
int strncmp(const char *a, const char *b, size_t length);
size_t strspn(const char *text, const char *accepted);
char *strstr(const char *text, const char *wanted);

void *memchr(const void *bytes, int wanted, size_t length)
{
    for (const char *at = bytes; length > 0; at++, length--)
        if (*at == (char)wanted)
            return (void *)at;
    return NULL;
}

void *memcpy(void *to, const void *from, size_t length)
{
    for (size_t i = 0; i < length; i++)
        ((char *)to)[i] = ((const char *)from)[i];
    return to;
}

void *memset(void *to, int value, size_t length)
{
    for (size_t i = 0; i < length; i++)
        ((char *)to)[i] = (char)value;
    return to;
}

char *stpcpy(char *to, const char *from)
{
    while ((*to = *from++))
        to++;
    return to;
}

size_t strlen(const char *text)
{
    size_t length = 0;
    while (text[length])
        length++;
    return length;
}

int strncmp(const char *a, const char *b, size_t length)
{
    for (; length > 0; a++, b++, length--)
        if (*a != *b || !*a)
            return (unsigned char)*a - (unsigned char)*b;
    return 0;
}

size_t strspn(const char *text, const char *accepted)
{
    size_t length = 0;
    while (text[length] && memchr(accepted, text[length], strlen(accepted) + 1))
        length++;
    return length;
}

char *strstr(const char *text, const char *wanted)
{
    for (size_t length = strlen(wanted); strncmp(text, wanted, length) != 0; text++)
        if (!*text)
            return NULL;
    return (char *)text;
}
