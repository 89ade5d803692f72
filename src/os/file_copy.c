#include "os/file_copy.h"

#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>

#include "base/memory.h"
#include "os/fd.h"

int file_reflink(int from, int to)
{
    return ioctl(to, FICLONE, from);
}

int file_copy_contents(int from, int to)
{
    if (file_reflink(from, to) == 0)
        return 0;
    struct stat status;
    if (fstat(from, &status) < 0)
        return -1;
    off_t size = status.st_size;
    for (off_t at = 0, end; at < size; at = end) {
        off_t data = lseek(from, at, SEEK_DATA);
        if (data < 0 && errno == ENXIO)
            break;
        at = MAX(at, data);
        end = lseek(from, at, SEEK_HOLE);
        end = end > at ? MIN(end, size) : size;
        ssize_t count = lseek(to, at, SEEK_SET) < 0 ? -1 : 1;
        while (count > 0 && at < end)
            count = sendfile(to, from, &at, (size_t)(end - at));
        if (count < 0)
            return -1;
    }
    return ftruncate(to, size);
}
