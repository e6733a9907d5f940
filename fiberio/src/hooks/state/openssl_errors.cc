// OpenSSL's error queue belongs to the thread, and SSL_get_error takes any entry in it for the
// failure of its own call. So a fiber takes its entries along when it waits, and throws away what
// others have left when it comes back.

#include <memory>
#include <string>
#include <vector>

#include <fiberio/hooks.h>

namespace fiberio::detail::hooks {

// OpenSSL 3's own functions. They are weak, and so null in a program that starts without it.
namespace openssl {
[[gnu::weak, gnu::visibility("default")]] unsigned long peek_error() __asm__("ERR_peek_error");
[[gnu::weak, gnu::visibility("default")]] void clear_errors() __asm__("ERR_clear_error");
[[gnu::weak, gnu::visibility("default")]] unsigned long take_error(
    const char** file, int* line, const char** function, const char** text,
    int* flags) __asm__("ERR_get_error_all");
[[gnu::weak, gnu::visibility("default")]] void new_error() __asm__("ERR_new");
[[gnu::weak, gnu::visibility("default")]] void set_place(
    const char* file, int line, const char* function) __asm__("ERR_set_debug");
[[gnu::weak, gnu::visibility("default")]] void set_error(int library, int reason,
                                                         const char* format,
                                                         ...) __asm__("ERR_set_error");
}  // namespace openssl

namespace {

struct OpenSslError {
  unsigned long code = 0;
  int line = 0;
  std::string file;
  std::string function;
  std::string text;
};
// It is null if there are none, so that the usual wait allocates nothing.
using OpenSslErrors = std::unique_ptr<std::vector<OpenSslError>>;

OpenSslErrors take_openssl_errors() {
  if (openssl::peek_error() == 0) return nullptr;
  auto errors = std::make_unique<std::vector<OpenSslError>>();
  const char* file = nullptr;
  const char* function = nullptr;
  const char* text = nullptr;
  int line = 0;
  int flags = 0;
  while (const unsigned long code = openssl::take_error(&file, &line, &function, &text, &flags)) {
    errors->push_back({code, line, file, function, text});
  }
  return errors;
}

// A code is an errno with the top bit of 32 set, or else a library's number above a reason.
void raise_again(const OpenSslError& error) {
  constexpr unsigned long kIsErrno = 1UL << 31;
  constexpr int kSystemLibrary = 2;
  constexpr int kReasonBits = 23;
  const bool is_errno = (error.code & kIsErrno) != 0;
  const int library = is_errno ? kSystemLibrary : static_cast<int>(error.code >> kReasonBits);
  const unsigned long reason = error.code % (is_errno ? kIsErrno : 1UL << kReasonBits);
  openssl::new_error();
  openssl::set_place(error.file.c_str(), error.line, error.function.c_str());
  openssl::set_error(library, static_cast<int>(reason), error.text.empty() ? nullptr : "%s",
                     error.text.c_str());
}

void put_back_openssl_errors(const OpenSslErrors& errors) {
  if (openssl::peek_error() != 0) openssl::clear_errors();
  if (errors == nullptr) return;
  for (const OpenSslError& error : *errors) raise_again(error);
}

[[gnu::constructor(101)]] void preserve_openssl_errors() {
  if (openssl::take_error == nullptr || openssl::set_error == nullptr) return;
  fiberio::hooks::preserve(take_openssl_errors, put_back_openssl_errors);
}

}  // namespace
}  // namespace fiberio::detail::hooks
