#include <arpa/inet.h>
#include <net/if.h>
#include <netinet/in.h>

#include <string>
#include <string_view>

#include <gtest/gtest.h>

#include <fiberio/fiberio.h>

#include "support/expect.h"

namespace fiberio::test {
namespace {

TEST(AddressTest, WhatItPrintsItCanRead) {
  for (const char* text : {"127.0.0.1:80", "0.0.0.0:0", "[::1]:65535", "[2001:db8::7]:443"}) {
    EXPECT_EQ(Address::parse(text).value().to_string(), text);
  }
}

TEST(AddressTest, StraySpacesDoNotMatterAndNoHostMeansEveryInterface) {
  EXPECT_EQ(Address::parse(" 127.0.0.1:80\n").value().to_string(), "127.0.0.1:80");
  EXPECT_EQ(Address::parse(":80").value().to_string(), "0.0.0.0:80");
}

TEST(AddressTest, SpacesMaySurroundEachPart) {
  EXPECT_EQ(Address::parse("\t127.0.0.1 : 80 ").value().to_string(), "127.0.0.1:80");
  EXPECT_EQ(Address::parse(" [ ::1 ] : 80").value().to_string(), "[::1]:80");
  EXPECT_EQ(Address::parse(" : 80").value().to_string(), "0.0.0.0:80");
}

TEST(AddressTest, AZoneIsAnInterfacesNameOrNumber) {
  const Address named = Address::parse("[fe80::1%lo]:80").value();
  EXPECT_EQ(named.to_string(), "[fe80::1%" + std::to_string(if_nametoindex("lo")) + "]:80");
  EXPECT_EQ(Address::parse(named.to_string()).value(), named);
  EXPECT_CODE(Address::parse("[fe80::1%no-such-card]:80"), kInvalidArgument);
}

TEST(AddressTest, EqualityLooksAtTheHostAndThePortButNotTheSpelling) {
  const Address address = Address::parse("[::1]:80").value();
  EXPECT_TRUE(address.is_ipv6());
  EXPECT_EQ(address, Address::parse("[0:0::0001]:080").value());
  EXPECT_NE(address, Address::parse("[::1]:81").value());
  EXPECT_NE(address, Address::parse("[::2]:80").value());
  EXPECT_NE(Address::parse("[fe80::1%1]:80").value(), Address::parse("[fe80::1%2]:80").value());
  EXPECT_NE(Address::parse("[::]:80").value(), Address::parse(":80").value());
  EXPECT_NE(Address::parse("10.0.0.1:80").value(), Address::parse("10.0.0.2:80").value());
  EXPECT_EQ(Address::parse("10.0.0.1:80").value(), Address::parse("[::ffff:10.0.0.1]:80").value());
  EXPECT_NE(Address::parse("10.0.0.1:80").value(), Address::parse("[::10.0.0.1]:80").value());
}

TEST(AddressTest, CommonMistakesAreToldApart) {
  EXPECT_MENTIONS(Address::parse("localhost").status(), "port is missing");
  EXPECT_MENTIONS(Address::parse("localhost:65536").status(), "0 to 65535");
  EXPECT_MENTIONS(Address::parse("localhost:80").status(), "not a numeric");
  EXPECT_MENTIONS(Address::parse("::1:80").status(), "brackets");
  EXPECT_MENTIONS(Address::parse("http://localhost:80").status(), "URL");
}

TEST(AddressTest, ItConvertsToAndFromTheKernelsForm) {
  const Address v4 = Address::parse("127.0.0.1:258").value();
  EXPECT_EQ(v4.port(), 258);
  EXPECT_EQ(v4.size(), sizeof(sockaddr_in));
  EXPECT_EQ(reinterpret_cast<const sockaddr_in*>(v4.data())->sin_port, htons(258));

  const Address v6 = Address::parse("[::1]:258").value();
  EXPECT_EQ(v6.port(), 258);
  EXPECT_EQ(v6.size(), sizeof(sockaddr_in6));
  EXPECT_EQ(Address(v6.data(), v6.size()).to_string(), "[::1]:258");
}

TEST(AddressTest, ABadPortIsRefusedAndNamed) {
  for (const char* text : {"127.0.0.1", "127.0.0.1:", "127.0.0.1:65536", "127.0.0.1:-1",
                           "127.0.0.1:http", "127.0.0.1:80x", "127.0.0.1:4294967376", "[::1]"}) {
    const absl::Status status = Address::parse(text).status();
    EXPECT_CODE(status, kInvalidArgument) << text;
    EXPECT_MENTIONS(status, text);
    EXPECT_MENTIONS(status, "port");
    EXPECT_EQ(errno_of(status), 0);
  }
}

TEST(AddressTest, ABadHostIsRefusedAndQuoted) {
  for (const char* text : {"", "256.0.0.1:80", "127.0.1:80", "::1:80", "[::1:80", "[]:80",
                           "[127.0.0.1]:80", "[::g]:80", "not a host:80"}) {
    const absl::Status status = Address::parse(text).status();
    EXPECT_CODE(status, kInvalidArgument) << text;
    EXPECT_MENTIONS(status, text);
  }
}

TEST(AddressTest, ANulDoesNotHideWhatFollowsIt) {
  using std::string_view_literals::operator""sv;
  EXPECT_CODE(Address::parse("127.0.0.1\0junk:80"sv), kInvalidArgument);
}

TEST(AddressTest, BindAndConnectRefuseWhatParseDoes) {
  EXPECT_CODE(TcpListener::bind("127.0.0.1"), kInvalidArgument);
  EXPECT_CODE(TcpStream::connect("127.0.0.1"), kInvalidArgument);
}

}  // namespace
}  // namespace fiberio::test
