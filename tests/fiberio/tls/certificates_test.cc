#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <iterator>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <openssl/err.h>
#include <openssl/pkcs12.h>
#include <openssl/ssl.h>

#include "fiberio/tls/authority.h"
#include "support/expect.h"

namespace fiberio::test {
namespace {

class CertificatesTest : public ::testing::Test {
 protected:
  TlsEnds meet(const tls::ClientOptions& client, const tls::ServerOptions& server,
               std::string_view host = "a.test") {
    return shake_hands(runtime_, tls::Client::create(client).value(),
                       tls::Server::create(server).value(), MemoryStream::pair(), host);
  }

  // What a client that trusts the root makes of a server with this identity.
  absl::Status verdict_on(const tls::Identity& identity, std::string_view host = "a.test") {
    return meet({.ca_file = root_.file()}, {.identities = {identity}}, host).client.status();
  }

  Runtime runtime_{{.workers = 1}};
  const Authority root_;
};

TEST_F(CertificatesTest, AHostInTheCommonNameAloneIsRefusedAndTheErrorSaysWhy) {
  for (const char* host : {"a.test", "127.0.0.1"}) {
    const absl::Status status = verdict_on(root_.issue(host, ""), host);
    EXPECT_CODE(status, kUnauthenticated);
    EXPECT_MENTIONS(status, "has no subjectAltName");
  }
  const absl::Status status = verdict_on(root_.issue("a.test", "IP:127.0.0.1"));
  EXPECT_CODE(status, kUnauthenticated);
  EXPECT_MENTIONS(status, "subjectAltName has no DNS name");
}

TEST_F(CertificatesTest, AnotherFaultIsNotBlamedOnTheSubjectAltName) {
  const Authority stranger("stranger");
  for (const tls::Identity& identity :
       {root_.issue("a.test", "DNS:b.test"), stranger.issue("a.test", "")}) {
    const absl::Status status = verdict_on(identity);
    EXPECT_CODE(status, kUnauthenticated);
    EXPECT_EQ(status.ToString().find("subjectAltName"), std::string::npos) << status;
  }
}

TEST_F(CertificatesTest, SniChoosesBySubjectAltNameAsAClientWouldCheckIt) {
  const tls::ServerOptions server = {
      .identities = {root_.issue("default", ""), root_.issue("a.test", ""),
                     root_.issue("too-wide", "DNS:*.test,DNS:w*.b.test"),
                     root_.issue("right", "IP:127.0.0.1,DNS:A.Test,DNS:*.b.test")}};
  const auto chosen_for = [&](std::string_view host) {
    return meet({.insecure_skip_verify = true}, server, host).client.value().peer_subject();
  };
  EXPECT_EQ(chosen_for("a.test"), "CN=right");
  EXPECT_EQ(chosen_for("www.b.test"), "CN=right");
  for (const char* host : {"b.test", "x.www.b.test", "www.a.test", "test"}) {
    EXPECT_EQ(chosen_for(host), "CN=default") << host;
  }
}

TEST_F(CertificatesTest, AnIntermediateIsTrustedWithoutItsRootAndVouchesOnlyForItsOwn) {
  const Authority issuer("issuer", &root_);
  const Authority sibling("sibling", &root_);
  const tls::Identity own = issuer.issue("own", "DNS:a.test");
  const tls::ClientOptions client = {.ca_file = issuer.file(), .identity = own};
  const tls::ServerOptions server = {.identities = {own}, .client_ca_file = issuer.file()};
  const TlsEnds ends = meet(client, server);
  EXPECT_OK(ends.client);
  EXPECT_OK(ends.server);

  for (const Authority* other : {&sibling, &root_}) {
    const tls::Identity foreign = other->issue("foreign", "DNS:a.test");
    EXPECT_CODE(meet(client, {.identities = {foreign}}).client, kUnauthenticated);
    EXPECT_CODE(meet({.ca_file = issuer.file(), .identity = foreign}, server).server,
                kUnauthenticated);
  }
}

std::string contents_of(const std::string& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

// The bytes that one of OpenSSL's functions writes, given the arguments that follow its BIO.
std::string written_by(auto write, auto... arguments) {
  const std::shared_ptr<BIO> bio(BIO_new(BIO_s_mem()), BIO_free);
  EXPECT_EQ(write(bio.get(), arguments...), 1);
  std::string bytes(BIO_ctrl_pending(bio.get()), '\0');
  BIO_read(bio.get(), bytes.data(), static_cast<int>(bytes.size()));
  return bytes;
}

template <class T>
std::shared_ptr<T> parsed(const std::string& path, T* (*read)(BIO*, T**, pem_password_cb*, void*),
                          void (*release)(T*)) {
  const std::shared_ptr<BIO> bio(BIO_new_file(path.c_str(), "r"), BIO_free);
  return {read(bio.get(), nullptr, nullptr, nullptr), release};
}

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  return text;
}

// A certificate for a.test from an intermediate, to be saved in the forms that people have.
class CertificateFilesTest : public CertificatesTest {
 protected:
  std::string save(const std::string& bytes) {
    const std::string path = folder_.file("as:saved-" + std::to_string(++saved_));
    std::ofstream(path) << bytes;
    return path;
  }

