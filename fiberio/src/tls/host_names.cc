#include "tls/host_names.h"

#include <memory>
#include <new>

#include <absl/strings/match.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>

#include "tls/free_with.h"

namespace fiberio::detail {

std::vector<std::string> dns_names(const X509& certificate) {
  const std::unique_ptr<GENERAL_NAMES, FreeWith<GENERAL_NAMES_free>> entries(
      static_cast<GENERAL_NAMES*>(
          X509_get_ext_d2i(&certificate, NID_subject_alt_name, nullptr, nullptr)));
  std::vector<std::string> names;
  for (int i = 0; i < sk_GENERAL_NAME_num(entries.get()); ++i) {
    const GENERAL_NAME* entry = sk_GENERAL_NAME_value(entries.get(), i);
    if (entry->type != GEN_DNS) continue;
    unsigned char* text = nullptr;
    const int size = ASN1_STRING_to_UTF8(&text, entry->d.dNSName);
    if (size > 0) names.emplace_back(text, text + size);
    OPENSSL_free(text);
  }
  return names;
}

bool covers(std::string_view dns_name, std::string_view host) {
  // A wildcard stands for one whole label, and clients refuse one as wide as "*.com".
  if (dns_name.starts_with("*.") && dns_name.rfind('.') > 1) {
    const std::size_t dot = host.find('.');
    if (dot == 0 || dot == std::string_view::npos) return false;
    dns_name.remove_prefix(1);
    host.remove_prefix(dot);
  }
  return absl::EqualsIgnoreCase({dns_name.data(), dns_name.size()}, {host.data(), host.size()});
}

int explain_missing_names(int verified, X509_STORE_CTX* verification) try {
  const int error = X509_STORE_CTX_get_error(verification);
  if (error != X509_V_ERR_HOSTNAME_MISMATCH && error != X509_V_ERR_IP_ADDRESS_MISMATCH) {
    return verified;
  }
  const X509* certificate = X509_STORE_CTX_get0_cert(verification);
  if (X509_get_ext_by_NID(certificate, NID_subject_alt_name, -1) < 0) {
    ERR_raise_data(ERR_LIB_USER, ERR_R_OPERATION_FAIL,
                   "the certificate has no subjectAltName, and its CN does not count");
  } else if (error == X509_V_ERR_HOSTNAME_MISMATCH && dns_names(*certificate).empty()) {
    ERR_raise_data(ERR_LIB_USER, ERR_R_OPERATION_FAIL,
                   "the certificate's subjectAltName has no DNS name, and its CN does not count");
  }
  return verified;
} catch (const std::bad_alloc&) {
  return verified;  // It must not pass through OpenSSL.
}

}  // namespace fiberio::detail
