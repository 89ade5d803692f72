/* Where distributions keep their CA certificates as one PEM file. */
#pragma once

#define SYSTEM_CA_BUNDLES \
    "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"
