#include "context/slab.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <fstream>
#include <system_error>

#include <absl/strings/str_cat.h>

#include <fiberio/schedulers/detail/fatal.h>

namespace fiberio::detail {
namespace {

constexpr int kMadvGuardInstall = 102;  // Newer than most libc headers.
constexpr std::size_t kSlabBytes = std::size_t{64} << 20;

// Tops that share their low address bits would fight over the same few L1 cache sets. Each stack
// has a spare page, and starts up to half a page into it.
constexpr std::size_t kStaggerStep = 64;
constexpr std::size_t kStaggerSteps = 32;

std::atomic<std::size_t> protected_stacks = 0;

// Leaves an eighth of the mappings to the program, whose malloc and pthread_create need them.
std::size_t most_protected_stacks() {
  std::size_t mappings = 65530;
  if (std::size_t set = 0; std::ifstream("/proc/sys/vm/max_map_count") >> set) mappings = set;
  return (mappings - (mappings / 8)) / 2;
}

// An emulator such as qemu-user accepts any advice and ignores it. It then accepts this too, which
// a kernel refuses for a guard.
bool is_readable(std::byte* page) { return madvise(page, 1, MADV_POPULATE_READ) == 0; }

[[noreturn]] void throw_out_of_stacks(int error, const std::string& cause) {
  throw std::system_error(error, std::generic_category(), "out of fiber stacks: " + cause);
}

}  // namespace

std::size_t page_size() { return getpagesize(); }

Slab::Slab(std::size_t stack_size)
    : stack_size_(stack_size),
      stride_(kGuardSize + stack_size + page_size()),
      capacity_(std::max<std::size_t>(kSlabBytes / stride_, 1)) {
  released_.reserve(capacity_);
  void* mapping = mmap(nullptr, capacity_ * stride_, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (mapping == MAP_FAILED) {
    throw_out_of_stacks(errno, "mmap reached RLIMIT_AS, vm.max_map_count or the overcommit limit");
  }
  base_ = static_cast<std::byte*>(mapping);
  madvise(base_, capacity_ * stride_, MADV_NOHUGEPAGE);  // Or one touch could cost 2 MiB.
  if (!mark_guard(0) || is_readable(guard(0))) protect_all_guards();
}

Slab::~Slab() { unmap(); }

Stack Slab::take() {
  std::size_t index = used_;
  if (!released_.empty()) {
    index = released_.back();
    released_.pop_back();
  } else {
    ++used_;
    valgrind_.add({guard(index) + kGuardSize, guard(index + 1)});
    // Marking stops working if the program has called mlockall since.
    if (!protected_ && !mark_guard(index) && !protect_guard(index)) {
      fatal("out of memory for a stack's guard");
    }
  }
  return {.top = guard(index + 1) - (index % kStaggerSteps * kStaggerStep), .slab = this};
}

void Slab::release(Stack stack) {
  const std::span memory = extent(stack);
  madvise(memory.data(), memory.size(), MADV_DONTNEED);
  released_.push_back(static_cast<std::uint16_t>(index_of(stack)));
}

std::span<std::byte> Slab::extent(Stack stack) const {
  return {guard(index_of(stack)) + kGuardSize, stride_ - kGuardSize};
}

bool Slab::guards(Stack stack, const void* address) const {
  const auto start = reinterpret_cast<std::uintptr_t>(guard(index_of(stack)));
  return reinterpret_cast<std::uintptr_t>(address) - start < kGuardSize;
}

std::size_t Slab::index_of(Stack stack) const { return (stack.top - 1 - base_) / stride_; }

bool Slab::mark_guard(std::size_t index) {
  return madvise(guard(index), kGuardSize, kMadvGuardInstall) == 0;
}

bool Slab::protect_guard(std::size_t index) {
  return mprotect(guard(index), kGuardSize, PROT_NONE) == 0;
}

void Slab::protect_all_guards() {
  protected_ = true;
  const std::size_t others = protected_stacks.fetch_add(capacity_, std::memory_order_relaxed);
  bool done = others + capacity_ <= most_protected_stacks();
  for (std::size_t index = 0; done && index < capacity_; ++index) done = protect_guard(index);
  if (done) return;
  unmap();
  throw_out_of_stacks(ENOMEM, absl::StrCat("vm.max_map_count leaves room for ", others,
                                           " guards; raise it, or use Linux 6.13 or later"));
}

void Slab::unmap() {
  munmap(base_, capacity_ * stride_);
  if (protected_) protected_stacks.fetch_sub(capacity_, std::memory_order_relaxed);
}

}  // namespace fiberio::detail
