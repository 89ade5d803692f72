/* Adds the files that sandpit needs to an arbitrary image's root. Symlinks are never followed,
 * because the image may be hostile and host directories may be mounted in it. A file that cannot be
 * added is skipped. */
#pragma once

void rootfs_prepare_image(int root, unsigned uid, unsigned gid);
