/* Parses dpkg's records of the checksums that configuration files were shipped with. No I/O. */
#pragma once

#define MD5_HEX_LENGTH 32

/* `path` is below /etc, and has no empty, "." or ".." component. */
typedef void conffile_cb(void *ctx, const char *path, const char *md5);

/* Takes the text of dpkg's status file, and modifies it. */
void conffiles_parse(char *text, conffile_cb *found, void *ctx);
