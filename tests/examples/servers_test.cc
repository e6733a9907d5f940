// The kv, proxy and http examples, driven by the programs that their users would try them with.

#include <sys/socket.h>

#include <csignal>
#include <string>
#include <utility>
#include <vector>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "certificate.h"
#include "child_process.h"
#include "client.h"

namespace fiberio::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;
using Words = std::vector<std::string>;

constexpr std::size_t kMiB = 1024 * 1024;

Words join(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::string repeat(const std::string& text, std::size_t times) {
  std::string result;
  for (std::size_t i = 0; i < times; ++i) result += text;
  return result;
}

std::string output_of(const Words& command) {
  const ChildProcess::Outcome outcome = ChildProcess::installed(command).wait();
  EXPECT_EQ(outcome.status, 0) << command[0] << ": " << outcome.err;
  return outcome.out;
}

struct Server {
  explicit Server(const std::string& example, const Words& flags = {})
      : process(example, join({kAnyPort, "--workers=4"}, flags)) {}

  // A crash or a sanitizer's report would otherwise pass for a closed connection.
  ~Server() {
    if (process.pid() < 0) return;
    const ChildProcess::Outcome outcome = process.terminate();
    EXPECT_THAT(outcome.status, ::testing::AnyOf(0, 128 + SIGTERM)) << outcome.err;
    EXPECT_THAT(outcome.err, Not(HasSubstr("Sanitizer")));
  }

  // All that the server says before it closes the connection of its own accord.
  std::string last_words(const std::string& input) const {
    const OwnedFd connection = connect_to(address);
    send_all(connection, input);
    return receive_to_end(connection);
  }

  ChildProcess process;
  const std::string address = process.read_address();
};

void expect_refusal_to_start(const std::string& example, const Words& flags, const char* cause) {
  const ChildProcess::Outcome outcome = ChildProcess(example, join({kAnyPort}, flags)).wait();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(outcome.out, "");
  EXPECT_THAT(outcome.err, HasSubstr(cause));
}

void expect_reply(const OwnedFd& connection, const std::string& request, const std::string& reply) {
  send_all(connection, request);
  EXPECT_EQ(receive(connection, reply.size()), reply);
}

void stop_sending(const OwnedFd& connection) {
  checked(shutdown(connection.get(), SHUT_WR), "shutdown");
}

Words redis(const std::string& program, const Server& server, const Words& arguments) {
  const std::string port = server.address.substr(server.address.rfind(':') + 1);
  return join({program, "-h", "127.0.0.1", "-p", port}, arguments);
}

std::string redis_cli(const Server& server, const Words& command) {
  return output_of(redis("redis-cli", server, command));
}

std::string array_of(const Words& words) {
  std::string text = "*" + std::to_string(words.size()) + "\r\n";
  for (const std::string& word : words) {
    text += "$" + std::to_string(word.size()) + "\r\n" + word + "\r\n";
  }
  return text;
}

constexpr const char* kSubscribed = "*3\r\n$9\r\nsubscribe\r\n$4\r\nnews\r\n:1\r\n";

TEST(KvExample, AnswersRedisCli) {
  const Server kv("kv");
  EXPECT_EQ(redis_cli(kv, {"PING"}), "PONG\n");
  EXPECT_EQ(redis_cli(kv, {"set", "text", "two\r\nlines"}), "OK\n");
  EXPECT_EQ(redis_cli(kv, {"Get", "text"}), "two\r\nlines\n");
  EXPECT_EQ(redis_cli(kv, {"INCR", "count"}), "1\n");
  EXPECT_THAT(redis_cli(kv, {"INCR", "text"}), StartsWith("ERR value is not an integer"));
  EXPECT_EQ(redis_cli(kv, {"DEL", "text", "count", "absent"}), "2\n");
  EXPECT_EQ(redis_cli(kv, {"--no-raw", "GET", "text"}), "(nil)\n");
}

TEST(KvExample, LosesNoIncrementFromRedisBenchmarkUnderAnyPolicy) {
  for (const std::string policy : {"fifo", "work-stealing", "fd-affinity", "sticky"}) {
    const Server kv("kv", {"--policy=" + policy});
    // With -n no multiple of -P, it would send more than it was asked to.
    output_of(redis("redis-benchmark", kv,
                    {"-t", "ping,set,get,incr", "-n", "4000", "-P", "8", "-c", "20", "--csv"}));
    EXPECT_EQ(redis_cli(kv, {"GET", "counter:__rand_int__"}), "4000\n") << policy;
  }
}

TEST(KvExample, KeepsPipelinedRepliesInOrderAcrossErrorsAndSubscriptions) {
  const Server kv("kv");
  const std::vector<std::pair<std::string, std::string>> script = {
      {"COMMAND DOCS\r\n", "-ERR unknown command 'COMMAND'\r\n"},
      {array_of({"a\r\n+b"}), "-ERR unknown command 'a  +b'\r\n"},
      {"\r\n*0\r\n", ""},
      {"  sEt  n\t9223372036854775806\n", "+OK\r\n"},
      {array_of({"INCR", "n"}), ":9223372036854775807\r\n"},
      {"INCR n\n", "-ERR value is not an integer or out of range\r\n"},
      {"GET\n", "-ERR wrong number of arguments for 'get'\r\n"},
      {"SUBSCRIBE news\n", kSubscribed},
      {"GET n\n", "-ERR a subscriber cannot use 'get'\r\n"},
      {"PING\n", array_of({"pong", ""})},
      {"UNSUBSCRIBE\n", "*3\r\n$11\r\nunsubscribe\r\n$4\r\nnews\r\n:0\r\n"},
      {"PUBLISH news unheard\n", ":0\r\n"},
  };
  std::string requests;
  std::string replies;
  for (const auto& [request, reply] : script) {
    requests += request;
    replies += reply;
  }
  const OwnedFd client = connect_to(kv.address);
  send_all(client, repeat(requests, 50));
  stop_sending(client);
  EXPECT_EQ(receive_to_end(client), repeat(replies, 50));
}

TEST(KvExample, TakesTheLargestRequestAndReturnsItManyTimesOver) {
  const Server kv("kv");
  const std::string value(kMiB - std::string("SETk").size(), 'v');
  const OwnedFd client = connect_to(kv.address);
  expect_reply(client, array_of({"SET", "k", value}), "+OK\r\n");
  send_all(client, repeat("GET k\n", 20));
  stop_sending(client);
  EXPECT_TRUE(receive_to_end(client) == repeat("$1048572\r\n" + value + "\r\n", 20));
}

TEST(KvExample, ClosesOnlyTheConnectionWithAMalformedOrOversizedRequest) {
  const Server kv("kv");
  const OwnedFd bystander = connect_to(kv.address);
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"*many\r\n", "expected '*' and a length"},
      {"*1\r\n$-1\r\n", "expected '$' and a length"},
      {"*1\r\n$4\r\nPINGPING\r\n", "expected CRLF"},
      {"*1025\r\n", "the limit is 1024 words in a request"},
      {repeat("a ", 1025) + "\n", "the limit is 1024 words in a request"},
      {array_of({"SET", "k", std::string(kMiB, 'v')}), "the limit is 1048576 bytes in a request"},
      {std::string(kMiB, 'a'), "the limit is 65536 bytes in this line"},
  };
  for (const auto& [request, cause] : cases) {
    EXPECT_EQ(kv.last_words("PING\n" + request), "+PONG\r\n-ERR Protocol error: " + cause + "\r\n");
    expect_reply(bystander, "PING\n", "+PONG\r\n");
  }
}

