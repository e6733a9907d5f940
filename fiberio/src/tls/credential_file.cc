#include "tls/credential_file.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <new>
#include <system_error>
#include <type_traits>
#include <utility>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <openssl/err.h>
#include <openssl/pem.h>

#include <fiberio/io/file.h>

#include "base/simulation.h"

namespace fiberio::detail {
namespace {

constexpr const char* kEncryptedKey =
    "the private key is encrypted; decrypt it with `openssl pkey -in FILE -out NEW`";

// Returns 0 or an errno.
int read_whole_file(const std::string& path, std::string& bytes) {
  // A simulated host may have a file of its own. Otherwise it is a real one, such as a test's
  // fixture.
  if (simulation != nullptr) {
    if (absl::StatusOr<std::string> simulated = read_file(path); simulated.ok()) {
      bytes = *std::move(simulated);
      return 0;
    }
  }
  std::FILE* file = std::fopen(path.c_str(), "re");
  if (file == nullptr) return errno;
  const absl::Cleanup close_file = [file] { std::fclose(file); };
  std::array<char, 4096> chunk{};
  while (const std::size_t size = std::fread(chunk.data(), 1, chunk.size(), file)) {
    bytes.append(chunk.data(), size);
  }
  return std::ferror(file) != 0 ? errno : 0;
}

std::unique_ptr<BIO, FreeWith<BIO_free>> bio_over(const std::string& text) {
  BIO* bio = BIO_new_mem_buf(text.data(), static_cast<int>(text.size()));
  if (bio == nullptr) throw std::bad_alloc();
  return std::unique_ptr<BIO, FreeWith<BIO_free>>(bio);
}

// Decodes the DER object at the front of `bytes`, and removes it from them. Null on failure.
template <auto kDecode, auto kFree>
auto take_der(std::string_view& bytes) {
  const auto* const start = reinterpret_cast<const unsigned char*>(bytes.data());
  const unsigned char* end = start;
  auto* object = kDecode(nullptr, &end, static_cast<long>(bytes.size()));
  if (object != nullptr) bytes.remove_prefix(end - start);
  return std::unique_ptr<std::remove_pointer_t<decltype(object)>, FreeWith<kFree>>(object);
}

// What a PEM block with this label is, in plain words.
std::string describe_label(const std::string& label) {
  if (label.ends_with(PEM_STRING_X509_REQ)) return "a certificate signing request (CSR)";
  if (label.ends_with(PEM_STRING_PUBLIC)) return "a public key";
  if (label == "OPENSSH PRIVATE KEY") return "a key in OpenSSH's format";
  if (label.ends_with(PEM_STRING_PKCS8INF)) return "a private key";
  if (label == PEM_STRING_X509_CRL) return "a certificate revocation list (CRL)";
  if (label.ends_with(PEM_STRING_X509)) return "a certificate";
  if (label == PEM_STRING_PKCS7) {
    return "a PKCS#7 bundle, which `openssl pkcs7 -print_certs` unpacks";
  }
  return absl::StrCat("a PEM block labelled \"", label, "\"");
}

std::string damaged_block(int line) {
  return absl::StrCat("the PEM block at line ", line, " is damaged or incomplete");
}

}  // namespace

absl::StatusOr<CredentialFile> CredentialFile::read(std::string_view role,
                                                    const std::string& path) {
  CredentialFile file;
  file.name_ = role;
  // Quoting such a path could put a private key in a log.
  if (absl::StrContains(path, "-----BEGIN ")) return file.refusal("this is PEM text, not a path");
  absl::StrAppend(&file.name_, " \"", path, "\"");

  std::string bytes;
  if (const int error = read_whole_file(path, bytes); error != 0) {
    return file.refusal(std::generic_category().message(error));
  }
  if (absl::StripAsciiWhitespace(bytes).empty()) return file.refusal("it is empty");
  if (!file.parse_pem(bytes)) file.parse_binary(bytes);
  ERR_clear_error();
  return file;
}

// OpenSSL takes a block whose BEGIN line is damaged for a comment, and can lose the block that
// follows a missing END line. So the lines are paired here, and it is given one block at a time.
bool CredentialFile::parse_pem(std::string_view text) {
  bool is_pem = false;
  std::string block;
  int first_line = 0;  // Of the open block, or 0 between blocks.
  int number = 0;
  for (absl::string_view line : absl::StrSplit(absl::string_view(text.data(), text.size()), '\n')) {
    ++number;
    // Each of the files that were joined into a bundle may have had a byte order mark.
    line = absl::StripAsciiWhitespace(absl::StripPrefix(line, "\xEF\xBB\xBF"));
    if (absl::StartsWith(line, "-----BEGIN ")) {
      if (first_line != 0) note_fault(damaged_block(first_line));
      is_pem = true;
      first_line = number;
      block.clear();
    }
    if (first_line != 0) absl::StrAppend(&block, line, "\n");
    if (!absl::StartsWith(line, "-----END ")) continue;
    is_pem = true;
    if (absl::StrContains(line, "-----BEGIN ")) {
      note_fault(absl::StrCat("line ", number, " needs a line break between two PEM blocks"));
    } else if (first_line == 0) {
      note_fault(absl::StrCat("the PEM block that ends at line ", number, " has no BEGIN line"));
    } else {
      parse_pem_block(block, first_line);
    }
    first_line = 0;
  }
  if (first_line != 0) note_fault(damaged_block(first_line));
  return is_pem;
}

void CredentialFile::parse_pem_block(const std::string& block, int line) {
  char* raw_label = nullptr;
  char* headers = nullptr;
  unsigned char* data = nullptr;
  long size = 0;
  if (PEM_read_bio(bio_over(block).get(), &raw_label, &headers, &data, &size) != 1) {
    return note_fault(damaged_block(line));
  }
  const absl::Cleanup free_parts = [&] {
    OPENSSL_free(raw_label);
    OPENSSL_free(headers);
    OPENSSL_clear_free(data, size);
  };
  const std::string label = raw_label;
  std::string_view der(reinterpret_cast<const char*>(data), size);
  found_ = describe_label(label);

  const bool has_trust_settings = label == PEM_STRING_X509_TRUSTED;
  if (has_trust_settings || label == PEM_STRING_X509 || label == PEM_STRING_X509_OLD) {
    Certificate certificate = has_trust_settings ? take_der<d2i_X509_AUX, X509_free>(der)
                                                 : take_der<d2i_X509, X509_free>(der);
    if (certificate == nullptr) return note_fault(damaged_block(line));
    certificates_.push_back(std::move(certificate));
  } else if (label == PEM_STRING_X509_CRL) {
    if (!take_der<d2i_X509_CRL, X509_CRL_free>(der)) return note_fault(damaged_block(line));
    has_crl_ = true;
  } else if (key_ == nullptr) {
    // Any other label is tried as a key, since OpenSSL's providers may add labels of their own.
    // Without a callback, OpenSSL would ask for a password on the terminal.
    bool encrypted = false;
    const auto decline = [](char*, int, int, void* asked) {
      *static_cast<bool*>(asked) = true;
      return -1;
    };
    key_.reset(PEM_read_bio_PrivateKey(bio_over(block).get(), nullptr, decline, &encrypted));
    if (encrypted) {
      key_fault_ = kEncryptedKey;
    } else if (label.ends_with(PEM_STRING_PKCS8INF) && !label.starts_with("OPENSSH")) {
      key_fault_ = absl::StrCat("the private key at line ", line, " is damaged or of unknown type");
    }
  }
}

void CredentialFile::parse_binary(std::string_view bytes) {
  while (Certificate certificate = take_der<d2i_X509, X509_free>(bytes)) {
    certificates_.push_back(std::move(certificate));
  }
  if (!certificates_.empty()) {
    found_ = describe_label(PEM_STRING_X509);
    if (bytes.find_first_not_of("\r\n") != std::string_view::npos) {
      note_fault(absl::StrCat("what follows DER certificate ", certificates_.size(),
                              " is damaged or is not a certificate"));
    }
  } else if (const auto archive = take_der<d2i_PKCS12, PKCS12_free>(bytes)) {
    parse_pkcs12(*archive);
  } else if (take_der<d2i_X509_SIG, X509_SIG_free>(bytes)) {  // An encrypted PKCS#8 key.
    found_ = describe_label(PEM_STRING_PKCS8);
    key_fault_ = kEncryptedKey;
  } else if (key_ = take_der<d2i_AutoPrivateKey, EVP_PKEY_free>(bytes); key_ != nullptr) {
    found_ = describe_label(PEM_STRING_PKCS8INF);
  } else if (take_der<d2i_X509_REQ, X509_REQ_free>(bytes)) {
    found_ = describe_label(PEM_STRING_X509_REQ);
  } else if (take_der<d2i_PKCS7, PKCS7_free>(bytes)) {
    found_ = describe_label(PEM_STRING_PKCS7);
  } else if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    note_fault("it is UTF-16 text; save it as UTF-8");
  } else {
    note_fault("it is not a certificate or private key in PEM, DER or PKCS#12, or it is damaged");
  }
}

