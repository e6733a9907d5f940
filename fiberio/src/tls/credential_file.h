#pragma once

// Reads a file of certificates, a private key or both: PEM, DER or PKCS#12, whatever its name.
//
// OSSL_STORE reads the same formats, but it passes over a damaged PEM block in silence, and cannot
// say what it found in place of what was wanted.

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>
#include <openssl/pkcs12.h>
#include <openssl/x509.h>

#include "tls/free_with.h"

namespace fiberio::detail {

// Every failure is kInvalidArgument, and names the file and the cause.
class CredentialFile {
 public:
  using Certificate = std::unique_ptr<X509, FreeWith<X509_free>>;

  // `role` is what errors call the file, such as "key file". Reads it once, so it may be a pipe,
  // and never asks for a password. Fails only if there is nothing to read: whether the contents
  // will do depends on their use, so the caller makes one of the checks below.
  static absl::StatusOr<CredentialFile> read(std::string_view role, const std::string& path);

  // No block is damaged, and there is a certificate.
  [[nodiscard]] absl::Status check_certificates() const;
  // The same, except that revocation lists alone will do, as they do for OpenSSL.
  [[nodiscard]] absl::Status check_authorities() const;
  // There is a private key that needs no password.
  [[nodiscard]] absl::Status check_key() const;

  // In the file's order.
  [[nodiscard]] const std::vector<Certificate>& certificates() const { return certificates_; }
  // The first in the file, or null.
  [[nodiscard]] EVP_PKEY* key() const { return key_.get(); }

  // The role and the path.
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] absl::Status refusal(std::string_view cause) const;

 private:
  CredentialFile() = default;

  bool parse_pem(std::string_view text);  // Returns false if the text is not PEM.
  void parse_pem_block(const std::string& block, int line);
  void parse_binary(std::string_view bytes);
  void parse_pkcs12(PKCS12& archive);
  void note_fault(std::string cause);
  [[nodiscard]] absl::Status lacks(std::string_view wanted) const;

  std::string name_;
  std::vector<Certificate> certificates_;
  bool has_crl_ = false;  // The lists are not kept, because nothing checks revocation.
  std::unique_ptr<EVP_PKEY, FreeWith<EVP_PKEY_free>> key_;

  std::string fault_;      // Why a part that may have been a certificate could not be read.
  std::string key_fault_;  // Why a part that is a private key could not be read.
  std::string found_;      // The last thing found, for an error that says what the file is instead.
};

}  // namespace fiberio::detail