  std::string pkcs12(const char* password) const {
    STACK_OF(X509)* issuers = sk_X509_new_null();
    sk_X509_push(issuers, issuer_x509_.get());
    const std::shared_ptr<PKCS12> archive(
        PKCS12_create(password, "a", key_.get(), leaf_x509_.get(), issuers, 0, 0, 0, 0, 0),
        PKCS12_free);
    sk_X509_free(issuers);
    return written_by(i2d_PKCS12_bio, archive.get());
  }

  // The subject of the server that a client with this CA file accepts, or the error.
  std::string served(const tls::Identity& identity, const std::string& ca_file) {
    const TlsEnds ends = meet({.ca_file = ca_file}, {.identities = {identity}});
    return ends.client.ok() ? ends.client->peer_subject() : ends.client.status().ToString();
  }

  static void expect_refusal(const absl::Status& status, const std::string& file,
                             std::string_view cause) {
    EXPECT_CODE(status, kInvalidArgument);
    EXPECT_MENTIONS(status, '"' + file + '"');
    EXPECT_MENTIONS(status, cause);
    EXPECT_EQ(ERR_peek_error(), 0U);
  }

  // In each place where certificates belong.
  void expect_bad_certificates(const std::string& file, std::string_view cause) const {
    for (const absl::Status& status :
         {tls::Client::create({.ca_file = file}).status(),
          tls::Server::create({.identities = {identity_}, .client_ca_file = file}).status(),
          tls::Server::create({.identities = {{file, identity_.key_file}}}).status()}) {
      expect_refusal(status, file, cause);
    }
  }

  void expect_bad_key(const std::string& file, std::string_view cause) const {
    const tls::Identity identity = {identity_.certificate_file, file};
    expect_refusal(tls::Server::create({.identities = {identity}}).status(), file, cause);
  }

