#include <fiberio/tls/server.h>

#include "tls/host_names.h"
#include "tls/session.h"

namespace fiberio::tls {
namespace {

using detail::TlsConfig;

int choose_identity(SSL* ssl, int* /*alert*/, void* config) {
  const char* name = SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name);
  if (name == nullptr) return SSL_TLSEXT_ERR_NOACK;
  for (const auto& [dns_name, context] : static_cast<const TlsConfig*>(config)->contexts_by_name) {
    if (detail::covers(dns_name, name)) {
      SSL_set_SSL_CTX(ssl, context);
      break;
    }
  }
  return SSL_TLSEXT_ERR_OK;
}

int choose_protocol(SSL* /*ssl*/, const unsigned char** chosen, unsigned char* chosen_size,
                    const unsigned char* offered, unsigned offered_size, void* config) {
  const std::string& ours = static_cast<const TlsConfig*>(config)->alpn;
  const int result =
      SSL_select_next_proto(const_cast<unsigned char**>(chosen), chosen_size,
                            reinterpret_cast<const unsigned char*>(ours.data()),
                            static_cast<unsigned>(ours.size()), offered, offered_size);
  return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

absl::Status verify_clients(const TlsConfig& config, const std::string& ca_file) {
  if (ca_file.empty()) return absl::OkStatus();
  const auto authorities = detail::CredentialFile::read("client CA file", ca_file);
  if (!authorities.ok()) return authorities.status();
  for (const detail::SslContext& context : config.contexts) {
    absl::Status status = detail::ask_for_certificate(*context, *authorities);
    if (!status.ok()) return status;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Server> Server::create(const ServerOptions& options) {
  if (options.identities.empty())
    return absl::InvalidArgumentError("TLS: a server needs an identity");
  absl::StatusOr<std::string> alpn = detail::encode_alpn(options.alpn);
  if (!alpn.ok()) return alpn.status();
  auto config = std::make_shared<TlsConfig>();
  config->alpn = *std::move(alpn);

  for (const Identity& identity : options.identities) {
    absl::StatusOr<detail::SslContext> made = detail::make_context(TLS_server_method());
    if (!made.ok()) return made.status();
    SSL_CTX& context = *config->contexts.emplace_back(*std::move(made));
    if (absl::Status status = detail::use_identity(context, identity); !status.ok()) return status;
    for (std::string& name : detail::dns_names(*SSL_CTX_get0_certificate(&context))) {
      config->contexts_by_name.emplace_back(std::move(name), &context);
    }
    SSL_CTX_set_tlsext_servername_callback(&context, choose_identity);
    SSL_CTX_set_tlsext_servername_arg(&context, config.get());
    if (!config->alpn.empty()) SSL_CTX_set_alpn_select_cb(&context, choose_protocol, config.get());
  }
  if (absl::Status status = verify_clients(*config, options.client_ca_file); !status.ok()) {
    return status;
  }
  return Server(std::move(config));
}

absl::StatusOr<TlsStream> Server::handshake(std::unique_ptr<Stream> transport) const {
  auto session = std::make_shared<detail::TlsSession>(config_, std::move(transport));
  SSL_set_accept_state(&session->ssl());
  if (absl::Status status = session->handshake("a client"); !status.ok()) return status;
  return TlsStream(std::move(session));
}

}  // namespace fiberio::tls
