#include <curl/curl.h>

#include <memory>
#include <optional>
#include <string>

#include "clients/http_service.h"
#include "examples/certificate.h"

namespace fiberio::test {
namespace {

// An easy handle keeps its connection open from one request to the next.
class CurlConnection final : public HttpConnection {
 public:
  static Connected open(int port, const std::optional<Certificate>& trusted) {
    auto connection = std::make_unique<CurlConnection>();
    connection->origin_ =
        std::string(trusted ? "https://" : "http://") + kLoopback + ":" + std::to_string(port);
    if (trusted) connection->set(CURLOPT_CAINFO, trusted->file().c_str());
    connection->set(CURLOPT_PROXY, "");  // Whatever the environment says.
    connection->set(CURLOPT_NOSIGNAL, 1L);
    connection->set(CURLOPT_HTTPHEADER, connection->headers_.get());
    connection->set(CURLOPT_WRITEFUNCTION, append);
    if (const Reply hello = connection->echo("hello"); !hello.ok()) return hello.status();
    return connection;
  }

 private:
  static std::size_t append(char* data, std::size_t /*one*/, std::size_t size, void* text) {
    static_cast<std::string*>(text)->append(data, size);
    return size;
  }

  void set(CURLoption option, auto value) { curl_easy_setopt(handle_.get(), option, value); }

  Reply post(const std::string& path, const std::string& body) override {
    std::string reply;
    set(CURLOPT_URL, (origin_ + path).c_str());
    set(CURLOPT_POSTFIELDS, body.c_str());
    set(CURLOPT_WRITEDATA, &reply);
    const CURLcode code = curl_easy_perform(handle_.get());
    if (code != CURLE_OK) return absl::UnavailableError(curl_easy_strerror(code));
    return reply;
  }

  std::string origin_;
  // Otherwise a large body waits for a "100 Continue".
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers_{
      curl_slist_append(nullptr, "Expect:"), curl_slist_free_all};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle_{curl_easy_init(), curl_easy_cleanup};
};

class Http final : public HttpService {
 public:
  explicit Http(bool secure) : HttpService(secure) { curl_global_init(CURL_GLOBAL_DEFAULT); }
  ~Http() override { curl_global_cleanup(); }

  [[nodiscard]] Connected connect_to(int port) const override {
    return CurlConnection::open(port, certificate());
  }
};

}  // namespace

std::unique_ptr<Service> start_http() { return std::make_unique<Http>(false); }
std::unique_ptr<Service> start_https() { return std::make_unique<Http>(true); }

}  // namespace fiberio::test
