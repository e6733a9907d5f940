#include "tls/config.h"

#include <algorithm>
#include <span>
#include <system_error>

#include <absl/strings/str_cat.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>

namespace fiberio::detail {
namespace {

absl::Status refusal(const std::string& what) {
  return absl::InvalidArgumentError(absl::StrCat("TLS: ", what, ": ", take_openssl_errors()));
}

bool issued(X509* issuer, X509* subject) { return X509_check_issued(issuer, subject) == X509_V_OK; }

// The certificates as a peer expects them: the key's own, then each one's issuer. Any that are left
// over, such as a cross-signed alternative, come last.
absl::StatusOr<std::vector<X509*>> order_chain(const CredentialFile& certificates,
                                               const CredentialFile& key) {
  std::vector<X509*> chain;
  for (const auto& certificate : certificates.certificates()) chain.push_back(certificate.get());
  const auto leaf = std::ranges::find_if(
      chain, [&](X509* candidate) { return X509_check_private_key(candidate, key.key()) == 1; });
  ERR_clear_error();
  if (leaf == chain.end()) {
    return key.refusal("the private key does not match any certificate in " + certificates.name());
  }
  // Or an authority's key, given by mistake, would make the authority's certificate the identity.
  const auto is_from_leaf = [&](X509* earlier) { return issued(*leaf, earlier); };
  if (std::any_of(chain.begin(), leaf, is_from_leaf)) {
    return key.refusal("the private key is the issuer's, and does not match the certificate in " +
                       certificates.name());
  }
  std::rotate(chain.begin(), leaf, leaf + 1);
  for (auto next = chain.begin() + 1; next != chain.end(); ++next) {
    const auto issuer = std::find_if(next, chain.end(),
                                     [&](X509* candidate) { return issued(candidate, next[-1]); });
    if (issuer == chain.end()) break;
    std::rotate(next, issuer, issuer + 1);
  }
  return chain;
}

absl::Status use_chain_and_key(SSL_CTX& context, const CredentialFile& certificates,
                               const CredentialFile& key) {
  if (absl::Status status = key.check_key(); !status.ok()) return status;
  const absl::StatusOr<std::vector<X509*>> chain = order_chain(certificates, key);
  if (!chain.ok()) return chain.status();
  // What OpenSSL refuses here is a key or a signature that is too weak, or not meant for TLS.
  const std::string unfit = certificates.name() + ": a certificate is too weak or unfit for TLS";
  if (SSL_CTX_use_certificate(&context, chain->front()) != 1) return refusal(unfit);
  for (X509* issuer : std::span(*chain).subspan(1)) {
    if (SSL_CTX_add1_chain_cert(&context, issuer) != 1) return refusal(unfit);
  }
  return SSL_CTX_use_PrivateKey(&context, key.key()) == 1 ? absl::OkStatus() : refusal(key.name());
}

absl::Status add_authorities(SSL_CTX& context, const CredentialFile& authorities) {
  if (absl::Status status = authorities.check_authorities(); !status.ok()) return status;
  X509_STORE* store = SSL_CTX_get_cert_store(&context);
  for (const auto& certificate : authorities.certificates()) {
    if (X509_STORE_add_cert(store, certificate.get()) != 1) return refusal(authorities.name());
  }
  return absl::OkStatus();
}

void verify_peers(SSL_CTX& context) {
  // An intermediate authority is trusted without its root. The flag is not set on the store, where
  // it would also cut short the chain that OpenSSL builds for an identity that came without one.
  X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(&context), X509_V_FLAG_PARTIAL_CHAIN);
  SSL_CTX_set_verify(&context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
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
  SSL_CTX_set_options(context.get(), SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_mode(context.get(), SSL_MODE_RELEASE_BUFFERS);
  return context;
}

absl::Status use_identity(SSL_CTX& context, const tls::Identity& identity) {
  const absl::StatusOr<CredentialFile> certificates =
      CredentialFile::read("certificate file", identity.certificate_file);
  if (!certificates.ok()) return certificates.status();
  if (absl::Status status = certificates->check_certificates(); !status.ok()) return status;
  // A pipe can be read only once.
  if (identity.key_file == identity.certificate_file) {
    return use_chain_and_key(context, *certificates, *certificates);
  }
  const absl::StatusOr<CredentialFile> key = CredentialFile::read("key file", identity.key_file);
  return key.ok() ? use_chain_and_key(context, *certificates, *key) : key.status();
}

absl::Status trust(SSL_CTX& context, const std::string& ca_file) {
  verify_peers(context);
  if (ca_file.empty()) {
    const bool loaded = SSL_CTX_set_default_verify_paths(&context) == 1;
    return loaded ? absl::OkStatus() : refusal("the system's authorities");
  }
  const absl::StatusOr<CredentialFile> authorities = CredentialFile::read("CA file", ca_file);
  return authorities.ok() ? add_authorities(context, *authorities) : authorities.status();
}

absl::Status ask_for_certificate(SSL_CTX& context, const CredentialFile& authorities) {
  verify_peers(context);
  if (absl::Status status = add_authorities(context, authorities); !status.ok()) return status;
  // A client that has several certificates chooses by these names. Each is sent once.
  const auto& all = authorities.certificates();
  for (auto authority = all.begin(); authority != all.end(); ++authority) {
    const bool repeated = std::any_of(all.begin(), authority, [&](const auto& earlier) {
      return X509_subject_name_cmp(earlier.get(), authority->get()) == 0;
    });
    if (!repeated && SSL_CTX_add_client_CA(&context, authority->get()) != 1) {
      return refusal(authorities.name());
    }
  }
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
