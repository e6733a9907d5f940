#include "tls/resumption.h"

#include <algorithm>
#include <cstring>

namespace fiberio::detail {

static_assert(sizeof(SessionContext) <= SSL_MAX_SID_CTX_LENGTH);

bool set_session_context(SSL& ssl, std::string_view name, SessionContext& context) {
  return EVP_Digest(name.data(), name.size(), context.data(), nullptr, EVP_sha256(), nullptr) ==
             1 &&
         SSL_set_session_id_context(&ssl, context.data(), sizeof context) == 1;
}

bool record_session_end(SSL& ssl) {
  if (SSL_session_reused(&ssl) == 1) return true;
  std::time_t end = std::time(nullptr) + kSessionLifetimeSeconds;
  const STACK_OF(X509)* chain = SSL_get0_verified_chain(&ssl);
  for (int i = 0; i < sk_X509_num(chain); ++i) {
    std::tm expiry = {};
    const bool is_dated =
        ASN1_TIME_to_tm(X509_get0_notAfter(sk_X509_value(chain, i)), &expiry) == 1;
    end = std::min(end, is_dated ? timegm(&expiry) : 0);
  }
  return SSL_SESSION_set1_ticket_appdata(SSL_get_session(&ssl), &end, sizeof end) == 1;
}

bool has_ended(SSL_SESSION& session) {
  void* recorded = nullptr;
  std::size_t size = 0;
  SSL_SESSION_get0_ticket_appdata(&session, &recorded, &size);
  std::time_t end = 0;
  if (size == sizeof end) std::memcpy(&end, recorded, size);
  return std::time(nullptr) >= end;
}

}  // namespace fiberio::detail