TEST(KvExample, PassesAMessageFromOneRedisCliToAnother) {
  const Server kv("kv");
  auto subscriber = ChildProcess::installed(redis("redis-cli", kv, {"SUBSCRIBE", "news"}));
  for (const char* line : {"subscribe", "news", "1"}) ASSERT_EQ(subscriber.read_line(), line);
  EXPECT_EQ(redis_cli(kv, {"PUBLISH", "news", "hello"}), "1\n");
  for (const char* line : {"message", "news", "hello"}) EXPECT_EQ(subscriber.read_line(), line);
}

TEST(KvExample, DropsASubscriberThatDoesNotReadAndServesTheOthers) {
  Server kv("kv");
  const OwnedFd deaf = connect_to(kv.address);
  const OwnedFd attentive = connect_to(kv.address);
  const OwnedFd publisher = connect_to(kv.address);
  expect_reply(deaf, "SUBSCRIBE news\n", kSubscribed);
  expect_reply(attentive, "SUBSCRIBE news\n", kSubscribed);

  const std::string text(kMiB / 4, 'x');
  const std::string message = array_of({"message", "news", text});
  std::string takers = ":2\r\n";
  // The bound is far more than the server and the kernel together will hold.
  for (int sent = 0; sent < 1000 && takers == ":2\r\n"; ++sent) {
    send_all(publisher, array_of({"PUBLISH", "news", text}));
    takers = receive(publisher, takers.size());
    ASSERT_TRUE(receive(attentive, message.size()) == message);
  }
  ASSERT_EQ(takers, ":1\r\n");
  EXPECT_THAT(kv.process.read_error_line(), HasSubstr("dropped a subscriber"));
  EXPECT_THAT(receive_to_end(deaf), StartsWith(message));
}