void CredentialFile::parse_pkcs12(PKCS12& archive) {
  EVP_PKEY* key = nullptr;
  X509* leaf = nullptr;
  STACK_OF(X509)* others = nullptr;
  if (PKCS12_parse(&archive, "", &key, &leaf, &others) != 1) {
    const bool has_password = ERR_GET_REASON(ERR_peek_last_error()) == PKCS12_R_MAC_VERIFY_FAILURE;
    return note_fault(has_password
                          ? "it is PKCS#12 with a password; convert it with "
                            "`openssl pkcs12 -noenc -in FILE -out NEW`"
                          : "it is PKCS#12 with an obsolete cipher or a password; convert it with "
                            "`openssl pkcs12 -legacy -noenc -in FILE -out NEW`");
  }
  key_.reset(key);
  if (leaf != nullptr) certificates_.emplace_back(leaf);
  while (X509* other = sk_X509_shift(others)) certificates_.emplace_back(other);
  sk_X509_free(others);
  if (key_ != nullptr) found_ = describe_label(PEM_STRING_PKCS8INF);
  if (!certificates_.empty()) found_ = describe_label(PEM_STRING_X509);
}

// The first is kept, since later ones may only follow from it.
void CredentialFile::note_fault(std::string cause) {
  if (fault_.empty()) fault_ = std::move(cause);
}

absl::Status CredentialFile::check_certificates() const {
  if (!fault_.empty()) return refusal(fault_);
  return certificates_.empty() ? lacks("certificate") : absl::OkStatus();
}

absl::Status CredentialFile::check_authorities() const {
  return fault_.empty() && has_crl_ ? absl::OkStatus() : check_certificates();
}

absl::Status CredentialFile::check_key() const {
  if (key_ != nullptr) return absl::OkStatus();
  if (!key_fault_.empty()) return refusal(key_fault_);
  return fault_.empty() ? lacks("usable private key") : refusal(fault_);
}

absl::Status CredentialFile::lacks(std::string_view wanted) const {
  return refusal("it holds no " + std::string(wanted) + (found_.empty() ? "" : ", but ") + found_);
}

absl::Status CredentialFile::refusal(std::string_view cause) const {
  return absl::InvalidArgumentError("TLS: " + name_ + ": " + std::string(cause));
}

}  // namespace fiberio::detail
