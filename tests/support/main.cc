#include <set>

#include <gtest/gtest.h>

#include "support/process.h"

namespace {

// Fails any test that, with its fixture destroyed, has left a descriptor open.
class DescriptorLeakCheck : public ::testing::EmptyTestEventListener {
  void OnTestStart(const ::testing::TestInfo& /*test*/) override {
    before_ = fiberio::test::open_descriptors();
  }
  void OnTestEnd(const ::testing::TestInfo& /*test*/) override {
    // A plain thread's close may still be lingering.
    EXPECT_TRUE(fiberio::test::eventually([&] {
      return fiberio::test::open_descriptors() == before_;
    })) << "the test leaked a descriptor";
  }

  std::set<int> before_;
};

}  // namespace

int main(int argc, char** argv) {
  // A death test's child starts afresh, because a fork would leave the workers behind.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  ::testing::InitGoogleTest(&argc, argv);
  ::testing::UnitTest::GetInstance()->listeners().Append(new DescriptorLeakCheck);
  return RUN_ALL_TESTS();
}