// A proxy with one connection open, whose upstream end the test plays too.
struct Relay {
  explicit Relay(const Words& flags = {})
      : proxy("proxy", join({"--upstream=" + listener.address()}, flags)) {}

  const Listener listener;
  Server proxy;
  OwnedFd client = connect_to(proxy.address);
  OwnedFd upstream = listener.accept();
};

void expect_half_close(const OwnedFd& first, const OwnedFd& second) {
  send_all(first, "question");
  stop_sending(first);
  EXPECT_EQ(receive_to_end(second), "question");
  send_all(second, "answer");
  stop_sending(second);
  EXPECT_EQ(receive_to_end(first), "answer");
}

TEST(ProxyExample, CarriesRedisBenchmarkToKv) {
  const Server kv("kv");
  const Server proxy("proxy", {"--upstream=" + kv.address});
  output_of(
      redis("redis-benchmark", proxy, {"-t", "set,get", "-n", "200", "-d", "200000", "--csv"}));
  EXPECT_EQ(redis_cli(proxy, {"INCR", "count"}), "1\n");
}

TEST(ProxyExample, PassesOnAHalfCloseFromTheClient) {
  const Relay relay;
  expect_half_close(relay.client, relay.upstream);
}

TEST(ProxyExample, PassesOnAHalfCloseFromUpstream) {
  const Relay relay;
  expect_half_close(relay.upstream, relay.client);
}

TEST(ProxyExample, ClosesAnIdleConnection) {
  const Listener upstream;
  const Server proxy("proxy", {"--upstream=" + upstream.address(), "--idle_timeout=50ms"});
  EXPECT_EQ(proxy.last_words(""), "");
}

TEST(ProxyExample, LetsAConnectionFinishAfterSigterm) {
  Relay relay({"--grace=1h"});
  checked(kill(relay.proxy.process.pid(), SIGTERM), "kill");
  ASSERT_EQ(relay.proxy.process.read_line(), "stopping");
  expect_half_close(relay.client, relay.upstream);
  const ChildProcess::Outcome outcome = relay.proxy.process.wait();
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.out, "cut 0 of 1 connections\n");
}

TEST(ProxyExample, CutsWhatOutlastsTheGracePeriodAndSaysHowMany) {
  Relay relay({"--grace=10ms"});
  const ChildProcess::Outcome outcome = relay.proxy.process.terminate();
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.out, "stopping\ncut 1 of 1 connections\n");
  EXPECT_EQ(receive_to_end(relay.client), "");
}

TEST(ProxyExample, RefusesToStartWithoutAValidUpstream) {
  expect_refusal_to_start("proxy", {}, "--upstream");
  expect_refusal_to_start("proxy", {"--upstream=127.0.0.1"}, "port");
}

constexpr const char* kGreeting = "Hello, world!\n";

std::string curl(const Words& arguments) {
  return output_of(
      join({"curl", "--disable", "--noproxy", "*", "--no-progress-meter", "--max-time", "60"},
           arguments));
}

void expect_keep_alive(const std::string& url, const Words& flags = {}) {
  EXPECT_EQ(curl(join(flags, {"--write-out", "%{num_connects} opened\n", url, url})),
            std::string(kGreeting) + "1 opened\n" + kGreeting + "0 opened\n");
}