  const TemporaryFolder folder_;
  int saved_ = 0;
  const Authority issuer_{"issuer", &root_};
  const tls::Identity identity_ = issuer_.issue("a", "DNS:a.test");
  const std::shared_ptr<EVP_PKEY> key_ =
      parsed(identity_.key_file, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  const std::shared_ptr<X509> leaf_x509_ =
      parsed(identity_.certificate_file, PEM_read_bio_X509, X509_free);
  const std::shared_ptr<X509> issuer_x509_ = parsed(issuer_.file(), PEM_read_bio_X509, X509_free);
  const std::shared_ptr<X509> root_x509_ = parsed(root_.file(), PEM_read_bio_X509, X509_free);
  const std::string key_pem_ = contents_of(identity_.key_file);
  const std::string leaf_pem_ = written_by(PEM_write_bio_X509, leaf_x509_.get());
  const std::string issuer_pem_ = contents_of(issuer_.file());
  const std::string root_pem_ = contents_of(root_.file());
};

TEST_F(CertificateFilesTest, DerLoadsAsCertificatesAKeyAndAnAuthority) {
  const std::string chain = save(written_by(i2d_X509_bio, leaf_x509_.get()) +
                                 written_by(i2d_X509_bio, issuer_x509_.get()));
  const std::string authority = save(written_by(i2d_X509_bio, root_x509_.get()));
  for (const std::string& key : {written_by(i2d_PrivateKey_bio, key_.get()),
                                 written_by(i2d_PKCS8PrivateKeyInfo_bio, key_.get())}) {
    EXPECT_EQ(served({chain, save(key)}, authority), "CN=a");
  }
}

TEST_F(CertificateFilesTest, Pkcs12WithoutAPasswordLoadsWithItsChain) {
  for (const char* password : {"", static_cast<const char*>(nullptr)}) {
    const std::string archive = save(pkcs12(password));
    EXPECT_EQ(served({archive, archive}, root_.file()), "CN=a");
  }
}

TEST_F(CertificateFilesTest, AChainInAnyOrderIsSentLeafFirstAndThenByIssuer) {
  std::array<std::string, 3> blocks = {leaf_pem_, issuer_pem_, root_pem_};
  std::ranges::sort(blocks);
  do {
    const tls::Identity identity = {save(blocks[0] + blocks[1] + blocks[2]), identity_.key_file};
    const tls::Server server = tls::Server::create({.identities = {identity}}).value();
    // A client of plain OpenSSL shows the chain as it was sent.
    const std::shared_ptr<SSL_CTX> context(SSL_CTX_new(TLS_method()), SSL_CTX_free);
    const std::shared_ptr<SSL> peer(SSL_new(context.get()), SSL_free);
    auto transports = UnixStream::pair().value();
    SSL_set_fd(peer.get(), transports.second.fd());
    auto accepted = runtime_.spawn([&] { return server.handshake(std::move(transports.first)); });
    while (SSL_get_error(peer.get(), SSL_connect(peer.get())) == SSL_ERROR_WANT_READ) {
      ASSERT_OK(wait_readable(transports.second.fd()));
    }
    ASSERT_OK(accepted.join());
    std::string sent;
    const STACK_OF(X509)* chain = SSL_get_peer_cert_chain(peer.get());
    for (int i = 0; i < sk_X509_num(chain); ++i) {
      sent += written_by(PEM_write_bio_X509, sk_X509_value(chain, i));
    }
    EXPECT_EQ(sent, leaf_pem_ + issuer_pem_ + root_pem_);
  } while (std::ranges::next_permutation(blocks).found);
}

TEST_F(CertificateFilesTest, PemLoadsHoweverAnEditorSavedIt) {
  const std::string other_root = contents_of(Authority("other").file());
  using Edit = std::string (*)(const std::string&);
  for (const Edit edit : std::initializer_list<Edit>{
           [](const std::string& pem) { return replaced(pem, "\n", "\r\n"); },
           [](const std::string& pem) { return "\xEF\xBB\xBF" + pem + "\n"; },
           [](const std::string& pem) { return "Bag Attributes\n  name: a\n" + pem + "# End\n"; },
           [](const std::string& pem) { return "  " + replaced(pem, "\n", " \n  "); },
           [](const std::string& pem) { return "\n" + pem.substr(0, pem.size() - 1); }}) {
    const tls::Identity identity = {save(edit(leaf_pem_) + edit(issuer_pem_)),
                                    save(edit(key_pem_))};
    EXPECT_EQ(served(identity, save(edit(other_root) + edit(root_pem_))), "CN=a") << edit("PEM\n");
  }
}

TEST_F(CertificateFilesTest, AnAuthorityThatIsCommentedOutIsNotTrusted) {
  const std::string other_root = contents_of(Authority("other").file());
  const std::string bundle = save(other_root + "# " + replaced(root_pem_, "\n", "\n# "));
  EXPECT_MENTIONS(served(identity_, bundle), "unable to get local issuer");
}

TEST_F(CertificateFilesTest, ATrustedCertificateBlockLoadsAndKeepsItsRestrictions) {
  const auto as_trusted = [](const auto& x509) {
    return written_by(PEM_write_bio_X509_AUX, x509.get());
  };
  const tls::Identity identity = {save(as_trusted(leaf_x509_) + as_trusted(issuer_x509_)),
                                  identity_.key_file};
  EXPECT_EQ(served(identity, save(as_trusted(root_x509_))), "CN=a");
  X509_add1_reject_object(root_x509_.get(), OBJ_nid2obj(NID_server_auth));
  EXPECT_MENTIONS(served(identity, save(as_trusted(root_x509_))), "rejected");
}

TEST_F(CertificateFilesTest, BlocksThatAreNotNeededArePassedOver) {
  const std::shared_ptr<X509_CRL> crl(X509_CRL_new(), X509_CRL_free);
  X509_CRL_set_issuer_name(crl.get(), X509_get_subject_name(leaf_x509_.get()));
  X509_CRL_set1_lastUpdate(crl.get(), X509_get0_notBefore(leaf_x509_.get()));
  X509_CRL_sign(crl.get(), key_.get(), EVP_sha256());
  const std::string extras = written_by(PEM_write_bio_X509_CRL, crl.get()) +
                             written_by(PEM_write_bio_Parameters, key_.get()) +
                             written_by(PEM_write_bio_PUBKEY, key_.get()) +
                             written_by(PEM_write_bio_PKCS8PrivateKey, key_.get(),
                                        EVP_aes_128_cbc(), "secret", 6, nullptr, nullptr);
  const tls::Identity identity = {save(extras + leaf_pem_ + issuer_pem_), save(extras + key_pem_)};
  EXPECT_EQ(served(identity, save(extras + root_pem_)), "CN=a");
}

TEST_F(CertificateFilesTest, EachFileIsReadOnceSoThatItMayBeAPipe) {
  std::vector<int> readers;
  const auto piped = [&](const std::string& bytes) {
    std::array<int, 2> ends{};
    EXPECT_EQ(pipe(ends.data()), 0);
    EXPECT_EQ(write(ends[1], bytes.data(), bytes.size()), std::ssize(bytes));
    close(ends[1]);
    return "/proc/self/fd/" + std::to_string(readers.emplace_back(ends[0]));
  };
  const std::string both = piped(key_pem_ + leaf_pem_ + issuer_pem_);
  const TlsEnds ends = meet({.ca_file = piped(root_pem_), .identity = identity_},
                            {.identities = {root_.issue("b", "DNS:b.test"), {both, both}},
                             .client_ca_file = piped(root_pem_)});
  EXPECT_EQ(ends.client.value().peer_subject(), "CN=a");
  EXPECT_EQ(ends.server.value().peer_subject(), "CN=a");
  for (const int reader : readers) close(reader);
}

TEST_F(CertificateFilesTest, AFileThatNeedsAPasswordIsRefusedWithoutAPrompt) {
  const EVP_CIPHER* cipher = EVP_aes_128_cbc();
  const auto* password = reinterpret_cast<const unsigned char*>("secret");
  for (const std::string& key :
       {written_by(PEM_write_bio_PrivateKey, key_.get(), cipher, password, 6, nullptr, nullptr),
        written_by(PEM_write_bio_PrivateKey_traditional, key_.get(), cipher, password, 6, nullptr,
                   nullptr),
        written_by(i2d_PKCS8PrivateKey_bio, key_.get(), cipher, "secret", 6, nullptr, nullptr)}) {
    expect_bad_key(save(key), "the private key is encrypted");
  }
  const std::string archive = save(pkcs12("secret"));
  expect_bad_key(archive, "PKCS#12 with a password");
  expect_bad_certificates(archive, "PKCS#12 with a password");
}

TEST_F(CertificateFilesTest, AKeyThatIsNotTheCertificatesIsRefusedAndBothFilesAreNamed) {
  const std::shared_ptr<EVP_PKEY> other_type(EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"),
                                             EVP_PKEY_free);
  for (const std::string& key : {root_.issue("b", "DNS:b.test").key_file,
                                 save(written_by(i2d_PrivateKey_bio, other_type.get()))}) {
    expect_bad_key(
        key, "does not match any certificate in certificate file \"" + identity_.certificate_file);
  }
  expect_bad_key(issuer_.key_file(), "the private key is the issuer's");
}

TEST_F(CertificateFilesTest, AFileOfTheWrongKindIsRefusedAsWhatItIs) {
  expect_bad_certificates(identity_.key_file, "no certificate, but a private key");
  expect_bad_certificates(save(written_by(i2d_PrivateKey_bio, key_.get())), "but a private key");
  expect_bad_key(identity_.certificate_file, "no usable private key, but a certificate");
  expect_bad_key(save(written_by(i2d_X509_bio, leaf_x509_.get())), "but a certificate");
  expect_bad_key(save(written_by(PEM_write_bio_PUBKEY, key_.get())), "but a public key");
  const std::shared_ptr<X509_REQ> request(
      X509_to_X509_REQ(leaf_x509_.get(), key_.get(), EVP_sha256()), X509_REQ_free);
  expect_bad_certificates(save(written_by(PEM_write_bio_X509_REQ, request.get())), "(CSR)");
  expect_bad_certificates(save(written_by(i2d_X509_REQ_bio, request.get())), "(CSR)");
}

TEST_F(CertificateFilesTest, AFileWithNothingToLoadIsRefusedWithTheReason) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {folder_.file("absent"), "No such file"},
      {folder_.file(""), "Is a directory"},
      {save(""), "it is empty"},
      {save("<html>Not found</html>"), "not a certificate or private key in PEM, DER or PKCS#12"},
      {save(written_by(i2d_X509_bio, leaf_x509_.get()).substr(0, 100)), "damaged"},
      {save({"\xFF\xFE-\0-\0", 6}), "UTF-16"}};
  for (const auto& [file, cause] : cases) {
    expect_bad_certificates(file, cause);
    expect_bad_key(file, cause);
  }
}

TEST_F(CertificateFilesTest, PemTextInPlaceOfAPathIsRefusedAndNotQuoted) {
  EXPECT_EQ(tls::Server::create({.identities = {{identity_.certificate_file, key_pem_}}}).status(),
            absl::InvalidArgumentError("TLS: key file: this is PEM text, not a path"));
}

TEST_F(CertificateFilesTest, ADamagedBlockInABundleIsRefusedWithItsLine) {
  const auto lines_in = [](const std::string& text) { return std::ranges::count(text, '\n'); };
  const std::string first = "line " + std::to_string(lines_in(leaf_pem_) + 1) + " is damaged";
  const std::string last = "line " + std::to_string(lines_in(leaf_pem_ + issuer_pem_));
  const std::vector<std::pair<std::string, std::string>> cases = {
      {replaced(issuer_pem_, "-\nMII", "-\n!II"), first},  // Not base64.
      {replaced(issuer_pem_, "-\nMII", "-\nAAA"), first},  // Base64, but not a certificate.
      {replaced(issuer_pem_, "-----END CERTIFICATE-----\n", ""), first},
      {issuer_pem_.substr(1), last + " has no BEGIN line"},
      {issuer_pem_.substr(0, issuer_pem_.size() - 1), last + " needs a line break"}};
  for (const auto& [block, cause] : cases) {
    expect_bad_certificates(save(leaf_pem_ + block + root_pem_), cause);
  }
  expect_bad_certificates(save(leaf_pem_ + issuer_pem_.substr(0, 100)), first);
  expect_bad_certificates(save(written_by(i2d_X509_bio, leaf_x509_.get()) +
                               written_by(i2d_X509_bio, issuer_x509_.get()).substr(0, 100)),
                          "what follows DER certificate 1 is damaged");
  expect_bad_key(save(replaced(key_pem_, "-\nMI", "-\nAA")), "key at line 1 is damaged");
}

}  // namespace
}  // namespace fiberio::test
