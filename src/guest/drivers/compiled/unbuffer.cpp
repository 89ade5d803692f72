/* As unbuffer.c, for a program that gives std::cout a buffer of its own. */
#include <iostream>

__attribute__((constructor(101))) static void unbuffer()
{
    static std::ios_base::Init streams;
    std::cout << std::unitbuf;
}