void expect_wrk_finds_no_errors(const std::string& url) {
  const std::string report = output_of({"wrk", "-t1", "-c8", "-d1s", "--timeout", "60s", url});
  EXPECT_THAT(report, HasSubstr(" requests in "));
  EXPECT_THAT(report, Not(HasSubstr("Socket errors")));
  EXPECT_THAT(report, Not(HasSubstr("Non-2xx")));
}

std::string greeting_header(const std::string& connection) {
  return "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 14\r\nConnection: " +
         connection + "\r\n\r\n";
}

constexpr const char* kBadRequest = "400 Bad Request";
constexpr const char* kTooLarge = "413 Payload Too Large";
constexpr const char* kLastRequest = "GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n";

std::string get(const std::string& target) {
  return "GET " + target + " HTTP/1.1\r\nHost: a\r\n\r\n";
}

std::string get_from(const std::string& host) {
  return "GET / HTTP/1.1\r\nHost: " + host + "\r\n\r\n";
}

// The default body is a valid one in chunks, of five bytes, so that only the fields can be at
// fault.
std::string post(const std::string& fields, const std::string& body = "0\r\n\r\n") {
  return "POST / HTTP/1.1\r\nHost: a\r\n" + fields + "\r\n\r\n" + body;
}

std::string post_chunks(const std::string& body) {
  return post("Transfer-Encoding: chunked", body);
}

