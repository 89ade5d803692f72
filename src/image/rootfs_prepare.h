/* What an image that was not made for sandpit needs in its files. The image may be hostile and a
 * host folder mounted, so no link is followed. What cannot be added is left out. */
#pragma once

void rootfs_prepare_image(int root, unsigned uid, unsigned gid);
