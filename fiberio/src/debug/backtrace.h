#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <unordered_map>

#include "context/continuation.h"

namespace fiberio::detail {

// The calls under way on one stack, innermost first. They are found from the unwind tables, so no
// frame pointers are needed.
struct Backtrace {
  static constexpr std::size_t kMostFrames = 64;

  // The calling thread's. In a signal handler, it starts where the signal struck.
  static Backtrace here();
  // The stack is only read, and must stay suspended meanwhile. Empty where there is no SavedFrame.
  // If `local` is the address of a variable on it, the calls made by its function are left out.
  static Backtrace of_suspended(Continuation continuation, const void* local);

  [[nodiscard]] std::span<const std::uintptr_t> frames() const { return {addresses.data(), size}; }

  std::array<std::uintptr_t, kMostFrames> addresses;  // Each lies within the calling instruction.
  std::size_t size = 0;
};

// Looks up each address once.
class Symbolizer {
 public:
  Symbolizer() = default;
  Symbolizer(const Symbolizer&) = delete;
  Symbolizer& operator=(const Symbolizer&) = delete;
  ~Symbolizer();

  // The function that the address is in, and its place in the file.
  const std::string& describe(std::uintptr_t address);
  // An indented line for each frame, or one that says that there are none.
  std::string describe(std::span<const std::uintptr_t> frames);

 private:
  std::unordered_map<std::uintptr_t, std::string> lines_;
};

}  // namespace fiberio::detail
