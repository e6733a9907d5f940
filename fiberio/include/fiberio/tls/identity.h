#pragma once

#include <string>

namespace fiberio::tls {

// Two files, or the same one twice. Each is PEM, DER or PKCS#12, whatever its name. A file that
// needs a password is refused.
struct Identity {
  std::string certificate_file;  // The key's certificate and any intermediates, in any order.
  std::string key_file;
};

}  // namespace fiberio::tls
