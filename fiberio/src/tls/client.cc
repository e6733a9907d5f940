#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/strip.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>

#include <fiberio/net/tcp_stream.h>
#include <fiberio/tls/client.h>

#include "tls/host_names.h"
#include "tls/session.h"

namespace fiberio::tls {
namespace {

// Returns the host as certificates spell it: in lower case, with no brackets, zone or final dot.
std::string bare_host(std::string_view typed) {
  absl::string_view host = absl::StripAsciiWhitespace({typed.data(), typed.size()});
  if (absl::ConsumePrefix(&host, "[")) {
    host = absl::StripAsciiWhitespace(host.substr(0, host.find_first_of("%]")));
  }
  return absl::AsciiStrToLower(absl::StripSuffix(host, "."));
}

bool expect_host(SSL& ssl, const std::string& host) {
  // To OpenSSL an empty name means any, and a leading dot any subdomain.
  if (host.empty() || host.front() == '.' || absl::StrContains(host, '\0')) return false;
  SSL_set_hostflags(&ssl,
                    X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS | X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
  if (const int mode = SSL_get_verify_mode(&ssl); mode != SSL_VERIFY_NONE) {
    SSL_set_verify(&ssl, mode, detail::explain_missing_names);
  }
  X509_VERIFY_PARAM* wanted = SSL_get0_param(&ssl);
  const bool expected = X509_VERIFY_PARAM_set1_ip_asc(wanted, host.c_str()) == 1 ||
                        (X509_VERIFY_PARAM_set1_host(wanted, host.data(), host.size()) == 1 &&
                         SSL_set_tlsext_host_name(&ssl, host.c_str()) == 1);
  ERR_clear_error();
  return expected;
}

}  // namespace

absl::StatusOr<Client> Client::create(const ClientOptions& options) {
  const absl::StatusOr<std::string> alpn = detail::encode_alpn(options.alpn);
  if (!alpn.ok()) return alpn.status();
  absl::StatusOr<detail::SslContext> context = detail::make_context(TLS_client_method());
  if (!context.ok()) return context.status();
  absl::Status status;
  if (!options.insecure_skip_verify) status = detail::trust(**context, options.ca_file);
  if (status.ok() && options.identity) status = detail::use_identity(**context, *options.identity);
  if (!status.ok()) return status;
  SSL_CTX_set_alpn_protos(context->get(), reinterpret_cast<const unsigned char*>(alpn->data()),
                          static_cast<unsigned>(alpn->size()));

  auto config = std::make_shared<detail::TlsConfig>();
  config->sessions.attach(**context);
  config->contexts.push_back(*std::move(context));
  return Client(std::move(config));
}

absl::StatusOr<TlsStream> Client::connect(std::string_view host_and_port) const {
  absl::StatusOr<TcpStream> transport = TcpStream::connect(host_and_port);
  if (!transport.ok()) return transport.status();
  const std::size_t colon = host_and_port.rfind(':');
  return handshake(std::make_unique<TcpStream>(*std::move(transport)),
                   host_and_port.substr(0, colon), host_and_port.substr(colon + 1));
}

absl::StatusOr<TlsStream> Client::handshake(std::unique_ptr<Stream> transport,
                                            std::string_view host) const {
  return handshake(std::move(transport), host, "");
}

absl::StatusOr<TlsStream> Client::handshake(std::unique_ptr<Stream> transport,
                                            std::string_view host, std::string_view port) const {
  const std::string name = bare_host(host);
  auto session = std::make_shared<detail::TlsSession>(config_, std::move(transport));
  SSL_set_connect_state(&session->ssl());
  if (!expect_host(session->ssl(), name)) {
    return absl::InvalidArgumentError("TLS handshake: the host to verify is empty or malformed");
  }
  // No host has a null character, so no two hosts and ports give the same text.
  config_->sessions.offer(session->ssl(), name + '\0' + std::string(port));
  if (absl::Status status = session->handshake(name); !status.ok()) return status;
  config_->sessions.keep_if_reusable(session->ssl());
  return TlsStream(std::move(session));
}

}  // namespace fiberio::tls
