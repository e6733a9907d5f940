#include "tls/config.h"

#include <system_error>

#include <absl/strings/str_cat.h>
#include <openssl/err.h>

namespace fiberio::detail {
namespace {

absl::Status refusal(const std::string& what) {
  return absl::InvalidArgumentError(absl::StrCat("TLS: ", what, ": ", take_openssl_errors()));
}

}  // namespace

std::string take_openssl_errors() {
  std::string text;
  const char* data = nullptr;
  while (const unsigned long code = ERR_get_error_all(nullptr, nullptr, nullptr, &data, nullptr)) {
    const char* reason = ERR_GET_LIB(code) == ERR_LIB_USER ? data : ERR_reason_error_string(code);
    const std::string piece = ERR_SYSTEM_ERROR(code)
                                  ? std::generic_category().message(ERR_GET_REASON(code))
                                  : std::string(reason != nullptr ? reason : "");
    // The others only say which of OpenSSL's parts the error passed through.
    if (piece.empty() || piece.ends_with(" lib")) continue;
    absl::StrAppend(&text, text.empty() ? "" : "; ", piece);
  }
  return text.empty() ? "OpenSSL gave no reason" : text;
}

void add_openssl_error(const char* cause) {
  ERR_raise_data(ERR_LIB_USER, ERR_R_OPERATION_FAIL, "%s", cause);
}

absl::StatusOr<SslContext> make_context(const SSL_METHOD* method) {
  // Or OpenSSL would free its state at exit, before a static Runtime has unwound its fibers.
  OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);
  ERR_clear_error();
  SslContext context(SSL_CTX_new(method));
  if (context == nullptr) return refusal("making a context");
  // The system's configuration may ask for more.
  if (SSL_CTX_get_min_proto_version(context.get()) < TLS1_2_VERSION) {
    SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  }
  // Renegotiation would make reads write, and writes read.
  SSL_CTX_set_options(context.get(), SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
  // Tickets that a client never reads would turn its close into a reset.
  SSL_CTX_set_num_tickets(context.get(), 0);
  SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);
  // Or an encrypted key would prompt on the terminal.
  SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return -1; });
  return context;
}

absl::Status use_identity(SSL_CTX& context, const tls::Identity& identity) {
  if (SSL_CTX_use_certificate_chain_file(&context, identity.certificate_file.c_str()) != 1) {
    return refusal("certificate file \"" + identity.certificate_file + "\"");
  }
  if (SSL_CTX_use_PrivateKey_file(&context, identity.key_file.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(&context) != 1) {
    return refusal("key file \"" + identity.key_file + "\"");
  }
  return absl::OkStatus();
}

absl::Status trust(SSL_CTX& context, const std::string& ca_file) {
  const int loaded = ca_file.empty() ? SSL_CTX_set_default_verify_paths(&context)
                                     : SSL_CTX_load_verify_file(&context, ca_file.c_str());
  if (loaded != 1) return refusal("CA file \"" + ca_file + "\"");
  // An intermediate authority is trusted without its root. The flag is not set on the store, where
  // it would also cut short the chain that OpenSSL builds for an identity that came without one.
  X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(&context), X509_V_FLAG_PARTIAL_CHAIN);
  SSL_CTX_set_verify(&context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  return absl::OkStatus();
}

absl::Status ask_for_certificate(SSL_CTX& context, const std::string& ca_file) {
  if (absl::Status status = trust(context, ca_file); !status.ok()) return status;
  // A client that has several chooses by these names.
  SSL_CTX_set_client_CA_list(&context, SSL_load_client_CA_file(ca_file.c_str()));
  return absl::OkStatus();
}

absl::StatusOr<std::string> encode_alpn(const std::vector<std::string>& protocols) {
  std::string wire;
  for (const std::string& protocol : protocols) {
    if (protocol.empty() || protocol.size() > UINT8_MAX) {
      return absl::InvalidArgumentError("TLS: an ALPN protocol must have 1 to 255 bytes");
    }
    wire += static_cast<char>(protocol.size()) + protocol;
  }
  return wire;
}

}  // namespace fiberio::detail
