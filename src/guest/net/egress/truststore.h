/* Converts CA certificates to the form that Java reads. */
#pragma once

#include "base/buffer.h"

/* Appends a PKCS #12 file that trusts each certificate of the PEM text. */
void truststore_from_pem(const char *pem, struct buffer *into);
