#include <mutex>
#include <system_error>

#include <fiberio/sync/mutex.h>
#include <fiberio/sync/offload.h>
#include <fiberio/tls/server.h>

#include "base/status.h"
#include "tls/host_names.h"
#include "tls/session.h"
#include "worker/worker.h"

namespace fiberio::tls {
namespace {

using detail::TlsConfig;
using SharedConfig = std::shared_ptr<const TlsConfig>;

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

absl::StatusOr<SharedConfig> load(const ServerOptions& options) {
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
    config->tickets.attach(context);
    SSL_CTX_set_tlsext_servername_callback(&context, choose_identity);
    SSL_CTX_set_tlsext_servername_arg(&context, config.get());
    if (!config->alpn.empty()) SSL_CTX_set_alpn_select_cb(&context, choose_protocol, config.get());
  }
  if (absl::Status status = verify_clients(*config, options.client_ca_file); !status.ok()) {
    return status;
  }
  return config;
}

// A plain thread has no worker to hold up.
absl::StatusOr<SharedConfig> load_off_the_worker(const ServerOptions& options) try {
  if (detail::Worker::current() == nullptr) return load(options);
  return offload([&] { return load(options); });
} catch (const std::system_error& error) {
  return detail::to_status(error);
}

}  // namespace

// What the copies of a Server share. A config never changes: a reload puts a new one in its place,
// and each connection keeps a share in the one that it started with.
class Server::State {
 public:
  State(ServerOptions options, SharedConfig config)
      : options_(std::move(options)), config_(std::move(config)) {}

  SharedConfig config() {
    const detail::SpinGuard guard(lock_);
    return config_;
  }

  // Null stands for the options in force.
  absl::Status reload(const ServerOptions* given) {
    const std::lock_guard turn(reload_mutex_);
    ServerOptions options = given != nullptr ? *given : options_;
    absl::StatusOr<SharedConfig> config = load_off_the_worker(options);
    if (!config.ok()) return config.status();
    options_ = std::move(options);
    const detail::SpinGuard guard(lock_);
    config_.swap(*config);  // So the former one is freed outside the lock.
    return absl::OkStatus();
  }

 private:
  // Reloads take turns, so that a slow one cannot undo a later one. Handshakes never wait for them.
  Mutex reload_mutex_;
  ServerOptions options_;  // reload_mutex_ guards it.

  detail::SpinLock lock_;
  SharedConfig config_ ABSL_GUARDED_BY(lock_);
};

absl::StatusOr<Server> Server::create(const ServerOptions& options) {
  absl::StatusOr<SharedConfig> config = load(options);
  if (!config.ok()) return config.status();
  return Server(std::make_shared<State>(options, *std::move(config)));
}

absl::Status Server::reload() const { return state_->reload(nullptr); }

absl::Status Server::reload(const ServerOptions& options) const { return state_->reload(&options); }

absl::StatusOr<TlsStream> Server::handshake(std::unique_ptr<Stream> transport) const {
  auto session = std::make_shared<detail::TlsSession>(state_->config(), std::move(transport));
  SSL_set_accept_state(&session->ssl());
  if (absl::Status status = session->handshake("a client"); !status.ok()) return status;
  return TlsStream(std::move(session));
}

}  // namespace fiberio::tls
