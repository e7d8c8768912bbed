/* What Debian's and Ubuntu's libz.a, compiled for glibc, call and musl lacks. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#pragma GCC visibility push(hidden)

int __vsnprintf_chk(char *to, size_t size, int flag, size_t room, const char *format, va_list rest)
{
    return vsnprintf(to, size, format, rest);
}

int __snprintf_chk(char *to, size_t size, int flag, size_t room, const char *format, ...)
{
    va_list rest;
    va_start(rest, format);
    int length = vsnprintf(to, size, format, rest);
    va_end(rest);
    return length;
}

void *__memcpy_chk(void *to, const void *from, size_t size, size_t room)
{
    return memcpy(to, from, size);
}

void *__memset_chk(void *to, int byte, size_t size, size_t room)
{
    return memset(to, byte, size);
}

off_t lseek64(int file, off_t offset, int whence)
{
    return lseek(file, offset, whence);
}
