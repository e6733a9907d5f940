// The hooks remember which numbers were not sockets. No call's outcome may depend on that.

#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <cstdint>

#include "fiberio/hooks/scenario.h"

namespace fiberio::test {
namespace {

FIBERIO_HOOKED_SUITE(FileTypes, 1);

void pass_a_number_from_a_file_to_others(Stage& stage) {
  const Fd number(memfd_create("file", 0));
  const auto use_as = [&](const Fd& other) {
    syscall(SYS_dup3, Fd(memfd_create("file", 0)).get(), number.get(), 0);
    NOTE(write(number.get(), "x", 1));
    syscall(SYS_dup3, other.get(), number.get(), 0);  // No hook sees this.
  };
  std::uint64_t word = 1;

  // Only a read that is made as a socket's obeys this timeout.
  const Link sockets = Link::local();
  set_option(sockets.in.get(), SO_RCVTIMEO, kMoment);
  use_as(sockets.in);
  NOTE(read(number.get(), &word, sizeof word));

  const Link pipe = Link::pipe();
  const Link events = {Fd(eventfd(0, 0)), {}};
  for (const Link* link : {&pipe, &events}) {
    use_as(link->in);
    const int out = link == &pipe ? pipe.out.get() : events.in.get();
    const std::uint64_t one = 1;
    stage.together({[&] { NOTE(read(number.get(), &word, sizeof word)); },
                    [&] { EXPECT_EQ(write(out, &one, sizeof one), sizeof one); }});
  }

  use_as(pipe.out);
  NOTE(read(number.get(), &word, sizeof word));
  use_as(pipe.in);
  NOTE(write(number.get(), &word, sizeof word));
  use_as(Fd(eventfd(0, EFD_NONBLOCK)));
  NOTE(read(number.get(), &word, sizeof word));
}

TEST_P(FileTypes, ANumberThatWasAFilesBehavesAsWhatItIsNow) {
  Stage::expect_parity(runtime(), pass_a_number_from_a_file_to_others);
}

}  // namespace
}  // namespace fiberio::test
