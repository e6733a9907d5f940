// Fetches any number of URLs at once, on one thread, through libcurl's blocking interface. With the
// hooks on, its fiber parks wherever libcurl would block.

#include <curl/curl.h>

#include <iostream>
#include <memory>
#include <string>
#include <vector>

#include <absl/flags/flag.h>
#include <absl/time/time.h>

#include <fiberio/fiberio.h>

#include "common/flags.h"

ABSL_FLAG(absl::Duration, timeout, absl::Seconds(30), "how long all the requests may take");

namespace {

struct Response {
  long status = 0;
  std::size_t bytes = 0;
};

std::size_t count_bytes(char* /*data*/, std::size_t /*one*/, std::size_t size, void* response) {
  static_cast<Response*>(response)->bytes += size;
  return size;
}

absl::StatusOr<Response> fetch(const std::string& url) {
  Response response;
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl(curl_easy_init(),
                                                                 curl_easy_cleanup);
  curl_easy_setopt(curl.get(), CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl.get(), CURLOPT_NOSIGNAL, 1L);  // As among threads.
  curl_easy_setopt(curl.get(), CURLOPT_WRITEFUNCTION, count_bytes);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEDATA, &response);
  if (const CURLcode code = curl_easy_perform(curl.get()); code != CURLE_OK) {
    // To libcurl, an interruption is only a syscall that failed. The fiber knows why.
    if (absl::IsDeadlineExceeded(fiberio::this_fiber::check())) {
      return absl::DeadlineExceededError("timed out");
    }
    return absl::UnavailableError(curl_easy_strerror(code));
  }
  curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &response.status);
  return response;
}

// Prints a line for the URL, and says whether it was answered.
bool report(const std::string& url, const absl::StatusOr<Response>& response) {
  if (response.ok()) {
    std::cout << url << ": status " << response->status << ", " << response->bytes << " bytes\n"
              << std::flush;
  } else {
    std::cerr << url << ": " << response.status().message() << '\n';
  }
  return response.ok();
}

bool fetch_all(const std::vector<std::string>& urls) {
  const fiberio::Timeout timeout(absl::ToChronoNanoseconds(absl::GetFlag(FLAGS_timeout)));
  std::size_t answered = 0;
  fiberio::with_scope([&](fiberio::Scope& scope) {
    for (const std::string& url : urls) {
      scope.spawn([&] { answered += report(url, fetch(url)) ? 1 : 0; });
    }
  }).IgnoreError();  // It can only be the timeout, which each request has reported.
  return answered == urls.size();
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> urls =
      example::parse_flags_and_arguments(argc, argv, "fetches all the URLs that it is given");
  if (urls.empty()) example::refuse("give at least one URL; see --help");

  curl_global_init(CURL_GLOBAL_DEFAULT);
  fiberio::Runtime runtime(
      {.workers = 1, .backend = example::backend(), .use_caller = true, .hooks = true});
  return runtime.run([&] { return fetch_all(urls); }) ? 0 : 1;
}