// Each request is followed by a valid one, which must get no answer.
void expect_refused(const Server& http, const std::string& status, const Words& requests) {
  for (const std::string& request : requests) {
    EXPECT_EQ(http.last_words(request + kLastRequest),
              "HTTP/1.1 " + status +
                  "\r\nContent-Type: text/plain\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
        << ::testing::PrintToString(request.substr(0, 120));
  }
}

// Each request is followed by another, whose answer shows that the first ended where it should.
void expect_greeted(const Server& http, const Words& requests) {
  for (const std::string& request : requests) {
    EXPECT_EQ(http.last_words(request + kLastRequest),
              greeting_header("keep-alive") + kGreeting + greeting_header("close") + kGreeting)
        << ::testing::PrintToString(request.substr(0, 120));
  }
}

TEST(HttpExample, AnswersCurlAndWrk) {
  const Server http("http");
  const std::string url = "http://" + http.address + "/";
  expect_keep_alive(url);
  expect_keep_alive(url, {"--data", std::string(100'000, 'x'), "-H", "Transfer-Encoding: chunked"});
  expect_wrk_finds_no_errors(url);
}

TEST(HttpExample, AnswersCurlAndWrkOverTlsAfterAFailedHandshake) {
  const Certificate certificate;
  Server https("http", {"--certificate=" + certificate.file(), "--key=" + certificate.key()});
  const OwnedFd plain = connect_to(https.address);
  send_all(plain, "GET / HTTP/1.1\r\n\r\n");
  EXPECT_THAT(https.process.read_error_line(), HasSubstr("handshake"));

  const std::string url = "https://" + https.address + "/";
  expect_keep_alive(url, {"--cacert", certificate.file()});
  EXPECT_EQ(curl({"--cacert", certificate.file(), "--http1.0", url}), kGreeting);
  EXPECT_EQ(curl({"--cacert", certificate.file(), "--request-target", url, url}), kGreeting);
  expect_wrk_finds_no_errors(url);
}

TEST(HttpExample, AnswersPipelinedRequestsUpToTheOneThatSaysClose) {
  const std::string kept = greeting_header("keep-alive");
  EXPECT_EQ(
      Server("http").last_words("HEAD / HTTP/1.1\r\nHost: a\r\n\r\n" +
                                post("Content-Length: 3", "GET") + kLastRequest + get("/too-late")),
      kept + kept + kGreeting + greeting_header("close") + kGreeting);
}

TEST(HttpExample, AsksForABodyThatTheClientHoldsBack) {
  const Server http("http");
  const OwnedFd client = connect_to(http.address);
  expect_reply(client, post("Content-Length: 4\r\nExpect: 100-continue", ""),
               "HTTP/1.1 100 Continue\r\n\r\n");
  expect_reply(client, "body", greeting_header("keep-alive") + kGreeting);
}

TEST(HttpExample, SendsNoInterimResponseToHttp10OrAheadOfARefusal) {
  const Server http("http");
  EXPECT_EQ(http.last_words("PUT / HTTP/1.0\r\nContent-Length: 1\r\nExpect: 100-continue\r\n\r\nx"),
            greeting_header("close") + kGreeting);
  expect_refused(http, kBadRequest, {post("Host: b\r\nContent-Length: 5\r\nExpect: 100-continue")});
}

TEST(HttpExample, AcceptsEveryFormOfTargetAndHost) {
  const Server http("http");
  expect_greeted(http, {get("/a%20b?c[]=d|e&f=http://g"), get("http://a"), get("http://a?b@c"),
                        get("HTTP://[::1]:80/b"), get("/" + std::string(8000, 'a')),
                        "OPTIONS * HTTP/1.1\r\nHost: a\r\n\r\n", "\r\n" + get("/")});
  expect_greeted(http, {get_from(""), get_from("My_Host-1.example.:8080"), get_from("a:"),
                        get_from("a%2Db"), get_from("192.0.2.1:80"), get_from("[::1]"),
                        get_from("[::FFFF:192.0.2.1]:80"), "GET / HTTP/1.1\r\nhOST:\ta \t\r\n\r\n",
                        "GET / HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n"});
}

TEST(HttpExample, FindsTheEndOfEveryFormOfBody) {
  expect_greeted(
      Server("http"),
      {post("content-length:005 "), post("Content-Length: 0", ""),
       post("Content-Length: 5\r\nContent-Length: 5"), post("Name: caf\xc3\xa9\tau lait", ""),
       post("Content-Length: 1048576", std::string(kMiB, '\n')),
       post("transfer-encoding:\tChunked "), post("Transfer-Encoding: , chunked,"),
       post_chunks("00A\r\n\r\n0\r\n\r\n \r\n\r\nb\r\nhello world\r\n000\r\n\r\n"),
       post_chunks("1;a\r\nx\r\n1 ; a = b;c=\"d;\\\"\"\r\nx\r\n0;a=b\r\n\r\n"),
       post_chunks("0;a=\"\";b=" + std::string(8000, 'c') + "\r\n\r\n"),
       post_chunks("0\r\nChecksum: 1\r\nConnection: close\r\n\r\n"),
       post_chunks(repeat("400\r\n" + std::string(1024, 'x') + "\r\n", 1024) + "0\r\n\r\n")});
}

TEST(HttpExample, DoesNotAnswerARequestThatIsCutShort) {
  const Server http("http");
  for (const std::string& request :
       {post("Content-Length: 2", "xy"), post_chunks("2\r\nxy\r\n0\r\nA: b\r\n\r\n")}) {
    for (std::size_t size = 0; size < request.size(); ++size) {
      const OwnedFd client = connect_to(http.address);
      send_all(client, request.substr(0, size));
      stop_sending(client);
      EXPECT_EQ(receive_to_end(client), "") << size;
    }
  }
}

TEST(HttpExample, RefusesAMalformedRequestLineOrAnotherVersion) {
  const Server http("http");
  const std::string rest = "\r\nHost: a\r\n\r\n";
  expect_refused(http, kBadRequest,
                 {"what?" + rest, "GET /" + rest, "GET / http/1.1" + rest, "GET / HTTP/1.10" + rest,
                  "GET / HTTP/1.1 " + rest, " GET / HTTP/1.1" + rest, "GET\t/ HTTP/1.1" + rest,
                  "G(T / HTTP/1.1" + rest, "HTTP/1.1" + rest, "\r\n\r\n"});
  expect_refused(http, "505 HTTP Version Not Supported",
                 {"GET / HTTP/0.9" + rest, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"});
  EXPECT_THAT(http.last_words("GET / \r\n\r\n"), StartsWith("HTTP/1.1 400 "));
}

TEST(HttpExample, RefusesATargetThatIsMalformedOrNotItsOwn) {
  const Server http("http");
  expect_refused(http, kBadRequest,
                 {get(""), get("a"), get("*"), get("a:80"), get("/a b"), get("/a#b"),
                  get("http:///a"), get("http://:80/"), get("http://user@a/")});
  expect_refused(http, "421 Misdirected Request", {get("https://a/"), get("ftp://a/")});
  expect_refused(http, "501 Not Implemented", {"CONNECT a:80 HTTP/1.1\r\nHost: a:80\r\n\r\n"});
}

TEST(HttpExample, RefusesAMissingRepeatedOrInvalidHost) {
  const Server http("http");
  expect_refused(
      http, kBadRequest,
      {"GET / HTTP/1.1\r\n\r\n", "GET http://a/ HTTP/1.1\r\n\r\n", get_from("a\r\nhost: a"),
       "GET / HTTP/1.0\r\nHost: a\r\nHost: b\r\n\r\n", "GET / HTTP/1.0\r\nHost: a b\r\n\r\n"});
  for (const char* host : {"a b", "a, b", "a/b", "user@a", "a:b", "a:1:2", "a%2", "a%zz",
                           "\xc3\xa9", "::1", "[::1", "[::1]a", "[::1]:a", "[1:2]", "[]"}) {
    expect_refused(http, kBadRequest, {get_from(host)});
  }
}

TEST(HttpExample, RefusesAFieldThatCouldBeReadInTwoWays) {
  const Server http("http");
  for (const std::string& field :
       Words{"A : b", "A\t: b", ": b", "A", "A B: c", " A: b", "A: b\r\n c", "A:\r\n\tb",
             "A: b\rC: d", "A: b\nC: d", "A: b\r", std::string("A: \0", 4), "A: \x7f"}) {
    expect_refused(http, kBadRequest,
                   {post(field, ""), "HEAD / HTTP/1.1\r\n" + field + "\r\nHost: a\r\n\r\n",
                    post_chunks("0\r\n" + field + "\r\n\r\n")});
  }
  EXPECT_THAT(http.last_words("GET / HTTP/1.1\nHost: a\n\n"), StartsWith("HTTP/1.1 400 "));
}

TEST(HttpExample, TrustsNeitherATrailerNorTheLineThatStartsAChunk) {
  const Server http("http");
  expect_greeted(http, {"GET / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n"
                        "Connection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
                        "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n"});
  expect_refused(http, kBadRequest,
                 {post_chunks("1;a=\"\x01\"\r\nx\r\n0\r\n\r\n"), post_chunks("5\nhello"),
                  post_chunks("0\n\r\n"), post_chunks("0\r\nX: y\n\n")});
}

TEST(HttpExample, RefusesABadOrConflictingContentLength) {
  const Server http("http");
  for (const std::string length : {"", "-1", "+5", "0x5", "5.0", "5 5", "5,", "5, 6",
                                   "5\r\nContent-Length: 6", "18446744073709551621"}) {
    expect_refused(http, kBadRequest, {post("Content-Length: " + length)});
  }
}

TEST(HttpExample, RefusesEveryTransferEncodingButChunkedAlone) {
  const Server http("http");
  const std::string name = "Transfer-Encoding: ";
  for (const std::string& codings :
       Words{"", ",", "identity", "xchunked", "\"chunked\"", "chunked;a=b", "chunked gzip",
             "gzip chunked", "chunked, gzip", "chunked, chunked", "\r\n chunked", "\vchunked",
             "chunked\r\n" + name + "chunked", "chunked\r\n" + name + "gzip",
             "chunked, gzip\r\n" + name + "chunked"}) {
    expect_refused(http, kBadRequest, {post(name + codings)});
  }
  expect_refused(http, "501 Not Implemented",
                 {post(name + "gzip, chunked"), post(name + "gzip\r\n" + name + "chunked")});
}

TEST(HttpExample, RefusesTransferEncodingWithContentLengthOrInHttp10) {
  const Server http("http");
  for (const std::string codings : {"chunked", "gzip", "gzip, chunked", "chunked;", ""}) {
    const std::string field = "Transfer-Encoding: " + codings;
    expect_refused(http, kBadRequest,
                   {post(field + "\r\nContent-Length: 5"), post("Content-Length: 5\r\n" + field),
                    "POST / HTTP/1.0\r\nConnection: keep-alive\r\n" + field + "\r\n\r\n0\r\n\r\n"});
  }
}

TEST(HttpExample, RefusesAMalformedChunk) {
  const Server http("http");
  for (const std::string line : {"",        "g",         "-1",
                                 "+1",      "0x1",       " 1",
                                 "1 ",      "1 1",       "10000000000000001",
                                 "1\n",     "1\r",       "1;",
                                 "1;=b",    "1;a=",      "1;a b",
                                 "1;a=b c", "1;a\nb",    "1;a=\"\n\"",
                                 "1;a=\"b", "1;a=\"b\\", "1;a=\"b\"c"}) {
    expect_refused(http, kBadRequest, {post_chunks(line + "\r\nx\r\n0\r\n\r\n")});
  }
  expect_refused(http, kBadRequest,
                 {post_chunks("1\r\nxy\r\n0\r\n\r\n"), post_chunks("1\r\nx\n0\r\n\r\n"),
                  post_chunks("1\r\nx0\r\n\r\n"), post_chunks("0\r\n\n"), post_chunks("0\r\n")});
}

TEST(HttpExample, RefusesATrailerThatFramesOrRoutes) {
  const Server http("http");
  for (const std::string field : {"Content-Length: 0", "transfer-encoding: chunked", "HOST: b"}) {
    expect_refused(http, kBadRequest, {post_chunks("0\r\nA: b\r\n" + field + "\r\n\r\n")});
  }
}

TEST(HttpExample, TakesTheLargestHeaderAndRefusesWhatIsOversized) {
  const Server http("http");
  const std::size_t room = 8 * 1024 - get_from("").size();
  const std::string huge(kMiB, 'a');
  const std::string many_fields = repeat("Name: value\r\n", 700);
  expect_greeted(http, {get_from(std::string(room, 'a'))});
  expect_refused(http, "414 URI Too Long", {get("/" + huge)});
  expect_refused(http, "431 Request Header Fields Too Large",
                 {get_from(std::string(room + 1, 'a')), get_from(huge), post(many_fields, ""),
                  post_chunks("0\r\n" + many_fields + "\r\n")});
  expect_refused(http, kTooLarge,
                 {post("Content-Length: 1048577"), post_chunks("100001\r\n"),
                  post_chunks("1\r\nx\r\nffffffffffffffff\r\n"),
                  post_chunks("100000\r\n" + huge + "\r\n1\r\n"), post_chunks("1;" + huge)});
}

TEST(HttpExample, EchoesToAWebSocketClientWithAndWithoutTls) {
  const Certificate certificate;
  const Server http("http");
  const Server https("http", {"--certificate=" + certificate.file(), "--key=" + certificate.key()});
  EXPECT_EQ(output_of({WEBSOCKET_CLIENT, http.address, https.address, certificate.file()}),
            "ws: closed with 1000, then with 1009\nwss: closed with 1000, then with 1009\n");
}

std::string upgrade(const std::string& version = "13") {
  return "GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
         "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Version: " +
         version + "\r\n\r\n";
}

TEST(HttpExample, EchoesAFrameThatCameWithTheUpgradeAndClosesAtOneThatIsNotMasked) {
  const std::string masked_hi = "\x81\x82\x01\x01\x01\x01ih";
  const std::string words = Server("http").last_words(upgrade() + masked_hi + "\x81\x02hi");
  EXPECT_THAT(words, StartsWith("HTTP/1.1 101 "));
  EXPECT_THAT(words, ::testing::EndsWith("\r\n\r\n\x81\x02hi\x88\x02\x03\xea"));
}

TEST(HttpExample, RefusesAnotherVersionOfWebSocket) {
  EXPECT_THAT(Server("http").last_words(upgrade("8")), StartsWith("HTTP/1.1 426 "));
}

// On a loaded machine, time may be up before the upgrade.
TEST(HttpExample, ClosesAWebSocketThatFallsSilent) {
  EXPECT_THAT(Server("http", {"--idle_timeout=100ms"}).last_words(upgrade()),
              ::testing::AnyOf(StartsWith("HTTP/1.1 101 "), ""));
}

TEST(HttpExample, ClosesAConnectionThatFallsSilent) {
  EXPECT_EQ(Server("http", {"--idle_timeout=50ms"}).last_words(""), "");
}

TEST(HttpExample, RefusesToStartWithHalfAnIdentityOrAMissingFile) {
  expect_refusal_to_start("http", {"--key=key.pem"}, "--certificate");
  expect_refusal_to_start("http", {"--certificate=absent.pem", "--key=absent.pem"}, "absent.pem");
}

}  // namespace
}  // namespace fiberio::test
