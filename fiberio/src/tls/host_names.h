#pragma once

// The host names that a certificate is for. As RFC 9525 requires, they come from its subjectAltName
// alone, and never from the common name (CN) in its subject.

#include <string>
#include <string_view>
#include <vector>

#include <openssl/x509.h>

namespace fiberio::detail {

// Each is a host, or a wildcard such as "*.example.com".
std::vector<std::string> dns_names(const X509& certificate);

// Whether one of those names is for `host`. This serves a server's choice of identity; a client
// leaves its check to OpenSSL, whose X509_check_host is deprecated for direct use from 4.1 on.
bool covers(std::string_view dns_name, std::string_view host);

// A verify callback that changes no verdict. If a certificate is refused for the host because it
// names none, it says so in the thread's error queue: OpenSSL's "hostname mismatch" would puzzle
// someone who can see the right host in the CN.
int explain_missing_names(int verified, X509_STORE_CTX* verification);

}  // namespace fiberio::detail
